"""What a user sees of a fault of our own."""

from ybload.cancel import CancelToken
from ybload.errors import UnknownOutcome, YbloadError, unexpected
from ybload.report.log import Log


def own_fault(log: Log, error: Exception, cancel_token: CancelToken) -> YbloadError:
    """Stop the run, log the trace at DEBUG, and return the failure to report."""
    import traceback

    log.debug("trace", "Where it was raised:", "".join(traceback.format_exception(error)).splitlines())
    message = f"{unexpected(error)}. Please report it, with the log of a run at --log-level DEBUG"
    return (
        YbloadError(message)
        if cancel_token.request(error)
        else UnknownOutcome(message, ["The commit had begun."])
    )
