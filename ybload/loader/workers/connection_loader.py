"""Loading chunks over one connection. Threads and Dask workers run the same code."""

import time
from collections.abc import Callable, Iterable, Sequence

from ybload.badrows.row import BadRow
from ybload.counts import Counts
from ybload.history.files import record_rows
from ybload.loader.pipeline.chunk import Chunk, position_of
from ybload.loader.pipeline.replay import ReplayBuffer
from ybload.loader.plan.plan import Plan
from ybload.loader.workers.protocol import Listener, TransactionResult
from ybload.loader.write.direct import MergeNeeded
from ybload.loader.write.merge import Merge
from ybload.loader.write.sequences import Extremes, stored_extremes, widened
from ybload.loader.write.writer import Writer
from ybload.postgres.barrier import CommitBarrier
from ybload.postgres.session import Session
from ybload.report.log import Log
from ybload.row_ranges import RowRanges, whole

CHECK_SECONDS = 1.0


class ConnectionLoader:
    """Loads one transaction's chunks. The constructor checks the SQL, and changes nothing."""

    def __init__(
        self, session: Session, plan: Plan, listener: Listener, transaction: int, *, defer: bool = False
    ) -> None:
        self.result = TransactionResult(transaction)
        self._session, self._plan, self._listener = session, plan, listener
        self._follows = self._has_bad_rows = False
        self._replay_buffer = ReplayBuffer(plan)
        self._writer = Writer(session, plan, self._replay_buffer, self._refuse, defer=defer)
        self.merge = self._writer.merge

    def log_foreign_keys(self, log: Log) -> None:
        """Say how the new rows' foreign keys will be checked, if they have any."""
        if why := self._writer.why_triggers:
            log.info("foreign_keys", f"Foreign keys are checked row by row, because {why}", reason=why)
        elif self._writer.key_check:
            when = ", if many rows are new" if self.merge else ""
            log.info("foreign_keys", f"Each distinct foreign key is checked once{when}", reason=None)

    def tested(self, chunk: Chunk) -> Chunk:
        """Apply --where, for a caller that counts the rows before it gives them to `load`."""
        return self._writer.tested(chunk)

    def load(
        self,
        chunks: Iterable[Chunk],
        barrier: CommitBarrier | None = None,
        before_merge: Callable[[Merge | None], None] | None = None,
    ) -> TransactionResult:
        self._follows = barrier is not None and barrier.transaction != self.result.transaction
        ranges, sent = [], 0
        extremes: Extremes = {}
        checked = time.monotonic()
        try:
            for chunk in map(self.tested, chunks):
                self._listener.count(read_counts(chunk))
                if chunk.bad:
                    self._refuse(chunk.bad)
                if len(chunk):
                    self._writer.send(chunk)
                ranges += chunk.ranges
                self.result.sources_with_rows |= _sources_with_rows(chunk)
                sent += len(chunk)
                extremes = widened(extremes, chunk.extremes)
                # Free this chunk before the next one is made.
                del chunk
                if barrier and self._writer.idle and time.monotonic() - checked > CHECK_SECONDS:
                    barrier.check_free(self._session)
                    checked = time.monotonic()
            if before_merge:
                self._writer.flush()
                before_merge(self.merge)
            # The leader finds the rivals of bad rows, those of other connections and earlier steps too.
            elsewhere = barrier is not None or self._plan.target.settings.write.stepwise
            rivals_wanted = not self._follows and (self._has_bad_rows or elsewhere)
            self.result.counts = self._writer.finish(alone=barrier is None, rivals_wanted=rivals_wanted)
        finally:
            self._replay_buffer.close()
        self._listener.count(self.result.counts)
        if merge := self.merge:
            target, self.result.fingerprints = self._plan.target, merge.fingerprints
            # The leader must learn whether a follower has stored the key of a bad row.
            if (
                self._follows
                and target.settings.bad_rows.allows_any
                and not (target.updates or target.deletes)
            ):
                self.result.fingerprints = merge.ranking.fingerprints(merge.stage, merge.refused)
        self.result.ranges = RowRanges(ranges)
        self.result.extremes = stored_extremes(self._session, self._plan, extremes, sent, self.result.counts)
        return self.result

    def record(self, load_id: int, ranges: RowRanges) -> None:
        """Record the ranges in history, in the same transaction as their rows."""
        names = {index: planned.reader.source.name for index, planned in self._plan.inputs.items()}
        record_rows(self._session, load_id, names, ranges)

    def _refuse(self, rows: Sequence[BadRow]) -> None:
        if self._plan.direct:
            raise MergeNeeded("A key comes twice, or a row is bad")
        self._has_bad_rows = True
        if self._follows:
            self.result.refused += map(position_of, rows)
        self._listener.refuse(rows)


def _sources_with_rows(chunk: Chunk) -> set[int]:
    found = {row.origin.index for row in chunk.bad}
    for index in chunk.inputs:
        for positions in (chunk.positions, chunk.ruled_out):
            first, stop = positions.searchsorted(whole(index))
            if first < stop:
                found.add(index)
    return found


def read_counts(chunk: Chunk) -> Counts:
    empty, ruled_out = len(chunk.padding), len(chunk.ruled_out)
    return Counts(
        rows_read=len(chunk) + len(chunk.bad) + empty + ruled_out,
        rows_skipped=empty + ruled_out,
        rows_ruled_out=ruled_out,
        empty_rows=empty,
        bytes_read=chunk.stored,
        bytes_written=len(chunk.data()),
    )
