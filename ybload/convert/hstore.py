"""Maps into `hstore` columns."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ybload.arrow.buffers import as_binary, join, offsets_for, offsets_of, only, valid_of
from ybload.convert.arrays import Choose, grouped_cells, of_part
from ybload.convert.column_type import ColumnType, Rules
from ybload.convert.combine import faults_among, list_faults, with_faults
from ybload.convert.json.nested import repeated_keys
from ybload.convert.result import Conversion, Converted, Mask, faults_where
from ybload.convert.text.from_bytes import concat, either, quoted, separated, texts_of

_TEXT = ColumnType("text", "text")
_TWICE = "a map holds a key twice, and hstore keeps only one (in the .bad file, a ! marks the value)"


def choose_hstore(kind: pa.DataType, rules: Rules, choose: Choose) -> Conversion:
    """Keys and values become what they would in a text column."""
    key, value = choose(kind.key_type, _TEXT, rules), choose(kind.item_type, _TEXT, rules)

    def convert(maps: pa.Array) -> Converted:
        offsets, keys, values = _entries(maps)
        names, texts = key.convert(keys), value.convert(values)
        faults = [
            *of_part("a key", list_faults(names.faults, offsets)),
            *of_part("a value", list_faults(texts.faults, offsets)),
            *faults_where(_has_repeats(names, offsets), _TWICE),
        ]
        counts = as_binary(np.diff(offsets).astype(np.int32))
        converted = Converted(join([counts, grouped_cells([names, texts], offsets)]), valid_of(maps))
        return with_faults(converted, faults_among(faults, converted.valid))

    def to_text(maps: pa.Array) -> pa.Array:
        offsets, keys, values = _entries(maps)
        pairs = concat(
            quoted(key.to_text(keys)), b"=>", quoted(value.to_text(values)).fill_null(texts_of(b"NULL")[0])
        )
        # The server would drop a repeated key silently. With no blank, it would read the ! as part of a key.
        marks = either(_has_repeats(key.convert(keys), offsets), b"! ", b"")
        return only(concat(marks, separated(pairs, offsets)), valid_of(maps))

    return Conversion(convert, to_text)


def _entries(maps: pa.Array) -> tuple[NDArray[Any], pa.Array, pa.Array]:
    offsets = offsets_of(maps)
    entries = maps.values[offsets[0] : offsets[-1]]
    return offsets - offsets[0], entries.field(0), entries.field(1)


def _has_repeats(keys: Converted, offsets: NDArray[Any]) -> Mask:
    firsts = repeated_keys(as_binary(keys.values), keys.faults, offsets) if offsets[-1] else np.empty(0, int)
    repeats: Mask = np.diff(offsets_for(firsts)[offsets]) > 0
    return repeats
