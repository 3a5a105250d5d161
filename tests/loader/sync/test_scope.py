"""Syncs of a part of a table."""

import pytest

from tests.loader.sync.harness import KEYED, KEYLESS, create, files, put, refused, remove, sync, table
from tests.support.loading import parquet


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
