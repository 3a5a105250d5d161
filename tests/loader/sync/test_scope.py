"""Syncs of a part of a table."""

from pathlib import Path

import pytest

from tests.loader.sync.harness import KEYED, KEYLESS, create, files, put, refused, remove, sync, table
from tests.support.loading import load, parquet


@pytest.fixture(params=[KEYED, KEYLESS])
def days(db, request):
    create(db, request.param)
    for day in (1, 2, 13):
        put(f"day={day}/a", {day: 0})
    sync(db)


@pytest.mark.parametrize(
    ("source", "synced"),
    [
        ("lake/day=1", [1]),
        ("lake/day=1/a.parquet", [1]),
        (["lake/day=1", "lake/day=2/"], [1, 2]),
        ("lake/day={1,2}", [1, 2]),
        ("lake/day=1*/*.parquet", [1, 13]),
        ("lake/day=*", [1, 2, 13]),
    ],
)
def test_directories_in_the_argument_narrow_the_scope(db, days, source, synced):
    for day in (1, 2, 13):
        put(f"day={day}/a", {100 + day: 0})
    sync(db, source)
    assert table(db, "day, k") == [(day, day + 100 * (day in synced)) for day in (1, 2, 13)]


def test_each_scope_notices_what_the_other_wrote(db, days):
    parquet("fix/day=2/a.parquet", {"k": [7], "v": [7]})
    sync(db, "lake/day=1")
    sync(db, "fix/day=2")
    assert table(db) == [(1, 1, 0), (7, 2, 7), (13, 13, 0)]
    assert files(sync(db, "lake/day=1")) == (0, 1)
    assert files(sync(db)) == (2, 1)
    assert table(db) == [(1, 1, 0), (2, 2, 0), (13, 13, 0)]
    sync(db, "fix/day=2")
    assert table(db)[1] == (7, 2, 7)


def test_a_partition_that_has_gone_is_emptied_only_on_request(db, days):
    remove("day=2")
    assert "would empty day=2" in refused(db, "lake/day=2", ignore_missing_path=True)
    sync(db, "lake/day=2", ignore_missing_path=True, allow_empty=True)
    assert table(db, "k") == [(1,), (13,)]


def test_nothing_outside_the_scope_is_written(db, days):
    put("day=1/a", {1: 0, 5: 0}, day=[1, 2])
    assert "has rows that do not belong to day=1" in refused(db, "lake/day=1")
    assert "has rows that do not belong to day=1" in refused(db, "lake/day=1", dryrun=True)
    assert "that column is computed" in refused(db, "lake/day=2", set=["day=day::int + 1"])
    put("day=x/a", {9: 0})
    assert "cannot hold" in refused(db, "lake/day=x")
    put("day=1/a", {2: 0})
    assert "the key k = 2, and so has a row of the table outside day=1" in refused(
        db, "lake/day=1", key_field_names="k"
    )


def test_names_that_only_look_like_partitions_or_globs(db):
    create(db, "k int PRIMARY KEY, day text, v int")
    put("day=1", {1: 0})
    assert sync(db, "lake/day=*.parquet").told("sync")[0].startswith("Syncing the whole table")
    put("day=%2A/a", {2: 0})
    sync(db, "lake/day=%2A")
    assert table(db) == [(1, None, 0), (2, "*", 0)]
    assert "matches no partition" in refused(db, "lake/day=9*", ignore_missing_path=True)


@pytest.mark.parametrize(
    "staged",
    [
        "day=2/_temporary/0",
        "_temporary/0",
        ".spark-staging-1/day=2",
        "day=2/.hive-staging_hive_1/0",
        "_started_7",
    ],
)
def test_no_row_is_deleted_where_a_write_is_unfinished(db, days, staged):
    Path("lake", staged).parent.mkdir(exist_ok=True)
    Path("lake", staged).touch()
    put("day=3/a", {3: 0})
    sync(db)
    remove("day=2/a")
    for source in ("lake", "lake/day={1,2}/a.parquet", "lake/day=[12]"):
        assert "unfinished" in refused(db, source)
    assert "unfinished" in refused(db, full=True, dryrun=True)
    sync(db, allow_removed_files=True)
    assert table(db, "k") == [(1,), (3,), (13,)]


def test_finished_writes_and_those_elsewhere_hold_nothing_up(db, days):
    for name in ("day=1/_temporary", "_started_7", "_committed_7"):
        Path("lake", name).touch()
    remove("day=2")
    sync(db)
    assert table(db, "k") == [(1,), (13,)]


@pytest.mark.parametrize("history", [True, False])
def test_a_glob_stands_for_the_partitions_that_have_gone_too(db, days, history):
    put("day=14/a", {14: 0})
    put("day=3/a", {3: 0})
    sync(db) if history else db.run("DROP SCHEMA ybload CASCADE; INSERT INTO t VALUES (3, 3), (14, 14)")
    for day in (14, 3):
        remove(f"day={day}")
    sync(db, "lake/day=1*")
    assert table(db, "k") == [(1,), (2,), (3,), (13,)]
    remove("day=1")
    sync(db, "lake/day=1*")
    assert table(db, "k") == [(2,), (3,), (13,)]


def test_a_glob_goes_by_how_the_directories_are_spelled(db):
    create(db)
    for day in (1, 10, 11):
        put(f"day={day:02}/a", {day: 0})
    load(db, "lake")
    assert "leading zero" in refused(db, "lake/day=1*")
    sync(db)
    remove("day=10")
    sync(db, "lake/day=1*")
    assert table(db, "k") == [(1,), (11,)]


@pytest.mark.parametrize("source", ["dya=1", "day=1/hour=8", "dya=1*"])
def test_a_key_that_is_no_column_deletes_no_other_sources_rows(db, days, source):
    put(f"{source.strip('*')}/a", {5: 0}, day=[1])
    assert "which is no column" in refused(db, f"lake/{source}")
    db.run("DROP SCHEMA ybload CASCADE")
    assert "which is no column" in refused(db, f"lake/{source}")
    sync(db, f"lake/{source}", allow_wider_scope=True)
    assert table(db, "k") == ([(2,), (5,), (13,)] if "hour" in source else [(5,)])


@pytest.mark.parametrize("columns", [KEYED, KEYLESS])
@pytest.mark.parametrize("first", ["sync", "skip_loaded"])
def test_a_table_with_one_source_follows_it_whatever_its_directory_is_called(db, columns, first):
    create(db, columns)
    put("env=prod/day=1/a", {1: 0, 2: 0})
    load(db, "lake/env=prod", **{first: True})
    for key in (3, 4):
        put("env=prod/day=1/a", {key: 0})
        sync(db, "lake/env=prod")
        assert table(db, "k") == [(key,)]
    put("env=test/day=1/a", {9: 0})
    assert "which is no column" in refused(db, "lake/env=test")


def test_a_glob_that_picks_partitions_must_name_their_key(db, days):
    assert "Write it as day=" in refused(db, "lake/*3")
    remove("day=2")
    sync(db, "lake/day*/*.parquet")
    assert table(db, "k") == [(1,), (13,)]
