"""Telling how a load ended: in the `.bad` file, in history and in the log."""

import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass

from ybload.cancel import CancelToken
from ybload.errors import Cancelled, PartlyCommitted, UnknownOutcome, YbloadError
from ybload.history.files import record_unloaded
from ybload.loader.resume import partly_committed
from ybload.loader.state import Load
from ybload.postgres.session import Session
from ybload.report.counts import Counts

RECORD_SECONDS = 10.0
# A cancelled load must end within 2 s, whatever the server does. Its record would read `killed`.
CANCELLED_RECORD_SECONDS = 0.6


@dataclass
class LoadResult(Counts):
    sources: int = 0
    """How many were read."""
    seconds: float = 0.0
    bad_row_file: str | None = None
    job_id: int | None = None


def succeed(load: Load) -> LoadResult:
    log, counts, write = load.log, load.tally.counts, load.settings.write
    padding = f"{counts.empty_rows} line(s) of only delimiters are skipped (see --empty-rows)"
    load.log_notes([padding] if counts.empty_rows else [])
    if write.dryrun:
        _close_bad_file(load, "dry run")
    if load.tally.file and load.bad_row_file:
        command = (
            [] if write.dryrun else ["Once they are fixed, load them with:", load.tally.file.reload_command()]
        )
        message = f"{counts.bad_rows} bad row(s) are in {load.bad_row_file}"
        log.warn("bad_rows", message, [*load.tally.repeated_causes(), *command])
    if not write.dryrun:
        kinds = (
            f"{counts.rows_inserted} inserted, {counts.rows_updated} updated, {counts.rows_deleted} deleted"
        )
        log.info(
            "accounting",
            f"{counts.rows_read} rows read = {counts.rows_loaded} loaded ({kinds}) "
            f"+ {counts.bad_rows} bad + {counts.rows_skipped} skipped",
        )
    load.meter.final()
    result = _result(load, counts)
    done = (
        f"SUCCESSFUL DRY RUN: Checked {counts.good_rows}"
        if write.dryrun
        else f"SUCCESSFUL BULK LOAD: Loaded {counts.rows_loaded}"
    )
    message = f"{done} good rows from {result.sources} source(s) {load.meter.summary()}"
    log.info("succeeded", message, **asdict(result), rows_loaded=result.rows_loaded, dryrun=write.dryrun)
    return result


def fail(load: Load, error: YbloadError) -> YbloadError:
    """Gives the error for what the failure has left behind."""
    if load.committed and not isinstance(error, PartlyCommitted | UnknownOutcome):
        error = partly_committed(load, error, load.wanted - load.committed)
    elif load.committed and not load.finished and isinstance(error, UnknownOutcome):
        earlier = partly_committed(load, YbloadError(""), load.wanted - load.committed)
        error = UnknownOutcome(
            error.message, [*error.details, "If that step did not commit:", *earlier.details]
        )
    if not isinstance(error, UnknownOutcome):
        _close_bad_file(load, "dry run" if load.settings.write.dryrun else "rolled back")
    counts = load.tally.after_failure()
    _record(load, counts, error)
    if load.checked:
        load.meter.final()
    if load.bad_row_file:
        load.log.warn("bad_rows", f"The bad rows are in {load.bad_row_file}", load.tally.repeated_causes())
    load.log.fatal("fatal", error.message, error.details)
    left = {3: f"{counts.rows_loaded} rows are committed", 4: "The outcome is unknown"}
    load.log.fatal(
        "failed",
        f"FAILED BULK LOAD: {left.get(error.exit_code, 'Nothing was committed')}; "
        f"read {counts.rows_read} rows, {counts.bad_rows} of them bad, {load.meter.summary()}",
        **asdict(_result(load, counts)),
        rows_loaded=counts.rows_loaded,
        error=error.message,
    )
    return error


def _result(load: Load, counts: Counts) -> LoadResult:
    return LoadResult(
        **asdict(counts),
        sources=load.sources_read,
        seconds=round(load.meter.seconds, 3),
        bad_row_file=load.bad_row_file,
        job_id=load.record.id if load.record else None,
    )


def _close_bad_file(load: Load, outcome: str) -> None:
    if file := load.tally.file:
        try:
            file.flush(None if outcome == "dry run" else load.transaction)
        except YbloadError as error:
            if load.finished:
                raise
            load.log.warn("bad_rows_lost", error.message, error.details)
        file.outcome(outcome)


def _record(load: Load, counts: Counts, error: YbloadError) -> None:
    states = {Cancelled: "cancelled", PartlyCommitted: "partial", UnknownOutcome: "unknown"}

    def save() -> None:
        assert load.record
        with suppress(YbloadError), Session(load.endpoint, CancelToken()) as session:
            state = next((state for kind, state in states.items() if isinstance(error, kind)), "failed")
            load.record.save(
                session,
                counts,
                state=state,
                error=str(error),
                bad_row_file=load.bad_row_file,
                first_bad_row=load.tally.first_bad_row,
            )
            record_unloaded(session, load.record.id, load.sources_of(load.wanted - load.received).values())

    def patience() -> float:
        return CANCELLED_RECORD_SECONDS if isinstance(load.cancel_token.cause, Cancelled) else RECORD_SECONDS

    if load.record:
        thread = threading.Thread(target=save, daemon=True)
        thread.start()
        began = time.monotonic()
        while thread.is_alive() and time.monotonic() - began < patience():
            thread.join(0.05)
