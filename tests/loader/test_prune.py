"""--where over partitions, and with --skip-loaded."""

import datetime
from pathlib import Path

import pytest

from tests.lake.delta_tables import append
from tests.support.loading import load, parquet, refusal


@pytest.fixture
def db(module_db):
    module_db.run("DROP SCHEMA IF EXISTS public, ybload CASCADE; CREATE SCHEMA public")
    module_db.run("CREATE TABLE t (k int, n int)")
    return module_db


def lake(damaged=()):
    for n in (2, 9, 10):
        path = parquet(f"lake/n={n}/part.parquet", {"k": [n * 10, n * 10 + 1]})
        if n in damaged:
            path.write_bytes(b"never opened")
    return "lake"


def keys(db):
    return [key for (key,) in db.rows("SELECT k FROM t ORDER BY k")]


@pytest.mark.parametrize("create_table", [False, True])
@pytest.mark.parametrize(
    ("where", "loaded"),
    [
        ("n > 2", [90, 91, 100, 101]),
        ("k % 2 = 0 AND n BETWEEN 9 AND 10", [90, 100]),
        (["n IN (SELECT generate_series(5, 10))", "k > n * 10"], [91, 101]),
    ],
)
def test_a_file_that_its_partition_rules_out_is_not_opened(db, where, loaded, create_table):
    if create_table:
        db.run("DROP TABLE t")
    run = load(db, lake(damaged=[2]), where=where, create_table=create_table)
    assert (keys(db), run.result.rows_read, run.result.sources) == (loaded, 4, 2)


@pytest.mark.parametrize("create_table", [False, True])
def test_a_lake_table_is_pruned_by_the_typed_values_in_its_metadata(db, create_table):
    if create_table:
        db.run("DROP TABLE t")
    append("delta", {"k": [1, 2, 3, 4], "n": [2, 9, 10, None]}, partition_by=["n"])
    for path in Path("delta/n=2").iterdir():
        path.write_bytes(bytes(path.stat().st_size))
    run = load(db, "delta", where="n > 5", create_table=create_table)
    assert (keys(db), run.result.sources) == ([2, 3], 2)


def test_a_condition_that_changes_with_each_row_rules_out_no_file(db):
    db.run("CREATE SEQUENCE tests")
    load(db, lake(), where="nextval('tests') % 2 = n * 0")
    assert keys(db) == [21, 91, 101]


def test_a_condition_sees_what_before_sql_did(db):
    db.run("CREATE TABLE wanted (id int)")
    load(db, lake(), where="n IN (TABLE wanted)", before_sql="INSERT INTO wanted VALUES (9)")
    assert keys(db) == [90, 91]


def test_a_field_of_the_file_itself_decides_rather_than_the_directory(db):
    parquet("lake/n=1/part.parquet", {"k": [1, 2], "n": [1, 7]})
    parquet("lake/n=8/part.parquet", {"k": [3, 4], "n": [1, 8]})
    load(db, "lake", where="n > 5")
    assert keys(db) == [2, 4]


def test_partition_values_that_are_null_or_unreadable(db):
    for key, n in enumerate(["__HIVE_DEFAULT_PARTITION__", "x", "1"]):
        parquet(f"lake/n={n}/part.parquet", {"k": [key]})
    run = load(db, "lake", where="n = 1", max_bad_rows=1)
    assert (keys(db), run.numbers) == ([2], (2, 1, 0, 0, 1, 0))


def test_a_bad_row_keeps_the_partition_that_its_reload_tests(db):
    parquet("lake/region=eu/part.parquet", {"k": ["1", "x"]})
    bad = Path(load(db, "lake", where="region = 'eu'", max_bad_rows=1).result.bad_row_file)
    bad.write_text(bad.read_text().replace("\nx\t", "\n2\t"))
    load(db, bad, where="region = 'eu'")
    assert keys(db) == [1, 2]


def test_when_every_file_is_ruled_out(db):
    db.run("INSERT INTO t VALUES (1)")
    assert load(db, lake(damaged=[2, 9, 10]), where="n = 0").result.rows_read == 0
    options = {"where": "n = 0", "truncate_before_insert": True}
    assert "No row meets --where" in refusal(db, "lake", **options)
    assert keys(db) == [1]
    load(db, "lake", allow_empty=True, **options)
    assert keys(db) == []
    db.run("DROP TABLE t")
    load(db, lake(), where="n = 0", create_table=True, after_sql="INSERT INTO t VALUES (5, 5)")
    assert keys(db) == [5]


def test_skip_loaded_loads_a_partition_once_the_condition_admits_it(db):
    load(db, lake(), where="n = 2 and k % 2 = 0", skip_loaded=True)
    load(db, "lake", where="n < 10 and k % 2 = 0", skip_loaded=True)
    assert keys(db) == [20, 90]


def test_skip_loaded_takes_the_clock_in_a_condition_on_partitions(db):
    db.run("ALTER TABLE t ADD day date")
    for key, days in enumerate([-5, 5]):
        parquet(f"lake/day={datetime.date.today() + datetime.timedelta(days)}/part.parquet", {"k": [key]})
    load(db, "lake", where="day < current_date", skip_loaded=True)
    assert keys(db) == [0]
    load(db, "lake", skip_loaded=True)
    assert keys(db) == [0, 1]


@pytest.mark.parametrize(
    "where",
    ["to_timestamp(k) < now()", "to_timestamp(k) < 'today'", "k IN (SELECT 20)", "random() < 0.5 + k"],
)
def test_skip_loaded_refuses_a_condition_on_rows_whose_answer_may_change(db, where):
    assert "later run" in refusal(db, lake(), where=where, skip_loaded=True, code=2)
    assert load(db, "lake", where=where, skip_loaded=True, allow_changed_where=True).result.rows_loaded


@pytest.mark.parametrize("first", [{"skip_loaded": True}, {"history": True}])
def test_skip_loaded_notices_that_a_file_was_filtered_otherwise(db, first):
    load(db, lake(), where="k > 95", **first)
    assert load(db, "lake", where=["k > 95", "k < 999"], skip_loaded=True).result.rows_read == 0
    for where in ("k > 50", None):
        assert "with --where 'k > 95'" in refusal(db, "lake", where=where, skip_loaded=True)
    assert load(db, "lake", where="k > 50", skip_loaded=True, allow_changed_where=True).result.rows_read == 0
    load(db, "lake", where="k > 50", history=True, truncate_before_insert=True)
    load(db, "lake", where="k > 50", skip_loaded=True)
    assert keys(db) == [90, 91, 100, 101]


def test_skip_loaded_goes_on_where_a_limit_stopped(db):
    load(db, lake(), limit=3, history=True)
    load(db, "lake", skip_loaded=True)
    assert keys(db) == [20, 21, 90, 91, 100, 101]


@pytest.mark.parametrize("keyed", [False, True])
def test_a_sync_follows_the_condition_and_opens_only_the_files_that_it_admits(db, keyed):
    if keyed:
        db.run("ALTER TABLE t ADD PRIMARY KEY (k)")
    for read in (4, 0):
        run = load(db, lake(damaged=[2]) if read else "lake", where="n > 2 and k <> 91", sync=True)
        assert (keys(db), run.result.rows_read) == ([90, 100, 101], read)
    load(db, lake(), where="n < 10", sync=True)
    assert keys(db) == [20, 21, 90, 91]
    assert "--allow-empty" in refusal(db, "lake", where="n = 0", sync=True)
    load(db, "lake", where="n = 0", sync=True, allow_empty=True)
    assert keys(db) == []


def test_a_file_that_hides_its_directory_is_tested_though_all_directories_fail(db):
    db.run("DROP TABLE t; CREATE TABLE t (id int, day bigint)")
    parquet("d/day=9/a.parquet", {"id": [1, 2], "day": [1, 2]})
    load(db, "d", where="day = 1")
    assert db.rows("SELECT * FROM t") == [(1, 1)]


def test_a_syntax_error_in_a_condition_on_partitions_is_reported_as_such(db):
    db.run("CREATE TABLE other (id int, part text)")
    parquet("broken/part=a/1.parquet", {"id": [1]})
    assert "--where" in refusal(db, "broken", "other", where="part = = 'a'")
