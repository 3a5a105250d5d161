"""The JSON of values that are not nested."""

from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import types

from ybload.arrow.buffers import binary, bits_of, numbers_of, replace_rows, rows_holding, split, take
from ybload.arrow.layouts import is_number
from ybload.convert.json.fragments import Fragment, Picks, few
from ybload.convert.text.from_bytes import base64_text, cast_text, texts_of
from ybload.convert.text.from_numbers import json_float_text, number_list
from ybload.convert.text.from_scalars import scalar_text
from ybload.convert.text.from_times import timestamp_text

_QUOTE, _BACKSLASH = b'"\\'
_TRUTH = texts_of(b"false", b"true")


def scalar_fragments(array: pa.Array) -> list[Fragment]:
    """The JSON of a plain array. A NULL's text is anything."""
    kind = array.type
    if types.is_boolean(kind):
        return [Picks(_TRUTH, bits_of(array, 1).astype(np.int32))]
    if (numbers := json_numbers(array)) is not None:
        return [_numbers(numbers)]
    if types.is_floating(kind):
        return [Picks.in_order(json_float_text(array, quote=b'"'))]
    if types.is_decimal(kind) or types.is_null(kind):
        return [Picks.in_order(scalar_text(array))]
    return [b'"', Picks.in_order(string_content(array)), b'"']


def json_numbers(array: pa.Array) -> NDArray[Any] | None:
    """The values, if they are all numbers that `number_list` writes exactly."""
    kind = array.type
    if types.is_integer(kind):
        return numbers_of(array)
    if types.is_float32(kind) or types.is_float64(kind):
        values = numbers_of(array)
        return values if np.isfinite(values).all() else None
    return None


def _numbers(values: NDArray[Any]) -> Picks:
    if values.dtype.kind != "f":
        low, high = int(values.min()), int(values.max())
        if few(high - low + 1, len(values)) and -(2**30) < low < 2**30:
            picks = values.astype(np.int32) - low
            return Picks(cast_text(np.arange(low, high + 1)), picks)
    # The commas stay in the pool, as texts that no row picks.
    offsets, data = number_list(values)
    cuts = np.empty(2 * len(values), np.int64)
    cuts[0::2], cuts[1::2] = offsets[:-1], offsets[1:] - 1
    return Picks(binary(cuts, data), np.arange(0, len(cuts), 2, dtype=np.int32))


def string_content(array: pa.Array) -> pa.Array:
    """What stands between the quotes when a plain array is written as JSON strings."""
    kind = array.type
    if types.is_timestamp(kind):
        return timestamp_text(array, iso=True)
    if types.is_binary(kind):
        return base64_text(array)
    texts = scalar_text(array)
    return texts if is_number(kind) or types.is_temporal(kind) else escaped(texts)


def escaped(texts: pa.Array) -> pa.Array:
    """Apply JSON's escapes. NUL and invalid UTF-8 are left for the check of the finished text."""
    offsets, data = split(texts)
    special = data < ord(" ")
    special |= data == _QUOTE
    special |= data == _BACKSLASH
    if not special.any():
        return texts
    rows = rows_holding(offsets, special)
    # Picking rows out and putting them back costs more than it saves when they are most of the batch.
    rare = len(rows) < len(texts) // 2
    chosen = take(texts, rows) if rare else texts
    present = np.zeros(256, np.bool_)
    present[data[special]] = True
    # Downwards, so that backslashes are doubled before any is added.
    for code in np.flatnonzero(present[1:])[::-1] + 1:
        escape = orjson.dumps(chr(code))[1:-1]
        chosen = pc.replace_substring(chosen, pattern=chr(code), replacement=escape)
    return replace_rows(texts, rows, chosen) if rare else chosen
