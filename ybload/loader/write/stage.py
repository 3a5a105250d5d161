"""Staging tables: temporary tables of rows with their positions."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import Self

from ybload.convert.copy_rows import HEADER, TRAILER
from ybload.loader.plan.copy_layout import DELETING, POSITION
from ybload.loader.plan.domains import is_domain
from ybload.loader.plan.plan import Plan
from ybload.loader.write.isolate import Isolator, Search, attempt
from ybload.postgres.catalog import default_expressions
from ybload.postgres.errors import FOREIGN_KEY, VALUE_TAKEN, ServerError
from ybload.postgres.session import Session
from ybload.sql import quote

ROWS_PER_QUERY = 20_000
Refusal = tuple[int, ServerError]


def int8_array(numbers: Sequence[int]) -> str:
    return f"'{{{','.join(map(str, numbers))}}}'::int8[]"


def among(positions: Sequence[int]) -> str:
    return f"{POSITION} = ANY ({int8_array(positions)})"


def stage_columns(session: Session, plan: Plan, also: Collection[str] = ()) -> dict[str, str]:
    """Define the columns for the plan's rows: those that a source fills or resets, and those in `also`.

    The last two kinds get the table's default, unless it draws from a sequence.
    """
    table, given = plan.target.table, {column.name for column in plan.given}
    defaulted = {*also, *(name for layout in plan.copy_layouts for name in layout.reset)}
    defaults = default_expressions(session, table) if defaulted else {}
    columns = {}
    for column in table.columns:
        if (name := column.name) in given or name in defaulted:
            has_default = name in defaulted and name in defaults and not (column.sequence or column.generated)
            # Unlike a plain NULL, this one is not checked by the domain when an INSERT leaves the column out.
            null = f"('{{}}'::{column.type.sql}[])[1]" if is_domain(column.type) else None
            default = defaults[name] if has_default else null
            columns[name] = (
                column.type.sql
                + (f" COLLATE {column.collation}" if column.collation else "")
                + (" NOT NULL" if name in (*plan.target.keys, plan.target.version) else "")
                + (f" DEFAULT ({default})" if default else "")
            )
    for layout in plan.copy_layouts:
        columns |= layout.carried
    if plan.target.delete_when:
        columns[DELETING] = "bool"
    return columns


def copy_in(session: Session, statement: str, rows: bytes | memoryview) -> None:
    """Run a binary COPY FROM STDIN whose encoded rows are all at hand."""
    session.start_copy(statement)
    for data in (HEADER, rows, TRAILER):
        session.put(data)
    session.end_copy()


class Stage:
    def __init__(self, session: Session, name: str, columns: Sequence[str], *, queued: bool = False) -> None:
        """`columns` are SQL definitions. If `queued`, the table is made with the next request."""
        self.name, self.sql = name, quote("pg_temp", name)
        self._session = session
        self._indexed = False
        definitions = ", ".join([f"{POSITION} int8", *columns])
        session.queue(f"CREATE TEMPORARY TABLE {self.sql} ({definitions}) ON COMMIT DROP")
        if not queued:
            session.send_queued()

    @classmethod
    def of(cls, session: Session, name: str, columns: Mapping[str, str]) -> Self:
        """Make a staging table from what `stage_columns` gives."""
        return cls(session, name, [f"{quote(column)} {sql}" for column, sql in columns.items()])

    def drain(
        self,
        move: Callable[[str], None],
        also: Collection[str],
        *,
        where: str = "true",
        parents_first: Callable[[str], list[int]] | None,
        swaps: Callable[[list[int]], list[list[int]]] | None = None,
        before_isolating: Callable[[], None] = lambda: None,
        search: Callable[[Sequence[int]], Search | None] = lambda _: None,
    ) -> Iterator[Refusal]:
        """Call `move` with conditions on the position, until each row has moved or has been refused.

        For a table that refers to itself, `parents_first` orders the rows that meet a condition.
        Where rows give up unique values, `swaps` sorts those that found theirs taken into sets to try again.
        `search` may offer a quicker way to settle the rows with some positions.
        """
        if not attempt(self._session, move, where, also=also):
            return
        self.index()
        self._session.send_queued()
        before_isolating()

        def store(positions: Sequence[int]) -> ServerError | None:
            return attempt(self._session, move, among(positions), also=also)

        def isolate(positions: Sequence[int]) -> Iterator[Refusal]:
            found = isolator.refusals(
                len(positions), lambda start, stop: store(positions[start:stop]), search(positions)
            )
            return ((positions[row], error) for row, error in found)

        isolator = Isolator()
        orphans: dict[int, ServerError] = {}
        blocked: dict[int, ServerError] = {}
        for positions in self._positions(where):
            for place, error in isolate(positions):
                if parents_first and error.code == FOREIGN_KEY:
                    orphans[place] = error
                elif swaps and error.code in VALUE_TAKEN:
                    blocked[place] = error
                else:
                    yield place, error
        if swaps and blocked and store(list(blocked)):
            sets = swaps(list(blocked))
            failed = isolator.refusals(len(sets), lambda start, stop: store([*chain(*sets[start:stop])]))
            for number, error in failed:
                # The row that has the value may itself be waiting for its parent.
                if parents_first and error.code in (FOREIGN_KEY, *VALUE_TAKEN):
                    orphans |= dict.fromkeys(sets[number], error)
                else:
                    # A row alone may now have met another fault than the value that was taken.
                    yield from (
                        (place, blocked[place] if sets[number][1:] else error) for place in sets[number]
                    )
        if parents_first and orphans:
            order = parents_first(among(list(orphans)))
            orphans = {place: orphans[place] for place in reversed(order)} | orphans
        # A row may have failed only because its parent came later. Together they pass; if some truly have
        # no parent, each pass stores those whose parent the last one did, in alternate directions.
        while orphans and store(list(orphans)):
            left = dict(isolate(list(reversed(orphans))))
            if len(left) == len(orphans):
                # A missing parent may have hidden that a row wants a value which `swaps` can free.
                if swaps and not blocked:
                    swaps(list(left))
                    left = left if store(list(left)) else {}
                yield from sorted(left.items())
                return
            orphans = left

    def index(self) -> None:
        """Let the rows be found by their positions, from the next request on."""
        if not self._indexed:
            self._session.queue(f"CREATE INDEX ON {self.sql} ({POSITION}); ANALYZE {self.sql} ({POSITION})")
            self._indexed = True

    def copy_in(self, rows: bytes | memoryview) -> None:
        """Add encoded rows that have a value for every column."""
        copy_in(self._session, f"COPY {self.sql} FROM STDIN (FORMAT binary)", rows)

    def clear(self) -> None:
        self._session.queue(f"TRUNCATE {self.sql}")

    def _positions(self, where: str) -> Iterator[list[int]]:
        positions = [0]
        while positions := self._session.value(
            f"SELECT ARRAY(SELECT {POSITION} FROM {self.sql} s WHERE {POSITION} > {positions[-1]} "
            f"AND {where} ORDER BY 1 LIMIT {ROWS_PER_QUERY})"
        ):
            yield positions
