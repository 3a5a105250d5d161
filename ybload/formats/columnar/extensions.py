"""Arrow extension types whose stored values are not what they mean: pandas' periods, VARIANT and WKB."""

import json
import re
from collections.abc import Collection, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import arrow_of, numbers_of, valid_of
from ybload.arrow.layouts import plain_type
from ybload.formats.columnar.fixups import Fixup, Fixups, GroupFixup, RowErrors, leaf_types
from ybload.formats.columnar.spatial import geoarrow_fixup

INVALID_VARIANT = "it holds a VARIANT that is not laid out as the format requires: "

_NAME, _METADATA = b"ARROW:extension:name", b"ARROW:extension:metadata"
_VARIANTS = ("arrow.parquet.variant", "parquet.variant")
_WKB = "geoarrow.wkb"
_PERIOD = "pandas.period"
_FREQUENCY = re.compile(r"\d*([A-Za-z]+)(?:-([A-Z]{3}))?")
_OLD_UNITS = {"A": "Y", "H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns"}
"""The names of frequencies before pandas 2.2."""
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_SECONDS = {"h": 3600, "min": 60}
_MAX_ORDINAL = 10**9
"""The limit for days and longer periods: millions of years, which keeps a count of days within 32 bits."""
_OUT_OF_RANGE = "a period that is out of range"


def extension_fixups(field: pa.Field, variant_leaves: Collection[int] = ()) -> tuple[Fixups, str | None]:
    """Return the fixups for the extension types within a field, and why it cannot be loaded if so.

    `variant_leaves` has the index of the `metadata` leaf of each VARIANT that only the file format marks.
    """
    fixups: list[Fixup | None] = [None] * len(leaf_types(field.type))
    place, unreadable = 0, None
    for inner, is_leaf in _walk(field):
        name, metadata = _extension(inner)
        leaf = _metadata_leaf(inner.type) if variant_leaves or name in _VARIANTS else None
        if name in _VARIANTS or (leaf is not None and place + leaf in variant_leaves):
            from ybload.formats.columnar.variant.shredded import layout_problem, variant_json

            if problem := layout_problem(inner.type):
                unreadable = INVALID_VARIANT + problem
            else:
                fixups[place + (leaf or 0)] = GroupFixup(variant_json)
        elif name == _WKB and plain_type(inner.type) == pa.binary():
            fixups[place] = geoarrow_fixup(metadata)
        elif name == _PERIOD:
            if fixup := _period_fixup(metadata, _storage(inner.type)):
                fixups[place] = fixup
            else:
                unreadable = (
                    f"it holds pandas periods of an unknown kind, {metadata.decode(errors='replace')}. "
                    "Convert them with to_timestamp() or astype(str)"
                )
        place += is_leaf
    return fixups, unreadable


def _metadata_leaf(kind: pa.DataType) -> int | None:
    """The index among a struct's leaves of its own member `metadata`, if it has such a leaf."""
    kind = plain_type(kind)
    index = kind.get_field_index("metadata") if pa.types.is_struct(kind) else -1
    if index < 0 or pa.types.is_nested(plain_type(kind.field(index).type)):
        return None
    return sum(len(leaf_types(kind.field(before).type)) for before in range(index))


def _walk(field: pa.Field) -> Iterator[tuple[pa.Field, bool]]:
    """A field and those within it, depth first, each with whether `leaf_types` counts it as a leaf."""
    kind = field.type.storage_type if isinstance(field.type, pa.BaseExtensionType) else field.type
    nested = pa.types.is_nested(kind)
    yield field, not nested
    for index in range(kind.num_fields if nested else 0):
        yield from _walk(kind.field(index))


def _extension(field: pa.Field) -> tuple[str, bytes]:
    """The name and parameters of a field's extension type, which are metadata if it is not registered."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if isinstance(kind, pa.ExtensionType):
        return kind.extension_name, kind.__arrow_ext_serialize__()
    if isinstance(kind, pa.BaseExtensionType):
        return kind.extension_name, b""
    metadata = field.metadata or {}
    return metadata.get(_NAME, b"").decode(errors="replace"), metadata.get(_METADATA, b"")


def _storage(kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def _period_fixup(metadata: bytes, storage: pa.DataType) -> Fixup | None:
    """The fixup for periods of a known frequency. A multiple such as 2M has the same numbers and starts."""
    try:
        found = _FREQUENCY.fullmatch(json.loads(metadata)["freq"])
    except (KeyError, TypeError, ValueError):
        return None
    if not found or storage != pa.int64():
        return None
    unit, end = _OLD_UNITS.get(found[1], found[1]), found[2]
    if unit in ("Y", "Q") and end in (*_MONTHS, None):
        return partial(_names, unit, _MONTHS.index(end or "DEC") + 1)
    if unit == "W" and end in (*_WEEKDAYS, None):
        return partial(_names, unit, _WEEKDAYS.index(end or "SUN"))
    if end:
        return None
    if unit == "M":
        return partial(_names, unit, 12)
    if unit in ("D", "B"):
        return partial(_days, unit == "B")
    return partial(_times, unit) if unit in (*_SECONDS, "s", "ms", "us", "ns") else None


def _clipped(array: pa.Array, limit: int) -> tuple[pa.Array, RowErrors]:
    ordinals, valid = numbers_of(array, np.int64), valid_of(array)
    kept = ordinals.clip(-limit, limit)
    changed = kept != ordinals
    return arrow_of(kept, valid), [(changed if valid is None else changed & valid, _OUT_OF_RANGE)]


def _names(unit: str, end: int, array: pa.Array) -> tuple[pa.Array, RowErrors]:
    from ybload.convert.temporal.periods import Period, by_distinct_value

    period = Period(unit, end)
    array, errors = _clipped(array, _MAX_ORDINAL)
    return pa.ExtensionArray.from_storage(period.type, by_distinct_value(array, period.name)), errors


def _days(business: bool, array: pa.Array) -> tuple[pa.Array, RowErrors]:
    array, errors = _clipped(array, _MAX_ORDINAL)
    days = numbers_of(array, np.int64)
    if business:
        weeks, weekday = np.divmod(days + 3, 5)  # 1970 began on a Thursday.
        days = 7 * weeks + weekday - 3
    return arrow_of(days.astype(np.int32), valid_of(array)).view(pa.date32()), errors


def _times(unit: str, array: pa.Array) -> tuple[pa.Array, RowErrors]:
    if unit not in _SECONDS:
        return array.view(pa.timestamp(unit)), []
    array, errors = _clipped(array, 2**62 // _SECONDS[unit])
    seconds = numbers_of(array, np.int64) * _SECONDS[unit]
    return arrow_of(seconds, valid_of(array)).view(pa.timestamp("s")), errors
