"""One connection's share of a transaction. Threads and Dask workers run the same code."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ybload.badrows.row import BadRow
from ybload.history.files import record_rows
from ybload.loader.pipeline.chunk import Chunk, position_of
from ybload.loader.pipeline.replay import ReplayBuffer
from ybload.loader.plan.plan import Plan
from ybload.loader.tally import Listener
from ybload.loader.write.sequences import Extremes, stored_extremes, widened
from ybload.loader.write.writer import Writer
from ybload.postgres.barrier import CommitBarrier
from ybload.postgres.session import Session
from ybload.report.counts import Counts
from ybload.row_ranges import RowRanges, single_rows, whole

CHECK_SECONDS = 1.0


@dataclass
class TransactionResult:
    """What one connection's transaction holds."""

    transaction: int
    ranges: RowRanges = field(default_factory=RowRanges)
    refused: list[int] = field(default_factory=list)
    """The positions of its bad rows. Kept only by a follower, whose rows may have to be loaded again."""
    sources_with_rows: set[int] = field(default_factory=set)
    """The indexes of the sources in which it found a row, good or bad."""
    extremes: Extremes = field(default_factory=dict)
    counts: Counts = field(default_factory=Counts)
    """What the write operation did."""

    @property
    def good(self) -> RowRanges:
        return self.ranges - single_rows(self.refused)


class ConnectionLoader:
    """Making one checks the SQL that it will run, and changes nothing."""

    def __init__(
        self, session: Session, plan: Plan, listener: Listener, transaction: int, *, defer: bool = False
    ) -> None:
        self.share = TransactionResult(transaction)
        self._session, self._plan, self._listener = session, plan, listener
        self._follows = self._has_bad_rows = False
        self._replay_buffer = ReplayBuffer(plan)
        self._writer = Writer(session, plan, self._replay_buffer, self._refuse, defer=defer)
        self.merge = self._writer.merge

    def load(self, chunks: Iterable[Chunk], barrier: CommitBarrier | None = None) -> TransactionResult:
        self._follows = barrier is not None and barrier.transaction != self.share.transaction
        ranges, sent = [], 0
        extremes: Extremes = {}
        checked = time.monotonic()
        try:
            for chunk in chunks:
                self._listener.count(read_counts(chunk))
                if chunk.bad:
                    self._refuse(chunk.bad)
                if len(chunk):
                    self._writer.send(chunk)
                ranges += chunk.ranges
                self.share.sources_with_rows |= _sources_with_rows(chunk)
                sent += len(chunk)
                extremes = widened(extremes, chunk.extremes)
                # Else it would be held while the next is made.
                del chunk
                if barrier and self._writer.idle and time.monotonic() - checked > CHECK_SECONDS:
                    barrier.check_free(self._session)
                    checked = time.monotonic()
            # The leader finds the rivals of bad rows, those of other connections and earlier steps too.
            elsewhere = barrier is not None or self._plan.target.settings.write.stepwise
            rivals_wanted = not self._follows and (self._has_bad_rows or elsewhere)
            self.share.counts = self._writer.finish(alone=barrier is None, rivals_wanted=rivals_wanted)
        finally:
            self._replay_buffer.close()
        self._listener.count(self.share.counts)
        self.share.ranges = RowRanges(ranges)
        self.share.extremes = stored_extremes(self._session, self._plan, extremes, sent, self.share.counts)
        return self.share

    def record(self, load_id: int, ranges: RowRanges) -> None:
        """In history, in the same transaction as the rows."""
        names = {index: each.reader.source.name for index, each in self._plan.inputs.items()}
        record_rows(self._session, load_id, names, ranges)

    def _refuse(self, rows: Sequence[BadRow]) -> None:
        self._has_bad_rows = True
        if self._follows:
            self.share.refused += map(position_of, rows)
        self._listener.refuse(rows)


def _sources_with_rows(chunk: Chunk) -> set[int]:
    found = {row.origin.index for row in chunk.bad}
    for index in chunk.inputs:
        first, cancel_token = chunk.positions.searchsorted(whole(index))
        if first < cancel_token:
            found.add(index)
    return found


def read_counts(chunk: Chunk) -> Counts:
    empty = len(chunk.padding)
    return Counts(
        rows_read=len(chunk) + len(chunk.bad) + empty,
        rows_skipped=empty,
        empty_rows=empty,
        bytes_read=chunk.stored,
        bytes_written=len(chunk.data()),
    )
