"""A staging table of fields as the sources have them, which layouts with the same COPY columns share."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import groupby

from ybload.loader.pipeline.chunk import Chunk
from ybload.loader.plan.copy_layout import DELETING, POSITION, CopyLayout, raw_name
from ybload.loader.plan.plan import Plan
from ybload.loader.write.computed import ComputedInsert, check_inserts
from ybload.loader.write.foreign_keys.check import ForeignKeyCheck
from ybload.loader.write.isolate import INPUT_ERRORS, Search
from ybload.loader.write.server_search import TRIED, inserts_by_run, search_of
from ybload.loader.write.stage import Refusal, Stage, among
from ybload.postgres.session import Session

MAX_RUNS = 1000
"""The server parses all of a request before it runs any, so one should not have more statements."""


class RawStage:
    """Moves its rows on in source order, with an INSERT for each run of rows that have one layout."""

    def __init__(
        self, session: Session, plan: Plan, layouts: Sequence[CopyLayout], into: Stage | None
    ) -> None:
        """The rows go `into` another staging table, or else into the load's table."""
        self._session, self._table, first = session, plan.target.table, layouts[0]
        definitions = [f"{DELETING} bool"] * bool(first.deletion)
        types = first.shared_types if first.shared_names else first.cells.values()
        definitions += [f"{raw_name(number)} {sql}" for number, sql in enumerate(types)]
        name = f"{into.name if into else 'ybload$'}raw_{plan.copy_layouts.index(first)}"
        self.stage = Stage(session, name, definitions, queued=True)
        destination = into.sql if into else self._table.sql
        self.inserts = {
            layout: ComputedInsert(session, plan, layout, self.stage, destination) for layout in layouts
        }
        self._layouts: list[CopyLayout] = []
        self._starts: list[int] = []
        """For each run, the least position that it may have."""
        self._last = 0

    def takes(self, chunk: Chunk) -> bool:
        """Whether these rows may join those that are staged."""
        return not self._starts or (len(self._starts) < MAX_RUNS and chunk.positions[0] > self._last)

    def note(self, chunk: Chunk) -> None:
        """Take note of rows that are being sent."""
        if self._layouts[-1:] != [chunk.copy_layout]:
            self._layouts.append(chunk.copy_layout)
            self._starts.append(int(chunk.positions[0]) if self._starts else 0)
        self._last = int(chunk.positions[-1])

    def drain(
        self, count: Callable[[int], None], also: Collection[str], check: ForeignKeyCheck | None
    ) -> Iterator[Refusal]:
        """Move all the rows on, and yield the refused. `count` gets the numbers of those that are stored."""
        if self._starts[1:]:
            self.stage.index()

        def insert(where: str) -> None:
            statements = [sql for own, rows in self._runs(where) for sql in own.statements(rows)]
            # After the first try, which has all the rows, the triggers find those without a parent.
            if check and where == "true":
                count(check.insert(statements))
            else:
                count(self._session.run_each(statements))

        def parents_first(where: str) -> list[int]:
            return [place for own, rows in self._runs(where) for place in own.parents_first(rows)]

        if any(own.conversion.parsed_by_server for layout in {*self._layouts} for own in layout.copy_columns):
            also = (*also, *INPUT_ERRORS)
        yield from self.stage.drain(
            insert,
            also,
            parents_first=parents_first if self._table.self_referencing else None,
            search=partial(self._search, count=count, also=also),
        )
        self.stage.clear()
        self._layouts, self._starts = [], []

    def _runs(self, where: str) -> list[tuple[ComputedInsert, str]]:
        """Split the rows that meet a condition into runs, each with a condition of its own."""
        inserts = [self.inserts[layout] for layout in self._layouts]
        if not inserts[1:]:
            return [(inserts[0], where)]
        if where == "true":
            ends = [*(start - 1 for start in self._starts[1:]), 2**63 - 1]
            bounded = zip(inserts, self._starts, ends, strict=True)
            return [(own, f"{POSITION} BETWEEN {start} AND {end}") for own, start, end in bounded]
        places = self._session.value(
            f"SELECT ARRAY(SELECT {POSITION} FROM {self.stage.sql} WHERE {where} ORDER BY 1)"
        )
        runs = groupby(places, partial(bisect_right, self._starts))
        return [(inserts[number - 1], among(list(own))) for number, own in runs]

    def _search(self, places: Sequence[int], count: Callable[[int], None], also: Collection[str]) -> Search:
        numbers = {layout: number for number, layout in enumerate(dict.fromkeys(self._layouts))}
        statements = [self.inserts[layout].statements(TRIED) for layout in numbers]
        tries = inserts_by_run(statements, self._starts, [numbers[layout] for layout in self._layouts])
        return search_of(self._session, tries, places, lambda rows: count(sum(rows)), also=also)


def raw_stages(session: Session, plan: Plan, into: Stage | None) -> dict[CopyLayout, RawStage]:
    """Make the staging tables of the layouts whose rows go through SQL, and check that SQL."""
    sharing: dict[tuple[object, ...], list[CopyLayout]] = {}
    for layout in plan.copy_layouts:
        if layout.computed:
            sharing.setdefault((bool(layout.deletion), *layout.sent_names), []).append(layout)
    made = [RawStage(session, plan, layouts, into) for layouts in sharing.values()]
    stages = {layout: stage for stage in made for layout in stage.inserts}
    written = (layout for layout in plan.copy_layouts if layout.computed and not layout.only_shares_stage)
    check_inserts(session, plan, [stages[layout].inserts[layout] for layout in written])
    return stages
