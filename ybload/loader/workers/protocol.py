"""What the leader and its workers, threads or Dask tasks, know of each other."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from ybload.badrows.row import BadRow
from ybload.counts import Counts
from ybload.loader.pipeline.chunk import Chunk
from ybload.loader.plan.parallelism import Parallelism
from ybload.loader.plan.plan import Plan
from ybload.loader.write.fingerprints import Fingerprints
from ybload.loader.write.sequences import Extremes
from ybload.postgres.barrier import CommitBarrier
from ybload.postgres.endpoint import Endpoint
from ybload.report.log import Log
from ybload.row_ranges import RowRanges, single_rows


class FollowerConfig(NamedTuple):
    """All that a follower needs to know. It can be pickled."""

    endpoint: Endpoint
    plan: Plan
    barrier: CommitBarrier
    load_id: int | None
    hidden: bool = False
    """True if the table has a hidden name, so that the follower need not wait for the leader's decision."""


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
    fingerprints: Fingerprints | None = None
    """The fingerprints of the good rows' keys, if another connection's rows could compete with them."""

    def adopt(self, others: Sequence["TransactionResult"]) -> None:
        """Count as this transaction's the rows that followers have committed to the hidden table."""
        for other in others:
            self.ranges |= other.ranges
            self.sources_with_rows |= other.sources_with_rows

    @property
    def good(self) -> RowRanges:
        return self.ranges - single_rows(self.refused)


class Listener(Protocol):
    """Receives each connection's counts and bad rows as it goes. Either call may raise to end the load."""

    def count(self, counts: Counts) -> None: ...

    def refuse(self, rows: Sequence[BadRow]) -> None: ...


class Workers(AbstractContextManager["Workers"], Protocol):
    """Workers read the rows and run the followers. Leaving the `with` block ends them."""

    @property
    def parallelism(self) -> Parallelism: ...

    def start_followers(self, config: FollowerConfig, listener: Listener, log: Log) -> None: ...

    def leader_chunks(self) -> Iterator[Chunk]:
        """Return the chunks that the leader connection loads."""

    def follower_results(self, meanwhile: Callable[[], None]) -> list[TransactionResult]:
        """After the leader's last chunk, wait for the followers' rows, calling `meanwhile` now and then."""
