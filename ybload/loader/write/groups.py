"""Sorting the sources of a keyed load into as few merge statements as their columns allow."""

from typing import NamedTuple

from ybload.loader.plan.copy_layout import POSITION
from ybload.loader.plan.plan import Plan
from ybload.postgres.catalog import Column, default_expressions
from ybload.postgres.session import Session
from ybload.row_ranges import ROW_BITS

SOURCE = f"({POSITION} >> {ROW_BITS})"
"""SQL for the index of a staged row's source."""


class SourceGroup(NamedTuple):
    """Sources whose rows one statement merges."""

    sources: list[int]
    columns: list[str]
    """The columns that any of them fills."""
    present: dict[str, str]
    """For each column that only some of them fill, the SQL condition that a staged row has it."""
    defaults: dict[str, str]
    """For those columns, the SQL for the default."""

    def value(self, name: str, given: str, otherwise: str) -> str:
        """SQL that is `given` for the rows whose source fills this column, and `otherwise` for the rest."""
        if name not in self.present:
            return given
        return f"CASE WHEN {self.present[name]} THEN {given} ELSE {otherwise} END"


def group_sources(session: Session, plan: Plan) -> list[SourceGroup]:
    """Form few groups: each statement may read the whole table, so many would take quadratic time."""
    given = plan.given
    strict = {column.name for column in given if not _may_be_optional(plan, column)}
    kinds = {}
    for layout in plan.copy_layouts:
        # A source with nothing but keys updates no row.
        updates = not set(layout.columns).isdisjoint(plan.updated(layout.columns))
        kinds[layout] = frozenset(strict.intersection(layout.columns)), updates
    members: dict[object, dict[int, list[str]]] = {}
    for index, source in plan.inputs.items():
        members.setdefault(kinds[source.copy_layout], {})[index] = source.copy_layout.columns
    defaults = default_expressions(session, plan.target.table) if len(plan.copy_layouts) > 1 else {}
    return [_group(columns, given, defaults) for columns in members.values()]


def _may_be_optional(plan: Plan, column: Column) -> bool:
    """Whether writing the column's old value or its default is the same as leaving it out."""
    # A trigger may be declared for UPDATE OF the column, and only the server draws an identity's values.
    readable = "SELECT" in column.privileges or not plan.target.updates
    return plan.target.table.is_plain and not column.sequence and readable


def _group(columns: dict[int, list[str]], given: list[Column], defaults: dict[str, str]) -> SourceGroup:
    """`columns` has, for each source's index, the columns that it fills."""
    fillers: dict[str, set[int]] = {}
    for index, names in columns.items():
        for name in names:
            fillers.setdefault(name, set()).add(index)
    present = {}
    for name, indexes in fillers.items():
        if len(indexes) < len(columns):
            bits = "".join("01"[index in indexes] for index in range(max(columns) + 1))
            present[name] = f"get_bit(B'{bits}', {SOURCE}::int) = 1"
    absent = {
        column.name: f"({defaults.get(column.name, 'NULL')})::{column.type.sql}"
        for column in given
        if column.name in present
    }
    return SourceGroup(list(columns), sorted(fillers), present, absent)
