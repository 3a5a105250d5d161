"""Binary COPY to Arrow, a column at a time, for the types that Parquet can hold."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ybload.arrow.buffers import Bytes, bitmap, cut, offsets_for, offsets_of, only, windows
from ybload.arrow.time_units import DAY_MICROS, DAYS_1970_TO_2000
from ybload.convert.column_type import ColumnType
from ybload.errors import DatabaseError

Offsets = NDArray[np.int64]

_SIGNATURE, _HEADER_BYTES, _TRAILER = b"PGCOPY", 19, b"\xff\xff"
PADDING_BYTES = 32
"""Added to the data, so that a fixed-size read at a NULL or a short value is never out of range."""
_MICROS_1970_TO_2000 = DAYS_1970_TO_2000 * DAY_MICROS
_FEW_ARRAYS = 16
"""For this many arrays or fewer, a Python loop is as quick as a numpy pass over all of them."""


class Unrepresentable(Exception):
    """A value has no equal in the Parquet type."""


@dataclass(frozen=True)
class Cells:
    """Where the values of one column lie in the data. A NULL has the length -1."""

    data: Bytes
    starts: Offsets
    lengths: Offsets
    adjacent: bool = False
    """Whether the values have one width and fill the data from its start, with no NULL among them."""

    @cached_property
    def valid(self) -> NDArray[np.bool_] | None:
        return self.lengths >= 0 if self.lengths.min(initial=0) < 0 else None

    def read(self, dtype: Any, offset: int = 0) -> NDArray[Any]:
        """The number at this offset in each value, and 0 for a NULL."""
        if self.adjacent:
            return np.frombuffer(self.data, np.dtype(dtype).newbyteorder(">"), len(self.starts)).astype(dtype)
        numbers = _numbers_at(self.data[offset:], self.starts, dtype)
        if (valid := self.valid) is not None:
            numbers[~valid] = 0
        return numbers

    def content(self, skipped: int = 0) -> pa.Array:
        """The bytes of each value, without the first `skipped`."""
        ends = self.starts + np.maximum(self.lengths, 0)
        starts = np.minimum(self.starts + skipped, ends) if skipped else self.starts
        return cut(self.data, starts, ends)

    def array(self, kind: pa.DataType, values: NDArray[Any]) -> pa.Array:
        return pa.Array.from_buffers(kind, len(self.starts), [bitmap(self.valid), pa.py_buffer(values)])


@dataclass(frozen=True)
class Packing:
    """How values can be told apart once they are joined: by their `width`, or by a mark that none holds."""

    send: str
    """The type's binary output function."""
    width: int = 0
    end: bytes = b""


@dataclass(frozen=True)
class Decoder:
    """How one PostgreSQL type is fetched and turned into Arrow."""

    type: pa.DataType
    decode: Callable[[Cells, pa.DataType], pa.Array]
    packing: Packing | None
    select: str = "{0}"
    """The SQL that makes the server send what `decode` expects."""

    def __call__(self, cells: Cells) -> pa.Array:
        return self.decode(cells, self.type)


def columns_of(data: bytearray, ends: list[int], count: int) -> Iterator[Cells]:
    """Split a chunk into its columns. The row ends are known, so one pass finds a field in every row."""
    edges = np.array([_HEADER_BYTES if data.startswith(_SIGNATURE) else 0, *ends], np.int64)
    if data[edges[-2] :] == _TRAILER:
        edges = edges[:-1]
    data += bytes(PADDING_BYTES)
    view = np.frombuffer(data, np.uint8)
    positions = edges[:-1] + 2
    for _ in range(count):
        lengths = _numbers_at(view, positions, np.int32).astype(np.int64)
        starts = positions + 4
        positions = starts + np.maximum(lengths, 0)
        yield Cells(view, starts, lengths)
    if not np.array_equal(positions, edges[1:]):
        raise DatabaseError("The server did not send one row in each COPY message, as PostgreSQL does")


def decoder_for(column: ColumnType) -> Decoder:
    if column.element:
        element = decoder_for(column.element)
        if element is AS_TEXT or pa.types.is_nested(element.type):
            return AS_TEXT
        select = "{0}" if element.select == "{0}" else "{0}::pg_catalog.text[]"
        return Decoder(pa.list_(element.type), partial(_lists, element=element), None, select)
    if column.kind == "numeric":
        precision, scale = divmod(column.typmod - 4, 1 << 16)
        # A negative scale shows as a large one. Most readers stop at 38 digits.
        if not scale <= precision <= 38:
            return AS_TEXT
        if precision <= 18:
            return Decoder(pa.decimal64(precision, scale), _decimals, _NUMERIC)
        return Decoder(pa.decimal128(precision, scale), _long_decimals, _TEXT, "{0}::pg_catalog.text")
    return _DECODERS.get(column.kind, AS_TEXT)


def _numbers_at(data: Bytes, positions: Offsets, dtype: Any) -> NDArray[Any]:
    stored = np.dtype(dtype).newbyteorder(">")
    numbers: NDArray[Any] = windows(data, f"V{stored.itemsize}")[positions].view(stored).astype(dtype)
    return numbers


def _numbers(cells: Cells, kind: pa.DataType) -> pa.Array:
    return cells.array(kind, cells.read(f"u{kind.byte_width}"))


def _booleans(cells: Cells, kind: pa.DataType) -> pa.Array:
    return cells.array(kind, np.packbits(cells.read(np.uint8), bitorder="little"))


def _uuids(cells: Cells, kind: pa.DataType) -> pa.Array:
    return cells.array(kind, windows(cells.data, "V16")[cells.starts].view(np.uint8))


def _strings(cells: Cells, kind: pa.DataType, skipped: int = 0) -> pa.Array:
    return pa.Array.from_buffers(kind, len(cells.starts), only(cells.content(skipped), cells.valid).buffers())


def _dates_or_timestamps(cells: Cells, kind: pa.DataType, shift: int) -> pa.Array:
    """Move the epoch from 2000 to 1970. The infinities are the greatest number and its negative."""
    values = cells.read(f"i{kind.byte_width}")
    most = np.iinfo(values.dtype).max
    if values.max(initial=0) < most - shift and values.min(initial=0) > -most:
        return cells.array(kind, values + shift)
    infinite = (values == most) | (values < -most)
    if values[~infinite].max(initial=0) >= most - shift:
        raise Unrepresentable("a time after the year 294246")
    return cells.array(kind, np.where(infinite, np.maximum(values, -most), values + shift))


def _times(cells: Cells, kind: pa.DataType) -> pa.Array:
    values = cells.read(np.int64)
    if values.max(initial=0) >= DAY_MICROS:
        raise Unrepresentable("the time 24:00")
    return cells.array(kind, values)


def _decimals(cells: Cells, kind: pa.DataType) -> pa.Array:
    """A numeric is a count, the weight of its first digit, a sign, a scale, and digits in base 10,000."""
    # Fetching the 20 bytes that 18 decimal digits can take costs no more than fetching two.
    words = windows(cells.data, "V20")[cells.starts].view(">i2").reshape(-1, 10).T.astype(np.int16, order="C")
    if (valid := cells.valid) is not None:
        words *= valid
    counts, weights, signs = words[:3]
    if (signs & ~0x4000).any():
        raise Unrepresentable("NaN")
    values = np.zeros(len(counts), np.int64)
    powers = 4 * weights.astype(np.int64) + kind.scale
    for position in range(counts.max(initial=0)):
        digits = words[4 + position] * (position < counts)
        # Only a last digit reaches past the scale, and by no more than three zeros.
        if kind.scale % 4 and powers.min() < 0:
            digits = np.where(powers < 0, digits // 10 ** (-kind.scale % 4), digits)
        values += digits * _POWERS.take(powers, mode="clip")
        powers -= 4
    return cells.array(kind, np.where(signs, -values, values) if signs.any() else values)


def _long_decimals(cells: Cells, kind: pa.DataType) -> pa.Array:
    try:
        return _strings(cells, pa.string()).cast(kind)
    except pa.ArrowInvalid:
        raise Unrepresentable("NaN") from None


def _vectors(cells: Cells, kind: pa.DataType) -> pa.Array:
    content = cells.content(4)
    offsets = offsets_of(content) // 4
    floats = np.frombuffer(content.buffers()[2], ">u4", offsets[-1]).astype(np.uint32)
    values = pa.Array.from_buffers(pa.float32(), len(floats), [None, pa.py_buffer(floats)])
    return _list_array(cells, kind, offsets, values)


def _lists(cells: Cells, kind: pa.DataType, element: Decoder) -> pa.Array:
    """An array is a rank, a flag, a type, each dimension's size and lower bound, and then cells."""
    ranks = cells.read(np.int32)
    if ((ranks > 1) | ((ranks == 1) & (cells.read(np.int32, 16) != 1))).any():
        raise Unrepresentable("an array that has several dimensions or does not start at 1")
    offsets = offsets_for(cells.read(np.int32, 12) * ranks)
    positions = np.empty(offsets[-1], np.int64)
    indexes, stops, at = offsets[:-1], offsets[1:], cells.starts + 20
    while True:
        unfinished = indexes < stops
        indexes, stops, at = indexes[unfinished], stops[unfinished], at[unfinished]
        if len(indexes) <= _FEW_ARRAYS:
            break
        positions[indexes] = at
        indexes, at = indexes + 1, at + 4 + np.maximum(_numbers_at(cells.data, at, np.int32), 0)
    view = cells.data.data
    for first, stop, position in zip(indexes.tolist(), stops.tolist(), at.tolist(), strict=True):
        for index in range(first, stop):
            positions[index] = position
            position += 4 + max(int.from_bytes(view[position : position + 4], signed=True), 0)
    lengths = _numbers_at(cells.data, positions, np.int32).astype(np.int64)
    return _list_array(cells, kind, offsets, element(Cells(cells.data, positions + 4, lengths)))


def _list_array(cells: Cells, kind: pa.DataType, offsets: NDArray[Any], values: pa.Array) -> pa.Array:
    buffers = [bitmap(cells.valid), pa.py_buffer(offsets.astype(np.int32))]
    return pa.Array.from_buffers(kind, len(cells.starts), buffers, children=[values])


_POWERS = 10 ** np.arange(19, dtype=np.int64)

_TEXT = Packing("textsend", end=b"\0")
# As a 16-bit word, this is no digit, sign or scale, nor the weight of a number with up to 18 digits.
_NUMERIC = Packing("numeric_send", end=b"\x80\0")

# A cast to text is not always the type's own output, and IS NULL is also true of a row of NULLs.
AS_TEXT = Decoder(
    pa.string(), _strings, _TEXT, "CASE WHEN pg_catalog.num_nulls({0}) = 0 THEN pg_catalog.concat({0}) END"
)

_timestamps = partial(_dates_or_timestamps, shift=_MICROS_1970_TO_2000)

_DECODERS = {
    "bool": Decoder(pa.bool_(), _booleans, Packing("boolsend", 1)),
    "int2": Decoder(pa.int16(), _numbers, Packing("int2send", 2)),
    "int4": Decoder(pa.int32(), _numbers, Packing("int4send", 4)),
    "int8": Decoder(pa.int64(), _numbers, Packing("int8send", 8)),
    "float4": Decoder(pa.float32(), _numbers, Packing("float4send", 4)),
    "float8": Decoder(pa.float64(), _numbers, Packing("float8send", 8)),
    **{
        kind: Decoder(pa.string(), _strings, replace(_TEXT, send=f"{kind}send"))
        for kind in ("text", "varchar", "bpchar", "name")
    },
    # enum_send does not take a domain over an enum.
    "enum": Decoder(pa.string(), _strings, _TEXT, AS_TEXT.select),
    "bytea": Decoder(pa.binary(), _strings, None),
    "json": Decoder(pa.json_(), _strings, replace(_TEXT, send="json_send")),
    "jsonb": Decoder(pa.json_(), partial(_strings, skipped=1), replace(_TEXT, send="jsonb_send")),
    "uuid": Decoder(pa.uuid(), _uuids, Packing("uuid_send", 16)),
    "date": Decoder(
        pa.date32(), partial(_dates_or_timestamps, shift=DAYS_1970_TO_2000), Packing("date_send", 4)
    ),
    "time": Decoder(pa.time64("us"), _times, Packing("time_send", 8)),
    "timestamp": Decoder(pa.timestamp("us"), _timestamps, Packing("timestamp_send", 8)),
    "timestamptz": Decoder(pa.timestamp("us", "UTC"), _timestamps, Packing("timestamptz_send", 8)),
    "vector": Decoder(pa.list_(pa.float32()), _vectors, None),
}
