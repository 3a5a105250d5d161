"""What a load knows from its start to its end, across its transactions and attempts."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from ybload.cancel import CancelToken
from ybload.formats.reader import Reader
from ybload.history.digests import Digests
from ybload.history.record import Record
from ybload.loader.tally import Tally
from ybload.options.settings import Settings
from ybload.postgres.endpoint import Endpoint
from ybload.report.log import Log
from ybload.report.progress import Meter
from ybload.row_ranges import RowRanges
from ybload.storage.find import Finder
from ybload.storage.source import Source

NOTES_LOGGED = 20


@dataclass
class Load:
    settings: Settings
    log: Log
    cancel_token: CancelToken
    tally: Tally
    meter: Meter
    resources: ExitStack
    """Closed once the outcome has been told."""
    on_checked: Callable[[int], None] | None

    endpoint: Endpoint = field(init=False)
    finder: Finder = field(init=False)
    digests: Digests = field(init=False)
    record: Record | None = None
    sources: list[Source] = field(default_factory=list)
    readers: dict[int, Reader] = field(default_factory=dict)
    """By the source's index. A pipe can be opened only once, so they are kept."""

    wanted: RowRanges = field(default_factory=RowRanges)
    """The rows that this run is to load."""
    received: RowRanges = field(default_factory=RowRanges)
    """The rows that --skip-loaded found in the table's history."""
    committed: RowRanges = field(default_factory=RowRanges)
    checked: bool = False
    unsettled: bool = False
    """An attempt met a value whose notation only a survey of the sources can tell."""
    transaction: int | None = None
    transactions: int = 0
    """How many have committed."""
    finished: bool = False
    """The last one has."""
    sources_read: int = 0
    notes: set[str] = field(default_factory=set)

    @property
    def takes_turns(self) -> bool:
        """Such loads decide what to write by what the table holds, so two at once would go wrong."""
        write = self.settings.write
        return (
            write.keyed or write.truncate_before_insert or write.runs_sql or self.settings.job.skip_loaded
        ) and not write.dryrun

    @property
    def share(self) -> float | None:
        return self.meter.share(self.tally.counts)

    @property
    def bad_row_file(self) -> str | None:
        return self.tally.file.path if self.tally.file and self.tally.file.written else None

    def sources_of(self, ranges: RowRanges) -> dict[int, Source]:
        return {index: self.sources[index] for index, _, _ in ranges.by_source()}

    def check_sources(self, ranges: RowRanges) -> None:
        """Raise if a source of these rows has changed since it was found."""
        self.finder.check_unchanged(source.name for source in self.sources_of(ranges).values())

    def log_notes(self, more: Sequence[str] = ()) -> None:
        """Those not yet logged. A reader may add one as it reaches its end."""
        for note in (*more, *(note for reader in self.readers.values() for note in reader.notes)):
            if note not in self.notes:
                (self.log.info if len(self.notes) < NOTES_LOGGED else self.log.debug)("note", note)
                self.notes.add(note)

    def passed_checks(self) -> None:
        if self.on_checked and self.record and not self.checked:
            self.on_checked(self.record.id)
        self.checked = True
