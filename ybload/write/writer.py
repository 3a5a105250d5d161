"""The way of each chunk into the table.

    chunk --COPY--> [raw stage --INSERT, with casts and --set-->] [keyed stage --merge-->] table

A plain insert needs neither of the steps in brackets.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice

from ybload.badrows.row import BadRow
from ybload.database.catalog import deferrable_constraints
from ybload.database.failures import NO_PRIVILEGE, VALUE_TAKEN, ServerError
from ybload.database.gate import Entangled
from ybload.database.session import Session
from ybload.database.sql import literal, quote_all
from ybload.feed.chunk import Blame, Chunk
from ybload.feed.recall import Recall
from ybload.plan.plan import Plan
from ybload.plan.shape import NULL_KEY, POSITION, Shape, raw_name
from ybload.plan.spans import single_rows
from ybload.report.counts import Counts
from ybload.write.computed import Computed
from ybload.write.constraints import make_immediate
from ybload.write.copier import REPORT_ROWS, Copier
from ybload.write.merge import Merge
from ybload.write.stage import Refusal, Stage

# A pipe's rows are kept on disk until their segment is settled.
PIPE_SEGMENT_BYTES = 256 << 20
# Some types' input functions report bad text as a syntax error, an unknown name or an internal error.
INPUT_ERRORS = ("42601", "42602", "42704", "42P01", "XX000")
NOT_NULL = "23502"


class Writer:
    """Lives for one transaction."""

    def __init__(
        self,
        session: Session,
        plan: Plan,
        recall: Recall,
        refuse: Callable[[Sequence[BadRow]], None],
        *,
        defer: bool = False,
        into: Stage | None = None,
    ) -> None:
        """With `defer`, the constraints that are initially deferred stay so.

        Given a staging table to write `into`, it takes the rows no further.
        """
        self._session, self._plan, self._recall, self._report = session, plan, recall, refuse
        self._table = plan.intent.table
        self._sent = self._refused = self._inserted = 0
        if plan.intent.settings.values.time_zone:
            session.run(f"SET LOCAL TimeZone = {literal(plan.intent.rules.zone)}")
        constraints = {} if into else deferrable_constraints(session, self._table)
        early = make_immediate(session, [name for name, late in constraints.items() if not (late and defer)])
        self.merge = Merge(session, plan, early) if plan.intent.keys and not into else None
        into = self.merge.stage if self.merge else into
        self._destination = into.sql if into else self._table.sql
        self._computed = {
            shape: Computed(session, plan, shape, into) for shape in plan.shapes if shape.computed
        }
        largest = math.inf if plan.rereadable else PIPE_SEGMENT_BYTES
        self._copier = Copier(session, recall.chunks, self._refuse, largest)
        self._shape: Shape | None = None
        self._statement = ""
        # The privileges were checked, so only a policy can deny one.
        self._also: tuple[str, ...] = (NO_PRIVILEGE,) if self._table.row_security else ()

    @property
    def idle(self) -> bool:
        return self._copier.idle

    def send(self, chunk: Chunk) -> None:
        if chunk.shape is not self._shape:
            self._leave_shape()
            self._shape, self._statement = chunk.shape, self._copy_statement(chunk.shape)
        self._sent += len(chunk)
        self._recall.keep(chunk)
        self._copier.send(self._statement, chunk)
        if self._copier.settled and not chunk.shape.positioned:
            self._recall.forget()

    def finish(self, *, alone: bool = True, rivals_wanted: bool = False) -> Counts:
        """What became of the rows. Those that a trigger dropped count as skipped.

        `alone` says that the load has no other connection, and `rivals_wanted` is for `Merge.apply`.
        """
        self._leave_shape()
        counts = Counts(rows_inserted=self._inserted)
        if self.merge:
            refusals = self.merge.apply(self._also, rivals_wanted=rivals_wanted)
            self._refuse_staged(refusals if alone or not self._plan.intent.updates else _certain(refusals))
            counts = self.merge.counts
        self._recall.forget()
        return counts + Counts(rows_skipped=self._sent - self._refused - counts.rows_loaded)

    def _leave_shape(self) -> None:
        """Rows of one shape go on before the next shape's, which keeps them in source order."""
        self._copier.settle()
        copied, self._copier.stored = self._copier.stored, 0
        shape = self._shape
        if shape is None or shape not in self._computed:
            self._inserted += copied
            return
        parsed = any(slot.conversion.parsed_by_server for slot in shape.slots)
        stage = self._computed[shape].stage
        self._refuse_staged(
            stage.drain(
                partial(self._insert, shape),
                self._also + (INPUT_ERRORS if parsed else ()),
                lineage=self._computed[shape].lineage if self._table.self_referencing else None,
            )
        )
        stage.clear()

    def _insert(self, shape: Shape, where: str) -> None:
        self._inserted += self._computed[shape].insert(where)

    def _refuse(self, rows: Sequence[BadRow]) -> None:
        self._refused += len(rows)
        self._report(rows)

    def _refuse_staged(self, refusals: Iterator[Refusal]) -> None:
        """A staging table holds converted values, so those for the `.bad` file come from the source."""
        count = REPORT_ROWS
        while errors := dict(islice(refusals, count)):
            for chunk in self._recall.chunks(single_rows(errors)):
                places = chunk.positions.tolist()
                blames = {row: self._blame(errors[place]) for row, place in enumerate(places)}
                self._refuse(chunk.refused(blames) if blames else [])
            # Reading again costs about the same for many rows as for few.
            count = min(count * 10, 1_000_000)

    def _blame(self, error: ServerError) -> Blame:
        if self.merge and error.code == NOT_NULL and self.merge.stage.name in error.reason:
            return error.column, f"NULL, but {NULL_KEY}"
        return error.column, error.reason

    def _copy_statement(self, shape: Shape) -> str:
        relation, names = self._destination, [slot.name for slot in shape.slots]
        if shape in self._computed:
            relation, names = self._computed[shape].stage.sql, [raw_name(n) for n in range(len(names))]
        return (
            f"COPY {relation} ({quote_all([POSITION] * shape.positioned + names)}) FROM STDIN (FORMAT binary)"
        )


def stage_rows(session: Session, plan: Plan, chunks: Iterable[Chunk], stage: Stage) -> None:
    """Put the rows of rereadable sources in a staging table, passing over those that do not fit."""
    with closing(Recall(plan)) as recall:
        writer = Writer(session, plan, recall, lambda _: None, into=stage)
        for chunk in filter(len, chunks):
            writer.send(chunk)
        writer.finish()


def _certain(refusals: Iterator[Refusal]) -> Iterator[Refusal]:
    """Pass on the refusals of one of several connections, unless another's rows could have prevented one."""
    for place, error in refusals:
        if error.code in VALUE_TAKEN:
            raise Entangled("A row wants a unique value that another connection's row may give up")
        yield place, error
