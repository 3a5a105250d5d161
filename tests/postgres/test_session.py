"""Servers that a command cannot use, and waits for other sessions' locks."""

import threading
from pathlib import Path
from unittest.mock import Mock

import psycopg
import pytest

from tests.support.database import Database, ScratchServer
from tests.support.loading import load, parquet, refusal, role
from tests.support.programs import run, wait_for
from ybload.cancel import CancelToken
from ybload.errors import DatabaseError
from ybload.history.queries import list_loads
from ybload.options.shared import ConnectionOptions
from ybload.postgres import session, wire
from ybload.postgres.endpoint import open_endpoint
from ybload.postgres.lock_waits import LockWaitLog

STANDBY = "The server is a read-only standby"


@pytest.fixture(scope="module")
def standby(tmp_path_factory):
    with ScratchServer(tmp_path_factory.mktemp("standby")) as server:
        server.run("CREATE TABLE t AS SELECT 7 AS k")
        (server.data / "standby.signal").touch()
        server.restart()
        yield Database(server)


@pytest.mark.parametrize(
    "options",
    [{}, {"history": True}, {"table": "new", "create_table": True}, {"dryrun": True, "set": "k=k+1"}],
)
def test_a_load_names_a_standby(standby, options):
    assert STANDBY in refusal(standby, parquet("a.parquet", {"k": [1]}), **options)


def test_ybjobs_names_a_standby(standby):
    outcome = run("ybjobs", "-d", standby.uri, "list")
    assert outcome.code == 1
    assert STANDBY in outcome.err


def test_a_standby_can_be_read(standby):
    assert run("ybunload", "-d", standby.uri, "-t", "t", "--format", "csv", "-o", "out").code == 0
    assert next(Path("out").glob("*.csv")).read_text().endswith("7\n")
    assert load(standby, parquet("a.parquet", {"k": [1]}), dryrun=True).result.rows_read == 1


def test_the_advice_for_several_hosts_finds_the_primary(standby, server):
    server.run("CREATE TABLE found (k int)")
    hosts = f"127.0.0.1:{standby.server.port},127.0.0.1:{server.port}"
    uri = f"postgresql://{server.parameters['user']}@{hosts}/postgres"
    source, password = parquet("a.parquet", {"k": [1]}), server.parameters.get("password")
    assert "target_session_attrs=read-write" in refusal(standby, source, "found")
    load(standby, source, "found", dbname=f"{uri}?target_session_attrs=read-write", password=password)
    assert server.rows("TABLE found") == [(1,)]
    server.run("DROP TABLE found")


def test_a_read_only_database_is_named(db):
    db.run(f"CREATE TABLE t (k int); ALTER DATABASE {db.name} SET default_transaction_read_only = on")
    assert "default_transaction_read_only is on" in refusal(db, parquet("a.parquet", {"k": [1]}))


def test_an_old_server_is_named(db, monkeypatch):
    major = int(db.value("SHOW server_version_num")) // 10000
    monkeypatch.setattr(session, "OLDEST_VERSION", major + 1)
    message = f"The server is PostgreSQL {major}"
    assert message in refusal(db, parquet("a.parquet", {"k": [1]}), history=True)
    with pytest.raises(DatabaseError, match=f"{message}.* needs version {major + 1} or later"):
        list_loads(ConnectionOptions(dbname=db.uri))


@pytest.mark.parametrize("privileged", [True, False])
@pytest.mark.parametrize("blocking", ["LOCK TABLE t", "INSERT INTO t VALUES (1)"])
def test_a_lock_wait_is_logged_once_without_the_other_query(db, monkeypatch, blocking, privileged):
    monkeypatch.setattr(wire, "LOCK_WAIT_SECONDS", 0.05)
    db.run("CREATE TABLE t (k int PRIMARY KEY)")
    login = {} if privileged else {"username": role(db, "ALL ON t")}
    with psycopg.connect(db.uri, application_name="nightly report") as other:
        other.execute(f"{blocking} /* hunter2 */")
        pid, user = other.info.backend_pid, other.info.user

        def release_once_logged():
            try:
                wait_for(lambda: Path("load.json").exists() and "Waiting" in Path("load.json").read_text())
            finally:
                other.rollback()

        releasing = threading.Thread(target=release_once_logged)
        releasing.start()
        outcome = load(db, parquet("a.parquet", {"k": [1]}), **login)
        releasing.join()
    assert outcome.told("lock_wait") == [
        f"Waiting for a lock, behind pid {pid} (role {user}, application nightly report). "
        "The limit is 300 seconds (--lock-timeout)"
    ]
    assert "hunter2" not in Path("load.json").read_text()


def test_a_slow_statement_is_no_lock_wait(db, monkeypatch):
    monkeypatch.setattr(wire, "LOCK_WAIT_SECONDS", 0.01)
    db.run("CREATE TABLE t (k int)")
    source = parquet("a.parquet", {"k": [1]})
    assert not load(db, source, after_sql="SELECT pg_sleep(0.3)").told("lock_wait")


def test_a_runs_own_sessions_are_not_named(db, monkeypatch):
    """Further connections always wait for the first one at the commit."""
    monkeypatch.setattr(wire, "LOCK_WAIT_SECONDS", 0.01)
    log = Mock()
    options = ConnectionOptions(dbname=db.uri, lock_timeout=0.5)
    with (
        open_endpoint(options, lock_waits=LockWaitLog(log)) as endpoint,
        session.Session(endpoint, CancelToken()) as first,
        session.Session(endpoint, CancelToken()) as second,
    ):
        first.run("BEGIN; SELECT pg_advisory_xact_lock(1)")
        with pytest.raises(DatabaseError, match="Gave up waiting"):
            second.run("SELECT pg_advisory_xact_lock(1)")
    assert not log.info.called


def test_an_answer_that_was_read_ahead_is_never_older_than_a_write(db):
    db.run("CREATE TABLE t (k int)")
    count = "SELECT count(*) FROM t"
    with (
        open_endpoint(ConnectionOptions(dbname=db.uri)) as endpoint,
        session.Session(endpoint, CancelToken()) as ours,
    ):
        for rows, write in enumerate((ours.run, ours.queue), 1):
            ours.read_ahead(count)
            assert ours.value("SELECT 7") == 7
            write("INSERT INTO t VALUES (1)")
            assert ours.value(count) == rows
        ours.read_ahead(count)
        ours.value("SELECT 7")
        db.run("INSERT INTO t VALUES (1)")
        assert [ours.value(count), ours.value(count)] == [2, 3]
