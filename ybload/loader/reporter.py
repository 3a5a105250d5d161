"""What a load tells its user and its caller: notes, progress, and how it ended."""

from collections.abc import Callable, Sequence
from dataclasses import asdict

from ybload.counts import Counts
from ybload.errors import YbloadError
from ybload.loader.tally import Tally
from ybload.options.load import BadRowOptions
from ybload.report.log import Log
from ybload.report.progress import ProgressMeter
from ybload.results import LoadResult

NOTES_LOGGED = 20


class Reporter:
    def __init__(self, log: Log, limits: BadRowOptions, on_checked: Callable[[int], None] | None) -> None:
        self.log, self.tally = log, Tally(limits, log)
        self.meter = ProgressMeter(log, lambda: self.tally.counts, None)
        self.job_id: int | None = None
        self.sources_read = self.sources_skipped = 0
        self.checked = False
        self._on_checked = on_checked
        self._notes: set[str] = set()

    @property
    def fraction_done(self) -> float | None:
        return self.meter.fraction_done(self.tally.counts)

    def log_notes(self, notes: Sequence[str]) -> None:
        """Log the notes that have not been logged yet."""
        for note in notes:
            if note not in self._notes:
                (self.log.info if len(self._notes) < NOTES_LOGGED else self.log.debug)("note", note)
                self._notes.add(note)

    def passed_checks(self) -> None:
        if self._on_checked and self.job_id is not None and not self.checked:
            self._on_checked(self.job_id)
        self.checked = True

    def succeeded(self, *, dryrun: bool, sync: bool, verify: bool) -> LoadResult:
        log, tally, counts = self.log, self.tally, self.tally.counts
        if tally.file and tally.path:
            command = [] if dryrun else ["Once they are fixed, load them with:", tally.file.reload_command()]
            message = f"{counts.bad_rows} bad row(s) are in {tally.path}"
            log.warn("bad_rows", message, [*tally.repeated_causes(), *command])
        if verify:
            done = f"SUCCESSFUL VERIFICATION: The table agrees with {counts.good_rows}"
        elif dryrun:
            done = f"SUCCESSFUL DRY RUN: Checked {counts.good_rows}"
        else:
            done = f"SUCCESSFUL BULK LOAD: Loaded {counts.rows_loaded}"
            same = f"; {counts.rows_unchanged} of the updated were unchanged" if counts.rows_unchanged else ""
            log.info(
                "accounting",
                f"{counts.rows_read} rows read = {counts.rows_loaded} loaded "
                f"({counts.rows_inserted} inserted, {counts.rows_updated} updated, "
                f"{counts.rows_deleted - counts.rows_absent} deleted) + {counts.bad_rows} bad + "
                f"{counts.rows_skipped} skipped{same}",
            )
        if sync:
            log.info(
                "synced",
                f"{'Would sync' if dryrun else 'Synced'}: {counts.rows_inserted} row(s) inserted, "
                f"{counts.rows_updated - counts.rows_unchanged} changed, {counts.rows_deleted} deleted and "
                f"{counts.rows_unchanged} unchanged; {self.sources_read} source(s) read and "
                f"{self.sources_skipped} passed over",
            )
        self.meter.final()
        result = self._result(counts)
        message = f"{done} good rows from {result.sources} source(s) {self.meter.summary()}"
        log.info("succeeded", message, **asdict(result), rows_loaded=result.rows_loaded, dryrun=dryrun)
        return result

    def failed(self, error: YbloadError) -> None:
        counts = self.tally.after_failure()
        error.result = self._result(counts)
        if self.checked:
            self.meter.final()
        if self.tally.path:
            self.log.warn("bad_rows", f"The bad rows are in {self.tally.path}", self.tally.repeated_causes())
        self.log.fatal("fatal", error.message, error.details)
        left = {
            3: f"BULK LOAD: {counts.rows_loaded} rows are committed",
            4: "BULK LOAD: The outcome is unknown",
            5: "VERIFICATION: Nothing was changed",
        }
        self.log.fatal(
            "failed",
            f"FAILED {left.get(error.exit_code, 'BULK LOAD: Nothing was committed')}; "
            f"read {counts.rows_read} rows, {counts.bad_rows} of them bad, {self.meter.summary()}",
            **asdict(error.result),
            rows_loaded=counts.rows_loaded,
            error=error.message,
        )

    def _result(self, counts: Counts) -> LoadResult:
        return LoadResult(
            **asdict(counts),
            sources=self.sources_read,
            seconds=round(self.meter.seconds, 3),
            bad_row_file=self.tally.path,
            job_id=self.job_id,
            sources_skipped=self.sources_skipped,
        )
