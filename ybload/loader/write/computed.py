"""Moving rows from a staging table of their fields by INSERT, which applies casts and --set."""

from collections.abc import Callable, Collection, Mapping, Sequence

from ybload.errors import MismatchError
from ybload.loader.plan.casts import assigned
from ybload.loader.plan.copy_layout import DELETING, POSITION, CopyLayout, raw_name
from ybload.loader.plan.plan import Plan
from ybload.loader.write.foreign_keys.check import ForeignKeyCheck
from ybload.loader.write.isolate import NOT_OF_ONE_ROW, Search
from ybload.loader.write.ordering import parents_first
from ybload.loader.write.server_search import TRIED, search_of
from ybload.loader.write.stage import Stage
from ybload.postgres.errors import ServerError, blame_option
from ybload.postgres.session import Session
from ybload.postgres.types import column_types
from ybload.sql import quote, quote_all


class ComputedInsert:
    def __init__(self, session: Session, plan: Plan, copy_layout: CopyLayout, into: Stage | None) -> None:
        """The rows go `into` another staging table, or else into the load's table."""
        destination = into.sql if into else plan.target.table.sql
        self._session, self._copy_layout, self._destination = session, copy_layout, destination
        self._table = plan.target.table
        definitions = [f"{DELETING} bool"] if copy_layout.deletion else []
        for number, column in enumerate(copy_layout.copy_columns):
            sql = column.unconstrained_type if number in copy_layout.blanked else column.type.sql
            definitions.append(f"{raw_name(number)} {'text' if column.conversion.parsed_by_server else sql}")
        stage_name = f"{into.name if into else 'ybload$'}raw_{plan.copy_layouts.index(copy_layout)}"
        self.stage = Stage(session, stage_name, definitions)
        self._values = dict(copy_layout.computed)
        if plan.target.keys:
            self._values[POSITION] = POSITION
            # These are the columns that only other sources fill.
            absent = (column.name for column in plan.given if column.name not in copy_layout.columns)
            self._values |= {name: self._null(name) for name in absent}
        if copy_layout.deletion:
            self._values[DELETING] = DELETING
        self._unneeded = {column.name for column in plan.given} - plan.target.deciding
        """The columns that a deleting row has no value for."""
        first = next(source for source in plan.inputs.values() if source.copy_layout is copy_layout)
        source = f", for {first.reader.source.name}," if len(plan.copy_layouts) > 1 else ""
        own_types = {name: self._type_of(name, source) for name in plan.target.expressions}
        with blame_option("--set" if own_types else None):
            session.run(f"EXPLAIN {self._statement(self._values, 'true')}")
        # gpload leaves the cast to INSERT, which rounds.
        if own_types and not plan.target.settings.values.like_gpload:
            with session.guarded() as connection:
                found = column_types(connection, list(own_types.values()))
            for name, own in zip(own_types, found, strict=True):
                self._values[name] = assigned(self._values[name], own, self._table.column(name).type)

    def insert(self, where: str) -> int:
        return sum(map(self._session.run, self._statements(where)))

    def search(self, places: Sequence[int], count: Callable[[int], None], also: Collection[str]) -> Search:
        statements = self._statements(TRIED)
        return search_of(self._session, statements, places, lambda rows: count(sum(rows)), also=also)

    def insert_all(self, check: ForeignKeyCheck) -> int:
        """Insert the rows with the foreign keys' triggers off, or raise if any lacks a parent."""
        return check.insert(self._statement(self._values, "true"))

    def parents_first(self, where: str) -> list[int]:
        return parents_first(self._session, self._table, self._values, self._source(where))

    def _null(self, name: str) -> str:
        """SQL for a NULL that no domain gets to check."""
        return f"(SELECT {quote(name)} FROM {self._destination} LIMIT 0)"

    def _type_of(self, name: str, source: str) -> tuple[int, int]:
        value = self._values[name]
        # A condition takes just those expressions that give one value for one row.
        query = f"SELECT {value} FROM {self._source('true')} WHERE {value} IS NULL LIMIT 0"
        with blame_option(f"--set {name}{source}"):
            try:
                return self._session.types_of(query)[0]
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
        return f"(SELECT *{aliases} FROM {self.stage.sql} WHERE {where} ORDER BY {POSITION}) ybload$source"

    def _statements(self, where: str) -> list[str]:
        if not self._copy_layout.deletion:
            return [self._statement(self._values, where)]
        needed = self._values | {name: self._null(name) for name in self._unneeded}
        return [
            self._statement(needed, f"{where} AND {DELETING}"),
            self._statement(self._values, f"{where} AND NOT {DELETING}"),
        ]

    def _statement(self, values: Mapping[str, str], where: str) -> str:
        return (
            f"INSERT INTO {self._destination} ({quote_all(values)}) OVERRIDING SYSTEM VALUE "
            f"SELECT {', '.join(values.values())} FROM {self._source(where)}"
        )
