"""How the fields of sources with one schema reach the table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import pyarrow as pa

from ybload.convert.choose import TEXTUAL, choose
from ybload.convert.column_type import ColumnType, Rules
from ybload.convert.result import Conversion, Converted
from ybload.formats.reader import Demands
from ybload.loader.plan.fields import Field

# The names that share a statement with the user's have a $, which needs no quotes and keeps them apart.
POSITION = "ybload$position"
"""The column of a staging table that says where each row came from."""
NULL_KEY = "a key cannot be NULL"
_MAY_TAKE_ANY_TEXT = (*TEXTUAL, "char", "bytea", "other")


@dataclass
class CopyColumn:
    """One column of a COPY, and the field that fills it."""

    name: str
    """Of the table's column, or else the name under which SQL sees the field."""
    field: Field
    type: ColumnType
    rules: Rules
    null_reason: str | None = None
    """Why NULL makes a bad row, if it does."""
    sequenced: bool = False
    """It brings its own values to a column that has a sequence."""

    @cached_property
    def conversion(self) -> Conversion:
        return choose(self.field.type, self.type, self.rules)

    def __reduce__(self) -> tuple[Any, ...]:
        # A conversion is made of closures, so a Dask worker chooses it again.
        return CopyColumn, tuple(getattr(self, each.name) for each in fields(self))


@dataclass(eq=False)
class CopyLayout:
    fields: list[Field]
    """Those in use: the source's own in their order, then partitions."""
    types: tuple[str | None, ...]
    """For each field, the SQL type that a `.bad` file must remember."""
    copy_columns: list[CopyColumn]
    """In the order of the COPY."""
    columns: list[str]
    """The table's columns that get a value."""
    computed: Mapping[str, str] = field(default_factory=dict)
    """Empty when COPY can fill the columns itself. Otherwise the slots go to a staging table, in which the
    nth is `raw_name(n)`, and this has the SQL for each column."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """The names by which --set knows fields, each with its SQL over that table."""
    carried: Mapping[str, str] = field(default_factory=dict)
    """Fields with no column that --duplicate-handler orders by, each with its SQL type."""
    positioned: bool = False
    """Each row starts with its position."""
    check_notation: Callable[[Sequence[pa.Array], Sequence[Converted]], None] | None = None
    """Is given each batch's fields and converted slots, and raises if they may have been misread."""

    @cached_property
    def places(self) -> list[int]:
        """The fields to ask the reader for."""
        return [each.place for each in self.fields if each.place is not None]

    @cached_property
    def field_indexes(self) -> list[int]:
        """For each slot, the index of its field."""
        index = {id(each): number for number, each in enumerate(self.fields)}
        return [index[id(copy_column.field)] for copy_column in self.copy_columns]

    @cached_property
    def demands(self) -> Demands:
        own = [
            (copy_column.field.place, copy_column)
            for copy_column in self.copy_columns
            if copy_column.field.place is not None
        ]
        may_be_empty = {
            place for place, copy_column in own if copy_column.type.kind in (*_MAY_TAKE_ANY_TEXT, "enum")
        }
        return Demands(
            typed=any(copy_column.type.kind not in _MAY_TAKE_ANY_TEXT for _, copy_column in own),
            never_empty=tuple(place for place in self.places if place not in may_be_empty),
            needs_a_value=any(copy_column.null_reason for _, copy_column in own),
        )

    def to_text(self, index: int, values: pa.Array) -> pa.Array:
        return self.copy_columns[self.field_indexes.index(index)].conversion.to_text(values)


def raw_name(copy_column: int) -> str:
    return f"ybload${copy_column}"
