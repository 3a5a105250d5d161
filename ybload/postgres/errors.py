"""What the server's errors mean to a load. Messages are translated, so they never decide."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from psycopg.pq import DiagnosticField
from psycopg.pq.abc import PGresult

from ybload.errors import DatabaseError, MismatchError

DEADLOCK = "40P01"
LOCK_TIMEOUT = "55P03"
NO_PRIVILEGE = "42501"
FOREIGN_KEY = "23503"
VALUE_TAKEN = ("23505", "23P01")
"""A unique or an exclusion constraint is violated."""
CHECKS_PENDING = "55006"

# SQLSTATEs for a lost connection, a rollback by the server, lack of resources, a shutdown, or a lock.
_TRANSIENT = ("08", "40001", DEADLOCK, "53", "57", LOCK_TIMEOUT)
# Data, integrity, a trigger's own change or RAISE, a view's check option, a value too large or deep.
_ROW_FAULTS = ("22", "23", "27", "44", "P0", "54000", "54001")
_SERVER_CLASSES = re.compile("[0-5F]|72|HV|XX")
# A bad COPY format and an exhausted sequence are classed as data errors, but any row would meet them.
_NO_ROW_FAULTS = ("22P04", "2200H")
# PostGIS and hstore report a value that they cannot read as an internal or a syntax error, from these files.
_MISCLASSED = ("XX000", "42601")
_VALUE_READERS = ("lwgeom_pg.c", "lwgeom_inout.c", "geography_inout.c", "hstore_io.c")


class ConnectionLost(DatabaseError):
    """The server could not be reached, or went away."""

    retryable = True


class PartitionMissing(DatabaseError):
    """A row fits no partition, in a session that would rather create one than set the row aside."""


class ServerError(DatabaseError):
    """A statement failed, and the connection still works."""

    code = ""
    source_file = ""
    """The file of the server's code that reported it."""
    reason = ""
    """The cause in one line, for a bad row."""
    column: str | None = None
    constraint = ("", "")
    """The schema and the name of the constraint that was violated."""
    line: int | None = None
    """The row of a COPY that the server was reading. Only a hint."""

    def blames_a_row(self, also: Collection[str] = ()) -> bool:
        invented = not _SERVER_CLASSES.match(self.code)
        return (
            (self.code.startswith(_ROW_FAULTS) and self.code not in _NO_ROW_FAULTS)
            or invented
            or (self.code in _MISCLASSED and self.source_file in _VALUE_READERS)
            or self.code in also
        )


@contextmanager
def blame_option(option: str | None) -> Iterator[None]:
    """Turn the server's complaint about a user's SQL into an error that names the option."""
    try:
        yield
    except ServerError as error:
        if not option or not error.code.startswith(("42", "22")):
            raise
        raise MismatchError(f"{option} cannot be used: {error.reason}", error.details) from None


def one_line(text: str) -> str:
    return " ".join(text.split())


def lost(cause: str) -> ConnectionLost:
    """libpq's further lines only guess at the reason."""
    first = one_line(cause.strip().partition("\n")[0]).removeprefix("consuming input failed: ")
    return ConnectionLost(f"Lost the connection to the database: {first}")


def lacks_partition(result: PGresult) -> bool:
    """Whether a row fitted no partition. The server reports that as a failed check that has no name."""
    unnamed = not result.error_field(DiagnosticField.CONSTRAINT_NAME)
    return unnamed and result.error_field(DiagnosticField.SQLSTATE) == b"23514"


def failure_of(result: PGresult) -> ServerError | ConnectionLost:
    def part(field: DiagnosticField) -> str:
        return (result.error_field(field) or b"").decode(errors="replace")

    code, message = part(DiagnosticField.SQLSTATE), part(DiagnosticField.MESSAGE_PRIMARY)
    severity = part(DiagnosticField.SEVERITY_NONLOCALIZED) or part(DiagnosticField.SEVERITY)
    if not code or severity in ("FATAL", "PANIC"):
        return lost(message or result.error_message.decode(errors="replace"))
    detail, hint = part(DiagnosticField.MESSAGE_DETAIL), part(DiagnosticField.MESSAGE_HINT)
    failure = server_error(code, message, detail, part(DiagnosticField.COLUMN_NAME), hint)
    failure.source_file = part(DiagnosticField.SOURCE_FILE)
    failure.constraint = part(DiagnosticField.SCHEMA_NAME), part(DiagnosticField.CONSTRAINT_NAME)
    if found := re.search(r"^COPY .*?, \D*(\d+)", part(DiagnosticField.CONTEXT), re.MULTILINE):
        failure.line = int(found[1])
    return failure


def server_error(code: str, message: str, detail: str, column: str, hint: str = "") -> ServerError:
    if code == LOCK_TIMEOUT:
        failure = ServerError(
            f"Gave up waiting for another session's lock: {message}",
            ["Try again when that session has finished, or raise --lock-timeout."],
        )
    else:
        failure = ServerError(
            f"The database reports: {message} (SQLSTATE {code})", [*filter(None, (detail, hint))]
        )
    failure.retryable = code.startswith(_TRANSIENT)
    failure.code, failure.column = code, column or None
    # For NOT NULL and CHECK the detail only repeats the row.
    failure.reason = f"{message}: {detail}" if detail and code not in ("23502", "23514") else message
    return failure
