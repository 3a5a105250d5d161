"""Arrow binary arrays as numpy buffers and back, without copying."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
MAX_OFFSET = 2**31 - 1


def is_large(array: pa.Array) -> bool:
    return bool(pa.types.is_large_binary(array.type) or pa.types.is_large_string(array.type))


def offsets_of(array: pa.Array) -> NDArray[Any]:
    """Where each element starts in the array's data buffer, and where the last one ends."""
    dtype = np.dtype(np.int64 if is_large(array) else np.int32)
    if not len(array):
        return np.zeros(1, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array) + 1, array.offset * dtype.itemsize)


def split(array: pa.Array) -> tuple[NDArray[Any], Bytes]:
    """The bytes of this slice alone, and offsets into them. A NULL may have bytes too."""
    offsets = offsets_of(array)
    data = np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    return (offsets - offsets[0] if offsets[0] else offsets), data


def numbers_of(array: pa.Array, dtype: Any) -> NDArray[Any]:
    """The values of a fixed-width array, with whatever lies under its NULLs."""
    dtype = np.dtype(dtype)
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize)


def offsets_for(lengths: NDArray[Any]) -> NDArray[np.int64]:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def binary(offsets: NDArray[Any], data: Any, valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """A binary array over `data`; a large one only where it must be."""
    kind, dtype = (pa.large_binary(), np.int64) if offsets[-1] > MAX_OFFSET else (pa.binary(), np.int32)
    buffers = [bitmap(valid), pa.py_buffer(np.ascontiguousarray(offsets, dtype)), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers)


def bitmap(valid: NDArray[np.bool_] | None) -> pa.Buffer | None:
    return None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))


def only(array: pa.Array, valid: NDArray[np.bool_] | None) -> pa.Array:
    """A string or binary array in which exactly the rows outside `valid` are NULL."""
    buffers = [bitmap(valid), pa.py_buffer(offsets_of(array)), array.buffers()[2] or pa.py_buffer(b"")]
    return pa.Array.from_buffers(array.type, len(array), buffers)


def as_binary(values: NDArray[Any] | pa.Array, valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """Any form of `Converted.values` as a binary array of the bytes to send."""
    if isinstance(values, np.ndarray):
        packed = np.ascontiguousarray(values, values.dtype.newbyteorder(">"))
        size = packed.nbytes
        offsets = np.arange(0, size + 1, packed.itemsize, np.int64 if size > MAX_OFFSET else np.int32)
        return binary(offsets, packed.view(np.uint8), valid)
    if pa.types.is_dictionary(values.type):
        values = take(values.dictionary, values.indices)
    return only(values, valid).view(pa.large_binary() if is_large(values) else pa.binary())


def take(array: pa.Array, indices: Any) -> pa.Array:
    """Binary elements by index, even when repeats add up to more than 32-bit offsets can hold."""
    if int(np.diff(offsets_of(array)).max(initial=0)) * len(indices) > MAX_OFFSET:
        array = array.cast(pa.large_binary())
    return array.take(indices)


def join(pieces: list[pa.Array]) -> pa.Array:
    """Each row's pieces end to end. A NULL piece adds nothing."""
    if len(pieces) == 1 and not pieces[0].null_count:
        return pieces[0]
    kind = pa.binary()
    spans = [offsets_of(piece) for piece in pieces]
    if any(map(is_large, pieces)) or sum(int(span[-1] - span[0]) for span in spans) >= MAX_OFFSET:
        kind = pa.large_binary()
        pieces = [piece.cast(kind) for piece in pieces]
    return pc.binary_join_element_wise(*pieces, pa.scalar(b"", kind), null_handling="replace")


def windows(data: Bytes, dtype: Any) -> NDArray[Any]:
    """A view whose element `i` starts at byte `i`, so that one index reads or writes a whole item."""
    dtype = np.dtype(dtype)
    return np.ndarray(max(len(data) - dtype.itemsize + 1, 0), dtype, data, strides=(1,))


def rows_holding(offsets: NDArray[Any], found: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The rows that hold a byte marked in `found`, ascending."""
    places = np.flatnonzero(found)
    if len(places) > len(offsets):
        return np.flatnonzero(np.diff(np.searchsorted(places, offsets)))
    rows = np.searchsorted(offsets, places.astype(offsets.dtype), "right") - 1
    return rows[np.diff(rows, prepend=-1) > 0]
