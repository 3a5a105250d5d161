"""Keyed loads of files whose numbers are not in the order of their names."""

import pytest

from tests.support.loading import load, parquet, refusal


@pytest.fixture(autouse=True)
def _table(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v int)")


def files(older, newer, *, same_key=True):
    older = parquet(f"in/{older}.parquet", {"id": [1], "v": [1]})
    return [older, parquet(f"in/{newer}.parquet", {"id": [1 if same_key else 2], "v": [2]})]


@pytest.mark.parametrize("options", [{"write_op": "upsert", "connections": 2}, {"sync": True}])
@pytest.mark.parametrize("names", [("9", "10"), ("part2_a", "part11_a"), ("month=9/x", "month=10/a")])
def test_the_lower_number_does_not_win(db, names, options):
    in_order = files(*names)
    assert "has the lower number" in refusal(db, "in", **options)
    load(db, "in", duplicate_handler="order by v desc", **options)
    assert db.rows("DELETE FROM t RETURNING *") == [(1, 2)]
    load(db, in_order, write_op="upsert")
    assert db.rows("TABLE t") == [(1, 2)]


@pytest.mark.parametrize("names", [("09", "10"), ("10ab", "9abc"), ("ab10", "ab9c")])
def test_padded_numbers_and_hashes_go_by_name(db, names):
    files(*names)
    load(db, "in", write_op="upsert")
    assert db.rows("TABLE t") == [(1, 2)]


def test_files_with_no_key_in_common_load(db):
    files("9", "10", same_key=False)
    assert load(db, "in", write_op="upsert").result.rows_loaded == 2
