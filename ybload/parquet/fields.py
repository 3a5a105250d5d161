"""What a Parquet file's fields are and which leaves store them, worked out once for each distinct schema."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ybload.columnar.files import Damaged
from ybload.columnar.leaves import Mends, leaf_types, mended_type
from ybload.columnar.schemas import check_depth, pandas_index, shown_schema
from ybload.parquet.footer import Footer, decoder
from ybload.parquet.meanings import SPARK_KEYS, mend_for
from ybload.parquet.retype import quickest_type

_KEYS = (b"ARROW:schema", b"pandas", *SPARK_KEYS)
"""The footer's keys that bear on the fields."""
_REMEMBERED = 16
"""Each entry keeps one footer alive."""


@dataclass(frozen=True, slots=True)
class Leaf:
    """One stored column of scalars."""

    index: int
    width: int
    """The decoded bytes of a value, not counting the content of a string."""
    variable: bool
    repeated: bool
    nested: bool
    may_share: bool
    """Whether it is a whole field of strings, which a batch may hold as a dictionary."""
    shared: bool
    """Whether its writer asked for a dictionary, which pyarrow then always gives."""


@dataclass(frozen=True)
class Fields:
    schema: pa.Schema
    leaves: tuple[tuple[Leaf, ...], ...]
    mends: Mapping[int, Mends]
    """Of the fields that need any."""
    row_width: int
    index_fields: frozenset[str]
    printed: str
    """The Parquet schema as pyarrow prints it."""
    quicker: pa.Schema | None
    """What to decode instead, where other types of the same values convert sooner."""


_known: dict[object, Fields] = {}


def fields_of(file: pa.NativeFile, footer: Footer, calendar: str, source: str) -> Fields:
    keys = footer.metadata or {}
    identity = (footer.schema, calendar, *map(keys.get, _KEYS))
    fields = _known.get(identity)
    if fields is None:
        if len(_known) >= _REMEMBERED:
            _known.clear()
        read = decoder(file, footer).schema_arrow
        check_depth(read, source)
        fields = _known[identity] = _work_out(read, footer.schema, keys, calendar)
    return fields


def _work_out(read: pa.Schema, stored: Any, keys: Mapping[bytes, bytes], calendar: str) -> Fields:
    kinds = [leaf_types(field.type) for field in read]
    if sum(map(len, kinds)) != len(stored):
        raise Damaged("it is damaged: its Arrow schema does not agree with its columns")
    fields, quicker, leaves, mends, first = [], [], [], {}, 0
    for place, field in enumerate(read):
        own = [(index, stored.column(index), kind) for index, kind in enumerate(kinds[place], first)]
        first += len(own)
        quicker.append(field.with_type(quickest_type(field.type, own[0][1])) if own else field)
        leaves.append(tuple(_leaf(index, column, kind, field.type) for index, column, kind in own))
        if any(found := [mend_for(column, kind, keys, calendar) for _, column, kind in own]):
            mends[place] = found
            field = field.with_type(mended_type(field.type, found))
        fields.append(field)
    width = sum(leaf.width for own in leaves for leaf in own)
    return Fields(
        shown_schema(pa.schema(fields)),
        tuple(leaves),
        mends,
        width,
        pandas_index(keys),
        str(stored),
        None if quicker == list(read) else pa.schema(quicker),
    )


def _leaf(index: int, column: Any, kind: pa.DataType, field_type: pa.DataType) -> Leaf:
    try:
        width = max(1, kind.bit_width // 8)
    except ValueError:
        width = 4
    variable = column.physical_type == "BYTE_ARRAY" and not pa.types.is_decimal(kind)
    may_share = variable and kind == field_type and not isinstance(kind, pa.BaseExtensionType)
    repeated, nested = column.max_repetition_level > 0, kind != field_type
    return Leaf(index, width, variable, repeated, nested, may_share, pa.types.is_dictionary(kind))
