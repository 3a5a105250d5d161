"""Converted columns to the tuples of binary COPY.

A tuple is a row of cells, each a length word and that many bytes. Neighbouring cells of constant width are
laid side by side in one numpy record. A short cell whose width varies (or that is sometimes NULL) ends its
record, padded to its greatest width; each record is then copied to its place in the output, over the padding
of the one before. Only long cells go through Arrow's join, with which TPC-H lineitem takes 1.6 times as long.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ybload.arrow import buffers
from ybload.convert.copy_sparse import interleaved
from ybload.convert.result import Converted

HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
TRAILER = b"\xff\xff"

_SHORT = 96
"""Up to this many bytes, copying a cell's padding costs less than joining it."""

_FILL_BYTES, _FILL_ROWS = 2**19, 4096
"""Records are filled so many at a time: few enough to stay in the cache, but worth a numpy call."""
_TILE_BYTES = 1024
"""numpy repeats an item at 3 ns each, so narrow templates are repeated several rows at a time."""
_SPARSE_DENSITY, _SPARSE_COLUMNS = 0.15, 8
"""It pays to skip the NULLs when so many adjacent columns have under this fraction of values."""

RecordField = bytes | NDArray[Any]


class _Record(NamedTuple):
    """Fields side by side. The last is padded to `padded` bytes, of which each row leaves `unused`."""

    fields: list[RecordField]
    padded: int = 0
    unused: Any = 0


def encode_rows(columns: Sequence[Converted], count: int) -> pa.Array:
    """A binary array with one whole tuple a row."""
    return encode_cells(columns, count, len(columns).to_bytes(2))


def payload(rows: pa.Array) -> memoryview:
    """The COPY data of encoded rows, which may have been sliced or filtered."""
    return buffers.split(rows)[1].data


def encode_cells(columns: Sequence[Converted], count: int, prefix: bytes = b"") -> pa.Array:
    """A binary array in which each row is `prefix` and then its cells."""
    if not count:
        return buffers.binary(np.zeros(1, np.int32), b"")
    encoded: list[pa.Array] = []
    records: list[_Record] = []
    fields: list[RecordField] = [prefix]
    for column in _with_sparse_joined(columns, count):
        if isinstance(column, bytes):
            fields.append(column)
        elif isinstance(column, pa.Array):
            records += [_Record(fields)] if _width(fields) else []
            encoded += [_packed(records, count), column] if records else [column]
            records, fields = [], []
        elif (valid := column.valid) is not None and not valid.any():
            fields.append(b"\xff" * 4)
        elif (padded := _padded(column.values)) is None:
            values = buffers.as_binary(column.values, valid)
            records.append(_Record([*fields, _words(buffers.lengths_of(values), valid)]))
            encoded += [_packed(records, count), values]
            records, fields = [], []
        else:
            items, lengths = padded
            if lengths is None and valid is None:
                fields += [items.itemsize.to_bytes(4), items]
                continue
            words = _words(np.int32(items.itemsize) if lengths is None else lengths, valid)
            used = words if valid is None else np.maximum(words, 0)
            records.append(_Record([*fields, words, items], items.itemsize, items.itemsize - used))
            fields = []
    if fields:
        records.append(_Record(fields))
    return buffers.join([*encoded, _packed(records, count)] if records else encoded)


def _with_sparse_joined(columns: Sequence[Converted], count: int) -> Iterator[Converted | pa.Array | bytes]:
    """The columns, with each long run of mostly-NULL ones replaced by its cells: bytes, if all are NULL."""
    counted = [
        (count if column.valid is None else np.count_nonzero(column.valid), column) for column in columns
    ]
    for sparse, group in groupby(counted, lambda pair: pair[0] < _SPARSE_DENSITY * count):
        counts, neighbours = zip(*group, strict=True)
        if not any(counts):
            yield b"\xff" * 4 * len(neighbours)
            continue
        if not sparse or len(neighbours) < _SPARSE_COLUMNS:
            yield from neighbours
            continue
        present = [np.flatnonzero(column.valid) for column in neighbours]
        values = (_picked(column.values, rows) for column, rows in zip(neighbours, present, strict=True))
        yield interleaved([encode_cells([Converted(cells)], len(cells)) for cells in values], present, count)


def _picked(values: NDArray[Any] | pa.Array, rows: NDArray[np.intp]) -> NDArray[Any] | pa.Array:
    return values[rows] if isinstance(values, np.ndarray) else values.take(buffers.arrow_of(rows))


def _words(lengths: Any, valid: NDArray[np.bool_] | None) -> NDArray[np.int32]:
    """The length words, with -1 for NULL. Arithmetic takes a fifth of the time of `np.where`."""
    words: NDArray[np.int32] = lengths.astype(np.int32, copy=False)
    return words if valid is None else words | (valid.view(np.int8) - np.int8(1))


def _padded(values: NDArray[Any] | pa.Array) -> tuple[NDArray[Any], NDArray[Any] | None] | None:
    """Items of one width, and the true lengths if they differ. None if that would waste too much."""
    if isinstance(values, np.ndarray):
        return values, None
    if pa.types.is_dictionary(values.type):
        entries = _padded(values.dictionary)
        if entries is None or entries[0].itemsize > _SHORT:  # NULL rows would each be padded to that.
            return None
        indices = buffers.numbers_of(values.indices).astype(np.intp)
        items, sizes = entries
        if sizes is not None and items.itemsize < 32:  # numpy takes items of 2**n bytes four times as fast.
            items = items.astype(f"V{1 << (items.itemsize - 1).bit_length()}")
        return items.take(indices, mode="clip"), None if sizes is None else sizes.take(indices, mode="clip")
    offsets, data = buffers.split(values)
    lengths = buffers.lengths_of(values)
    width = max(int(lengths.max(initial=0)), 1)
    if len(data) == width * len(values):
        return data.view(f"V{width}"), None
    if width > _SHORT:
        return None
    roomy = buffers.allocate(len(data) + width)
    roomy[: len(data)] = data
    return buffers.windows(roomy, f"V{width}")[offsets[:-1].astype(np.intp)], lengths


def _width(fields: Sequence[RecordField]) -> int:
    return sum([len(field) if isinstance(field, bytes) else field.itemsize for field in fields])


def _packed(records: list[_Record], count: int) -> pa.Array:
    """Each row's records end to end, without their padding."""
    first = records[0]
    if not first.padded:
        return buffers.as_binary(record(first.fields, count))
    # Padding may spill into the next row's head, which is why that is written last. If the head is too
    # short to take it all, the rows are set apart and closed up afterwards.
    head = record(first.fields[:-1], count)
    records = [first._replace(fields=first.fields[-1:]), *records[1:]]
    spill, least, most = 0, 0, head.itemsize
    for layout in reversed(records):
        width = _width(layout.fields)
        spill, least, most = max(spill, layout.padded - least), least + width - layout.padded, most + width
    gap = max(spill - head.itemsize, 0)
    offsets = buffers.offsets_for(np.subtract(most + gap, sum(layout.unused for layout in records)))
    out = buffers.allocate(int(offsets[-1]) + spill)
    starts = offsets[:-1]
    places = starts + head.itemsize
    for layout in records:
        items = record(layout.fields, count)
        buffers.windows(out, items.dtype)[places] = items
        places += items.itemsize - layout.unused
    buffers.windows(out, head.dtype)[starts] = head
    return buffers.cut(out, starts, places) if gap else buffers.binary(offsets, out)


def record(fields: Sequence[RecordField], count: int) -> NDArray[np.void]:
    """Constants and columns side by side, big-endian, as one opaque item a row."""
    template = bytearray()
    columns = []
    for field in fields:
        if not isinstance(field, bytes):
            if len(fields) == 1 and field.dtype.kind == "V" and not field.dtype.names:
                return field
            columns.append((len(template), field))
        template += field if isinstance(field, bytes) else bytes(field.itemsize)
    width = len(template)
    tile = np.frombuffer(template * (1 + _TILE_BYTES // width), np.uint8)
    data = buffers.allocate(count * width + len(tile))
    stride = max(_FILL_BYTES // width, _FILL_ROWS)
    for start in range(0, count, stride):
        rows, base = min(stride, count - start), start * width
        np.ndarray((-(-rows * width // len(tile)), len(tile)), np.uint8, data, base)[:] = tile
        for place, field in columns:
            target = np.ndarray(rows, field.dtype.newbyteorder(">"), data, base + place, width)
            target[:] = field[start : start + rows]
    return np.ndarray(count, f"V{width}", data)
