"""Statements, savepoints and transactions on one connection.

No statement is prepared under a name and nothing is set outside a transaction, so that a pooler in
transaction mode changes nothing. One request may hold many statements, and two methods use that to save
round trips: `queue` sends statements before the next one, and `read_ahead` sends queries after it.
"""

import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import psycopg
from psycopg.adapt import AdaptersMap, Transformer
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from ybload.cancel import CancelToken
from ybload.errors import DatabaseError
from ybload.postgres.endpoint import Endpoint
from ybload.postgres.errors import ServerError
from ybload.postgres.liveness import SERVER
from ybload.postgres.wire import Statement, Wire, not_writable
from ybload.sql import literal

OLDEST_VERSION = 12
DISTANT_SECONDS = 0.002
"""From this length on, a round trip is worth more work in the server to avoid."""
_UNDO_TRY = ("ROLLBACK TO ybload_try", "RELEASE ybload_try")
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


class _Adaptation(NamedTuple):
    """Decodes results in the connection's encoding, ignoring any loaders that its owner has registered."""

    connection: psycopg.Connection[Any]
    adapters: AdaptersMap = psycopg.adapters


class Session(Wire):
    nested = False
    """True if the session is a savepoint in someone else's transaction, so that its commit is not final."""

    def __init__(self, endpoint: Endpoint, cancel_token: CancelToken) -> None:
        super().__init__(endpoint, cancel_token)
        self.version = self._libpq.server_version
        self._adaptation = _Adaptation(self.connection)
        self._queued = ""
        self._ahead: tuple[str, ...] = ()
        self._answers: dict[str, PGresult] = {}
        self._checks_client = self.version >= 140000
        try:
            self._check_server()
        except BaseException:
            self.__exit__()
            raise

    @cached_property
    def latency(self) -> float:
        """The seconds that a round trip takes. One may be slow by chance, so this takes up to three."""
        seconds: list[float] = []
        while not seconds or (len(seconds) < 3 and seconds[-1] >= DISTANT_SECONDS):
            began = time.perf_counter()
            self.run("")
            seconds.append(time.perf_counter() - began)
        return min(seconds)

    @property
    def distant(self) -> bool:
        return self.latency >= DISTANT_SECONDS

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

    def finds_deferred(self) -> bool:
        """Whether the rows break a constraint that only the next attempt may make immediate."""
        return False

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
        return self._rows_in(result)

    def rows_of_each(self, statements: Sequence[str]) -> list[list[tuple[Any, ...]]]:
        """Run single statements in one request, and return the rows of each."""
        return list(map(self._rows_in, self._each(statements)))

    def run_each(self, statements: Sequence[str]) -> int:
        """Run single statements in one request, and return the number of rows that they touched."""
        return sum(result.command_tuples or 0 for result in self._each(statements))

    def try_in_turn(
        self, tries: Sequence[Sequence[Statement]]
    ) -> tuple[list[list[list[int]]], ServerError | None]:
        """Run groups of statements in one round trip, until one fails. That group alone is undone.

        Return any error, after the counts of each statement of the groups that are kept: the integers that a
        query gave, or else the number of rows touched.
        """
        # A pipeline takes only single statements, so anything else that is queued costs a round trip.
        opening = _UNDO_TRY if self._queued == "".join(f"{sql}; " for sql in _UNDO_TRY) else ()
        self._queued = "" if opening else self._queued
        self.send_queued()
        self._ahead, self._answers = (), {}
        begin, end = Statement("SAVEPOINT ybload_try"), Statement("RELEASE ybload_try")
        sent = [*map(Statement, opening), *(sql for own in tries for sql in (begin, *own, end))]
        results = self._send_pipeline(sent)
        error = self._failure(results[-1]) if results[-1].status == ExecStatus.FATAL_ERROR else None
        kept, start = [], len(opening)
        for own in tries:
            first, start = start + 1, start + len(own) + 2
            if error and len(results) <= start:
                if not first < len(results) < start:
                    raise error
                self.queue("; ".join(_UNDO_TRY))
                break
            kept.append([self._counts_in(result) for result in results[first : start - 1]])
        return kept, error

    def _counts_in(self, result: PGresult) -> list[int]:
        return list(self._rows_in(result)[0]) if result.ntuples else [result.command_tuples or 0]

    def _each(self, statements: Sequence[str]) -> list[PGresult]:
        results = self._request("; ".join(statements))
        return results[len(results) - len(statements) :]

    def _rows_in(self, result: PGresult) -> list[tuple[Any, ...]]:
        loader = Transformer(self._adaptation)
        loader.set_pgresult(result)
        return loader.load_rows(0, result.ntuples, tuple)

    def value(self, query: str) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(query)
        return rows[0][0] if rows else None

    def types_of(self, query: str) -> list[tuple[int, int]]:
        """The type and modifier of each column of a query's result."""
        return self.types_of_each([query])[0]

    def types_of_each(self, queries: Sequence[str]) -> list[list[tuple[int, int]]]:
        results = self._each(queries)
        return [[(result.ftype(n), result.fmod(n)) for n in range(result.nfields)] for result in results]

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

    def succeeds(self, statement: str) -> bool:
        """Try a statement, and undo it."""
        self.savepoint()
        try:
            self.run(f"{statement}; ROLLBACK TO ybload; RELEASE ybload")
        except ServerError as error:
            if error.retryable:
                raise
            self.undo()
            self.send_queued()
            return False
        return True

    def start_copy(self, statement: str) -> None:
        self._execute(statement)

    def copy_out(self, statement: str, size: int) -> Iterator[tuple[bytearray, list[int]]]:
        """Run a COPY TO, and yield about `size` bytes at a time, with the offset at which each row ends."""
        self._execute(statement)
        yield from self._copied_rows(size)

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
            raise not_writable(standby=self._standby)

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
