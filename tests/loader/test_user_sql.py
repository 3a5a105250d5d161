"""Loads that run the user's SQL."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pyarrow as pa
import pytest

import ybload
from tests.support.loading import load, refusal
from tests.support.programs import wait_for

WAITING = (
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
)


@pytest.mark.parametrize("steps", [None, 2])
def test_overlapping_runs_take_turns(db, steps):
    db.run("CREATE TABLE t (a int PRIMARY KEY); CREATE TABLE gate ()")
    db.run(
        "CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN IF new.a = 1 THEN PERFORM FROM gate; END IF; RETURN new; END';"
        "CREATE TRIGGER pause BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION pause()"
    )
    options = {"dbname": db.uri, "before_sql": "DELETE FROM t", "rows_per_transaction": steps}
    with ThreadPoolExecutor() as pool, psycopg.connect(db.uri) as stranger:
        stranger.execute("LOCK TABLE gate")
        runs = []
        for rows in (range(6), range(10, 16)):
            runs.append(pool.submit(ybload.load, pa.table({"a": rows}), "t", **options))
            wait_for(lambda: db.value(WAITING) == len(runs) or runs[-1].done())
    assert [run.result().rows_loaded for run in runs] == [6, 6]
    assert db.value("SELECT array_agg(a ORDER BY a) FROM t") == list(range(10, 16))


@pytest.mark.parametrize("statement", ["DELETE FROM t", "TRUNCATE t"])
def test_sources_with_no_rows_do_not_empty_the_table(db, statement):
    db.run("CREATE TABLE t (a int); INSERT INTO t VALUES (1)")
    empty = pa.table({"a": pa.array([], pa.int32())})
    assert "--before-sql would empty the table" in refusal(db, empty, before_sql=statement)
    load(db, empty, before_sql="UPDATE t SET a = 2")
    assert db.rows("TABLE t") == [(2,)]
    load(db, empty, before_sql=statement, allow_empty=True)
    assert db.rows("TABLE t") == []
