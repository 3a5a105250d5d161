"""Taking a psycopg connection from what a Python program gives as `connection=`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import psycopg
from psycopg.pq import PipelineStatus, TransactionStatus

from ybload.errors import DatabaseError, UsageError
from ybload.options.declare import refuse_first
from ybload.options.shared import ConnectionOptions
from ybload.postgres.endpoint import Endpoint, LockWaits
from ybload.postgres.errors import one_line
from ybload.postgres.shared import SharedConnection

_ELSEWHERE = "To have ybload connect by itself, give the database's URL as dbname."


@contextmanager
def borrow(
    given: Any, options: ConnectionOptions, *, writes: bool, lock_waits: LockWaits
) -> Iterator[SharedConnection]:
    """Yield the connection, inside the caller's transaction unless it is an engine's or in autocommit."""
    if others := [flag for flag in options.given() if flag != options.flag("lock_timeout")]:
        raise UsageError(f"connection names the database, so it cannot be used with {others[0]}")
    with ExitStack() as stack:
        # A caller who passes an engine has imported SQLAlchemy already.
        sqlalchemy = sys.modules.get("sqlalchemy")
        failures = (psycopg.Error, *([sqlalchemy.exc.SQLAlchemyError] if sqlalchemy else []))
        try:
            if sqlalchemy and isinstance(given, sqlalchemy.Engine):
                _check_driver(given)
                connection = _usable(stack.enter_context(given.connect()).connection.driver_connection)
                # A listener of the engine may have run SET, and left a transaction that nobody would commit.
                connection.commit()
            elif sqlalchemy and isinstance(given, sqlalchemy.Connection):
                _check_driver(given)
                connection = _usable(given.connection.driver_connection)
                # Otherwise SQLAlchemy would know of no transaction, and its commit() would do nothing.
                given.exec_driver_sql("SELECT 1").close()
            else:
                connection = _usable(given)
                # psycopg begins the transaction, with the isolation level that the caller has chosen.
                psycopg.Cursor(connection).execute("SELECT 1", prepare=False).close()
        except failures as error:
            raise DatabaseError(f"Cannot use the connection: {one_line(str(error))}") from None
        endpoint = Endpoint(_parameters(connection), options.lock_timeout, writes, lock_waits)
        shared = SharedConnection(connection, endpoint)
        stack.callback(shared.take_back)
        yield shared
        if shared.altered:
            # A rollback makes psycopg drop the statements that it has prepared. After a new column, they
            # would fail the caller's transaction.
            with suppress(psycopg.Error), connection.transaction(force_rollback=True):
                pass


def _check_driver(given: Any) -> None:
    dialect = given.dialect
    if (dialect.name, dialect.driver) != ("postgresql", "psycopg") or dialect.is_async:
        raise UsageError(
            f"connection takes SQLAlchemy's postgresql+psycopg driver, not {dialect.name}+{dialect.driver}"
            + " in async mode" * dialect.is_async,
            [_ELSEWHERE],
        )


def _usable(connection: Any) -> psycopg.Connection[Any]:
    if not isinstance(connection, psycopg.Connection):
        kind = type(connection)
        raise UsageError(
            "connection takes a psycopg 3 connection, or a SQLAlchemy engine or connection, and none that is "
            f"async. This is a {kind.__module__}.{kind.__qualname__}",
            [_ELSEWHERE],
        )
    status = connection.pgconn.transaction_status
    refuse_first(
        {
            "The connection is closed": connection.closed,
            "The connection is in pipeline mode, in which PostgreSQL allows no COPY": (
                not connection.closed and connection.pgconn.pipeline_status != PipelineStatus.OFF
            ),
            "The connection is busy with another statement": status == TransactionStatus.ACTIVE,
            "The connection's transaction has failed. Roll it back first": status
            == TransactionStatus.INERROR,
        }
    )
    return connection


def _parameters(connection: psycopg.Connection[Any]) -> dict[str, str]:
    found = {
        item.keyword.decode(): item.val.decode(errors="replace")
        for item in connection.pgconn.info
        if item.val
    }
    return {"connect_timeout": "10"} | found
