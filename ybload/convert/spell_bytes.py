"""Building binary arrays of text from parts and buffers, and the spellings of raw bytes."""

import binascii
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ybload.convert.result import validity
from ybload.encode.buffers import binary, only, split


def with_nulls_of(array: pa.Array, texts: pa.Array) -> pa.Array:
    """`texts`, which have no NULLs of their own, with NULL where `array` has it."""
    return only(texts, validity(array)) if array.null_count else texts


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
    digits = binary(offsets.astype(np.int64) * 2, binascii.hexlify(data.data))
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
    return with_nulls_of(array, binary(ends, encoded))
