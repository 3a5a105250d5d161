"""`boolean` columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ybload.arrow.buffers import bits_of, numbers_of, valid_of
from ybload.convert.result import Converted, faults_where
from ybload.convert.text.columns import trimmed
from ybload.convert.text.from_bytes import strings_of
from ybload.convert.to_text import bytes_or_text

_FALSE = ["f", "fa", "fal", "fals", "false", "n", "no", "of", "off", "0"]
_TRUE = ["t", "tr", "tru", "true", "y", "ye", "yes", "on", "1"]
_REASON = "not a valid boolean"


def to_boolean(array: pa.Array) -> Converted:
    valid = valid_of(array)
    if pa.types.is_boolean(array.type):
        return Converted(bits_of(array, 1), valid)
    if pa.types.is_integer(array.type):
        values = numbers_of(array)
        return Converted(values == 1, valid, faults_where((values < 0) | (values > 1), _REASON, valid))
    text = pc.ascii_lower(trimmed(bytes_or_text(array)))
    places = pc.index_in(text, value_set=strings_of(_FALSE + _TRUE))
    unknown = ~bits_of(places, 0) if places.null_count else np.zeros(len(array), np.bool_)
    return Converted(numbers_of(places) >= len(_FALSE), valid, faults_where(unknown, _REASON, valid))
