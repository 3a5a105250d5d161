"""Working on a connection that someone else owns: a job, or the program that called `ybload.load`.

Inside the owner's transaction a session is a savepoint. To commit is to release it, with the owner's settings
put back, and to close without a commit is to roll back to it.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import psycopg
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from ybload.cancel import CancelToken
from ybload.errors import Cancelled, DatabaseError
from ybload.postgres.endpoint import Endpoint
from ybload.postgres.errors import ServerError, lost
from ybload.postgres.modes import CallersModes, set_constraints, switchable
from ybload.postgres.session import Session
from ybload.sql import literal

CANCEL_TIMEOUT = 2.0
_QUERY_CANCELLED = "57014"
_UTF8 = "SET LOCAL client_encoding = 'UTF8'; "
# Hexadecimal reads the same in any client encoding.
_SETTINGS = """
SELECT name, encode(convert_to(setting, 'UTF8'), 'hex') FROM (
  SELECT name, setting FROM pg_settings WHERE context IN ('user', 'superuser')
  UNION ALL SELECT 'role', current_setting('role')) settings
"""
_STAGING_TABLES = """
SELECT string_agg('DROP TABLE pg_temp.' || quote_ident(relname) || '; ', '') FROM pg_class
WHERE relnamespace = pg_my_temp_schema() AND relkind = 'r' AND starts_with(relname, 'ybload$')
"""


@dataclass
class SharedConnection:
    connection: psycopg.Connection[Any]
    endpoint: Endpoint
    """Opens other connections to the same server, for queries that take no lock."""
    callers: bool = True
    """True if the transaction is a program's, which may mean to satisfy a deferred constraint later."""
    left_deferred: frozenset[str] = frozenset()
    """The constraints that only the owner checks."""
    modes: CallersModes = field(default_factory=CallersModes)
    altered: bool = False
    """True if a load may change a table's columns."""
    lock: "threading.RLock" = field(default_factory=threading.RLock)
    sessions: list["SharedSession"] = field(default_factory=list)
    """The open sessions, outermost first."""

    def session(self, cancel_token: CancelToken, *, finds_bad_rows: bool = False) -> "SharedSession":
        """With `finds_bad_rows`, the session checks deferred constraints even in a program's transaction."""
        return SharedSession(self, cancel_token, checks_deferred=finds_bad_rows or not self.callers)

    def take_back(self) -> None:
        """Roll back what is open. A cancelled load may have left its thread behind, stuck in a read."""
        with self.lock:
            while self.sessions:
                self.sessions[-1].close()


class SharedSession(Session):
    """Statements that no `begin` precedes are kept if the `with` block ends without an error."""

    def __init__(self, shared: SharedConnection, cancel_token: CancelToken, *, checks_deferred: bool) -> None:
        self._shared, self._checks_deferred = shared, checks_deferred
        self._open = self._begun = self._closed = False
        self._owners_settings: dict[str, str] = {}
        self._made_immediate: set[str] = set()
        self._maybe_deferred: set[str] = set()
        with shared.lock:
            cancel_token.check()
            if shared.connection.closed:
                raise lost("it is closed")
            self.nested = shared.connection.pgconn.transaction_status != TransactionStatus.IDLE
            self._savepoint = f"ybload_load_{len(shared.sessions)}"
            shared.sessions.append(self)
            super().__init__(shared.endpoint, cancel_token)
            if shared.modes.cyclic:
                self.sees_errors = shared.modes.note

    def __exit__(self, error: object = None, *_: object) -> None:
        try:
            if (self._open or self._queued) and not (error or self._begun or self._closed or self._failed):
                self.commit()
        finally:
            self.close()

    def close(self) -> None:
        with self._shared.lock:
            if self._closed:
                return
            self._shared.sessions.remove(self)
            try:
                if self._open and not self.connection.closed:
                    with self._uninterrupted():
                        self._roll_back()
            except BaseException as error:
                # The owner must never get to commit half a load.
                self.connection.close()
                if not isinstance(error, DatabaseError):
                    raise
            finally:
                self._closed = True

    def begin(self) -> None:
        self._begun = True
        self._start()

    def commit(self) -> None:
        with self._shared.lock:
            if self.nested:
                restoring = self._restoring()
                with self._uninterrupted():
                    self.run(f"{restoring}RELEASE {self._savepoint}")
            else:
                super().commit()
            self._open = self._begun = False

    def checkable(self, deferrable: dict[str, bool]) -> dict[str, bool]:
        """In a caller's transaction, a constraint is made immediate only once it is known to be deferred."""
        if not self.nested:
            return deferrable
        shared = self._shared
        checkable = {name: late for name, late in deferrable.items() if name not in shared.left_deferred}
        if shared.callers:
            self._maybe_deferred |= {name for name in checkable if checkable[name] and self._checks_deferred}
            checkable = dict.fromkeys(sorted(self._maybe_deferred & shared.modes.deferred), True)
        self._made_immediate |= {name for name, late in checkable.items() if late}
        return checkable

    def finds_deferred(self) -> bool:
        return self._shared.modes.find_broken(self, self._maybe_deferred)

    def check_constraints(self) -> None:
        if not self.nested:
            super().check_constraints()

    @contextmanager
    def guarded(self) -> Iterator[psycopg.Connection[Any]]:
        with self._shared.lock:
            if self._closed:
                raise Cancelled("The connection has gone back to its owner")
            with super().guarded() as connection:
                yield connection

    @property
    def _failed(self) -> bool:
        return self._libpq.transaction_status not in (TransactionStatus.INTRANS, TransactionStatus.IDLE)

    def _connect(self) -> psycopg.Connection[Any]:
        return self._shared.connection

    def _check_server(self) -> None:
        # Trying that setting could fail the owner's transaction.
        self._checks_client = False
        if self.nested and self.endpoint.writes:
            self._start()
            if self._owners_settings["transaction_read_only"] == "on":
                raise DatabaseError("The connection's transaction is read-only")
        super()._check_server()

    def _request(self, statements: str) -> list[PGresult]:
        self._start()
        return super()._request(statements)

    def _start(self) -> None:
        """Start the session's work. The encoding is set before any statement that is not ASCII is sent."""
        with self._shared.lock:
            if self._open:
                return
            self.cancel_token.check()
            with self._uninterrupted():
                if not self.nested:
                    self._send(f"BEGIN; {self._preamble()}{_UTF8}")
                    self._open = True
                    return
                self._send(f"SAVEPOINT {self._savepoint}")
                self._open = True
                self._owners_settings = self._settings_now()
                self._send(self._local_settings() + _UTF8)

    def _settings_now(self) -> dict[str, str]:
        result = self._send(_SETTINGS)[-1]
        pairs = ([result.get_value(row, side) or b"" for side in (0, 1)] for row in range(result.ntuples))
        return {name.decode(): bytes.fromhex(value.decode()).decode() for name, value in pairs}

    def _restoring(self) -> str:
        """Return SQL that undoes what would outlast the savepoint, apart from the rows and their locks."""
        drops = self.value(_STAGING_TABLES) or ""
        # --after-sql may have dropped one.
        if names := switchable(self, self._made_immediate):
            drops += f"{set_constraints(names, 'DEFERRED')}; "
        now = self._settings_now()
        return drops + "".join(
            f"SELECT set_config({literal(name)}, {literal(value)}, true); "
            for name, value in sorted(self._owners_settings.items(), key=lambda pair: pair[0] != "role")
            if now.get(name, value) != value
        )

    def _roll_back(self) -> None:
        if self._libpq.transaction_status == TransactionStatus.ACTIVE:
            self._end_statement()
        undo = f"ROLLBACK TO {self._savepoint}; RELEASE {self._savepoint}" if self.nested else "ROLLBACK"
        try:
            self._send(undo)
        except ServerError as error:
            # The cancel request that was meant for the statement before may come late.
            if error.code != _QUERY_CANCELLED:
                raise
            self._send(undo)

    def _end_statement(self) -> None:
        with suppress(psycopg.Error):
            self.connection.cancel_safe(timeout=CANCEL_TIMEOUT)
        with self.guarded():
            self._flush()
            while True:
                while self._libpq.is_busy():
                    self._wait()
                if (result := self._libpq.get_result()) is None:
                    return
                if result.status == ExecStatus.COPY_IN:
                    while not self._libpq.put_copy_end(b"The load has ended"):
                        self._flush()
                    self._flush()

    @contextmanager
    def _uninterrupted(self) -> Iterator[None]:
        """Ignore a cancel, where it would leave in doubt whether the savepoint exists."""
        cancel_token, self.cancel_token = self.cancel_token, CancelToken()
        try:
            yield
        finally:
            self.cancel_token = cancel_token
