"""Every failure that ybload reports, under one root."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from ybload.results import LoadResult


class YbloadError(Exception):
    """A failure with a known cause. Nothing was committed unless the subclass says so.

    `message` is one line. `details` are further lines: they are kept apart so that a line break inside
    a value or a file name can be escaped while ours are kept.
    """

    exit_code = 1
    retryable = False
    """Whether the same call is safe to repeat, and may well succeed later with nothing changed."""
    table: str | None = None
    """In a job, the table whose load failed."""
    result: "LoadResult"
    """The counts and the `.bad` file. Every error that leaves one of the Python functions has it."""

    def __init__(self, message: str, details: Sequence[str] = ()) -> None:
        super().__init__(message, tuple(details))
        self.message = message
        self.details = tuple(details)

    def transient(self, retryable: bool = True) -> Self:
        self.retryable = retryable
        return self

    def __str__(self) -> str:
        return "\n".join((self.message, *self.details))


class UsageError(YbloadError):
    """The options are wrong, whatever the sources and the database hold."""

    exit_code = 2


class SourceError(YbloadError):
    """A source is missing, unreadable, damaged or ambiguous."""


class MismatchError(YbloadError):
    """The sources do not fit the table, or the role may not do what the load needs."""


class DatabaseError(YbloadError):
    """The server refused something other than a row, or could not be reached."""


class TooManyBadRows(YbloadError):
    """More rows were bad than the options allow."""


class PartlyCommitted(YbloadError):
    """The load ended with some rows committed. The message says which, and how to finish."""

    exit_code = 3


class UnknownOutcome(YbloadError):
    """The connection was lost during the commit. The message says how to check."""

    exit_code = 4


class TableDiffers(YbloadError):
    """--verify found rows that differ, or bad rows that it could not compare. `details` has the first few."""

    exit_code = 5
    rows_missing = rows_extra = rows_different = bad_rows = 0


class Cancelled(YbloadError):
    """A signal or `ybjobs cancel` ended the run."""


class Interrupted(Cancelled):
    """Ctrl-C in a program that called `ybload.load`."""


def unexpected(error: BaseException) -> str:
    """The one-line message for an exception that ybload did not expect."""
    if isinstance(error, MemoryError):
        return "Out of memory"
    return f"Unexpected {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
