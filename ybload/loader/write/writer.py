"""How each chunk reaches the table.

    chunk --COPY--> [raw stage --INSERT, with casts and --set-->] [keyed stage --merge-->] table

A plain insert needs neither stage. `OPERATIONS` in plan/target.py says what each --write-op does in a merge.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice

from ybload.badrows.row import BadRow
from ybload.counts import Counts
from ybload.loader.pipeline.chunk import Blame, Chunk
from ybload.loader.pipeline.limit import first_rows
from ybload.loader.pipeline.replay import ReplayBuffer
from ybload.loader.plan.copy_layout import DELETING, NULL_KEY, NULL_VERSION, POSITION, CopyLayout, raw_name
from ybload.loader.plan.domains import check_domains
from ybload.loader.plan.plan import Plan
from ybload.loader.write.constraints import make_immediate
from ybload.loader.write.copier import REPORT_ROWS, Copier
from ybload.loader.write.foreign_keys.check import ForeignKeyCheck
from ybload.loader.write.foreign_keys.copied import CopiedKeys
from ybload.loader.write.guarded_merge import GuardedMerge
from ybload.loader.write.merge import Merge
from ybload.loader.write.raw_stage import raw_stages
from ybload.loader.write.row_filter import check_conditions, tested
from ybload.loader.write.server_search import CopyTarget
from ybload.loader.write.stage import Refusal, Stage
from ybload.options.load import ValueOptions
from ybload.postgres.barrier import SelfDeadlock
from ybload.postgres.catalog import deferrable_constraints
from ybload.postgres.errors import NO_PRIVILEGE, VALUE_TAKEN, ServerError
from ybload.postgres.foreign_keys import TriggersNeeded
from ybload.postgres.session import Session
from ybload.row_ranges import single_rows
from ybload.sql import literal, quote_all

# A pipe's rows are kept on disk until their savepoint is released.
PIPE_SAVEPOINT_BYTES = 256 << 20
NOT_NULL = "23502"


def read_times_as(session: Session, values: ValueOptions) -> None:
    """Have the text that the server parses, and the user's SQL, follow --time-zone and --date-style."""
    if values.time_zone:
        session.run(f"SET LOCAL TimeZone = {literal(values.time_zone)}")
    if values.date_style:
        session.run(f"SET LOCAL DateStyle = {literal(f'ISO, {values.date_style}')}")


class Writer:
    """Writes the chunks of one transaction."""

    def __init__(
        self,
        session: Session,
        plan: Plan,
        replay_buffer: ReplayBuffer,
        refuse: Callable[[Sequence[BadRow]], None],
        *,
        defer: bool = False,
        into: Stage | None = None,
    ) -> None:
        """With `defer`, the constraints that are initially deferred stay so.

        Given a staging table to write `into`, it takes the rows no further.
        """
        self._session, self._plan, self._replay_buffer, self._report = session, plan, replay_buffer, refuse
        self._table = plan.target.table
        self._sent = self._refused = self._inserted = 0
        read_times_as(session, plan.target.settings.values)
        session.expects_partitions = plan.target.expects_partitions
        check_conditions(session, plan)
        if not into:
            check_domains(session, plan)
        constraints = {} if into else deferrable_constraints(session, self._table)
        checkable = session.checkable(constraints)
        early = make_immediate(session, [name for name, late in checkable.items() if not (late and defer)])
        merges = plan.target.keys and plan.inputs and not (into or plan.direct)
        self.key_check: ForeignKeyCheck | None = None
        self.why_triggers: str | None = None
        """Why the server's triggers check the new rows' foreign keys, if they do."""
        self._copied_keys: CopiedKeys | None = None
        if self._table.refers and plan.target.inserts and plan.inputs and not into:
            self._take_over_keys(deferred=len(early) < len(constraints))
        merge = GuardedMerge if plan.cascades_back or plan.target.exposed else Merge
        self.merge = merge(session, plan, early, self.key_check) if merges else None
        into = self.merge.stage if self.merge else into
        self._destination = into.sql if into else self._table.sql
        self._raw_stages = raw_stages(session, plan, into)
        largest = math.inf if plan.rereadable else PIPE_SAVEPOINT_BYTES
        self._copier = Copier(session, self._table, replay_buffer.chunks, self._refuse, largest)
        self._copy_layout: CopyLayout | None = None
        self._target = CopyTarget("", "")
        # The privileges were checked, so only a policy can deny one.
        self._also: tuple[str, ...] = (NO_PRIVILEGE,) if self._table.row_security else ()

    @property
    def idle(self) -> bool:
        return self._copier.idle

    def tested(self, chunk: Chunk) -> Chunk:
        """Return the chunk without the rows that --where rules out. Only such a chunk may be sent."""
        if chunk.untested and not chunk.untested.question.answered:
            self._copier.end_copy()
        return tested(self._session, chunk)

    def send(self, chunk: Chunk) -> None:
        assert not chunk.untested
        raw = self._raw_stages.get(chunk.copy_layout)
        if len(chunk) <= chunk.copy_layout.parameter_rows:
            target = CopyTarget(self._table.sql, "")
        elif chunk.copy_layout is self._copy_layout and self._target.columns:
            target = self._target
        else:
            target = self._copy_target(chunk.copy_layout)
        # To keep source order, the rows of one COPY move on before those of the next.
        if target != self._target or (raw and not raw.takes(chunk)):
            self.flush()
        self._copy_layout, self._target = chunk.copy_layout, target
        if raw:
            raw.note(chunk)
        self._sent += len(chunk)
        self._replay_buffer.keep(chunk)
        keys = None if chunk.copy_layout.computed else self._copied_keys
        self._copier.send(self._target, chunk, keys)
        if self._copier.settled and not chunk.copy_layout.positioned:
            self._replay_buffer.forget()

    def flush(self) -> None:
        """Move on all the rows that have been sent, to the table or, if there is a merge, to its stage."""
        self._copier.settle()
        copied, self._copier.stored = self._copier.stored, 0

        def count(rows: int) -> None:
            self._inserted += rows

        if self._copy_layout and (raw := self._raw_stages.get(self._copy_layout)):
            self._refuse_staged(raw.drain(count, self._also, None if self.merge else self.key_check))
        else:
            count(copied)
        self._copy_layout = None

    def finish(self, *, alone: bool = True, rivals_wanted: bool = False) -> Counts:
        """Complete the write and count the rows. Those that a trigger dropped count as skipped.

        `alone` says that the load has no other connection, and `rivals_wanted` is for `Merge.apply`.
        """
        self.flush()
        counts = Counts(rows_inserted=self._inserted)
        if self.merge and self._plan.target.settings.write.dryrun:
            self.merge.preview()
            counts = self.merge.counts
        elif self.merge:
            self._refuse_staged(iter(self.merge.ranking.drop_stale()))
            refusals = self.merge.apply(self._also, rivals_wanted=rivals_wanted)
            shared = self._plan.target.updates and not alone
            self._refuse_staged(_final_refusals(refusals) if shared else refusals)
            counts = self.merge.counts
        if self.key_check:
            self.key_check.confirm()
        self._replay_buffer.forget()
        return counts + Counts(rows_skipped=self._sent - self._refused - counts.rows_loaded)

    def _take_over_keys(self, *, deferred: bool) -> None:
        plan = self._plan
        if plan.target.settings.write.dryrun:
            return
        try:
            check = ForeignKeyCheck(self._session, plan, deferred=deferred)
            if plan.direct or not plan.target.keys:
                self._copied_keys = CopiedKeys(self._session, plan, check)
            self.key_check = check
        except TriggersNeeded as obstacle:
            self.why_triggers = str(obstacle)

    def _refuse(self, rows: Sequence[BadRow]) -> None:
        self._refused += len(rows)
        self._report(rows)

    def _refuse_staged(self, refusals: Iterator[Refusal]) -> None:
        """A staging table holds converted values, so those for the `.bad` file come from the source."""
        count = REPORT_ROWS
        while errors := dict(islice(refusals, count)):
            for chunk in self._replay_buffer.chunks(single_rows(errors)):
                places = chunk.positions.tolist()
                blames = {row: self._blame(errors[place]) for row, place in enumerate(places)}
                self._refuse(chunk.refused(blames) if blames else [])
            # Reading again costs about the same for many rows as for few.
            count = min(count * 10, 1_000_000)

    def _blame(self, error: ServerError) -> Blame:
        if self.merge and error.code == NOT_NULL and self.merge.stage.name in error.reason:
            reason = NULL_VERSION if error.column == self._plan.target.version else NULL_KEY
            return error.column, f"NULL, but {reason}"
        return error.column, error.reason

    def _copy_target(self, copy_layout: CopyLayout) -> CopyTarget:
        relation, names = self._destination, copy_layout.sent_names
        if raw := self._raw_stages.get(copy_layout):
            relation, names = raw.stage.sql, [raw_name(n) for n in range(len(names))]
        columns = quote_all(
            [POSITION] * copy_layout.positioned + [DELETING] * bool(copy_layout.deletion) + names
        )
        return CopyTarget(relation, columns)


def stage_rows(
    session: Session, plan: Plan, chunks: Iterable[Chunk], stage: Stage, limit: int | None = None
) -> None:
    """Put the rows of rereadable sources in a staging table, skipping those that do not fit."""
    with closing(ReplayBuffer(plan)) as replay_buffer:
        writer = Writer(session, plan, replay_buffer, lambda _: None, into=stage)
        for chunk in filter(len, first_rows(map(writer.tested, chunks), limit)):
            writer.send(chunk)
        writer.finish()


def _final_refusals(refusals: Iterator[Refusal]) -> Iterator[Refusal]:
    """Pass on the refusals of one of several connections, unless another's rows could have prevented one."""
    for place, error in refusals:
        if error.code in VALUE_TAKEN:
            raise SelfDeadlock("A row wants a unique value that another connection's row may give up")
        yield place, error
