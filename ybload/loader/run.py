"""A load from start to end. The command and `ybload.load` are both thin layers over this."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from ybload.cancel import CancelToken
from ybload.errors import YbloadError
from ybload.formats.reader import Reader
from ybload.history.digests import Digests
from ybload.loader.attempt import run_attempts
from ybload.loader.context import LoadContext
from ybload.loader.outcome import record_failure, succeed
from ybload.loader.readers import source_finder
from ybload.loader.reporter import Reporter
from ybload.loader.retry import ListAgain
from ybload.loader.start import check_options, open_database, published_progress, with_record, with_sources
from ybload.options.settings import Settings
from ybload.postgres.endpoint import Endpoint
from ybload.postgres.shared import SharedConnection
from ybload.report.failure import failure_for
from ybload.report.log import Log
from ybload.results import LoadResult
from ybload.threads import supervise

# After a cancel, a thread that is stuck in a read is left behind. It can no longer commit.
GRACE_SECONDS = 0.8


class LoadRun:
    """One table's load, in the stages that a job takes in turn for each of its tables."""

    def __init__(
        self,
        sources: Sequence[str] | Sequence[Reader],
        settings: Settings,
        log: Log,
        cancel_token: CancelToken,
        resources: ExitStack,
        on_checked: Callable[[int], None] | None = None,
    ) -> None:
        self.settings, self.reporter = settings, Reporter(log, settings.bad_rows, on_checked)
        self._sources, self._cancel_token, self._resources = sources, cancel_token, resources
        self.started = False
        self.load: LoadContext
        """The latest context, once the load has `started`."""

    def start(self, endpoint: Endpoint, borrowed: SharedConnection | None, dask_client: Any = None) -> None:
        load = LoadContext(
            self.settings,
            self._cancel_token,
            self.reporter,
            self._resources,
            endpoint,
            record=None,
            dask_client=dask_client,
            finder=source_finder(self.settings),
            digests=Digests([], self._cancel_token),
            shared=borrowed,
        )
        write = self.settings.write
        if borrowed and (self.settings.columns.on_new_field == "ADD" or write.before_sql or write.after_sql):
            borrowed.altered = True
        self.load, self.started = with_record(load), True

    def find_sources(self) -> None:
        self.load = with_sources(self.load, self._sources)

    def attempt(self, adapted: Callable[[LoadContext], LoadContext] = lambda load: load) -> None:
        """Make attempts until one succeeds. A job passes `adapted` to run them in its own transaction."""
        while True:
            try:
                return run_attempts(adapted(self.load))
            except ListAgain as again:
                self.load.log.info(
                    "again", "Another sync has written to the table. Looking for the sources again"
                )
                finder = source_finder(self.settings)
                self.load = replace(
                    self.load, finder=finder, readers={}, contested=set(), seen_sync=again.latest_sync
                )
                self.find_sources()

    def fail(self, error: YbloadError) -> YbloadError:
        """Record and log the failure, and return the error to raise."""
        if self.started:
            if self.load.shared:
                self.load.shared.take_back()
            error = record_failure(self.load, error)
        self.reporter.failed(error)
        return error


def run_load(
    sources: Sequence[str] | Sequence[Reader],
    settings: Settings,
    log: Log,
    cancel_token: CancelToken,
    on_checked: Callable[[int], None] | None = None,
    dask_client: Any = None,
    connection: Any = None,
) -> LoadResult:
    """Run a load and log how it ends. `on_checked` gets the job id once the checks have passed."""
    resources = ExitStack()
    run = LoadRun(sources, settings, log, cancel_token, resources, on_checked)

    def work() -> LoadContext:
        check_options(settings)
        run.start(*open_database(settings, log, resources, connection), dask_client)
        resources.enter_context(published_progress(run.load))
        run.find_sources()
        run.attempt()
        return run.load

    with run.reporter.meter, resources:
        try:
            return succeed(supervise(work, cancel_token, GRACE_SECONDS))
        except YbloadError as error:
            raise run.fail(error) from error.__cause__
        except Exception as error:
            raise run.fail(failure_for(log, error, cancel_token)) from error
