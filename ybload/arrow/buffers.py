"""Arrow arrays as numpy buffers and back, and row operations on binary arrays.

pyarrow imports pandas, if it is installed, whenever it converts a value itself: in `pa.array`, `pa.scalar`
and `to_numpy`, and for a Python or numpy argument of a compute function. That costs a load 0.3 s and 35 MB,
and these functions avoid it.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
MAX_OFFSET = 2**31 - 1


def is_large(array: pa.Array) -> bool:
    return isinstance(array, (pa.LargeBinaryArray, pa.LargeStringArray, pa.LargeListArray))


def offsets_of(array: pa.Array) -> NDArray[Any]:
    """Where each element starts in the array's data buffer or list of values, and where the last one ends."""
    dtype = np.dtype(np.int64 if is_large(array) else np.int32)
    if not len(array):
        return np.zeros(1, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array) + 1, array.offset * dtype.itemsize)


def split(array: pa.Array) -> tuple[NDArray[Any], Bytes]:
    """The bytes of this slice alone, and offsets into them. A NULL may have bytes too."""
    offsets = offsets_of(array)
    data = np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    return (offsets - offsets[0] if offsets[0] else offsets), data


def padded(array: pa.Array) -> tuple[Bytes, NDArray[np.int64], NDArray[np.int64]]:
    """A binary array's bytes, and where each value starts and ends.

    32 zeros follow, so that a decoder can read any header before it checks that the header fits.
    """
    offsets, data = split(array)
    offsets = offsets.astype(np.int64)
    return np.concatenate([data, np.zeros(32, np.uint8)]), offsets[:-1], offsets[1:]


def numbers_of(array: pa.Array, dtype: Any = None) -> NDArray[Any]:
    """The values of a fixed-width array, with whatever lies under its NULLs."""
    dtype = np.dtype(array.type.to_pandas_dtype() if dtype is None else dtype)
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize)


def ticks_of(array: pa.Array) -> NDArray[Any]:
    """The integers that a date, time or duration array stores."""
    return numbers_of(array, f"i{array.type.byte_width}")


def decimal_words(array: pa.Array) -> NDArray[np.int64]:
    """Each unscaled decimal as a row of two's complement words, lowest first; one word if that holds all."""
    width = array.type.byte_width
    if width <= 8:
        return numbers_of(array, f"i{width}").astype(np.int64, copy=False)[:, None]
    words = numbers_of(array, f"V{width}").view(np.int64).reshape(-1, width // 8)
    low = np.ascontiguousarray(words[:, 0])
    signs, valid = low >> 63, valid_of(array)
    for place in range(1, width // 8):
        wide = words[:, place] != signs
        if (wide if valid is None else wide & valid).any():
            return words
    return low[:, None]


def arrow_of(numbers: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """Numbers or booleans as an Arrow array."""
    data = bitmap(numbers) if numbers.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [bitmap(valid), data])


def bits_of(array: pa.Array, buffer: int) -> NDArray[np.bool_]:
    skipped, start = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer] or b"", np.uint8)[skipped:]
    return np.unpackbits(packed, count=start + len(array), bitorder="little")[start:].view(np.bool_)


def valid_of(array: pa.Array) -> NDArray[np.bool_] | None:
    """Which rows are not NULL, from the bitmap; None when all are."""
    return bits_of(array, 0) if array.null_count else None


def mask_of(flags: pa.Array) -> NDArray[np.bool_]:
    """An Arrow boolean array as a mask in which NULL is false."""
    return bits_of(flags, 1) & bits_of(flags, 0) if flags.null_count else bits_of(flags, 1)


def lengths_of(array: pa.Array) -> NDArray[Any]:
    offsets = offsets_of(array)
    lengths: NDArray[Any] = offsets[1:] - offsets[:-1]
    return lengths


def offsets_for(lengths: NDArray[Any]) -> NDArray[np.int64]:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def members_of(counts: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For groups of these sizes laid end to end, each member's group and its index there."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - offsets_for(counts)[owners]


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
    """Numpy items (made big-endian), strings or a dictionary of them as a binary array."""
    if isinstance(values, np.ndarray):
        packed = np.ascontiguousarray(values, values.dtype.newbyteorder(">"))
        size = packed.nbytes
        offsets = np.arange(0, size + 1, packed.itemsize, dtype=np.int64 if size > MAX_OFFSET else np.int32)
        return binary(offsets, packed.view(np.uint8), valid)
    if pa.types.is_dictionary(values.type):
        values = take(values.dictionary, values.indices)
    return only(values, valid).view(pa.large_binary() if is_large(values) else pa.binary())


def take(array: pa.Array, indices: Any) -> pa.Array:
    """Binary elements by index, even when repeats add up to more than 32-bit offsets can hold."""
    if int(lengths_of(array).max(initial=0)) * len(indices) > MAX_OFFSET:
        array = array.cast(pa.large_binary())
    return array.take(arrow_of(indices) if isinstance(indices, np.ndarray) else indices)


def cut(data: Bytes, starts: NDArray[Any], ends: NDArray[Any]) -> pa.Array:
    """A binary array of ascending byte ranges of `data`."""
    edges = np.zeros(2 * len(starts) + 1, np.int64)
    edges[1::2], edges[2::2] = starts, ends
    return binary(edges, data).take(arrow_of(np.arange(1, len(edges), 2)))


def replace_rows(array: pa.Array, rows: NDArray[np.intp], others: pa.Array) -> pa.Array:
    order = np.arange(len(array))
    order[rows] = np.arange(len(array), len(array) + len(rows))
    return pa.concat_arrays([array, others.cast(array.type)]).take(arrow_of(order))


def allocate(size: int) -> Bytes:
    """Bytes from Arrow's pool, which reuses large buffers where malloc would map them afresh."""
    return np.frombuffer(pa.allocate_buffer(size), np.uint8)


def join(arrays: list[pa.Array]) -> pa.Array:
    """Each row's values end to end. A NULL adds nothing."""
    if len(arrays) == 1 and not arrays[0].null_count:
        return arrays[0]
    separator, *arrays = _same_offset_width([binary(np.zeros(2, np.int32), b""), *arrays])
    return pc.binary_join_element_wise(*arrays, separator[0], null_handling="replace")


def concatenate(arrays: list[pa.Array]) -> pa.Array:
    """One binary array with the elements of all."""
    return pa.concat_arrays(_same_offset_width(arrays))


def total_bytes(arrays: list[pa.Array]) -> int:
    return sum(int(offsets[-1] - offsets[0]) for offsets in map(offsets_of, arrays))


def _same_offset_width(arrays: list[pa.Array]) -> list[pa.Array]:
    if any(map(is_large, arrays)) or total_bytes(arrays) >= MAX_OFFSET:
        return [array.cast(pa.large_binary()) for array in arrays]
    return arrays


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
