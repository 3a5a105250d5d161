"""What a user sees of a fault of our own."""

from ybload.errors import UnknownOutcome, YbloadError, unexpected
from ybload.report.log import Log
from ybload.stop import Stop


def own_fault(log: Log, error: Exception, stop: Stop) -> YbloadError:
    """Stop the run, log the trace at DEBUG, and return the failure to report."""
    import traceback

    log.debug("trace", "Where it was raised:", "".join(traceback.format_exception(error)).splitlines())
    message = f"{unexpected(error)}. Please report it, with the log of a run at --log-level DEBUG"
    return YbloadError(message) if stop.request(error) else UnknownOutcome(message, ["The commit had begun."])
