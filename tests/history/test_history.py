import os
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import ybload
from tests.support.loading import load, parquet, refusal, role
from ybload.history.queries import show_load
from ybload.options.shared import ConnectionOptions

SKIP = {"skip_loaded": True}


@pytest.fixture
def table(db):
    db.run("CREATE TABLE t (a int)")
    return lambda: db.value("SELECT coalesce(array_agg(a ORDER BY a), '{}') FROM t")


def test_nothing_is_created_unless_asked_for(db, table):
    load(db, pa.table({"a": [1]}), truncate_before_insert=True)
    assert db.value("SELECT to_regnamespace('ybload')") is None


def test_loads_that_succeed_and_fail_are_recorded(db, table):
    data = parquet("in.parquet", {"a": ["1", "x", "3"]})
    run = load(db, data, label="it's \\ nightly", max_bad_rows=1)
    refusal(db, data, history=True)
    refusal(db, "missing.parquet", history=True)
    columns = "id, label, table_name, user_name, state, rows_scanned, rows_bad, rows_loaded"
    assert db.rows(f"SELECT {columns} FROM ybload.loads WHERE finished_at >= started_at ORDER BY id") == [
        (1, "it's \\ nightly", "t", "postgres", "succeeded", 3, 1, 2),
        (2, None, "t", "postgres", "failed", 3, 1, 0),
        (3, None, "t", "postgres", "failed", 0, 0, 0),
    ]
    assert db.value("SELECT bad_row_file FROM ybload.loads WHERE id = 1") == run.result.bad_row_file
    assert "missing.parquet" in db.value("SELECT error FROM ybload.loads WHERE id = 3")


def test_each_file_loads_once_and_a_loaded_one_is_not_opened(db, table):
    first = parquet("d/1.parquet", {"a": [1]})
    load(db, "d", history=True)
    parquet("d/2.parquet", {"a": [2]})
    parquet("d/3.parquet", {"a": pa.array([], pa.int8())})
    assert load(db, "d", **SKIP).result.sources == 2
    os.utime(first, (0, 0))
    assert load(db, "d", before_sql="DELETE FROM t", **SKIP).result.sources == 0
    assert table() == [1, 2]


def test_changed_content_is_an_error(db, table):
    load(db, parquet("in.parquet", {"a": [1]}), **SKIP)
    changed = parquet("in.parquet", {"a": [2]})
    assert "has changed" in refusal(db, changed, **SKIP)
    load(db, changed, history=True)
    load(db, changed, **SKIP)
    assert table() == [1, 2]


def test_a_new_or_replaced_table_starts_afresh(db, table):
    data = parquet("in.parquet", {"a": [1]})
    load(db, data, **SKIP)
    db.run("DROP TABLE t; CREATE TABLE t (a int)")
    load(db, data, **SKIP)
    assert table() == [1]
    load(db, pa.table({"a": [5]}), truncate_before_insert=True)
    load(db, data, **SKIP)
    assert table() == [1, 5]


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_load_that_stopped_halfway_is_finished(db, table, tmp_path, suffix):
    parquet("in.parquet", {"a": range(10)}, row_group_size=4)
    (tmp_path / "in.csv").write_text("a\n" + "".join(f"{n}\n" for n in range(10)))
    db.run("ALTER TABLE t ADD CONSTRAINT c CHECK (a <> 7)")
    assert "same command again" in refusal(db, f"in.{suffix}", rows_per_transaction=3, code=3, **SKIP)
    assert db.rows("SELECT state, rows_loaded FROM ybload.loads") == [("partial", 6)]
    db.run("ALTER TABLE t DROP CONSTRAINT c")
    assert load(db, f"in.{suffix}", **SKIP).result.rows_read == 4
    assert load(db, f"in.{suffix}", **SKIP).result.sources == 0
    assert table() == list(range(10))


@pytest.mark.parametrize(
    "options", [{"connections": 3}, {"rows_per_transaction": 700}, {"create_table": True}]
)
def test_overlapping_runs_load_each_row_once(db, options):
    if "create_table" not in options:
        db.run("CREATE TABLE t (a int)")
    for number in range(20):
        parquet(f"d/{number}.parquet", {"a": range(number * 500, number * 500 + 500)})
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(ybload.load, "d", "t", dbname=db.uri, **SKIP, **options) for _ in range(4)]
    assert sum(run.result().rows_loaded for run in runs) == 10_000
    assert db.rows("SELECT count(*), count(DISTINCT a) FROM t") == [(10_000, 10_000)]


def test_what_cannot_be_recognised_again_is_refused(db, table):
    assert "works on files" in refusal(db, pa.table({"a": [1]}), code=2, **SKIP)


def test_a_later_schema_and_a_role_without_rights_are_explained(db, table):
    data = pa.table({"a": [1]})
    load(db, data, history=True)
    name = role(db, "INSERT ON t")
    grants = refusal(db, data, history=True, username=name).splitlines()[-1]
    db.run(grants.replace("<role>", name))
    load(db, parquet("in.parquet", data), username=name, **SKIP)
    db.run("UPDATE ybload.version SET version = version + 1")
    assert "Upgrade" in refusal(db, data, history=True)


def test_a_failed_load_has_its_files_and_first_bad_row_and_counts_for_nothing(db, table):
    parquet("d/1.parquet", {"a": ["1"]})
    load(db, "d", **SKIP)
    new = [parquet("d/2.parquet", {"a": ["2"]}), parquet("d/3.parquet", {"a": ["3", "x", "y"]})]
    refusal(db, "d", **SKIP)
    shown = show_load(ConnectionOptions(dbname=db.uri), 2)
    assert [(file["source"], file["rows"]) for file in shown["files"]] == [(str(path), None) for path in new]
    assert shown["first_bad_row"].startswith(f"row 2 of {new[1]}, column a: ")
    parquet(new[1], {"a": ["3"]})
    load(db, "d", **SKIP)
    assert table() == [1, 2, 3]
