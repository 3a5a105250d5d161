"""One connection: statements, savepoints and COPY, with waits that notice a cancel and a dead server.

Everything goes by the simple query protocol and nothing is set outside a transaction, so that a pooler
in transaction mode changes nothing. One request may hold many statements, and two methods use that to save
round trips: `queue` sends statements before the next one, and `read_ahead` sends queries after it.
"""

import math
import os
import re
import select
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self

import psycopg
from psycopg.adapt import AdaptersMap, Transformer
from psycopg.pq import ConnStatus, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from ybload.cancel import CancelToken
from ybload.errors import DatabaseError
from ybload.postgres.endpoint import Endpoint
from ybload.postgres.errors import (
    ConnectionLost,
    PartitionMissing,
    ServerError,
    failure_of,
    lacks_partition,
    lost,
    one_line,
)
from ybload.postgres.liveness import SERVER, symptom
from ybload.sql import literal

# libpq copies what it is given, and moves what is left after each partial send: this keeps both in cache.
SEND_BYTES = 64 << 10
# TCP grows its own buffer. For a Unix socket, this one saves 6% of the client's CPU in wake-ups.
SEND_BUFFER_BYTES = 1 << 20
SILENCE_TIMEOUT = 15.0
LOCK_WAIT_SECONDS = 2.0
"""After this long with no answer, a second connection asks whether the statement is waiting for a lock."""
OLDEST_VERSION = 12
_READ_ONLY_TRANSACTION = "25006"
# libpq gives no SQLSTATE for a failed connection. In another language, a refusal passes for an outage.
_REFUSED = re.compile(
    "password|authentication|pg_hba|does not exist|permission denied|not permitted|certificate|invalid"
)
_COPYING = (ExecStatus.COPY_IN, ExecStatus.COPY_OUT)
_SETTINGS = {
    "statement_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "client_min_messages": "error",
    "DateStyle": "ISO",
    "extra_float_digits": "3",
    # The planner overrates catalog queries and joins of staging tables. Compiling one takes 40 ms or more.
    "jit": "off",
    "tcp_keepalives_idle": "20",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "4",
}


def _not_connected(endpoint: Endpoint, error: psycopg.Error) -> ConnectionLost:
    cause = one_line(str(error).partition("Multiple connection attempts")[0])
    cause = cause.removeprefix("connection failed: ").removeprefix("connection is bad: ")
    if isinstance(error, psycopg.errors.ConnectionTimeout):
        cause = f"{endpoint.address} did not answer in {endpoint.parameters['connect_timeout']} seconds"
    advice = ["Give -W, or set YBPASSWORD."] if "no password supplied" in cause else []
    return ConnectionLost(f"Cannot connect to the database: {cause}", advice).transient(
        not _REFUSED.search(cause)
    )


def _not_writable(*, standby: bool) -> ConnectionLost:
    if standby:
        return ConnectionLost(
            "The server is a read-only standby",
            ["Connect to the primary. In a URI with several hosts, add target_session_attrs=read-write."],
        )
    return ConnectionLost(
        "The database is read-only for this role: default_transaction_read_only is on",
        ["Connect as another role, or have that setting turned off."],
    ).transient(False)


class _Adaptation(NamedTuple):
    """Reads results in a connection's encoding, but not with the loaders that its owner has registered."""

    connection: psycopg.Connection[Any]
    adapters: AdaptersMap = psycopg.adapters


class Session:
    nested = False
    """True if the session is a savepoint in someone else's transaction, so that its commit is not final."""

    def __init__(self, endpoint: Endpoint, cancel_token: CancelToken) -> None:
        self.endpoint = endpoint
        self.cancel_token = cancel_token
        self.expects_partitions = False
        """If True, a row that fits no partition raises PartitionMissing, and so is not a bad row."""
        self.connection = self._connect()
        self._libpq = self.connection.pgconn
        self.version = self._libpq.server_version
        self._adaptation = _Adaptation(self.connection)
        self._queued = ""
        self._ahead: tuple[str, ...] = ()
        self._answers: dict[str, PGresult] = {}
        # Finds our backend in pg_stat_activity, which a pooler's made-up process id would not.
        self._tag = f"/* ybload {endpoint.run_id}{os.urandom(4).hex()} */ "
        self._server: str | None = None
        self._checks_client = self.version >= 140000
        self._standby = False
        self._last_probe = self._next_lock_check = 0.0
        self._symptom: str | None = None
        try:
            self._check_server()
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._libpq.transaction_status == TransactionStatus.ACTIVE:
            # A backend that is busy or waits for a lock would not notice the socket closing.
            with suppress(psycopg.Error):
                self.connection.cancel_safe(timeout=0.5)
        self.connection.close()

    def require_primary(self) -> None:
        if self._standby:
            raise _not_writable(standby=True)

    def begin(self) -> None:
        self.queue("BEGIN")

    @property
    def ignore_client(self) -> str:
        """SQL after which the transaction's statements run to their end even if we die."""
        return "SET LOCAL client_connection_check_interval = 0; " if self._checks_client else ""

    def commit(self) -> None:
        if self._execute("COMMIT").command_status != b"COMMIT":
            raise DatabaseError("The server rolled the transaction back")

    def checkable(self, deferrable: dict[str, bool]) -> dict[str, bool]:
        """Return those of these deferrable constraints that the session may make immediate."""
        return deferrable

    def check_constraints(self) -> None:
        """Check now what the commit would check."""
        self.run("SET CONSTRAINTS ALL IMMEDIATE")

    def run(self, statements: str) -> int:
        """Run statements, and return the number of rows that the last one touched."""
        return self._execute(statements).command_tuples or 0

    def queue(self, statements: str) -> None:
        """Send statements with the next request, which then raises their errors.

        So none may fail in a way that could be taken for the fault of a row.
        """
        self._queued += f"{statements}; "
        self._answers = {}

    def send_queued(self) -> None:
        if self._queued:
            self._execute("")

    def read_ahead(self, *queries: str) -> None:
        """Send these queries after the next one, so that `rows` need not ask the server for them.

        Each is one statement that changes nothing. Its answer is used once, and only if nothing else has been
        sent or queued since.
        """
        self._ahead = queries

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        ahead, self._ahead = self._ahead, ()
        if (result := self._answers.pop(query, None)) is None:
            result, *answers = self._request("; ".join([query, *ahead]))[-1 - len(ahead) :]
            self._answers = dict(zip(ahead, answers, strict=True))
        loader = Transformer(self._adaptation)
        loader.set_pgresult(result)
        return loader.load_rows(0, result.ntuples, tuple)

    def value(self, query: str) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(query)
        return rows[0][0] if rows else None

    def types_of(self, query: str) -> list[tuple[int, int]]:
        """The type and modifier of each column of a query's result."""
        result = self._execute(query)
        return [(result.ftype(column), result.fmod(column)) for column in range(result.nfields)]

    def allow_memory(self, setting: str, megabytes: int) -> None:
        """Raise a memory setting for this transaction, unless it is higher already."""
        self.queue(
            f"SELECT set_config(name, greatest(setting::int, {megabytes << 10})::text, true) "
            f"FROM pg_settings WHERE name = {literal(setting)}"
        )

    def savepoint(self) -> None:
        self.queue("SAVEPOINT ybload")

    def release(self) -> None:
        self.queue("RELEASE ybload")

    def undo(self) -> None:
        self.queue("ROLLBACK TO ybload; RELEASE ybload")

    def start_copy(self, statement: str) -> None:
        self._execute(statement)

    def put(self, data: bytes | memoryview) -> None:
        """Send COPY data, no faster than the server takes it."""
        with self.guarded():
            for start in range(0, len(data), SEND_BYTES):
                while not self._libpq.put_copy_data(data[start : start + SEND_BYTES]):
                    self._flush()
                self._flush()

    def end_copy(self) -> int:
        with self.guarded():
            while not self._libpq.put_copy_end():
                self._flush()
            return self._results()[-1].command_tuples or 0

    def copy_out(self, statement: str, size: int) -> Iterator[tuple[bytearray, list[int]]]:
        """Run a COPY TO, and yield about `size` bytes at a time, with the offset at which each row ends."""
        self._execute(statement)
        receive = self._libpq.get_copy_data
        data, ends = bytearray(), list[int]()
        with self.guarded():
            # This loop costs a third of what the server spends on a row, and runs while the server does.
            while True:
                length, row = receive(1)
                if length > 0:
                    data += row
                    ends.append(len(data))
                elif length:
                    break
                elif len(data) < size:
                    self._wait()
                else:
                    yield data, ends
                    self.cancel_token.check()
                    data, ends = bytearray(), []
            self._results()
        if ends:
            yield data, ends

    @contextmanager
    def guarded(self) -> Iterator[psycopg.Connection[Any]]:
        """Yield the connection, and turn its errors into ybload's."""
        self.cancel_token.check()
        self._reset_silence()
        try:
            yield self.connection
        except psycopg.Error as error:
            if self._libpq.status == ConnStatus.BAD:
                raise lost(str(error)) from None
            raise DatabaseError(one_line(str(error))) from None

    def _connect(self) -> psycopg.Connection[Any]:
        try:
            connection = self.endpoint.connect()
        except psycopg.Error as error:
            raise _not_connected(self.endpoint, error) from None
        with socket.socket(fileno=os.dup(connection.pgconn.socket)) as ours:
            if ours.family == socket.AF_UNIX:
                ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
        return connection

    def _check_server(self) -> None:
        if self.version < OLDEST_VERSION * 10000:
            found = self.connection.info.parameter_status("server_version") or "unknown"
            raise DatabaseError(
                f"The server is PostgreSQL {found.partition(' ')[0]}, "
                f"and ybload needs version {OLDEST_VERSION} or later"
            )
        query = f"SELECT {SERVER}, pg_is_in_recovery(), current_setting('transaction_read_only')::bool"
        try:
            [facts] = self.rows(query)
        except ServerError:
            # On some operating systems, the server refuses client_connection_check_interval.
            self._checks_client = False
            [facts] = self.rows(query)
        self._server, self._standby, read_only = facts
        if read_only and self.endpoint.writes:
            raise _not_writable(standby=self._standby)

    def _reset_silence(self) -> None:
        self._last_probe, self._symptom = time.monotonic(), None
        self._next_lock_check = self._last_probe + LOCK_WAIT_SECONDS

    def _check_lock_wait(self) -> None:
        if self.endpoint.lock_waits and time.monotonic() > self._next_lock_check:
            logged = self.endpoint.lock_waits.check(self.endpoint, self._tag)
            self._next_lock_check = math.inf if logged else time.monotonic() + SILENCE_TIMEOUT

    def _wait(self, *, writing: bool = False) -> None:
        """Pause until the server has sent something or can take more, or for a moment at most."""
        poll = select.poll()
        poll.register(self._libpq.socket, select.POLLIN | (select.POLLOUT if writing else 0))
        events = poll.poll(50)
        if events:
            self._reset_silence()
        else:
            self.cancel_token.check()
            self._check_lock_wait()
            if time.monotonic() - self._last_probe > SILENCE_TIMEOUT:
                before, self._symptom = self._symptom, symptom(self.endpoint, self._server, self._tag)
                if before and before == self._symptom:
                    raise lost("the server stopped answering")
                self._last_probe = time.monotonic()
        # Even with no event: TLS may hold the rest of a record that the socket no longer shows.
        if not events or events[0][1] != select.POLLOUT:
            self._libpq.consume_input()

    def _preamble(self) -> str:
        """Return the SQL that starts every transaction, so that the server's settings cannot disturb it."""
        return f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {self._local_settings()}"

    def _local_settings(self) -> str:
        settings = _SETTINGS | {"lock_timeout": str(max(1, round(self.endpoint.lock_timeout * 1000)))}
        if self.version >= 170000 and not self.nested:
            settings["transaction_timeout"] = "0"
        if self._checks_client:
            settings["client_connection_check_interval"] = "500"
        return "".join(f"SET LOCAL {name} = {literal(value)}; " for name, value in settings.items())

    def _execute(self, statements: str) -> PGresult:
        return self._request(statements)[-1]

    def _request(self, statements: str) -> list[PGresult]:
        self._ahead, self._answers = (), {}
        preamble = self._preamble() if self._libpq.transaction_status == TransactionStatus.IDLE else ""
        statements, self._queued = preamble + self._queued + statements, ""
        return self._send(statements)

    def _send(self, statements: str) -> list[PGresult]:
        with self.guarded():
            self._libpq.send_query((self._tag + statements).encode(errors="backslashreplace"))
            return self._results()

    def _flush(self) -> None:
        while self._libpq.flush():
            self._wait(writing=True)

    def _results(self) -> list[PGresult]:
        self._flush()
        results = []
        while True:
            while self._libpq.is_busy():
                self._wait()
            result = self._libpq.get_result()
            if result is None:
                break
            results.append(result)
            if result.status in _COPYING:
                return results
            if result.status == ExecStatus.FATAL_ERROR:
                failure = failure_of(result)
                if isinstance(failure, ConnectionLost):
                    raise failure
                # A dry run may start on a standby, and only then find that it needs a temporary table.
                if self._standby and failure.code == _READ_ONLY_TRANSACTION:
                    raise _not_writable(standby=True)
        last = results[-1]
        if last.status == ExecStatus.FATAL_ERROR:
            if self.expects_partitions and lacks_partition(last):
                raise PartitionMissing(failure.message)
            raise failure
        return results
