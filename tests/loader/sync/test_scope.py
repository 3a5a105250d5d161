"""Syncs of a part of a table."""

from pathlib import Path

import pytest

from tests.loader.sync.harness import (
    KEYED,
    KEYLESS,
    TOO_LARGE,
    create,
    files,
    put,
    refused,
    remove,
    sync,
    table,
)
from tests.support.jobs import job_file, run_job
from tests.support.loading import load, parquet
from ybload import YbloadError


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


@pytest.mark.parametrize("glob", ["lake/*/*.*", "lake/**/*.*"])
def test_a_pattern_for_file_names_picks_no_partition(db, glob):
    create(db)
    put("site=a.org/a", {1: 0})
    sync(db, glob)
    put("site=a.org/a", {2: 0})
    assert "Write it as site=" in refused(db, "lake/*.*")
    sync(db, glob)
    assert table(db, "k") == [(2,)]


@pytest.mark.parametrize(
    ("first", "earlier", "part"),
    [
        ("sync", "lake", "lake/2024/01"),
        ("sync", "lake/", "lake/*/01/*.parquet"),
        ("sync", "lake/**/*.parquet", "lake/2025"),
        ("skip_loaded", "lake/{2024,2025}", "lake/2024/01/a.parquet"),
    ],
)
def test_naming_a_part_of_the_sources_does_not_delete_the_rest(db, first, earlier, part):
    create(db, KEYED if first == "sync" else KEYLESS)
    put("2024/01/a", {1: 0})
    put("2024/02/a", {2: 0})
    load(db, earlier, **{first: True})
    put("2025/01/a", {3: 0})
    assert "that are still there" in refused(db, part)
    sync(db, part, allow_wider_scope=True)
    assert (2,) not in table(db, "k")
    sync(db, part, full=True)


def test_a_link_to_one_partition_does_not_stand_for_the_lake(db, days, tmp_path):
    (tmp_path / "today").symlink_to("lake/day=2")
    assert "that are still there" in refused(db, "today")


def test_a_file_does_not_stand_for_the_others_in_its_partition(db, days):
    put("day=1/b", {5: 0})
    sync(db)
    assert "day=1/b.parquet" in refused(db, "lake/day=1/a.parquet")
    remove("day=1/b")
    sync(db, "lake/day=1/a.parquet")
    assert table(db, "k") == [(1,), (2,), (13,)]


@pytest.mark.parametrize("source", ["lake/{}", "lake/{}/a.parquet", "lake/{}*/*"])
def test_each_export_replaces_the_last_though_that_is_kept(db, source):
    create(db)
    for number in (1, 2, 3, 1):
        put(f"{number}/a", {number: 0})
        sync(db, source.format(number))
        assert table(db, "k") == [(number,)]


def test_a_key_that_is_no_column_spares_rows_that_history_does_not_know(db):
    create(db)
    load(db, put("day=1/hour=6/a", {6: 0}))
    load(db, put("day=1/hour=7/a", {7: 0}), history=True)
    assert "which is no column" in refused(db, "lake/day=1/hour=7")


def test_reloaded_bad_rows_come_from_the_source_that_had_them(db):
    create(db)
    put("env=prod/a", {1: 0, 2: TOO_LARGE})
    bad = Path(sync(db, "lake/env=prod", max_bad_rows=1).result.bad_row_file)
    bad.write_text(bad.read_text().replace(str(TOO_LARGE), "7"))
    load(db, bad, history=True, write_op="upsert", key_field_names="k")
    put("env=prod/a", {2: 7})
    sync(db, "lake/env=prod")
    assert table(db, "k") == [(2,)]


def test_a_job_leaves_no_row_for_later_that_is_in_doubt(db):
    db.run("CREATE TABLE t (k int PRIMARY KEY, v int); CREATE TABLE child (k int REFERENCES t)")
    put("a", {1: 0})
    put("b", {2: 0})
    parquet("child.parquet", {"k": [2]})
    job = job_file({"t": {"source": "lake"}, "child": {}}, sync=True)
    run_job(db, job)
    remove("b")
    Path("lake/_temporary").mkdir()
    parquet("child.parquet", {"k": [1]})
    with pytest.raises(YbloadError, match="unfinished"):
        run_job(db, job)
    assert table(db, "k") == [(1,), (2,)]


def test_the_log_says_why_a_new_scope_is_read_in_full(db, ybload):
    create(db)
    put("day=1/a", {1: 0})
    assert "not been synced as a whole before" in ybload("-t", "t", "--sync", "lake").log
    assert "not been synced on its own before" in ybload("-t", "t", "--sync", "lake/day=1").log
