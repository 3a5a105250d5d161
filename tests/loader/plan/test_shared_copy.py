import pytest

from tests.support.loading import load, parquet


@pytest.mark.parametrize("write_op", ["insert", "upsert"])
def test_a_column_that_a_file_lacks_is_filled_as_if_the_file_came_alone(db, write_op):
    db.run("CREATE DOMAIN known AS int CHECK (VALUE IS NOT NULL)")
    db.run("CREATE TABLE t (id int PRIMARY KEY, a text, b int CHECK (b > 0), c int DEFAULT 7, d known)")
    db.run("INSERT INTO t VALUES (0, 'old', 1, 1, 1)")
    parquet("in/0.parquet", {"id": [1], "a": ["x"], "c": [2], "d": [2]})
    parquet("in/1.parquet", {"d": [3, 3], "c": [3, 3], "b": [-1, 3], "id": [2, 3]})
    parquet("in/2.parquet", {"id": [4], "b": [4], "d": [4]})
    parquet("in/3.parquet", {"id": [0], "b": [5], "c": [5]})
    run = load(db, "in", write_op=write_op, max_bad_rows=-1)
    assert run.result.bad_rows == (2 if write_op == "insert" else 1)
    assert db.rows("SELECT * FROM t ORDER BY id") == [
        (0, "old", 1, 1, 1) if write_op == "insert" else (0, "old", 5, 5, 1),
        (1, "x", None, 2, 2),
        (3, None, 3, 3, 3),
        (4, None, 4, 7, 4),
    ]
