"""How the fields of sources with one schema reach the table."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from ybload.convert.choose import TEXTUAL, choose
from ybload.convert.column_type import ColumnType, Rules
from ybload.convert.result import Conversion, Converted
from ybload.formats.reader import FieldUse, TableNeeds
from ybload.loader.plan.fields import Field

# The names that share a statement with the user's have a $, which needs no quotes and keeps them apart.
POSITION = "ybload$position"
"""The column of a staging table that says where each row came from."""
DELETING = "ybload$deleting"
"""The column of a staging table that says whether a row meets --delete-when."""
NULL_KEY = "a key cannot be NULL"
NULL_VERSION = "a version cannot be NULL"
_ANY_TEXT = (*TEXTUAL, "char", "bytea", "other")


@dataclass
class CopyColumn:
    """One column of a COPY, and the field that fills it."""

    name: str
    """The table's column, or else the name under which SQL sees the field."""
    field: Field
    type: ColumnType
    rules: Rules
    null_reason: str | None = None
    """Why NULL makes a bad row, if it does."""
    sequenced: bool = False
    """True if the field gives its own values to a column that has a sequence."""
    for_sql: bool = False
    """True if the user's SQL reads the value, rather than a column of the table."""

    @cached_property
    def conversion(self) -> Conversion:
        return choose(self.field.type, self.type, self.rules)

    @property
    def unconstrained_type(self) -> str:
        """The SQL type without a domain's constraints, for rows that those do not bind."""
        # A binary array names the type of its elements.
        exact = self.type.element and not self.conversion.parsed_by_server
        return self.type.sql if exact else self.type.input_sql

    def __reduce__(self) -> tuple[Any, ...]:
        # A conversion is made of closures, so a Dask worker chooses it again.
        return CopyColumn, tuple(getattr(self, member.name) for member in fields(self))


class Condition(NamedTuple):
    """The parts of --where that use the same fields, or else --delete-when."""

    parts: list[str]
    """Empty if they are known to hold. A `.bad` file needs the operands even so."""
    operands: list[CopyColumn]
    """Those fields, each under the name that the SQL has for it."""


@dataclass(eq=False)
class CopyLayout:
    fields: list[Field]
    """The fields in use: the source's own in their order, then partitions."""
    types: tuple[str | None, ...]
    """For each field, the SQL type that a `.bad` file must remember."""
    copy_columns: list[CopyColumn]
    columns: list[str]
    """The table's columns that get a value."""
    computed: Mapping[str, str] = field(default_factory=dict)
    """The SQL for each column, over a staging table with columns `raw_name(n)`. Empty if COPY needs none."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """The names by which --set knows fields, each with its SQL over that table."""
    carried: Mapping[str, str] = field(default_factory=dict)
    """Fields with no column that --duplicate-handler orders by, each with its SQL type."""
    conditions: Sequence[Condition] = ()
    deletion: Condition | None = None
    """--delete-when. With it, each COPY row says after its position whether it deletes."""
    blanked: Collection[int] = ()
    """The indexes of the COPY columns that a deleting row does not need, and has NULL in."""
    reset: Sequence[str] = ()
    """Those of `columns` that no field fills, and to which a sync gives their default in updated rows too."""
    positioned: bool = False
    """True if each COPY row starts with its position."""
    check_notation: Callable[[Sequence[pa.Array], Sequence[Converted]], None] | None = None
    """Takes a batch's fields and converted columns, and raises if they may have been misread."""
    shared_names: list[str] | None = None
    """The columns of a COPY that this layout shares with others. It sends NULL for those that it lacks."""
    shared_types: Sequence[str] = ()
    """Their SQL types."""
    sent_defaults: Mapping[str, bytes] = field(default_factory=dict)
    """What it sends in place of NULL, for those of them that have a default."""
    checked_later: Collection[int] = ()
    """The indexes of the COPY columns that are staged without their domain, which the INSERT then checks."""
    only_shares_stage: bool = False
    """True if the rows need no SQL, and are `computed` only so as to share a COPY with other layouts."""
    parameter_rows: int = 0
    """Up to this many rows go sooner as the parameters of INSERTs than by a COPY of their own."""

    @property
    def sent_names(self) -> list[str]:
        return self.shared_names or self.own_names

    @property
    def own_names(self) -> list[str]:
        """What `sent_names` calls each of the COPY columns."""
        return [*self.cells] if self.computed else [column.name for column in self.copy_columns]

    @property
    def cells(self) -> dict[str, str]:
        """For each COPY column, its name and type in a staging table, which other layouts may share."""
        cells = {}
        for number, column in enumerate(self.copy_columns):
            loose = number in self.blanked or number in self.checked_later
            sql = column.unconstrained_type if loose else column.type.sql
            sql = "text" if column.conversion.parsed_by_server else sql
            cells[repr((column.name, column.for_sql, sql))] = sql
        return cells

    @cached_property
    def places(self) -> list[int]:
        """The fields to ask the reader for."""
        return [field.place for field in self.fields if field.place is not None]

    @cached_property
    def filter(self) -> list[str]:
        """The parts of --where that the rows must be tested by."""
        return [part for condition in self.conditions for part in condition.parts]

    @cached_property
    def tests(self) -> list[Condition]:
        """What the server must say of each row before it is sent: the conditions, then the deletion."""
        return [*self.conditions, *filter(None, [self.deletion])]

    @cached_property
    def converted_columns(self) -> list[CopyColumn]:
        """The COPY columns, then the operands of each condition."""
        return self.copy_columns + [operand for test in self.tests for operand in test.operands]

    @cached_property
    def field_indexes(self) -> list[int]:
        """For each converted column, the index of its field."""
        index = {id(field): number for number, field in enumerate(self.fields)}
        return [index[id(column.field)] for column in self.converted_columns]

    @cached_property
    def needs(self) -> TableNeeds:
        own = [column for column in self.converted_columns if column.field.place is not None]
        may_be_empty = {column.field.place for column in own if column.type.kind in (*_ANY_TEXT, "enum")}
        return TableNeeds(
            typed=any(column.type.kind not in _ANY_TEXT for column in own),
            never_empty=tuple(place for place in self.places if place not in may_be_empty),
            needs_a_value=any(column.null_reason for column in own),
            uses={
                column.field.place: FieldUse(column.type, column.rules)
                # Of a field's two uses, the one for its own column comes last, and counts.
                for column in sorted(own, key=lambda column: not column.for_sql)
                if column.field.place is not None
            },
        )

    def to_text(self, index: int, values: pa.Array) -> pa.Array:
        return self.converted_columns[self.field_indexes.index(index)].conversion.to_text(values)


def raw_name(number: int) -> str:
    return f"ybload${number}"
