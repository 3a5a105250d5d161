"""The shortest exact text of floats and decimals."""

from functools import cache
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ybload.arrow.buffers import Bytes, cut, decimal_words, mask_of, numbers_of, only, take, valid_of
from ybload.convert.text.from_bytes import cast_text, concat, either, spliced, texts_of, zero_padded


def float_text(array: pa.Array) -> pa.Array:
    texts = json_float_text(array, quote=b"")
    whole = mask_of(pc.ends_with(texts, pattern=".0"))
    return either(whole, pc.binary_slice(texts, start=0, stop=-2), texts) if whole.any() else texts


def json_float_text(array: pa.Array, quote: bytes) -> pa.Array:
    """Floats as JSON writes them, so 1 is `1.0`. NaN and the infinities stand between two of `quote`."""
    values = numbers_of(array)
    if values.itemsize == 2:
        values = _shortest_halves()[values.view(np.uint16)]
    offsets, data = number_list(values)
    texts = cut(data, offsets[:-1], offsets[1:] - 1)
    finite = np.isfinite(values)
    if not finite.all():
        names = texts_of(*(quote + name + quote for name in (b"NaN", b"Infinity", b"-Infinity")))
        texts = either(finite, texts, take(names, np.isposinf(values) + 2 * np.isneginf(values)))
    return only(texts, valid_of(array))


def number_list(values: NDArray[Any]) -> tuple[NDArray[np.int64], Bytes]:
    """One or more numbers as read-only text with a separator after each, and their offsets.

    orjson takes a quarter to a half of the time of Arrow's cast.
    """
    text = orjson.dumps(np.require(values, requirements="A"), option=orjson.OPT_SERIALIZE_NUMPY)
    data = np.frombuffer(text, np.uint8)
    return np.concatenate(([0], np.flatnonzero(data == ord(",")), [len(data) - 1])) + 1, data


@cache
def _shortest_halves() -> NDArray[np.float64]:
    """For each float16, the double with the same shortest digits. Only numpy finds them for this width."""
    positive = np.arange(2**15, dtype=np.uint16).view(np.float16).astype("S").astype(np.float64)
    return np.concatenate((positive, -positive))


def decimal_text(array: pa.Array) -> pa.Array:
    """Decimals without the exponent that Arrow's cast gives to small values and negative scales."""
    scale, words = array.type.scale, decimal_words(array)
    if words.shape[1] == 1:  # Integers are cast four times as fast.
        texts = only(cast_text(words[:, 0]), valid_of(array))
    else:
        unscaled = pa.decimal128(38) if array.type.byte_width == 16 else pa.decimal256(76)
        texts = cast_text(array.view(unscaled))
    if scale == 0:
        return texts
    if scale < 0:
        return either(np.count_nonzero(words, axis=1) > 0, concat(texts, b"0" * -scale), texts)
    negative = words[:, -1] < 0
    if negative.any():
        digits = zero_padded(pc.ascii_ltrim(texts.view(pa.string()), characters="-"), scale + 1)
        texts = either(negative, spliced(digits, 0, 0, "-"), digits)
    else:
        texts = zero_padded(texts, scale + 1)
    return spliced(texts, -scale, -scale, ".")
