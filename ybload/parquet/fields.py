"""What a Parquet file's fields are and which leaves store them, worked out once for each distinct schema."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ybload.formats.columnar.extensions import VARIANT_UNREADABLE, meaning_of
from ybload.formats.columnar.files import Damaged
from ybload.formats.columnar.leaves import Mends, leaf_types, mended_field
from ybload.formats.columnar.pandas_index import PandasIndex, pandas_index
from ybload.formats.columnar.schemas import check_depth, shown_schema
from ybload.parquet.footer import Footer, decoder
from ybload.parquet.logical_types import CALENDAR_KEYS, mend_for
from ybload.parquet.retype import quickest_type
from ybload.parquet.variant import SPARK_SCHEMA, variant_groups

_KEYS = (b"ARROW:schema", b"pandas", SPARK_SCHEMA, *CALENDAR_KEYS)
"""The footer's keys that bear on the fields."""
_REMEMBERED = 16
"""Each entry keeps one footer alive."""


@dataclass(frozen=True, slots=True)
class Leaf:
    """One stored column of scalars."""

    index: int
    field: int
    """The index of the top-level field that it belongs to."""
    width: int
    """The decoded bytes of a value, not counting the content of a string."""
    variable: bool
    repeated: bool
    nested: bool
    definition_levels: int
    may_share: bool
    """Whether it is a whole field of strings, which a batch may hold as a dictionary."""
    shared: bool
    """Whether its writer asked for a dictionary, which pyarrow then always gives."""


@dataclass(frozen=True)
class Fields:
    schema: pa.Schema
    leaves: tuple[tuple[Leaf, ...], ...]
    """Of each stored field. A range index follows those in the schema, and has none."""
    mends: Mapping[int, Mends]
    """Of the fields that need any."""
    row_width: int
    index: PandasIndex
    unreadable: Mapping[int, str]
    """Why a field cannot be loaded, for those that cannot."""
    has_int96: bool
    printed: str
    """The Parquet schema as pyarrow prints it."""
    quicker: pa.Schema | None
    """What to decode instead, where other types of the same values convert sooner."""


_known: dict[object, Fields] = {}


def fields_of(file: pa.NativeFile, footer: Footer, stored: bytes, calendar: str, source: str) -> Fields:
    keys = footer.metadata or {}
    identity = (footer.schema, calendar, *map(keys.get, _KEYS))
    fields = _known.get(identity)
    if fields is None:
        if len(_known) >= _REMEMBERED:
            _known.clear()
        read = decoder(file, footer).schema_arrow
        check_depth(read, source)
        fields = _known[identity] = _work_out(read, footer.schema, stored, keys, calendar)
    return fields


def _work_out(
    read: pa.Schema, columns: Any, stored: bytes, keys: Mapping[bytes, bytes], calendar: str
) -> Fields:
    kinds = [leaf_types(field.type) for field in read]
    if sum(map(len, kinds)) != len(columns):
        raise Damaged("it is damaged: its Arrow schema does not agree with its columns")
    printed = str(columns)
    unreadable = dict.fromkeys(variant_groups(stored, printed, keys), VARIANT_UNREADABLE)
    fields, quicker, leaves, mends, first, has_int96 = [], [], [], {}, 0, False
    for place, field in enumerate(read):
        own = [(index, columns.column(index), kind) for index, kind in enumerate(kinds[place], first)]
        first += len(own)
        has_int96 |= any(column.physical_type == "INT96" for _, column, _ in own)
        quicker.append(field.with_type(quickest_type(field.type, own[0][1])) if own else field)
        leaves.append(tuple(_leaf(index, place, column, kind, field.type) for index, column, kind in own))
        meaning = meaning_of(field)
        if meaning.unreadable:
            unreadable[place] = meaning.unreadable
        found = [
            mend or mend_for(column, kind, keys, calendar)
            for mend, (_, column, kind) in zip(meaning.mends, own, strict=True)
        ]
        if any(found):
            mends[place] = found
            field = mended_field(field, found)
        fields.append(field)
    pandas = pandas_index(keys, read.names)
    return Fields(
        shown_schema(pa.schema([*fields, pandas.range.field] if pandas.range else fields)),
        tuple(leaves),
        mends,
        sum(leaf.width for own in leaves for leaf in own),
        pandas,
        unreadable,
        has_int96,
        printed,
        None if quicker == list(read) else pa.schema(quicker),
    )


def _leaf(index: int, field: int, column: Any, kind: pa.DataType, field_type: pa.DataType) -> Leaf:
    try:
        width = max(1, kind.bit_width // 8)
    except ValueError:
        width = 4
    variable = column.physical_type == "BYTE_ARRAY" and not pa.types.is_decimal(kind)
    may_share = variable and kind == field_type and not isinstance(kind, pa.BaseExtensionType)
    repeated, nested = column.max_repetition_level > 0, kind != field_type
    shared = pa.types.is_dictionary(kind)
    return Leaf(
        index, field, width, variable, repeated, nested, column.max_definition_level, may_share, shared
    )
