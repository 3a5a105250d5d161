"""Converted columns to the tuples of binary COPY.

A tuple is a row of cells, each a length word and that many bytes. Neighbouring cells of constant width are
laid side by side in one numpy record. A short cell whose width varies (or that is sometimes NULL) ends its
record, padded to its greatest width; each record is then copied to its place in the output, over the padding
of the one before. Only long cells go through Arrow's join, which costs 10 ns a piece and two pieces a cell.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ybload.convert.result import Converted
from ybload.encode.buffers import (
    allocate,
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

HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
TRAILER = b"\xff\xff"

_SHORT = 96
"""Up to this many bytes, copying a cell's padding costs less than joining it."""

Part = bytes | NDArray[Any]


class _Run(NamedTuple):
    """Parts that stand side by side. Each row leaves `unused` bytes of the last one as padding."""

    parts: list[Part]
    unused: NDArray[Any] | None = None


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
    for column in columns:
        valid = column.valid
        if valid is not None and not valid.any():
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
            runs.append(_Run([*parts, words, slots], slots.itemsize - np.maximum(words, 0)))
            parts = []
    if parts:
        runs.append(_Run(parts))
    return join([*pieces, _packed(runs, count)] if runs else pieces)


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
        if entries is None:
            return None
        indices = numbers_of(values, values.type.index_type.to_pandas_dtype()).astype(np.intp)
        slots, sizes = entries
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
    return sum(len(part) if isinstance(part, bytes) else part.itemsize for part in parts)


def _packed(runs: list[_Run], count: int) -> pa.Array:
    """Each row's runs end to end, without their padding."""
    first = runs[0]
    if first.unused is None:
        return as_binary(record(first.parts, count))
    sizes = np.full(count, sum(_width(run.parts) for run in runs))
    for run in runs:
        if run.unused is not None:
            sizes -= run.unused
    # Padding may spill into the next row's head, which is why that is written last. If the head is too
    # short to take it all, the rows are set apart and closed up afterwards.
    head = first.parts[:-1]
    spill, after = 0, 0
    for run in reversed(runs):
        padding = 0 if run.unused is None else run.parts[-1].itemsize  # type: ignore[union-attr]
        spill = max(spill, padding - after)
        after += _width(run.parts) - padding
    gap = max(spill - _width(head), 0)
    offsets = offsets_for(sizes + gap if gap else sizes)
    out = allocate(int(offsets[-1]) + spill)
    starts = offsets[:-1]
    places = starts + _width(head)
    for run in [_Run(first.parts[-1:], first.unused), *runs[1:]]:
        items = record(run.parts, count)
        windows(out, items.dtype)[places] = items
        if run.unused is not None:
            places += items.itemsize - run.unused
    windows(out, f"V{_width(head)}")[starts] = record(head, count)
    return cut(out, starts, starts + sizes) if gap else binary(offsets, out)


def record(parts: Sequence[Part], count: int) -> NDArray[np.void]:
    """Constants and columns side by side, big-endian, as one opaque item a row."""
    template = b"".join(part if isinstance(part, bytes) else bytes(part.itemsize) for part in parts)
    rows = allocate(count * len(template)).view(f"V{len(template)}")
    if any(isinstance(part, bytes) for part in parts):
        rows[:] = np.void(template)
    place = 0
    for part in parts:
        if isinstance(part, bytes):
            place += len(part)
        elif count:
            np.ndarray(count, part.dtype.newbyteorder(">"), rows, place, rows.strides)[:] = part
            place += part.itemsize
    return rows
