"""Sequences end up past the ids that a load stored, and no further."""

import pyarrow as pa
import pytest

from tests.support.loading import load, refusal, role, stream

NEXT = "SELECT nextval('t_id_seq')"


@pytest.mark.parametrize("source", [pa.table, stream])
@pytest.mark.parametrize(
    "options", [{}, {"write_op": "upsert"}, {"rows_per_transaction": 1}, {"truncate_before_insert": True}]
)
def test_the_id_of_a_refused_row_does_not_count(db, source, options):
    db.run("CREATE TABLE t (id serial PRIMARY KEY, qty int CHECK (qty > 0))")
    load(db, source({"id": [1, 2**31 - 1, 2], "qty": [1, -1, 1]}), max_bad_rows=1, **options)
    assert db.value(NEXT) == 3


@pytest.mark.parametrize(("operation", "following"), [("upsert", 8), ("insert-new", 4), ("update", 8)])
def test_the_id_of_a_skipped_row_does_not_count(db, operation, following):
    db.run("CREATE TABLE t (id serial, k int PRIMARY KEY); INSERT INTO t (k) VALUES (1)")
    load(db, pa.table({"id": [900, 7, 3], "k": [1, 1, 2]}), write_op=operation)
    assert db.value(NEXT) == following


def test_after_sql_draws_ids_past_the_loaded_ones(db):
    db.run("CREATE TABLE t (id serial PRIMARY KEY)")
    load(db, pa.table({"id": [1, 2]}), after_sql="INSERT INTO t DEFAULT VALUES")
    assert db.rows("TABLE t") == [(1,), (2,), (3,)]


def test_an_exhausted_sequence_fails_the_load_and_makes_no_bad_rows(db):
    db.run("CREATE TABLE t (id serial, a int); ALTER SEQUENCE t_id_seq MAXVALUE 2")
    assert "2200H" in refusal(db, pa.table({"a": [1, 2, 3]}), max_bad_rows=-1)
    assert db.rows("TABLE t") == []


def test_a_role_that_cannot_read_the_stored_ids_is_told_the_statement(db):
    db.run("CREATE TABLE t (id serial CHECK (id < 50))")
    name = role(db, "INSERT ON t", "ALL ON t_id_seq")
    [warning] = load(db, pa.table({"id": [9, 99]}), username=name, max_bad_rows=1).told("sequence")
    db.run(warning.partition("runs: ")[2])
    assert db.value(NEXT) == 10
