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

from ybload.arrow.buffers import (
    allocate,
    arrow_of,
    as_binary,
    binary,
    cut,
    join,
    lengths_of,
    numbers_of,
    offsets_for,
    split,
    windows,
)
from ybload.convert.copy_sparse import interleaved
from ybload.convert.result import Converted

HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
TRAILER = b"\xff\xff"

_SHORT = 96
"""Up to this many bytes, copying a cell's padding costs less than joining it."""

_BLOCK_BYTES, _BLOCK_ROWS = 2**19, 4096
"""A record is filled in blocks that stay in the cache, but of enough rows to be worth a call."""
_TILE_BYTES = 1024
"""numpy repeats an item at 3 ns each, so narrow templates are repeated several rows at a time."""
_SPARSE_SHARE, _SPARSE_COLUMNS = 0.15, 8
"""Below this share of values, in so many neighbours, it pays to leave the NULLs out of the work."""

Part = bytes | NDArray[Any]


class _Run(NamedTuple):
    """Parts that stand side by side. The last is `slot` bytes wide, of which each row leaves `unused`."""

    parts: list[Part]
    slot: int = 0
    unused: Any = 0


def encode_rows(columns: Sequence[Converted], count: int) -> pa.Array:
    """A binary array with one whole tuple a row."""
    return encode_cells(columns, count, len(columns).to_bytes(2))


def payload(rows: pa.Array) -> memoryview:
    """The COPY data of encoded rows, which may have been sliced or filtered."""
    return split(rows)[1].data


def encode_cells(columns: Sequence[Converted], count: int, prefix: bytes = b"") -> pa.Array:
    if not count:
        return binary(np.zeros(1, np.int32), b"")
    pieces: list[pa.Array] = []
    runs: list[_Run] = []
    parts: list[Part] = [prefix]
    for column in _with_sparse_joined(columns, count):
        if isinstance(column, pa.Array):
            runs += [_Run(parts)] if _width(parts) else []
            pieces += [_packed(runs, count), column] if runs else [column]
            runs, parts = [], []
        elif (valid := column.valid) is not None and not valid.any():
            parts.append(b"\xff" * 4)
        elif (padded := _padded(column.values)) is None:
            values = as_binary(column.values, valid)
            pieces += [_packed([*runs, _Run([*parts, _words(lengths_of(values), valid)])], count), values]
            runs, parts = [], []
        else:
            slots, lengths = padded
            if lengths is None and valid is None:
                parts += [slots.itemsize.to_bytes(4), slots]
                continue
            words = _words(np.int32(slots.itemsize) if lengths is None else lengths, valid)
            used = words if valid is None else np.maximum(words, 0)
            runs.append(_Run([*parts, words, slots], slots.itemsize, slots.itemsize - used))
            parts = []
    if parts:
        runs.append(_Run(parts))
    return join([*pieces, _packed(runs, count)] if runs else pieces)


def _with_sparse_joined(columns: Sequence[Converted], count: int) -> Iterator[Converted | pa.Array]:
    """A stretch of mostly-NULL columns comes as one array of its finished cells."""

    def is_sparse(column: Converted) -> bool:
        return column.valid is not None and int(np.count_nonzero(column.valid)) < _SPARSE_SHARE * count

    for sparse, group in groupby(columns, is_sparse):
        stretch = list(group)
        if not sparse or len(stretch) < _SPARSE_COLUMNS:
            yield from stretch
            continue
        present = [np.flatnonzero(column.valid) for column in stretch]  # type: ignore[arg-type]
        values = (_picked(column.values, rows) for column, rows in zip(stretch, present, strict=True))
        yield interleaved([encode_cells([Converted(each)], len(each)) for each in values], present, count)


def _picked(values: NDArray[Any] | pa.Array, rows: NDArray[np.intp]) -> NDArray[Any] | pa.Array:
    return values[rows] if isinstance(values, np.ndarray) else values.take(arrow_of(rows))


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
        if entries is None or entries[0].itemsize > _SHORT:  # NULL rows would each take a long slot.
            return None
        indices = numbers_of(values, values.type.index_type.to_pandas_dtype()).astype(np.intp)
        slots, sizes = entries
        if sizes is not None and slots.itemsize < 32:  # numpy takes items of 2**n bytes four times as fast.
            slots = slots.astype(f"V{1 << (slots.itemsize - 1).bit_length()}")
        return slots.take(indices, mode="clip"), None if sizes is None else sizes.take(indices, mode="clip")
    offsets, data = split(values)
    lengths = offsets[1:] - offsets[:-1]
    width = max(int(lengths.max(initial=0)), 1)
    if len(data) == width * len(values):
        return data.view(f"V{width}"), None
    if width > _SHORT:
        return None
    roomy = allocate(len(data) + width)
    roomy[: len(data)] = data
    return windows(roomy, f"V{width}")[offsets[:-1].astype(np.intp)], lengths


def _width(parts: Sequence[Part]) -> int:
    return sum([len(part) if isinstance(part, bytes) else part.itemsize for part in parts])


def _packed(runs: list[_Run], count: int) -> pa.Array:
    """Each row's runs end to end, without their padding."""
    first = runs[0]
    if not first.slot:
        return as_binary(record(first.parts, count))
    # Padding may spill into the next row's head, which is why that is written last. If the head is too
    # short to take it all, the rows are set apart and closed up afterwards.
    head = record(first.parts[:-1], count)
    runs = [first._replace(parts=first.parts[-1:]), *runs[1:]]
    spill, least, most = 0, 0, head.itemsize
    for run in reversed(runs):
        width = _width(run.parts)
        spill, least, most = max(spill, run.slot - least), least + width - run.slot, most + width
    gap = max(spill - head.itemsize, 0)
    offsets = offsets_for(np.subtract(most + gap, sum(run.unused for run in runs)))
    out = allocate(int(offsets[-1]) + spill)
    starts = offsets[:-1]
    places = starts + head.itemsize
    for run in runs:
        items = record(run.parts, count)
        windows(out, items.dtype)[places] = items
        places += items.itemsize - run.unused
    windows(out, head.dtype)[starts] = head
    return cut(out, starts, places) if gap else binary(offsets, out)


def record(parts: Sequence[Part], count: int) -> NDArray[np.void]:
    """Constants and columns side by side, big-endian, as one opaque item a row."""
    template = bytearray()
    columns = []
    for part in parts:
        if not isinstance(part, bytes):
            if len(parts) == 1 and part.dtype.kind == "V" and not part.dtype.names:
                return part
            columns.append((len(template), part))
        template += part if isinstance(part, bytes) else bytes(part.itemsize)
    width = len(template)
    tile = np.frombuffer(template * (1 + _TILE_BYTES // width), np.uint8)
    data = allocate(count * width + len(tile))
    block = max(_BLOCK_BYTES // width, _BLOCK_ROWS)
    for start in range(0, count, block):
        rows, base = min(block, count - start), start * width
        np.ndarray((-(-rows * width // len(tile)), len(tile)), np.uint8, data, base)[:] = tile
        for place, part in columns:
            np.ndarray(rows, part.dtype.newbyteorder(">"), data, base + place, width)[:] = part[
                start : start + rows
            ]
    return np.ndarray(count, f"V{width}", data)
