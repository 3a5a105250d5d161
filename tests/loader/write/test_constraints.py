"""Rows that are valid only together, or only with the SQL around them."""

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.loading import load, parquet, refusal, try_load

FAMILY = """CREATE TABLE t (k int PRIMARY KEY, v int CHECK (v > 0)); INSERT INTO t VALUES (1, 1), (2, 1);
    CREATE TABLE child (k int REFERENCES t DEFERRABLE INITIALLY DEFERRED); INSERT INTO child VALUES (1)"""


@pytest.mark.parametrize("operation", ["update", "upsert"])
@pytest.mark.parametrize("deferral", ["DEFERRABLE", "DEFERRABLE INITIALLY DEFERRED"])
def test_a_swap_survives_unrelated_bad_rows(db, operation, deferral):
    db.run(f"""CREATE TABLE t (k int PRIMARY KEY, u int UNIQUE {deferral} CHECK (u > 0));
        INSERT INTO t SELECT n, n FROM generate_series(1, 6) n""")
    data = pa.table({"k": [5, 1, 3, 4, 2], "u": [2, 2, -1, 6, 1]})
    assert load(db, data, write_op=operation, max_bad_rows=3).bad == [1, 3, 4]
    assert sorted(db.rows("TABLE t")) == [(1, 2), (2, 1), (3, 3), (4, 4), (5, 5), (6, 6)]


@settings(max_examples=25)
@given(st.permutations(range(1, 10)), st.sets(st.integers(1, 9), max_size=2))
def test_only_the_rows_that_wait_for_a_bad_row_are_bad(module_db, values, spoilt):
    db = module_db
    db.run("""DROP TABLE IF EXISTS t;
        CREATE TABLE t (k int PRIMARY KEY, u int UNIQUE DEFERRABLE CHECK (u > 0));
        INSERT INTO t SELECT n, n FROM generate_series(1, 9) n""")
    wanted = dict(enumerate(values[:8], 1)) | dict.fromkeys(spoilt - {9}, -1)
    stuck = {-1, 9}
    while more := {k for k, u in wanted.items() if u in stuck} - stuck:
        stuck |= more
    run = try_load(
        db, pa.table({"k": list(wanted), "u": list(wanted.values())}), write_op="update", max_bad_rows=-1
    )
    assert run.bad == sorted(stuck - {-1, 9})
    assert dict(db.rows("TABLE t")) == {k: k if k in stuck else wanted[k] for k in range(1, 10)}


def test_a_swap_between_sources_that_need_a_statement_each(db):
    db.run("CREATE TABLE t (k int PRIMARY KEY, u int UNIQUE DEFERRABLE, n serial)")
    db.run("INSERT INTO t VALUES (1, 1), (2, 2)")
    files = [parquet("1.parquet", {"k": [1], "u": [2]}), parquet("2.parquet", {"k": [2], "u": [1], "n": [9]})]
    load(db, files, write_op="update")
    assert sorted(db.rows("TABLE t")) == [(1, 2, 1), (2, 1, 9)]


@pytest.mark.parametrize("operation", ["insert", "upsert"])
def test_parents_may_be_deleted_before_and_loaded_again(db, operation):
    db.run(FAMILY)
    options = {"before_sql": "DELETE FROM t", "write_op": operation, "max_bad_rows": 1}
    assert load(db, pa.table({"k": [3, 1], "v": [0, 5]}), **options).bad == [1]
    assert "child" in refusal(db, pa.table({"k": [3], "v": [5]}), **options)
    assert db.rows("TABLE t") == [(1, 5)]


def test_parents_may_be_deleted_by_the_rows_and_inserted_after(db):
    db.run(FAMILY)
    load(db, pa.table({"k": [1, 2]}), write_op="delete", after_sql="INSERT INTO t VALUES (1, 7)")
    assert db.rows("TABLE t") == [(1, 7)]


def test_after_sql_may_add_the_parents_and_if_it_does_not_the_orphans_are_bad(db):
    db.run(FAMILY)
    load(db, pa.table({"k": [3]}), "child", after_sql="INSERT INTO t VALUES (3, 1)")
    run = load(db, pa.table({"k": [4, 2]}), "child", after_sql="CREATE INDEX ON child (k)", max_bad_rows=1)
    assert (run.bad, db.rows("TABLE child")) == ([1], [(1,), (3,), (2,)])
