"""Moving rows from a staging table of their fields by INSERT, which applies casts and --set."""

from collections.abc import Mapping, Sequence
from itertools import product

from ybload.convert.column_type import ColumnType
from ybload.errors import MismatchError
from ybload.loader.plan.casts import assigned
from ybload.loader.plan.copy_layout import DELETING, POSITION, CopyLayout, raw_name
from ybload.loader.plan.domains import left_to_triggers
from ybload.loader.plan.plan import Plan
from ybload.loader.write.isolate import NOT_OF_ONE_ROW, attempt_optional
from ybload.loader.write.ordering import parents_first
from ybload.loader.write.stage import Stage
from ybload.postgres.errors import ServerError, blame_option
from ybload.postgres.session import Session
from ybload.postgres.types import column_types
from ybload.sql import quote, quote_all

TypeId = tuple[int, int]
"""A type's oid and modifier."""


class ComputedInsert:
    """The SQL that moves the rows of one layout."""

    def __init__(
        self, session: Session, plan: Plan, copy_layout: CopyLayout, stage: Stage, destination: str
    ) -> None:
        self._session, self._plan, self._copy_layout = session, plan, copy_layout
        self._table, self._stage, self._destination = plan.target.table, stage, destination
        self._values = dict(copy_layout.computed)
        given = [column.name for column in plan.given] if plan.target.keys else []
        if plan.target.keys:
            self._values[POSITION] = POSITION
        if copy_layout.only_shares_stage and destination == self._table.sql:
            self._values |= left_to_triggers(self._table, copy_layout.columns) or {}
        if copy_layout.deletion:
            self._values[DELETING] = DELETING
        self._unneeded = {*given} - plan.target.deciding
        """The columns that a deleting row has no value for."""
        slots = {name: number for number, name in enumerate(copy_layout.sent_names)}
        cells = (f"{raw_name(slots[name])} AS {raw_name(own)}" for own, name in enumerate(copy_layout.cells))
        self._cells = ", ".join([POSITION, *[DELETING] * bool(copy_layout.deletion), *cells])

    def checks(self) -> list[str]:
        """A query that has the type of each --set expression, and then one that plans the INSERT."""
        values = (self._values[name] for name in self._plan.target.expressions)
        # A condition takes just those expressions that give one value for one row.
        typed = [f"SELECT {sql} FROM {self._source('true')} WHERE {sql} IS NULL LIMIT 0" for sql in values]
        return [*typed, f"EXPLAIN {self._statement(self._values, 'true')}"]

    def check(self) -> list[list[TypeId]]:
        """Run the checks one by one, so that an error names its option. Return their columns' types."""
        plan, (*typed, explain) = self._plan, self.checks()
        first = next(source for source in plan.inputs.values() if source.copy_layout is self._copy_layout)
        source = f", for {first.reader.source.name}," if len(plan.copy_layouts) > 1 else ""
        pairs = zip(plan.target.expressions, typed, strict=True)
        types = [self._types_of(query, name, source) for name, query in pairs]
        with blame_option("--set" if types else None):
            return [*types, self._session.types_of(explain)]

    def assign(self, name: str, own: ColumnType) -> None:
        """Cast the --set expression for a column, now that its type is known."""
        self._values[name] = assigned(self._values[name], own, self._table.column(name).type)

    def statements(self, where: str) -> list[str]:
        if not self._copy_layout.deletion:
            return [self._statement(self._values, where)]
        needed = self._values | {name: self._null(name) for name in self._unneeded}
        return [
            self._statement(needed, f"{where} AND {DELETING}"),
            self._statement(self._values, f"{where} AND NOT {DELETING}"),
        ]

    def parents_first(self, where: str) -> list[int]:
        return parents_first(self._session, self._table, self._values, self._source(where))

    def _null(self, name: str) -> str:
        """SQL for a NULL that no domain gets to check."""
        return f"(SELECT {quote(name)} FROM {self._destination} LIMIT 0)"

    def _types_of(self, query: str, name: str, source: str) -> list[TypeId]:
        with blame_option(f"--set {name}{source}"):
            try:
                return self._session.types_of(query)
            except ServerError as error:
                if error.code not in NOT_OF_ONE_ROW:
                    raise
                raise MismatchError(
                    f"--set {name} must give one value from one row, so it cannot use an aggregate, "
                    "a window function or a function that returns a set",
                    ["Put it in a subquery, or use --after-sql."],
                ) from None

    def _source(self, where: str) -> str:
        aliases = "".join(f", {sql} AS {quote(name)}" for name, sql in self._copy_layout.aliases.items())
        rows = f"(SELECT {self._cells} FROM {self._stage.sql} WHERE {where}) ybload$raw"
        return f"(SELECT *{aliases} FROM {rows} ORDER BY {POSITION}) ybload$source"

    def _statement(self, values: Mapping[str, str], where: str) -> str:
        return (
            f"INSERT INTO {self._destination} ({quote_all(values)}) OVERRIDING SYSTEM VALUE "
            f"SELECT {', '.join(values.values())} FROM {self._source(where)}"
        )


def check_inserts(session: Session, plan: Plan, inserts: Sequence[ComputedInsert]) -> None:
    """Raise if any of the SQL is wrong, and have the --set expressions cast to their columns' types."""
    if not inserts:
        return
    queries = [query for insert in inserts for query in insert.checks()]
    results: list[list[TypeId]] = []
    session.send_queued()
    if attempt_optional(session, lambda: results.extend(session.types_of_each(queries))):
        results = [types for insert in inserts for types in insert.check()]
    names = list(plan.target.expressions)
    # gpload leaves the cast to INSERT, which rounds.
    if not names or plan.target.settings.values.like_gpload:
        return
    del results[len(names) :: len(names) + 1]
    with session.guarded() as connection:
        found = column_types(connection, [types[0] for types in results])
    for (insert, name), own in zip(product(inserts, names), found, strict=True):
        insert.assign(name, own)
