import pyarrow as pa
import pytest

from tests.support.loading import load, parquet, role
from ybload.run.crew import Crew

ROWS = 6000


@pytest.fixture
def every_lane_works(monkeypatch):
    """Small chunks, and a leader that waits for its followers, so that small loads are truly shared."""
    for module in ("ybload.feed.tasks", "ybload.parquet.reader", "ybload.arrow"):
        monkeypatch.setattr(f"{module}.BATCH_BYTES", 500, raising=False)
    chunks = Crew.chunks

    def patient(self):
        while self._outside:
            self._stop.sleep(0.005)
        return chunks(self)

    monkeypatch.setattr(Crew, "chunks", patient)


def files(columns, rows=100):
    table = pa.table(columns)
    for start in range(0, len(table), rows):
        parquet(f"d/{start:06}.parquet", table.slice(start, rows))
    return "d"


def test_a_large_load_is_parallel_unasked_and_a_small_one_is_not(db):
    db.run("CREATE TABLE t (a bigint)")
    assert load(db, pa.table({"a": [1]}), num_cores=4).connections == [1]
    big = parquet("big.parquet", {"a": pa.arange(0, 3_000_000)}, row_group_size=3_000_000)
    assert load(db, big, num_cores=2).connections == [2]
    assert db.rows("SELECT count(*), sum(a) FROM t") == [(3_000_001, 1 + sum(range(3_000_000)))]


def test_bad_rows_of_all_connections_are_in_one_file_in_order(db, every_lane_works):
    db.run("CREATE TABLE t (a int2 CHECK (a % 500 <> 7))")
    values = [2**20 if n % 700 == 0 else n for n in range(ROWS)]
    run = load(db, parquet("in.parquet", {"a": values}, row_group_size=50), connections=3, max_bad_rows=-1)
    bad = [n + 1 for n, value in enumerate(values) if value % 500 == 7 or value == 2**20]
    assert (run.bad, run.connections) == (bad, [3])
    assert db.value("SELECT count(DISTINCT a) FROM t") == ROWS - len(bad)


@pytest.mark.parametrize("key", ["PRIMARY KEY", "UNIQUE DEFERRABLE INITIALLY DEFERRED"])
def test_duplicates_across_connections_leave_the_first(db, every_lane_works, key):
    db.run(f"CREATE TABLE t (k int {key}, n int)")
    keys = [n - 100 if n % 100 == 50 and n > 100 else n for n in range(ROWS)]
    run = load(db, files({"k": keys, "n": range(ROWS)}), connections=3, max_bad_rows=-1)
    first = {k: n for n, k in reversed(list(enumerate(keys)))}
    assert dict(db.rows("TABLE t")) == first
    assert run.result.bad_rows == len(run.bad) == ROWS - len(first)


@pytest.mark.parametrize("distinct", [ROWS, 130])
def test_a_parallel_upsert_leaves_the_last(db, every_lane_works, distinct):
    db.run("CREATE TABLE t (k int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(0, 99), -1")
    keys = [n % distinct for n in range(ROWS)]
    run = load(db, files({"k": keys, "n": range(ROWS)}), connections=3, write_op="upsert")
    assert dict(db.rows("TABLE t")) == dict(zip(keys, range(ROWS), strict=True))
    assert run.numbers == (ROWS, distinct - 100, 100, 0, 0, ROWS - distinct)
    assert run.connections == ([3] if distinct == ROWS else [3, 1])


def test_a_load_goes_on_with_the_connections_that_it_gets(db):
    db.run("CREATE TABLE t (a int)")
    name = role(db, "INSERT ON t")
    db.run(f"ALTER ROLE {name} CONNECTION LIMIT 1")
    load(db, files({"a": range(ROWS)}), connections=4, username=name)
    assert db.value("SELECT count(*) FROM t") == ROWS


def test_serializable_by_default_changes_nothing(db, every_lane_works):
    db.run(f"ALTER DATABASE {db.name} SET default_transaction_isolation = serializable")
    db.run(f"ALTER DATABASE {db.name} SET statement_timeout = 200; CREATE TABLE t (a int)")
    load(db, files({"a": range(ROWS)}), connections=3, history=True)
    assert db.value("SELECT count(*) FROM t") == ROWS
    assert db.value("SELECT count(DISTINCT xmin::text) FROM ybload.file_rows") > 1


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
