import os
import shutil
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

from ybload.errors import DatabaseError
from ybload.postgres.embedded import Server

FAST = {"fsync": "off"}

HOLD = """
import sys, psycopg
from ybload.postgres.embedded import Server
with Server(sys.argv[1]) as server, psycopg.connect(server.uri) as connection:
    connection.execute("CREATE TABLE t AS SELECT 1 AS n")
    connection.commit()
    connection.execute("INSERT INTO t VALUES (2)")
    print("ready", flush=True)
    sys.stdin.read()
"""


def rows(server, query):
    with psycopg.connect(server.uri, autocommit=True) as connection:
        cursor = connection.execute(query)
        return cursor.fetchall() if cursor.description else None


def is_running(directory):
    return (directory / "data/postmaster.pid").exists()


@pytest.fixture(scope="module")
def created(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("embedded"), settings=FAST) as server:
        pass
    return server.directory


@pytest.fixture
def directory(created, tmp_path):
    """A database that exists. A copy is quicker than initdb, and -a keeps the owner."""
    subprocess.run(["cp", "-a", created, tmp_path / "db"], check=True)
    return tmp_path / "db"


@pytest.fixture
def killed_client(directory):
    command = [sys.executable, "-c", HOLD, directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        assert client.stdout.readline() == b"ready\n"
        client.kill()


def test_rows_outlive_the_server(directory):
    with Server(directory) as server:
        rows(server, "CREATE TABLE t AS SELECT 'é' AS word")
    assert not is_running(directory)
    assert not Path(server.parameters["host"]).exists()
    with Server(directory) as server:
        assert rows(server, "SELECT word FROM t") == [("é",)]


def test_only_the_owner_can_reach_it(directory):
    with Server(directory) as server:
        assert rows(server, "SHOW listen_addresses") == [("",)]
        assert stat.S_IMODE(os.stat(server.parameters["host"]).st_mode) == 0o700


def test_it_is_durable_by_default(directory):
    with Server(directory) as server:
        assert rows(server, "SHOW fsync") == rows(server, "SHOW synchronous_commit") == [("on",)]


def test_two_runs_share_it_and_the_last_stops_it(directory):
    with Server(directory) as first:
        second = Server(directory).start()
        assert second.uri == first.uri
    assert rows(second, "SELECT 1") == [(1,)]
    second.stop()
    assert not is_running(directory)


def test_runs_that_start_together_create_one_database(tmp_path):
    def run(number):
        with Server(tmp_path / "db", settings=FAST) as server:
            rows(server, f"CREATE TABLE t{number} ()")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(4)))
    assert not is_running(tmp_path / "db")
    with Server(tmp_path / "db") as server:
        assert rows(server, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == [(4,)]


def test_a_long_and_awkward_path_after_an_interrupted_creation(tmp_path):
    directory = tmp_path / ("long " * 40) / 'it\'s "50%", $HOME; é'
    (directory / "data.new").mkdir(parents=True)
    (directory / "data.new/PG_VERSION").touch()
    (directory / "ybload.lock").touch()
    with Server(directory, settings=FAST) as server:
        assert rows(server, "SELECT 1") == [(1,)]


def test_the_next_run_stops_what_a_killed_client_left(directory, killed_client):
    with Server(directory) as server:
        assert rows(server, "SELECT n FROM t") == [(1,)]
    assert not is_running(directory)


def test_it_recovers_from_a_crash_of_client_and_server(directory, killed_client):
    pid, _, _, _, sockets, *_ = (directory / "data/postmaster.pid").read_text().split("\n")
    os.kill(int(pid), signal.SIGKILL)
    with Server(directory) as server:
        assert rows(server, "SELECT n FROM t") == [(1,)]
    shutil.rmtree(sockets, ignore_errors=True)


def test_it_starts_when_a_crashed_servers_process_id_is_in_use_again(directory):
    record = directory / "data/postmaster.pid"
    with Server(directory):
        _, *lines = record.read_text().split("\n")
    owner = record.parent.stat().st_uid
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=owner) as other:
        record.write_text("\n".join([str(other.pid), *lines]))
        os.chown(record, owner, -1)
        with Server(directory) as server:
            assert rows(server, "SELECT 1") == [(1,)]
        assert other.poll() is None


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(DatabaseError, match="is not empty"):
        Server(tmp_path).start()
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_a_file_is_not_a_directory(tmp_path):
    (tmp_path / "db").touch()
    with pytest.raises(DatabaseError, match=r"Cannot use .*db for an embedded database"):
        Server(tmp_path / "db").start()


def test_a_failed_start_shows_the_log(directory):
    with pytest.raises(DatabaseError, match=r"(?s)did not start.*no_such_setting"):
        Server(directory, settings={"no_such_setting": "1"}).start()


def test_a_database_of_another_version_is_refused(directory):
    (directory / "data/PG_VERSION").write_text("7\n")
    with pytest.raises(DatabaseError, match="made by PostgreSQL 7"):
        Server(directory).start()
