"""A load from start to end. The command and `ybload.load` are both thin layers over this."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from ybload.cancel import CancelToken
from ybload.errors import YbloadError
from ybload.formats.reader import Reader
from ybload.loader.attempt import run_attempts
from ybload.loader.context import LoadContext
from ybload.loader.outcome import record_failure, succeed
from ybload.loader.readers import source_finder
from ybload.loader.reporter import Reporter
from ybload.loader.retry import ListAgain
from ybload.loader.start import check_options, publish_progress, start_load, with_sources
from ybload.options.settings import Settings
from ybload.report.failure import failure_for
from ybload.report.log import Log
from ybload.report.results import LoadResult
from ybload.threads import supervise

# After a cancel, a thread that is stuck in a read is left behind. It can no longer commit.
GRACE_SECONDS = 0.8


def run_load(
    sources: Sequence[str] | Sequence[Reader],
    settings: Settings,
    log: Log,
    cancel_token: CancelToken,
    on_checked: Callable[[int], None] | None = None,
    dask_client: Any = None,
) -> LoadResult:
    """Run a load and log how it ends. `on_checked` gets the job id once the checks have passed."""
    reporter = Reporter(log, settings.bad_rows, on_checked)
    load: LoadContext | None = None

    def work() -> LoadContext:
        nonlocal load
        check_options(settings)
        load = start_load(settings, cancel_token, reporter, resources, dask_client)
        publish_progress(load)
        while True:
            load = with_sources(load, sources)
            try:
                run_attempts(load)
                return load
            except ListAgain as again:
                log.info("again", "Another sync has written to the table. Looking for the sources again")
                finder = source_finder(settings)
                load = replace(load, finder=finder, readers={}, contested=set(), seen_sync=again.latest_sync)

    def fail(error: YbloadError) -> YbloadError:
        error = record_failure(load, error) if load else error
        reporter.failed(error)
        return error

    with reporter.meter, ExitStack() as resources:
        try:
            return succeed(supervise(work, cancel_token, GRACE_SECONDS))
        except YbloadError as error:
            raise fail(error) from error.__cause__
        except Exception as error:
            raise fail(failure_for(log, error, cancel_token)) from error
