"""Syncs of tables whose partition values are in their metadata."""

import random
from datetime import date

import pyarrow as pa
import pytest

from tests.lake import test_iceberg, test_paimon
from tests.lake.delta_tables import append, opened
from tests.loader.sync.harness import create, files, refused, sync, table
from tests.support import iceberg
from tests.support.loading import load

FIRST, SECOND = date(2026, 1, 1), date(2026, 1, 2)


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_only_the_changed_partitions_of_a_delta_table_are_read(db, key):
    create(db, f"k int {key}, day date, v int")
    rows = {"k": [1, 2, 3, 4, 5], "day": [FIRST, FIRST, SECOND, None, None], "v": [0] * 5}
    append("lake", rows, partition_by=["day"])
    sync(db)
    opened("lake").delete("k = 4")
    assert files(sync(db)) == (1, 2)
    append("lake", {"k": [6], "day": [SECOND], "v": [0]}, partition_by=["day"])
    assert files(sync(db)) == (1, 3)
    opened("lake").optimize.compact()
    assert files(sync(db)) == (1, 2)
    opened("lake").update({"v": "1"})
    sync(db, f"lake/day={FIRST}")
    assert table(db) == [(1, FIRST, 1), (2, FIRST, 1), (3, SECOND, 0), (5, None, 0), (6, SECOND, 0)]
    sync(db, snapshot=0)
    assert table(db) == list(zip(*rows.values(), strict=True))


@pytest.mark.parametrize("old_keys", [[], ["v", "day"]])
def test_a_partition_keeps_the_live_rows_that_lie_outside_its_directory(db, old_keys):
    create(db)
    lake = iceberg.new_table(pa.schema([(name, pa.int64()) for name in ("k", "day", "v")]))
    for key in old_keys:
        lake.update_spec().add_identity(key).commit()
    iceberg.append(lake, [{"k": 1, "day": 1, "v": 0}, {"k": 2, "day": 2, "v": 0}])
    with lake.update_spec() as spec:
        spec.remove_field("v") if old_keys else spec.add_identity("day")
    iceberg.append(lake, [{"k": 3, "day": 1, "v": 0}])
    root = iceberg.root_of(lake)
    load(db, root)
    for part in ("day=1", "day=*"):
        assert "may still have" in refused(db, root / "data" / part)
    sync(db, root / "data/day=1", allow_wider_scope=True)
    assert table(db, "k") == [(2,), (3,)]


def test_a_key_without_a_column_picks_a_part_of_a_lake_table(db):
    create(db)
    rows = {"k": [1, 2, 3], "day": [1, 1, 1], "v": [0, 0, 0], "env": ["prod", "prod", "dev"]}
    append("lake", rows, partition_by=["day", "env"])
    sync(db, "lake/day=1/env=prod")
    opened("lake").delete("k = 1")
    sync(db, "lake/day=1/env=prod")
    assert table(db, "k") == [(2,)]


def follow(db, source, rows):
    """Sync, and compare with the rows that the format's library reads."""
    sync(db, source, allow_empty=True, allow_unmatched_fields=True)
    stored = [row for (row,) in db.rows("SELECT to_jsonb(t) FROM t ORDER BY id")]
    assert stored == [{name: row.get(name) for name in ("id", "city", "c")} for row in rows]


def test_a_sync_follows_random_changes_to_an_iceberg_table(db):
    create(db, "id int PRIMARY KEY, city text, c int")
    chance, lake = random.Random(0), iceberg.new_table(test_iceberg.SALES)
    for step in range(7):
        test_iceberg.change_at_random(lake, chance, step)
        follow(db, iceberg.root_of(lake), lake.scan().to_arrow().sort_by("id").to_pylist())


@pytest.mark.parametrize(("kind", "key"), [("append", ""), ("keyed", "PRIMARY KEY")])
def test_a_sync_follows_random_changes_to_a_paimon_table(db, kind, key):
    create(db, f"id int {key}, city text, c int")
    chance, lake, extra = random.Random(kind), test_paimon.Paimon(test_paimon.KINDS[kind]), []
    for step in range(6):
        test_paimon.change_at_random(lake, kind, chance, step, extra)
        follow(db, lake.root, lake.rows())


def test_a_paimon_column_that_is_dropped_and_added_again_loses_its_values(db):
    create(db, "id int PRIMARY KEY, c int")
    lake = test_paimon.Paimon("(id int, c int)", "(1, 7)")
    sync(db, lake.root)
    lake.sql("ALTER TABLE sales DROP COLUMN c")
    lake.sql("ALTER TABLE sales ADD COLUMN c int")
    sync(db, lake.root)
    assert table(db, "id, c") == [(1, None)]
