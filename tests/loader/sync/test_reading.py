"""Which files a sync reads, and that reading less gives the same rows."""

import os
from pathlib import Path

import pytest

from tests.loader.sync.harness import (
    KEYED,
    KEYLESS,
    create,
    files,
    put,
    refused,
    remove,
    sync,
    table,
    versions,
    written,
)
from tests.support.loading import load, parquet, stream


@pytest.fixture
def days(db):
    create(db)
    for day in (1, 2, 3):
        put(f"day={day}/b", {10 * day: 0, 10 * day + 1: 0})
    assert written(sync(db)) == (6, 0, 0, 0)


def test_a_restated_day_is_read_alone_and_only_its_differences_are_written(db, days):
    before = versions(db)
    remove("day=2")
    put("day=2/c", {20: 0, 22: 5})
    put("day=3/b", {30: 0, 31: 7})
    dry = sync(db, dryrun=True)
    assert versions(db) == before
    run = sync(db)
    assert (written(run), files(run)) == (written(dry), files(dry)) == ((1, 1, 1, 2), (2, 1))
    assert table(db) == [(10, 1, 0), (11, 1, 0), (20, 2, 0), (22, 2, 5), (30, 3, 0), (31, 3, 7)]
    assert [key for key, version in sorted(versions(db).items()) if version == before.get(key)] == [
        10,
        11,
        20,
        30,
    ]
    assert run.told("sync") == ["Syncing the whole table: reading 2 of 3 source(s), to replace day=2, day=3"]
    assert "1 row(s) inserted, 1 changed, 1 deleted and 2 unchanged" in run.told("synced")[0]
    counts = "rows_inserted, rows_updated, rows_deleted, rows_unchanged, sources_read, sources_skipped"
    assert db.rows(f"SELECT {counts} FROM ybload.loads WHERE id = {run.result.job_id}") == [
        (1, 3, 1, 2, 2, 1)
    ]


def test_with_nothing_new_no_file_is_opened_and_a_touched_one_only_once(db, days, monkeypatch):
    os.utime("lake/day=1/b.parquet", (1, 1))
    assert files(sync(db)) == (0, 3)
    monkeypatch.setattr("ybload.storage.local.LocalFile.open_file", None)
    monkeypatch.setattr("ybload.storage.local.LocalFile.open_stream", None)
    before = versions(db)
    assert (files(sync(db)), versions(db)) == ((0, 3), before)


def test_a_day_that_has_gone_is_deleted_without_reading_a_file(db, days):
    remove("day=2")
    run = sync(db, after_sql="CREATE TABLE seen AS SELECT count(*) FROM t")
    assert (written(run), files(run), db.value("TABLE seen")) == ((0, 0, 2, 0), (0, 2), 4)


def test_a_new_file_wins_only_the_keys_of_files_that_sort_before_it(db, days):
    put("day=2/c", {20: 1, 10: 1})
    assert files(sync(db)) == (1, 3)
    put("day=3/a", {30: 2, 32: 2})
    assert files(sync(db)) == (2, 3)
    assert table(db)[:3] == [(10, 2, 1), (11, 1, 0), (20, 2, 1)]
    assert table(db)[-3:] == [(30, 3, 0), (31, 3, 0), (32, 3, 2)]


def test_a_key_that_leaves_the_winning_partition_falls_back_to_the_other(db, days):
    put("day=3/c", {10: 9})
    sync(db)
    remove("day=3/c")
    assert files(sync(db)) == (2, 1)
    assert table(db)[0] == (10, 1, 0)
    put("day=3/b", {30: 1})
    assert files(sync(db)) == (1, 2)


def test_the_order_of_the_sources_and_of_the_duplicate_handler_counts(db):
    create(db)
    first, second = put("a", {1: 5}), put("b", {1: 2})
    sync(db, [first, second])
    sync(db, [second, first])
    assert table(db) == [(1, None, 5)]
    sync(db, duplicate_handler="order by v desc")
    put("c", {1: 3})
    sync(db, duplicate_handler="order by v desc")
    assert table(db) == [(1, None, 5)]


@pytest.mark.parametrize("columns", [KEYED, KEYLESS])
def test_null_and_two_spellings_of_a_partition(db, columns):
    create(db, columns)
    for key, day in enumerate(["01", "1", "__HIVE_DEFAULT_PARTITION__", "2"]):
        put(f"day={day}/a", {key: 0})
    sync(db)
    put("day=1/a", {5: 0})
    put("day=__HIVE_DEFAULT_PARTITION__/a", {6: 0})
    assert files(sync(db)) == (3, 1)
    assert table(db) == [(0, 1, 0), (3, 2, 0), (5, 1, 0), (6, None, 0)]


@pytest.mark.parametrize("columns", [KEYED, KEYLESS])
def test_a_field_in_the_files_narrows_only_while_it_agrees_with_the_directories(db, columns):
    create(db, columns)
    put("day=1/a", {1: 0}, day=[1])
    put("day=2/a", {2: 0}, day=[2])
    sync(db)
    put("day=2/a", {2: 1}, day=[2])
    assert files(sync(db)) == (1, 1)
    put("day=2/a", {2: 1, 3: 1}, day=[2, 1])
    assert files(sync(db)) == (2, 0)
    put("day=1/a", {4: 0}, day=[1])
    sync(db)
    assert table(db) == [(2, 2, 1), (3, 1, 1), (4, 1, 0)]


@pytest.mark.parametrize("columns", [KEYED, KEYLESS])
@pytest.mark.parametrize("by_trigger", [False, True])
def test_a_partition_column_that_is_computed_narrows_nothing(db, columns, by_trigger):
    create(db, columns)
    options = {} if by_trigger else {"set": ["day=day::int + 1"]}
    if by_trigger:
        db.run(
            "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql "
            "AS 'BEGIN NEW.day := NEW.day + 1; RETURN NEW; END'"
        )
        db.run("CREATE TRIGGER f BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION f()")
    put("day=1/a", {1: 0})
    put("day=2/a", {2: 0})
    sync(db, **options)
    put("day=2/a", {3: 0})
    assert files(sync(db, **options)) == (2, 0)
    assert table(db) == [(1, 2, 0), (3, 3, 0)]


def test_where_filters_the_source_and_a_change_of_it_reads_everything(db, days):
    sync(db, where=["day::int > 1", "k % 2 = 0"])
    assert table(db) == [(20, 2, 0), (30, 3, 0)]
    put("day=2/b", {21: 0, 22: 0})
    assert files(sync(db, where=["day::int > 1", "k % 2 = 0"])) == (1, 2)
    assert table(db) == [(22, 2, 0), (30, 3, 0)]
    assert written(sync(db)) == (4, 0, 0, 2)


def test_a_condition_on_another_table_is_tested_at_every_sync(db, days):
    db.run("CREATE TABLE wanted AS SELECT 10 AS id")
    sync(db, where=["k IN (SELECT id FROM wanted)"])
    db.run("UPDATE wanted SET id = 31")
    sync(db, where=["k IN (SELECT id FROM wanted)"])
    assert table(db) == [(31, 3, 0)]


@pytest.mark.parametrize(
    ("change", "options", "reason"),
    [
        ("DELETE FROM t WHERE k = 10", {"full": True}, "--full"),
        ("TRUNCATE t", {}, "truncated"),
        ("ALTER TABLE t DROP v, ADD v int2", {}, "definition"),
        ("UPDATE t SET v = 1", {"time_zone": "Asia/Tokyo"}, "options"),
    ],
)
def test_what_makes_a_sync_read_everything(db, days, change, options, reason):
    before = table(db)
    db.run(change)
    assert reason in sync(db, **options).told("sync")[0]
    assert table(db) == before


def test_skip_loaded_and_sync_can_follow_each_other(db, days):
    put("day=1/b", {10: 1})
    sync(db)
    assert load(db, "lake", skip_loaded=True).result.sources == 0
    load(db, parquet("other.parquet", {"k": [99], "day": [9], "v": [0]}), skip_loaded=True)
    assert written(sync(db)) == (0, 0, 1, 5)


def test_a_notation_is_worked_out_from_all_the_files(db):
    create(db, "k int PRIMARY KEY, day int, v numeric")
    Path("lake").mkdir()
    Path("lake/a.csv").write_text("k;v\n1;1.234,50\n2;7,25\n")
    sync(db)
    Path("lake/b.csv").write_text("k;v\n3;1.234\n")
    assert "--decimal-comma" in refused(db)


def test_a_stream_is_always_read_whole(db):
    create(db)
    sync(db, stream({"k": [1, 2], "v": [0, 0]}))
    assert written(sync(db, stream({"k": [2, 3], "v": [0, 0]}))) == (1, 0, 1, 1)
