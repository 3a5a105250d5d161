import re
from pathlib import Path

import pyarrow as pa
import pytest

from tests.support.loading import load, parquet, role
from tests.support.programs import wait_for
from tests.support.sharing import record_writers, share_rows, writers
from ybload.postgres.barrier import CommitBarrier, FollowerLost
from ybload.postgres.errors import DEADLOCK, ServerError

ROWS = 6000


@pytest.fixture
def every_connection_works(monkeypatch):
    """Small chunks, and a leader that waits for its followers, so that small loads are truly shared."""
    monkeypatch.setattr("ybload.loader.pipeline.scheduler.BATCH_BYTES", 500)
    share_rows(monkeypatch.setattr)


def files(columns, rows=100):
    table = pa.table(columns)
    for start in range(0, len(table), rows):
        parquet(f"d/{start:06}.parquet", table.slice(start, rows))
    return "d"


def test_a_large_load_is_parallel_unasked_and_a_small_one_is_not(db, monkeypatch):
    share_rows(monkeypatch.setattr)
    db.run("CREATE TABLE t (a bigint)")
    assert load(db, pa.table({"a": [1]}), num_cores=4).connections == [1]
    record_writers(db)
    big = parquet("big.parquet", {"a": pa.arange(0, 3_000_000)}, row_group_size=3_000_000)
    assert load(db, big, num_cores=2).connections == [2]
    assert db.rows("SELECT count(*), sum(a) FROM t") == [(3_000_001, 1 + sum(range(3_000_000)))]
    assert writers(db) == 2


def test_bad_rows_of_all_connections_are_in_one_file_in_order(db, every_connection_works):
    db.run("CREATE TABLE t (a int2 CHECK (a % 500 <> 7))")
    record_writers(db)
    values = [2**20 if n % 700 == 0 else n for n in range(ROWS)]
    run = load(db, files({"a": values}), connections=3, max_bad_rows=-1)
    bad = [n for n, value in enumerate(values) if value % 500 == 7 or value == 2**20]
    found = re.findall(
        r"(?m)^#error: .*/(\d+)\.parquet, row (\d+)", Path(run.result.bad_row_file).read_text()
    )
    assert [int(start) + int(row) - 1 for start, row in found] == bad
    assert (run.connections, writers(db)) == ([3], 3)
    assert db.value("SELECT count(DISTINCT a) FROM t") == ROWS - len(bad)


@pytest.mark.parametrize("key", ["PRIMARY KEY", "UNIQUE DEFERRABLE INITIALLY DEFERRED"])
def test_duplicates_across_connections_leave_the_first(db, every_connection_works, key):
    db.run(f"CREATE TABLE t (k int {key}, n int)")
    # Every file has the key 50, so the connections meet however the files are divided among them.
    keys = [50 if n % 100 == 50 else n for n in range(ROWS)]
    run = load(db, files({"k": keys, "n": range(ROWS)}), connections=3, max_bad_rows=-1)
    first = {k: n for n, k in reversed(list(enumerate(keys)))}
    assert dict(db.rows("TABLE t")) == first
    assert run.result.bad_rows == len(run.bad) == ROWS - len(first)
    assert run.connections == [3, 1]


@pytest.mark.parametrize("distinct", [ROWS, 130])
def test_a_parallel_upsert_leaves_the_last(db, every_connection_works, distinct):
    db.run("CREATE TABLE t (k int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(0, 99), -1")
    record_writers(db)
    keys = [n % distinct for n in range(ROWS)]
    run = load(db, files({"k": keys, "n": range(ROWS)}), connections=3, write_op="upsert")
    assert dict(db.rows("SELECT k, n FROM t")) == dict(zip(keys, range(ROWS), strict=True))
    assert run.numbers == (ROWS, distinct - 100, 100, 0, 0, ROWS - distinct)
    assert (run.connections, writers(db)) == (([3], 3) if distinct == ROWS else ([3, 1], 1))


def test_a_load_goes_on_with_the_connections_that_it_gets(db):
    db.run("CREATE TABLE t (a int)")
    name = role(db, "INSERT ON t")
    db.run(f"ALTER ROLE {name} CONNECTION LIMIT 1")
    load(db, files({"a": range(ROWS)}), connections=4, username=name)
    assert db.value("SELECT count(*) FROM t") == ROWS


def test_serializable_by_default_changes_nothing(db, every_connection_works):
    db.run(f"ALTER DATABASE {db.name} SET default_transaction_isolation = serializable")
    db.run(f"ALTER DATABASE {db.name} SET statement_timeout = 200; CREATE TABLE t (a int)")
    load(db, files({"a": range(ROWS)}), connections=3, history=True)
    assert db.value("SELECT count(*) FROM t") == ROWS
    assert db.value("SELECT count(DISTINCT xmin::text) FROM ybload.file_rows") == 3


@pytest.mark.parametrize(
    ("columns", "options", "why"),
    [
        ("a int", {"before_sql": "SELECT 1"}, "--before-sql"),
        ("a int", {"rows_per_transaction": 5}, "in steps"),
        ("a int PRIMARY KEY, b int REFERENCES t", {}, "refers to itself"),
        ("a int", {"write_op": "insert-new", "key_field_names": "a"}, "no unique index"),
    ],
)
def test_one_connection_where_more_would_change_the_result(db, columns, options, why):
    db.run(f"CREATE TABLE t ({columns})")
    run = load(db, pa.table({"a": [1]}), connections=2, **options)
    assert run.connections == [1]
    assert why in run.told("parallelism")[0]


def test_a_follower_that_is_slow_to_report_its_deadlock_causes_a_restart(
    db, every_connection_works, monkeypatch
):
    db.run("CREATE TABLE t (a int)")
    all_waiting, noticed = CommitBarrier.all_waiting, []

    def victim(barrier, follower):
        with pytest.raises(ServerError) as deadlock:
            follower.run(f"DO $$ BEGIN RAISE SQLSTATE '{DEADLOCK}'; END $$")
        wait_for(lambda: noticed)
        raise deadlock.value

    def watched(*arguments):
        try:
            return all_waiting(*arguments)
        except FollowerLost:
            noticed.append(True)
            raise

    monkeypatch.setattr(CommitBarrier, "pass_through", victim)
    monkeypatch.setattr(CommitBarrier, "all_waiting", watched)
    assert load(db, files({"a": range(ROWS)}), connections=2).connections == [2, 1]
    assert db.value("SELECT count(*) FROM t") == ROWS


def test_a_foreign_partition_gets_one_connection(db, every_connection_works):
    db.run(f"""CREATE EXTENSION postgres_fdw; CREATE TABLE remote (k int PRIMARY KEY);
        CREATE SERVER s FOREIGN DATA WRAPPER postgres_fdw
          OPTIONS (host '127.0.0.1', port '{db.server.port}', dbname '{db.name}');
        CREATE USER MAPPING FOR CURRENT_USER SERVER s; CREATE TABLE t (k int) PARTITION BY LIST (k);
        CREATE FOREIGN TABLE p PARTITION OF t DEFAULT SERVER s OPTIONS (table_name 'remote')""")
    run = load(db, files({"k": [n % 99 for n in range(100)] + [5]}, 10), connections=2, max_bad_rows=2)
    assert (run.connections, run.result.bad_rows, db.value("SELECT count(*) FROM remote")) == ([1], 2, 99)


@pytest.mark.parametrize("options", [{}, {"set": "id = id + 0"}])
@pytest.mark.parametrize("greatest", range(0, 900, 200))
def test_a_sequence_moves_past_the_ids_of_every_connection(db, every_connection_works, options, greatest):
    db.run("CREATE TABLE t (id serial CHECK (id < 100000))")
    record_writers(db)
    ids = [{greatest: 5000, 1500: 2**31 - 1}.get(n, n) for n in range(2000)]
    load(db, files({"id": ids}), connections=3, max_bad_rows=1, **options)
    assert (writers(db), db.value("SELECT nextval('t_id_seq')")) == (3, 5001)


@pytest.mark.parametrize("operation", ["update", "upsert"])
def test_a_unique_value_that_one_row_gives_up_is_free_for_a_later_row(db, every_connection_works, operation):
    db.run("CREATE TABLE t (k int PRIMARY KEY, u int UNIQUE)")
    db.run("INSERT INTO t SELECT n, n FROM generate_series(0, 1999) n")
    # The first connection is slow, so the others still see the values that it is about to give up.
    db.run("ALTER TABLE t ADD CHECK (u <> -1 OR pg_sleep(0.3) IS NOT NULL) NOT VALID")
    values = [n - 100 if n >= 100 else -1 - n for n in range(2000)]
    run = load(db, files({"k": range(2000), "u": values}), connections=2, write_op=operation, max_bad_rows=-1)
    assert (run.connections, run.bad) == ([2, 1], [])
    assert dict(db.rows("TABLE t")) == dict(enumerate(values))
