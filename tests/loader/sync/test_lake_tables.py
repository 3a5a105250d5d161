"""Syncs of tables whose partition values are in their metadata."""

from datetime import date

import pytest

from tests.lake.delta_tables import append, opened
from tests.loader.sync.harness import create, files, sync, table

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
