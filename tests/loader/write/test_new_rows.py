"""A large upsert gives the keys beyond the table's greatest to a bare INSERT."""

import pytest

from tests.support.loading import load, parquet
from ybload.loader.write import merge
from ybload.loader.write.new_rows import NewRows

ROWS = {"id": [5, 2, 7, 4, 6, 7], "v": [50, 20, 0, 40, 60, 70]}
MERGED = [(1, 1), (2, 20), (4, 40), (5, 50), (6, 60), (7, 70)]


@pytest.fixture
def found(db, monkeypatch):
    """The conditions for new rows that a load uses."""
    db.run("CREATE TABLE t (id int PRIMARY KEY, v int UNIQUE); INSERT INTO t VALUES (1, 1), (2, 2), (5, 5)")
    monkeypatch.setattr(merge, "ALWAYS_SCREENED_ROWS", 0)
    monkeypatch.setattr(merge, "SAMPLE_ROWS", 1)
    found, above_greatest_key = [], NewRows.above_greatest_key
    monkeypatch.setattr(
        NewRows, "above_greatest_key", lambda self: found.append(above_greatest_key(self)) or found[-1]
    )
    return found


def test_each_row_is_written_once(db, found):
    assert load(db, parquet("a.parquet", ROWS), write_op="upsert").numbers == (6, 3, 2, 0, 0, 1)
    assert db.rows("TABLE t ORDER BY id") == MERGED
    assert "5" in found[0]


def test_the_earlier_row_gets_a_unique_value_that_two_want(db, found):
    run = load(db, parquet("a.parquet", {"id": [6, 2], "v": [9, 9]}), write_op="upsert", max_bad_rows=1)
    assert found[0] and (run.bad, run.numbers) == ([2], (2, 1, 0, 0, 1, 0))


def test_a_key_that_another_session_has_just_inserted_is_updated(db, found, monkeypatch):
    above_greatest_key = NewRows.above_greatest_key

    def then_insert(self):
        condition = above_greatest_key(self)
        db.run("INSERT INTO t VALUES (6, 6)")
        return condition

    monkeypatch.setattr(NewRows, "above_greatest_key", then_insert)
    assert load(db, parquet("a.parquet", ROWS), write_op="upsert").numbers == (6, 2, 3, 0, 0, 1)
    assert db.rows("TABLE t ORDER BY id") == MERGED
