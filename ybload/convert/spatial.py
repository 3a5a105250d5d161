"""PostGIS's `geometry` and `geography`, which take WKB with the SRID put into its header (EWKB)."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ybload.arrow.buffers import (
    Bytes,
    as_binary,
    binary,
    join,
    lengths_of,
    members_of,
    only,
    padded,
    split,
    valid_of,
    windows,
)
from ybload.arrow.layouts import as_bytes
from ybload.arrow.spatial import UNKNOWN_SRID, Spatial
from ybload.convert.binary import unhex
from ybload.convert.column_type import ColumnType
from ybload.convert.combine import among, with_faults
from ybload.convert.copy_rows import record
from ybload.convert.result import FIELD, Conversion, Converted, Fault, Mask, Unconvertible, faults_where
from ybload.convert.text.columns import matches
from ybload.convert.text.from_bytes import either, hex_text, spliced

_HAS_Z, _HAS_M, _HAS_SRID = 1 << 31, 1 << 30, 1 << 29
_POINT, _LINE, _POLYGON = 1, 2, 3
_HEADER = 5
"""The byte order and the type."""
_OFF_THE_GLOBE = (
    "a longitude is outside -180 to 180 or a latitude outside -90 to 90, which geography would wrap"
)
_OVER_180 = r"0*(?:180\.\d*[1-9]\d*|(?:18[1-9]|19\d|[2-9]\d\d|[1-9]\d{3,})(?:\.\d*)?)"
_OVER_90 = r"0*(?:90\.\d*[1-9]\d*|(?:9[1-9]|[1-9]\d{2,})(?:\.\d*)?)"
_WKT_OFF_THE_GLOBE = rf"[(,]\s*(?:-?{_OVER_180}\s|[-+.\deE]+\s+-?{_OVER_90}[\s,)])"
"""A point whose first or second number is too large. One with an exponent is not judged."""

Indexes = NDArray[np.int64]


def choose_spatial(field: Spatial, column: ColumnType) -> Conversion:
    if (srid := field.srid) is None:
        raise Unconvertible(
            f"its coordinate system has no SRID (if you know one, ST_GeomFromWKB({FIELD}, SRID) sets it)"
        )
    wanted = column.typmod >> 8 & 0x1FFFFF if column.typmod >= 0 else UNKNOWN_SRID
    # PostGIS would give a value that has no SRID the column's, and a geography always has one.
    if srid == UNKNOWN_SRID and (wanted or column.family == "geography"):
        raise Unconvertible(
            f"its coordinate system is unknown (if you know it, ST_SetSRID({FIELD}, SRID) sets it)"
        )
    if wanted not in (UNKNOWN_SRID, srid):
        raise Unconvertible(
            f"it has SRID {srid}, and the column has {wanted} "
            f"(ST_Transform({FIELD}::geometry, {wanted}) converts it)"
        )

    def convert(array: pa.Array) -> Converted:
        ewkb, faults = _with_srid(array, srid)
        if column.family == "geography":
            faults += faults_where(_off_the_globe(ewkb), _OFF_THE_GLOBE, valid_of(array))
        return with_faults(Converted(ewkb, valid_of(array)), faults)

    return Conversion(convert, lambda array: hex_text(_with_srid(array, srid)[0]))


def with_range_check(from_text: Conversion) -> Conversion:
    """Text for `geography`, in which WKT and hexadecimal WKB are checked as a file's WKB is."""

    def convert(array: pa.Array) -> Converted:
        in_hex = matches(array, "^(?:[0-9a-fA-F]{2})+$")
        offsets, digits = split(either(in_hex, as_bytes(array), b""))
        outside = _off_the_globe(binary(offsets // 2, unhex(digits)[0])) | matches(array, _WKT_OFF_THE_GLOBE)
        return with_faults(from_text.convert(array), faults_where(outside, _OFF_THE_GLOBE))

    return from_text._replace(convert=convert)


def _read(data: Bytes, places: Indexes, little: Mask, dtype: str) -> NDArray[Any]:
    numbers = windows(data, "<" + dtype)[places]
    return numbers if little.all() else np.where(little, numbers, numbers.byteswap())


def _with_srid(wkb: pa.Array, srid: int) -> tuple[pa.Array, list[Fault]]:
    """Each value as EWKB. One that has an SRID already, or no header, stays as it is."""
    data, starts, _ = padded(wkb)
    valid, little = valid_of(wkb), data[starts] == 1
    headed = (lengths_of(wkb) >= _HEADER + 4) & (data[starts] <= 1)
    faults = faults_where(~headed, "not valid WKB", valid)
    if srid == UNKNOWN_SRID:
        return wkb, faults
    codes = _read(data, starts + 1, little, "u4")
    labelled = headed & (codes & _HAS_SRID > 0)
    other = labelled & (_read(data, starts + _HEADER, little, "u4") != srid)
    faults += faults_where(other, f"it holds an SRID of its own, which is not the file's {srid}", valid)
    words = [codes | _HAS_SRID, np.full(len(wkb), srid, np.uint32)]
    # `record` writes big-endian.
    headers = record([data[starts], *(np.where(little, word.byteswap(), word) for word in words)], len(wkb))
    ewkb = only(join([as_binary(headers), spliced(wkb, 0, _HEADER, "")]), valid)
    unchanged = among(labelled | ~headed, valid)
    return (either(unchanged, wkb, ewkb) if unchanged.any() else ewkb), faults


def _off_the_globe(wkb: pa.Array) -> Mask:
    data, starts, ends = padded(wkb)
    outside = np.zeros(len(wkb), np.bool_)
    for rows, firsts, counts, sizes, little in _point_runs(data, starts, ends):
        runs, indexes = members_of(counts)
        places = firsts[runs] + indexes * sizes[runs]
        x, y = (np.abs(_read(data, places + skipped, little[runs], "f8")) for skipped in (0, 8))
        outside[rows[runs[(x > 180) | (y > 90)]]] = True
    return outside


def _point_runs(data: Bytes, places: Indexes, ends: Indexes) -> Iterator[tuple[NDArray[Any], ...]]:
    """The next run of points in every row, as its row, start, length, bytes for a point and byte order.

    WKB is a sequence of headers and rings, so no stack is needed. A damaged row is left for the server.
    """
    rows = np.arange(len(places))
    rings, sizes = np.zeros((2, len(rows)), np.int64)
    little = np.zeros(len(rows), np.bool_)
    while (going := places < ends).any():
        rows, places, ends = rows[going], places[going], ends[going]
        rings, sizes, little = rings[going], sizes[going], little[going]
        header = rings == 0
        little = np.where(header, data[places] == 1, little)
        codes = _read(data, places + 1, little, "u4").astype(np.int64)
        thousands, kinds = np.divmod(codes & 0xFFFF, 1000)
        extra = (thousands + 1) // 2 + (codes & _HAS_Z > 0) + (codes & _HAS_M > 0)
        sizes, kinds = np.where(header, 16 + 8 * extra, sizes), np.where(header, kinds, _LINE)
        places = places + header * (_HEADER + 4 * (codes & _HAS_SRID > 0))
        counts = np.where(kinds == _POINT, 1, _read(data, places, little, "u4")).astype(np.int64)
        places += 4 * (kinds != _POINT)
        rings = np.where(header, counts * (kinds == _POLYGON), rings - 1)
        counts *= kinds <= _LINE
        after = places + counts * sizes
        yield rows, places, counts * (after <= ends), sizes, little
        places = after
