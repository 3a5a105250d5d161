"""Building binary arrays of text from parts and buffers, and the spellings of raw bytes."""

import binascii
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ybload.errors import SourceError

MAX_ARRAY_BYTES = 2**31 - 2
"""What the 32-bit offsets of an Arrow binary array can address."""


def too_much_text() -> SourceError:
    return SourceError(
        "One batch of a field takes more than 2 GB as text, which is the limit. "
        "Write the source with smaller values or smaller row groups."
    )


def stored(array: pa.Array, dtype: Any) -> NDArray[Any]:
    """The values buffer of a fixed-width array. A NULL's place holds anything."""
    width = np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * width)


def split(texts: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """The offsets, from 0, and the bytes of a binary array or of a slice of one."""
    if not len(texts):
        return np.zeros(1, np.int32), np.zeros(0, np.uint8)
    _, ends, data = texts.buffers()
    offsets = np.frombuffer(ends, np.int32, len(texts) + 1, texts.offset * 4)
    used = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    return (offsets - offsets[0] if offsets[0] else offsets), used


def assemble(offsets: NDArray[Any], data: Any) -> pa.Array:
    """The binary array that cuts `data` at `offsets`."""
    if offsets[-1] > MAX_ARRAY_BYTES:
        raise too_much_text()
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def with_nulls_of(array: pa.Array, texts: pa.Array) -> pa.Array:
    """`texts`, which are not a slice and have no NULLs, with NULL where `array` has it."""
    if not array.null_count:
        return texts
    buffers = [array.is_valid().buffers()[1], *texts.buffers()[1:]]
    if array.offset:  # The answer of is_valid shares the bitmap, and so its offset.
        buffers[0] = pc.invert(array.is_null()).buffers()[1]
    return pa.Array.from_buffers(pa.binary(), len(texts), buffers)


def constant(text: bytes) -> pa.Scalar:
    return pa.scalar(text, pa.binary())


def join(*parts: pa.Array | bytes) -> pa.Array:
    """Each row's parts end to end; NULL where any is."""
    return pc.binary_join_element_wise(*(constant(p) if isinstance(p, bytes) else p for p in (*parts, b"")))


def either(first: NDArray[np.bool_], one: pa.Array | bytes, other: pa.Array | bytes) -> pa.Array:
    return pc.if_else(first, *(constant(p) if isinstance(p, bytes) else p for p in (one, other)))


def cast_text(values: pa.Array | NDArray[Any]) -> pa.Array:
    """Arrow's own spelling."""
    return pc.cast(values, pa.string()).view(pa.binary())


def zero_padded(digits: pa.Array, width: int) -> pa.Array:
    return pc.ascii_lpad(digits.view(pa.string()), width, "0").view(pa.binary())


def spell_hex(array: pa.Array) -> pa.Array:
    offsets, data = split(array)
    digits = assemble(offsets.astype(np.int64) * 2, binascii.hexlify(data.data))
    return with_nulls_of(array, digits)


def spell_uuid(array: pa.Array) -> pa.Array:
    texts = spell_hex(array.cast(pa.binary()))
    for place in (20, 16, 12, 8):
        texts = pc.binary_replace_slice(texts, place, place, "-")
    return texts


def spell_base64(array: pa.Array) -> pa.Array:
    """Each value is filled with zeros to whole groups of three, so that one call encodes them all."""
    values = array.fill_null(constant(b""))
    missing = -np.diff(split(values)[0]) % 3
    offsets, data = split(join(values, pa.array([b"", b"\0", b"\0\0"]).take(missing)))
    encoded = np.frombuffer(bytearray(binascii.b2a_base64(data.data, newline=False)), np.uint8)
    ends = offsets.astype(np.int64) // 3 * 4
    for place in (1, 2):
        encoded[ends[1:][missing >= place] - place] = ord("=")
    return with_nulls_of(array, assemble(ends, encoded))
