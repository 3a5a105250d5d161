import os
import sys
import time
from pathlib import Path

import pyarrow as pa
import pytest

import ybload
from tests.lake import delta_tables as delta
from tests.loader.workers.dask.harness import ROWS, files, until
from tests.support.database import free_port
from tests.support.loading import load, parquet, refusal, role, stream, try_load
from tests.support.pooler import pooler
from tests.support.stores import SECRET, s3  # noqa: F401
from ybload.loader.workers.dask import workers as dask_workers


def transactions(db):
    """Savepoints have ids of their own, so this holds only for loads that are small and clean."""
    return db.value("SELECT count(DISTINCT xmin::text) FROM t")


def test_the_command_loads_with_one_log_and_one_record(db, cluster, ybload):
    db.run("CREATE TABLE t (a int)")
    arguments = ("-t", "t", files({"a": range(ROWS)}), "--dask-scheduler", cluster.address, "--skip-loaded")
    done = ybload(*arguments, "--connections", 4)
    assert (done.code, done.err) == (0, "")
    assert "Running on 2 Dask worker(s)" in done.out
    assert f"Loaded {ROWS} good rows from 12 source(s)" in done.out
    assert db.rows("SELECT count(*), count(DISTINCT a) FROM t") == [(ROWS, ROWS)]
    assert transactions(db) == 3
    assert db.rows("SELECT state, rows_loaded FROM ybload.loads") == [("succeeded", ROWS)]
    assert load(db, "d", skip_loaded=True, dask_client=cluster.client).result.rows_read == 0


def test_bad_rows_of_all_workers_are_in_one_file_once_and_load_again(db, cluster):
    db.run("CREATE TABLE t (a int2 CHECK (a % 500 <> 7))")
    values = [n if n % 5 == 2 else 2**20 for n in range(5 * ROWS)]
    path = parquet("in.parquet", {"a": values}, row_group_size=500)
    run = load(db, path, dask_client=cluster.client, connections=3, max_bad_rows=-1)
    assert run.bad == [n + 1 for n, value in enumerate(values) if value % 500 == 7 or value == 2**20]
    assert db.value("SELECT count(DISTINCT a) FROM t") == len(values) - len(run.bad)
    db.run("ALTER TABLE t ALTER a TYPE int, DROP CONSTRAINT t_a_check")
    assert load(db, run.result.bad_row_file, dask_client=cluster.client).result.rows_loaded == len(run.bad)


def test_a_delta_table_with_deleted_rows_and_renamed_fields(db, cluster):
    db.run("CREATE TABLE t (a int8, part int)")
    rows = {"old": range(4000), "part": [number // 1000 for number in range(4000)]}
    table = delta.append("d", rows, partition_by=["part"], configuration=delta.VECTORS | delta.MAPPED)
    delta.alter(table, lambda fields: fields["old"].update(name="a"))
    for add in delta.live_files(table):
        delta.delete_by_vector(table, add, range(0, 1000, 2))
    assert load(db, table, dask_client=cluster.client, connections=3).told("cluster")
    assert db.rows("TABLE t ORDER BY a") == [(number, number // 1000) for number in range(1, 4000, 2)]


def test_too_many_bad_rows_end_every_task(db, cluster):
    db.run("CREATE TABLE t (a int2)")
    source = files({"a": [2**20] * 500 + [1] * ROWS})
    assert "--max-bad-rows" in refusal(db, source, dask_client=cluster.client, connections=5)
    assert db.rows("TABLE t") == []


def test_one_text_file_is_shared(db, cluster):
    db.run("CREATE TABLE t (a int, b text)")
    count = 400_000
    Path("in.csv").write_text("a,b\n" + "".join(f'{n},"x\n{n}"\n' for n in range(count)) + "oops,y\n")
    run = load(db, "in.csv", dask_client=cluster.client, connections=4, max_bad_rows=1)
    assert (run.bad, transactions(db)) == ([2 * count + 2], 3)
    assert (
        db.value("SELECT count(DISTINCT a) FROM t WHERE b = E'x\\n' || a") == run.result.rows_loaded == count
    )


def test_padding_is_counted_and_logged_as_on_threads(db, cluster):
    db.run("CREATE TABLE t (a int NOT NULL, b int)")
    Path("in.csv").write_text("a,b\n" + '1,""\n,\n' * 200_000)
    run = load(db, "in.csv", dask_client=cluster.client, connections=3)
    assert (run.numbers, db.value("SELECT count(b) FROM t")) == ((400_000, 200_000, 0, 0, 0, 200_000), 0)
    assert run.told("note") == ["200000 line(s) of only delimiters are skipped (see --empty-rows)"]


@pytest.mark.parametrize(("write_op", "pick"), [("insert", min), ("upsert", max)])
def test_duplicates_across_workers_end_as_on_one_connection(db, cluster, write_op, pick):
    db.run("CREATE TABLE t (k int PRIMARY KEY, n int)")
    source = files({"k": [*range(ROWS - 1), 5], "n": range(ROWS)})
    run = load(db, source, dask_client=cluster.client, connections=3, write_op=write_op, max_bad_rows=1)
    assert (run.connections, run.result.rows_read, run.result.rows_loaded) == ([3, 1], ROWS, ROWS - 1)
    assert db.value("SELECT n FROM t WHERE k = 5") == pick(5, ROWS - 1)


def test_an_upsert_of_files_with_different_columns(db, cluster):
    db.run("CREATE TABLE t (k int PRIMARY KEY, a int, b int); INSERT INTO t VALUES (1, 0, 0), (2, 0, 0)")
    sources = [parquet("a.parquet", {"k": [1, 3], "a": [7, 7]}), parquet("b.parquet", {"k": [2], "b": [8]})]
    run = load(db, sources, dask_client=cluster.client, connections=3, write_op="upsert")
    assert (run.connections, run.numbers) == ([3], (3, 1, 2, 0, 0, 0))
    assert db.rows("SELECT * FROM t ORDER BY k") == [(1, 7, 0), (2, 0, 8), (3, 7, None)]


def test_workers_read_an_object_store_with_the_keys_that_are_given(db, cluster, s3):  # noqa: F811
    db.run("CREATE TABLE t (a int)")
    s3.put("a.parquet", parquet("a.parquet", {"a": [-1]}).read_bytes())
    s3.put("b.csv", "a\n" + "".join(f"{n}\n" for n in range(500_000)))
    load(db, s3.uri(), dask_client=cluster.client, connections=3, **s3.options)
    assert db.rows("SELECT count(*), count(DISTINCT a) FROM t") == [(500_001, 500_001)]
    # Each of the two tasks read a part of the text.
    assert db.value("SELECT count(DISTINCT xmin::text) FROM t WHERE a >= 0") == 2
    assert SECRET not in cluster.log.read_text()


def test_a_password_reaches_the_workers_unless_it_is_in_a_file(db, cluster, monkeypatch):
    db.run("CREATE TABLE t (a int)")
    name, source = role(db, "INSERT ON t"), files({"a": [1]})
    db.run(f"ALTER ROLE {name} PASSWORD 'pass word'")
    Path("pgpass").write_text("*:*:*:*:pass word\n")
    Path("pgpass").chmod(0o600)
    options = {"host": "127.0.0.1", "port": db.server.port, "username": name, "dask_client": cluster.client}
    rules = db.server.data / "pg_hba.conf"
    before = rules.read_text()
    rules.write_text(f"host all {name} 127.0.0.1/32 scram-sha-256\n{before}")
    try:
        db.run("SELECT pg_reload_conf()")
        until(lambda: try_load(db, source, **options).error)
        for variable, value, event in (
            ("YBPASSWORD", "pass word", "cluster"),
            ("PGPASSWORD", "pass word", "cluster"),
            ("PGPASSFILE", os.path.abspath("pgpass"), "no_cluster"),
        ):
            with monkeypatch.context() as patch:
                patch.setenv(variable, value)
                assert load(db, source, **options).told(event)
    finally:
        rules.write_text(before)
        db.run("SELECT pg_reload_conf()")


def test_a_small_pool_is_not_waited_for(db, cluster, monkeypatch):
    db.run("CREATE TABLE t (a int)")
    monkeypatch.setattr(dask_workers, "LEAST_WAIT_SECONDS", 0.3)
    with pooler(db, 2) as pool:
        options = {"host": "127.0.0.1", "port": pool.port, "dask_client": cluster.client}
        assert load(db, files({"a": range(ROWS)}), connections=4, **options).connections == [2]
    assert db.value("SELECT count(*) FROM t") == ROWS


def test_workers_connect_as_the_drivers_variables_say(db, cluster, monkeypatch):
    db.run("CREATE SCHEMA s; CREATE TABLE s.t (a int, zone text DEFAULT current_setting('TimeZone'))")
    variables = {"HOST": "127.0.0.1", "PORT": db.server.port, "DATABASE": db.name, "TZ": "Asia/Tokyo"}
    variables |= {"USER": db.value("SELECT current_user"), "OPTIONS": "-c search_path=s"}
    for name, value in variables.items():
        monkeypatch.setenv(f"PG{name}", str(value))
    assert load(db, files({"a": [1]}), dbname=None, dask_client=cluster.client).told("cluster")
    assert db.rows("TABLE s.t") == [(1, "Asia/Tokyo")]


@pytest.mark.parametrize(("limit", "event"), [(3, "fewer_tasks"), (1, "no_cluster")])
def test_a_load_goes_on_with_the_connections_that_it_gets(db, cluster, limit, event):
    db.run("CREATE TABLE t (a int)")
    name = role(db, "INSERT ON t")
    db.run(f"ALTER ROLE {name} CONNECTION LIMIT {limit}")
    run = load(db, files({"a": range(ROWS)}), dask_client=cluster.client, connections=5, username=name)
    assert run.told(event)
    assert db.value("SELECT count(*) FROM t") == ROWS


@pytest.mark.parametrize("busy", [3, 4])
def test_a_load_goes_on_with_the_threads_that_are_free(db, cluster, monkeypatch, busy):
    def occupy(_, flag):
        while not os.path.exists(flag):
            time.sleep(0.02)

    db.run("CREATE TABLE t (a int)")
    monkeypatch.setattr(dask_workers, "LEAST_WAIT_SECONDS" if busy == 3 else "JOIN_TIMEOUT", 0.3)
    names = [*cluster.workers] * 2
    others = [
        cluster.client.submit(occupy, n, os.path.abspath("free"), workers=[names[n]]) for n in range(busy)
    ]
    try:
        until(
            lambda: (
                sum(cluster.client.run(lambda dask_worker: dask_worker.state.executing_count).values())
                == busy
            )
        )
        run = load(db, files({"a": range(ROWS)}), dask_client=cluster.client, connections=5)
    finally:
        Path("free").touch()
        cluster.client.gather(others)
    assert run.connections == [2] if busy == 3 else run.told("no_cluster")
    assert db.value("SELECT count(*) FROM t") == ROWS


@pytest.mark.parametrize(
    ("source", "options", "why"),
    [
        (files, {"truncate_before_insert": True}, "needs a single connection: replacing"),
        (files, {"connections": 1}, "--connections 1"),
        (files, {"dryrun": True}, "dry run"),
        (pa.table, {}, "only this process can read Arrow table"),
        (stream, {}, "only this process can read Arrow stream"),
    ],
)
def test_what_cannot_be_spread_says_so_and_needs_no_cluster(db, source, options, why):
    db.run("CREATE TABLE t (a int)")
    run = load(db, source({"a": [1]}), dask_scheduler=f"127.0.0.1:{free_port()}", **options)
    assert why in run.told("no_cluster")[0]
    assert run.result.rows_read == 1


def test_an_embedded_database_is_loaded_from_here(db, tmp_path):
    options = {"dbname": None, "embedded": tmp_path / "pg", "create_table": True}
    run = load(db, files({"a": [1]}), dask_scheduler=f"127.0.0.1:{free_port()}", **options)
    assert "embedded" in run.told("no_cluster")[0]


@pytest.mark.parametrize(("there", "cause"), [(None, "No such file"), ("a\n22\n", "changed")])
def test_a_file_that_workers_see_differently(db, cluster, monkeypatch, there, cause):
    def then_differently(self, *arguments):
        Path("in.csv").write_text(there) if there else Path("in.csv").unlink()
        return start_tasks(self, *arguments)

    start_tasks = dask_workers.DaskWorkers.start_tasks
    monkeypatch.setattr(dask_workers.DaskWorkers, "start_tasks", then_differently)
    db.run("CREATE TABLE t (a int)")
    Path("in.csv").write_text("a\n1\n")
    text = refusal(db, "in.csv", dask_client=cluster.client)
    assert cause in text and "on the Dask worker tcp://" in text and "same path" in text


def test_a_worker_with_another_version(db, cluster, monkeypatch):
    db.run("CREATE TABLE t (a int)")
    monkeypatch.setattr("ybload.loader.workers.dask.link.__version__", "99")
    text = refusal(db, files({"a": [1]}), dask_client=cluster.client)
    assert f"has ybload {ybload.__version__}, and this is ybload 99" in text


def test_a_worker_without_ybload(db, cluster):
    db.run("CREATE TABLE t (a int)")
    cluster.client.run(lambda: sys.modules.update(hidden=sys.modules["ybload"], ybload=None))
    try:
        assert "has no ybload" in refusal(db, files({"a": [1]}), dask_client=cluster.client)
    finally:
        cluster.client.run(lambda: sys.modules.update(ybload=sys.modules.pop("hidden")))


def test_no_dask_no_scheduler_and_no_client(db, monkeypatch, capfd):
    db.run("CREATE TABLE t (a int)")
    source, address = files({"a": [1]}), f"tcp://127.0.0.1:{free_port()}"
    monkeypatch.setattr("ybload.loader.workers.dask.client.CONNECT_TIMEOUT", 0.3)
    assert f"Cannot reach the Dask scheduler at {address}" in refusal(db, source, dask_scheduler=address)
    assert "takes an address" in refusal(db, source, dask_scheduler="", code=2)
    assert "distributed.Client" in refusal(db, source, dask_client=address, code=2)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "ybload[dask]" in refusal(db, source, dask_scheduler=address, code=2)
    assert capfd.readouterr() == ("", "")
