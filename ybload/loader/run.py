"""A load from start to end. The command and `ybload.load` are both thin layers over this."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from ybload.cancel import CancelToken
from ybload.errors import YbloadError
from ybload.formats.reader import Reader
from ybload.loader.attempt import RetryLoad, attempt
from ybload.loader.outcome import LoadResult, fail, succeed
from ybload.loader.plan.watch import Unsettled
from ybload.loader.start import start
from ybload.loader.state import Load
from ybload.loader.tally import Tally
from ybload.options.settings import Settings
from ybload.report.fault import own_fault
from ybload.report.log import Log
from ybload.report.progress import Meter
from ybload.threads import supervise

# After a stop, a thread that is stuck in a read is left behind. It can no longer commit.
GRACE_SECONDS = 0.8


def run_load(
    sources: Sequence[str] | Reader,
    settings: Settings,
    log: Log,
    cancel_token: CancelToken,
    on_checked: Callable[[int], None] | None = None,
) -> LoadResult:
    """Logs how it ends. `on_checked` gets the job id once the checks have passed."""
    with ExitStack() as resources:
        tally = Tally(settings.bad_rows, log)
        meter = resources.enter_context(Meter(log, lambda: tally.counts, None))
        load = Load(settings, log, cancel_token, tally, meter, resources, on_checked)
        try:
            supervise(lambda: _work(load, sources), cancel_token, GRACE_SECONDS)
            return succeed(load)
        except YbloadError as error:
            raise fail(load, error) from None
        except Exception as error:
            raise fail(load, own_fault(log, error, cancel_token)) from error


def _work(load: Load, sources: Sequence[str] | Reader) -> None:
    start(load, sources)
    earlier: list[RetryLoad] = []
    while True:
        try:
            return attempt(load, earlier)
        except RetryLoad as again:
            load.log.info("again", again.reason)
            load.tally.roll_back()
            earlier.append(again.with_traceback(None))
        except Unsettled as unsettled:
            load.log.info("again", unsettled.message)
            load.tally.roll_back()
            load.unsettled = True
