"""Helpers that build binary arrays of text, and the text forms of raw bytes."""

import binascii
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ybload.arrow.buffers import arrow_of, binary, lengths_of, only, split, take, valid_of


def texts_of(*texts: bytes | None) -> pa.Array:
    """A binary array of these values."""
    present = [text or b"" for text in texts]
    valid = np.array([text is not None for text in texts]) if None in texts else None
    return binary(np.array([0, *accumulate(map(len, present))]), b"".join(present), valid)


def strings_of(texts: Iterable[str | None]) -> pa.Array:
    """A string array of these values."""
    return texts_of(*(None if text is None else text.encode() for text in texts)).view(pa.string())


def concat(*texts: pa.Array | bytes) -> pa.Array:
    """Each row's texts end to end; NULL where any is."""
    return pc.binary_join_element_wise(*map(_operand, (*texts, b"")))


def separated(texts: pa.Array, offsets: NDArray[Any]) -> pa.Array:
    """The texts between each two offsets, with commas between them."""
    return pc.binary_join(pa.ListArray.from_arrays(arrow_of(offsets.astype(np.int32)), texts), _operand(b","))


def quoted(texts: pa.Array) -> pa.Array:
    """Texts in double quotes, as within the literal of an array, a composite value or an `hstore`."""
    for special in '\\"':
        texts = pc.replace_substring(texts, pattern=special, replacement="\\" + special)
    return concat(b'"', texts, b'"')


def either(first: NDArray[np.bool_], one: pa.Array | bytes, other: pa.Array | bytes) -> pa.Array:
    return pc.if_else(arrow_of(first), _operand(one), _operand(other))


def _operand(text: pa.Array | bytes) -> Any:
    return texts_of(text)[0] if isinstance(text, bytes) else text


def cast_text(values: pa.Array | NDArray[Any]) -> pa.Array:
    """Values as Arrow's cast writes them."""
    array = arrow_of(values) if isinstance(values, np.ndarray) else values
    return array.cast(pa.string()).view(pa.binary())


def spliced(texts: pa.Array, start: int, stop: int, replacement: str) -> pa.Array:
    return pc.binary_replace_slice(texts, start=start, stop=stop, replacement=replacement)


def rtrimmed(texts: pa.Array, characters: str) -> pa.Array:
    return pc.ascii_rtrim(texts.view(pa.string()), characters=characters).view(pa.binary())


def zero_padded(digits: pa.Array, width: int) -> pa.Array:
    return pc.ascii_lpad(digits.view(pa.string()), width=width, padding="0").view(pa.binary())


def hex_text(array: pa.Array) -> pa.Array:
    offsets, data = split(array)
    return binary(offsets.astype(np.int64) * 2, binascii.hexlify(data.data), valid_of(array))


def uuid_text(array: pa.Array) -> pa.Array:
    texts = hex_text(array.cast(pa.binary()))
    for place in (20, 16, 12, 8):
        texts = spliced(texts, place, place, "-")
    return texts


def base64_text(array: pa.Array) -> pa.Array:
    """Base64. Each value is padded to whole groups of three bytes, so that one call encodes them all."""
    missing = -lengths_of(array) % 3
    offsets, data = split(concat(only(array, None), take(texts_of(b"", b"\0", b"\0\0"), missing)))
    encoded = np.frombuffer(bytearray(binascii.b2a_base64(data.data, newline=False)), np.uint8)
    ends = offsets.astype(np.int64) // 3 * 4
    for place in (1, 2):
        encoded[ends[1:][missing >= place] - place] = ord("=")
    return binary(ends, encoded, valid_of(array))
