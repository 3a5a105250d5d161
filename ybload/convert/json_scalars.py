"""The JSON of values that are not nested, as parts that are joined later and only once."""

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from ybload.convert.spell import spell
from ybload.convert.spell_bytes import spell_base64
from ybload.convert.spell_numbers import float_texts
from ybload.convert.spell_times import spell_timestamps
from ybload.convert.variants import is_number
from ybload.encode.buffers import replace_rows, rows_holding, split

types = pa.types
_QUOTE, _BACKSLASH = b'"\\'


def scalar_json(array: pa.Array) -> tuple[pa.Array, bool]:
    """The text of a plain array, and whether it belongs between quotes."""
    kind = array.type
    if types.is_floating(kind):
        return float_texts(array, quote=b'"'), False
    if is_number(kind) or types.is_boolean(kind) or types.is_null(kind):
        return spell(array), False
    return string_content(array), True


def string_content(array: pa.Array) -> pa.Array:
    """What stands between the quotes when a plain array is written as JSON strings."""
    kind = array.type
    if types.is_timestamp(kind):
        return spell_timestamps(array, iso=True)
    if types.is_binary(kind):
        return spell_base64(array)
    texts = spell(array)
    return texts if is_number(kind) or types.is_temporal(kind) else escaped(texts)


def escaped(texts: pa.Array) -> pa.Array:
    """NUL and invalid UTF-8 stay as they are, to be found or repaired in the finished text."""
    offsets, data = split(texts)
    special = data < ord(" ")
    special |= data == _QUOTE
    special |= data == _BACKSLASH
    if not special.any():
        return texts
    rows = rows_holding(offsets, special)
    # Picking rows out and putting them back costs more than it saves when they are most of the batch.
    few = len(rows) < len(texts) // 2
    chosen = texts.take(rows) if few else texts
    present = np.zeros(256, np.bool_)
    present[data[special]] = True
    # Downwards, so that backslashes are doubled before any is added.
    for code in np.flatnonzero(present[1:])[::-1] + 1:
        chosen = pc.replace_substring(chosen, chr(code), orjson.dumps(chr(code))[1:-1])
    return replace_rows(texts, rows, chosen) if few else chosen
