"""One connection's share of a transaction. Threads and Dask workers run the same code."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ybload.badrows.row import BadRow
from ybload.database.gate import Gate
from ybload.database.session import Session
from ybload.feed.chunk import Chunk, position_of
from ybload.feed.recall import Recall
from ybload.history.files import record_rows
from ybload.plan.plan import Plan
from ybload.plan.spans import Spans, single_rows, whole
from ybload.report.counts import Counts
from ybload.run.tally import Listener
from ybload.write.sequences import Extremes, stored_extremes, widened
from ybload.write.writer import Writer

CHECK_SECONDS = 1.0


@dataclass
class Share:
    """What one connection's transaction holds."""

    transaction: int
    spans: Spans = field(default_factory=Spans)
    refused: list[int] = field(default_factory=list)
    """The positions of its bad rows. Kept only by a follower, whose rows may have to be loaded again."""
    sources_with_rows: set[int] = field(default_factory=set)
    """The indexes of the sources in which it found a row, good or bad."""
    extremes: Extremes = field(default_factory=dict)
    counts: Counts = field(default_factory=Counts)
    """What the write operation did."""

    @property
    def good(self) -> Spans:
        return self.spans - single_rows(self.refused)


class Lane:
    """Making one checks the SQL that it will run, and changes nothing."""

    def __init__(
        self, session: Session, plan: Plan, listener: Listener, transaction: int, *, defer: bool = False
    ) -> None:
        self.share = Share(transaction)
        self._session, self._plan, self._listener = session, plan, listener
        self._follows = self._has_bad_rows = False
        self._recall = Recall(plan)
        self._writer = Writer(session, plan, self._recall, self._refuse, defer=defer)
        self.merge = self._writer.merge

    def load(self, chunks: Iterable[Chunk], gate: Gate | None = None) -> Share:
        self._follows = gate is not None and gate.transaction != self.share.transaction
        spans, sent = [], 0
        extremes: Extremes = {}
        checked = time.monotonic()
        try:
            for chunk in chunks:
                self._listener.count(read_counts(chunk))
                if chunk.bad:
                    self._refuse(chunk.bad)
                if len(chunk):
                    self._writer.send(chunk)
                spans += chunk.spans
                self.share.sources_with_rows |= _sources_with_rows(chunk)
                sent += len(chunk)
                extremes = widened(extremes, chunk.extremes)
                # Else it would be held while the next is made.
                del chunk
                if gate and self._writer.idle and time.monotonic() - checked > CHECK_SECONDS:
                    gate.check_free(self._session)
                    checked = time.monotonic()
            # The leader finds the rivals of bad rows, those of other connections and earlier steps too.
            elsewhere = gate is not None or self._plan.intent.settings.write.stepwise
            rivals_wanted = not self._follows and (self._has_bad_rows or elsewhere)
            self.share.counts = self._writer.finish(alone=gate is None, rivals_wanted=rivals_wanted)
        finally:
            self._recall.close()
        self._listener.count(self.share.counts)
        self.share.spans = Spans(spans)
        self.share.extremes = stored_extremes(self._session, self._plan, extremes, sent, self.share.counts)
        return self.share

    def record(self, load_id: int, spans: Spans) -> None:
        """In history, in the same transaction as the rows."""
        names = {index: each.reader.source.name for index, each in self._plan.inputs.items()}
        record_rows(self._session, load_id, names, spans)

    def _refuse(self, rows: Sequence[BadRow]) -> None:
        self._has_bad_rows = True
        if self._follows:
            self.share.refused += map(position_of, rows)
        self._listener.refuse(rows)


def _sources_with_rows(chunk: Chunk) -> set[int]:
    found = {row.origin.index for row in chunk.bad}
    for index in chunk.inputs:
        first, stop = chunk.positions.searchsorted(whole(index))
        if first < stop:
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
