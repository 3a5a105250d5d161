"""What every stage of a load is given: its fixed context, and the state of its commits."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from ybload.cancel import CancelToken
from ybload.counts import Counts
from ybload.formats.reader import Reader
from ybload.history.digests import Digests
from ybload.history.record import Record
from ybload.history.regions import Partition
from ybload.lake.find import LakeFinder
from ybload.loader.reporter import Reporter
from ybload.loader.tally import Tally
from ybload.loader.write.held_rows import HeldRows
from ybload.options.settings import Settings
from ybload.postgres.endpoint import Endpoint
from ybload.postgres.references import PostponedDeletes
from ybload.postgres.session import Session
from ybload.postgres.shared import SharedConnection
from ybload.report.log import Log
from ybload.row_ranges import RowRanges
from ybload.storage.source import Source


@dataclass
class CommitState:
    """How far a load's transactions have got, across its attempts."""

    rows: RowRanges = field(default_factory=RowRanges)
    """The rows that this load has committed."""
    earlier_rows: RowRanges = field(default_factory=RowRanges)
    """The rows that --skip-loaded found in the table's history."""
    transaction: int | None = None
    """The id of the leader's latest transaction."""
    count: int = 0
    """How many transactions have committed."""
    finished: bool = False
    """True once the final transaction has committed."""


@dataclass
class JobPart:
    """What a job asks of one of its loads. The job empties the table, runs --after-sql and commits."""

    empties: bool
    """Whether truncating is left to the job. False if the table did not exist when the job began."""
    checks_only: bool = False
    """If True, the load is planned and rolled back."""
    has_work: bool = True
    """Set by a `checks_only` run: False if the load would leave the table as it is."""
    postponed: PostponedDeletes | None = None
    exposed: bool = False
    """True if a later step may cascade to the table."""
    held: HeldRows | None = None
    """Set by the merge of an `exposed` table."""
    keeps_indexes: bool = False
    """True if checks will be pending on the table, since the server then builds no index."""


@dataclass(frozen=True)
class LoadContext:
    settings: Settings
    cancel_token: CancelToken
    reporter: Reporter
    resources: ExitStack
    """Closed once the outcome has been reported."""
    endpoint: Endpoint
    record: Record | None
    dask_client: Any
    """The caller's own `distributed.Client`, or None."""
    finder: LakeFinder
    digests: Digests
    arguments: Sequence[str] = ()
    """The names, globs and URIs that led to the sources."""
    sources: Sequence[Source] = ()
    wanted: RowRanges = field(default_factory=RowRanges)
    """The rows that this load is asked for."""
    readers: dict[int, Reader] = field(default_factory=dict)
    """The readers opened so far, by their source's index. A pipe cannot be opened again."""
    commits: CommitState = field(default_factory=CommitState)
    contested: set[Partition] = field(default_factory=set)
    """The partitions that a sync's earlier attempts found that it must read again."""
    unused_partitions: set[str] = field(default_factory=set)
    """The bounds of the partitions that an earlier attempt created, and stored no row in."""
    seen_sync: int | None = None
    """The id of a sync that committed after this one began, but before it found its sources."""
    shared: SharedConnection | None = None
    """The connection of a job or of the caller, if the load has none of its own."""
    job: JobPart | None = None

    @property
    def log(self) -> Log:
        return self.reporter.log

    @property
    def tally(self) -> Tally:
        return self.reporter.tally

    @property
    def uncommitted(self) -> RowRanges:
        return self.wanted - self.commits.rows

    @property
    def reloads(self) -> bool:
        """Whether the sources are `.bad` files."""
        return any(reader.format == ".bad" for reader in self.readers.values())

    def connect(self, cancel_token: CancelToken) -> Session:
        if not self.shared:
            return Session(self.endpoint, cancel_token)
        return self.shared.session(cancel_token, finds_bad_rows=self.settings.bad_rows.allows_any)

    def limit_after(self, done: Counts) -> int | None:
        """Return what is left of --limit once these rows are committed."""
        limit = self.settings.rows.limit
        return None if limit is None else limit - done.chosen_rows

    def count_sources(self, read: int) -> None:
        self.reporter.sources_read, self.reporter.sources_skipped = read, len(self.sources) - read

    def sources_of(self, ranges: RowRanges) -> dict[int, Source]:
        return {index: self.sources[index] for index, _, _ in ranges.by_source()}

    def check_sources(self, ranges: RowRanges) -> None:
        """Raise if a source of these rows has changed since it was found."""
        self.finder.check_unchanged(source.name for source in self.sources_of(ranges).values())

    def log_notes(self, notes: Sequence[str]) -> None:
        """Log these notes and those of the readers, which may add one as they reach their end."""
        self.reporter.log_notes(
            [*notes, *(note for reader in self.readers.values() for note in reader.notes)]
        )
