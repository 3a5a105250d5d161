"""Recording how a load ended, in the `.bad` file and in history."""

import math
import time
from concurrent.futures import wait
from contextlib import suppress

from ybload.cancel import CancelToken
from ybload.errors import Cancelled, PartlyCommitted, UnknownOutcome, YbloadError
from ybload.history.files import record_unloaded
from ybload.history.record import Record
from ybload.loader.context import LoadContext
from ybload.loader.resume import partly_committed
from ybload.report.lines import escaped
from ybload.results import LoadResult
from ybload.threads import in_background

RECORD_TIMEOUT = 10.0
# A cancelled load must end within 2 s, whatever the server does. Its record would read `killed`.
CANCELLED_RECORD_TIMEOUT = 0.6
_STATES = {Cancelled: "cancelled", PartlyCommitted: "partial", UnknownOutcome: "unknown"}


def succeed(load: LoadContext) -> LoadResult:
    empty, dryrun = load.tally.counts.empty_rows, load.settings.write.dryrun
    lines = "of only delimiters" + " or of a footer" * (load.settings.lines.footer == "skip")
    load.log_notes([f"{empty} line(s) {lines} are skipped (see --empty-rows)"] if empty else [])
    if ruled_out := load.tally.counts.rows_ruled_out:
        load.log.info("ruled_out", f"{ruled_out} row(s) do not meet --where, and are skipped", rows=ruled_out)
    if dryrun:
        _close_bad_file(load)
    return load.reporter.succeeded(
        dryrun=dryrun, sync=load.settings.cron.sync, verify=load.settings.write.verify
    )


def record_failure(load: LoadContext, error: YbloadError) -> YbloadError:
    """Return the error to report, which also says what the load has committed."""
    if load.commits.rows and not isinstance(error, PartlyCommitted | UnknownOutcome):
        error = partly_committed(load, error, load.uncommitted)
    elif load.commits.rows and not load.commits.finished and isinstance(error, UnknownOutcome):
        earlier = partly_committed(load, YbloadError(""), load.uncommitted)
        details = [*error.details, "If that step did not commit:", *earlier.details]
        error = UnknownOutcome(error.message, details)
    if not isinstance(error, UnknownOutcome):
        _close_bad_file(load)
    if record := load.record:
        saved, began = in_background(lambda: _save(load, record, error)), time.monotonic()
        while not wait([saved], 0.05).done:
            cancelled = isinstance(load.cancel_token.cause, Cancelled)
            # A caller's connection must be idle when it goes back.
            limit = math.inf if load.shared else CANCELLED_RECORD_TIMEOUT if cancelled else RECORD_TIMEOUT
            if time.monotonic() - began > limit:
                break
    return error


def _close_bad_file(load: LoadContext) -> None:
    """Write the bad rows that no commit has covered."""
    dryrun = load.settings.write.dryrun
    if file := load.tally.file:
        try:
            file.flush(None if dryrun else load.commits.transaction)
        except YbloadError as error:
            if load.commits.finished:
                raise
            load.log.warn("bad_rows_lost", error.message, error.details)
        file.outcome("dry run" if dryrun else "rolled back")


def _save(load: LoadContext, record: Record, error: YbloadError) -> None:
    with suppress(YbloadError), load.connect(CancelToken()) as session:
        record.save(
            session,
            load.tally.after_failure(),
            state=next((state for kind, state in _STATES.items() if isinstance(error, kind)), "failed"),
            error="\n".join(map(escaped, (error.message, *error.details))),
            bad_row_file=load.tally.path,
            first_bad_row=load.tally.first_bad_row,
        )
        record_unloaded(session, record.id, load.sources_of(load.wanted - load.commits.earlier_rows).values())
        session.send_queued()
