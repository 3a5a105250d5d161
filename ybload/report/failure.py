"""Reporting an exception that ybload did not expect."""

import traceback

from ybload.cancel import CancelToken
from ybload.errors import UnknownOutcome, YbloadError, unexpected
from ybload.report.log import Log


def failure_for(log: Log, error: Exception, cancel_token: CancelToken) -> YbloadError:
    """The failure to report for `error`. An unexpected one cancels the run, and its trace goes to DEBUG."""
    if isinstance(error, YbloadError):
        return error
    log.debug("trace", "Where it was raised:", "".join(traceback.format_exception(error)).splitlines())
    message = f"{unexpected(error)}. Please report it, with the log of a run at --log-level DEBUG"
    if cancel_token.request(error):
        return YbloadError(message)
    return UnknownOutcome(message, ["The commit had begun."])
