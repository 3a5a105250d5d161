"""The traffic on one connection, with waits that notice a cancel, a lock and a dead server."""

import math
import os
import re
import select
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self

import psycopg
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
from ybload.postgres.liveness import symptom

# libpq copies what it is given, and moves what is left after each partial send: this keeps both in cache.
SEND_BYTES = 64 << 10
# TCP grows its own buffer. For a Unix socket, this one saves 6% of the client's CPU in wake-ups.
SEND_BUFFER_BYTES = 1 << 20
SILENCE_TIMEOUT = 15.0
LOCK_WAIT_SECONDS = 2.0
"""After this long with no answer, a second connection asks whether the statement is waiting for a lock."""
_READ_ONLY_TRANSACTION = "25006"
# libpq gives no SQLSTATE for a failed connection. In another language, a refusal passes for an outage.
_REFUSED = re.compile(
    "password|authentication|pg_hba|does not exist|permission denied|not permitted|certificate|invalid"
)
_COPYING = (ExecStatus.COPY_IN, ExecStatus.COPY_OUT)
_ABANDON_SECONDS = 2.0


class Statement(NamedTuple):
    """One statement and its binary parameters."""

    sql: str
    values: Sequence[bytes | None] = ()
    types: Sequence[int] | None = None
    """The parameters' type oids, unless the server is to infer them."""


def _not_connected(endpoint: Endpoint, error: psycopg.Error) -> ConnectionLost:
    cause = one_line(str(error).partition("Multiple connection attempts")[0])
    cause = cause.removeprefix("connection failed: ").removeprefix("connection is bad: ")
    if isinstance(error, psycopg.errors.ConnectionTimeout):
        cause = f"{endpoint.address} did not answer in {endpoint.parameters['connect_timeout']} seconds"
    advice = ["Give -W, or set YBPASSWORD."] if "no password supplied" in cause else []
    return ConnectionLost(f"Cannot connect to the database: {cause}", advice).transient(
        not _REFUSED.search(cause)
    )


def not_writable(*, standby: bool) -> ConnectionLost:
    if standby:
        return ConnectionLost(
            "The server is a read-only standby",
            ["Connect to the primary. In a URI with several hosts, add target_session_attrs=read-write."],
        )
    return ConnectionLost(
        "The database is read-only for this role: default_transaction_read_only is on",
        ["Connect as another role, or have that setting turned off."],
    ).transient(False)


class Wire:
    def __init__(self, endpoint: Endpoint, cancel_token: CancelToken) -> None:
        self.endpoint = endpoint
        self.cancel_token = cancel_token
        self.expects_partitions = False
        """If True, a row that fits no partition raises PartitionMissing, and so is not a bad row."""
        self.sees_errors: Callable[[ServerError], None] | None = None
        """Is shown each of the server's errors, and may raise another."""
        self.connection = self._connect()
        self._libpq = self.connection.pgconn
        # Finds our backend in pg_stat_activity, which a pooler's made-up process id would not.
        self._tag = f"/* ybload {endpoint.run_id}{os.urandom(4).hex()} */ "
        self._server: str | None = None
        self._standby = False
        self._last_probe = self._next_lock_check = 0.0
        self._symptom: str | None = None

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
            raise not_writable(standby=True)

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

    def _copied_rows(self, size: int) -> Iterator[tuple[bytearray, list[int]]]:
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

    def _send(self, statements: str) -> list[PGresult]:
        with self.guarded():
            self._libpq.send_query((self._tag + statements).encode(errors="backslashreplace"))
            return self._results()

    def _send_pipeline(self, statements: Sequence[Statement]) -> list[PGresult]:
        """Send statements in one round trip, and return their results up to the first error, if any."""
        results: list[PGresult] = []
        with self.guarded():
            self._libpq.enter_pipeline_mode()
            try:
                for sql, values, types in statements:
                    query = (self._tag + sql).encode(errors="backslashreplace")
                    # psycopg 3.2 takes only a list of values and a tuple of types.
                    oids = None if types is None else tuple(types)
                    self._libpq.send_query_params(query, list(values), oids, [1] * len(values))
                self._libpq.pipeline_sync()
                self._flush()
                while not self._read_pipeline(results):
                    self._wait()
            except BaseException:
                self._abandon_pipeline()
                raise
        return results

    def _read_pipeline(self, results: list[PGresult]) -> bool:
        """Take the results that have come. After the last, leave pipeline mode and return True."""
        # None follows each statement's result. Two in a row mean that nothing is to come.
        while not self._libpq.is_busy():
            result = self._libpq.get_result()
            if result is None and (self._libpq.is_busy() or (result := self._libpq.get_result()) is None):
                break
            if result.status == ExecStatus.PIPELINE_SYNC:
                self._libpq.exit_pipeline_mode()
                return True
            if result.status == ExecStatus.FATAL_ERROR:
                failure = failure_of(result)
                if isinstance(failure, ConnectionLost):
                    raise failure
            if result.status != ExecStatus.PIPELINE_ABORTED:
                results.append(result)
        return False

    def _abandon_pipeline(self) -> None:
        """Make the connection usable again for whoever lent it, or else close it."""
        deadline = time.monotonic() + _ABANDON_SECONDS
        with suppress(psycopg.Error, ConnectionLost):
            while time.monotonic() < deadline:
                # The server ignores a cancel that comes between two statements.
                self.connection.cancel_safe(timeout=0.5)
                time.sleep(0.02)
                self._libpq.flush()
                self._libpq.consume_input()
                if self._read_pipeline([]):
                    return
        self.connection.close()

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
                    raise not_writable(standby=True)
        if results[-1].status == ExecStatus.FATAL_ERROR:
            raise self._failure(results[-1])
        return results

    def _failure(self, result: PGresult) -> ServerError:
        """Return the error of a statement, or raise it if it is more than that statement's."""
        failure = failure_of(result)
        if isinstance(failure, ConnectionLost):
            raise failure
        if self.expects_partitions and lacks_partition(result):
            raise PartitionMissing(failure.message)
        if self.sees_errors:
            self.sees_errors(failure)
        return failure
