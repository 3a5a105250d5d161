"""Syncs of files that have not changed, after the database around them has."""

import pytest

from tests.loader.sync.harness import KEYED, KEYLESS, create, files, put, refused, sync, table
from tests.support.loading import load, parquet

BOTH = [(1, 1, 0), (2, 2, 0)]
SHIFT_DAYS = """
CREATE FUNCTION shift() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN new.day = new.day + 100; RETURN new; END';
CREATE TRIGGER shift BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION shift()
"""


@pytest.fixture(autouse=True)
def two_days(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put("day=1/a", {1: 0})
    put("day=2/a", {2: 0})


def test_a_partition_that_was_dropped_is_filled_again(db):
    db.run(f"CREATE TABLE t ({KEYLESS}) PARTITION BY LIST (day)")
    sync(db, create_partitions="value")
    assert files(sync(db, create_partitions="value")) == (0, 2)
    db.run(f"DROP TABLE {db.value('SELECT tableoid::regclass::text FROM t WHERE day = 2')}")
    sync(db, create_partitions="value")
    assert table(db) == BOTH


def test_a_bad_row_is_loaded_once_it_has_a_partition(db):
    db.run(f"CREATE TABLE t ({KEYLESS}) PARTITION BY LIST (day)")
    db.run("CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1)")
    sync(db, max_bad_rows=1)
    assert files(sync(db, max_bad_rows=1)) == (0, 2)
    db.run("CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2)")
    assert files(sync(db, max_bad_rows=1)) == (1, 1)
    assert table(db) == BOTH


@pytest.mark.parametrize("columns", [KEYED, KEYLESS])
def test_a_bad_row_is_loaded_once_it_has_a_parent(db, columns):
    db.run("CREATE TABLE days (day int PRIMARY KEY); INSERT INTO days VALUES (1)")
    create(db, f"{columns}, FOREIGN KEY (day) REFERENCES days")
    sync(db, max_bad_rows=1)
    db.run("INSERT INTO days VALUES (2)")
    assert files(sync(db, max_bad_rows=1)) == (1, 1)
    assert table(db) == BOTH
    assert files(sync(db, max_bad_rows=1)) == (0, 2)


def test_a_bad_row_is_loaded_once_its_unique_index_has_gone(db):
    create(db)
    db.run("CREATE UNIQUE INDEX one_v ON t (v)")
    sync(db, max_bad_rows=1)
    db.run("DROP INDEX one_v")
    sync(db, max_bad_rows=1)
    assert table(db) == BOTH


@pytest.mark.parametrize("action", ["CASCADE", "SET NULL"])
@pytest.mark.parametrize("by_sync", [True, False])
def test_rows_that_a_cascade_took_come_back(db, action, by_sync):
    def sync_days(*days):
        load(db, parquet("days.parquet", {"day": days}), "days", sync=True)

    db.run("CREATE TABLE days (day int PRIMARY KEY)")
    create(db, f"{KEYED}, FOREIGN KEY (day) REFERENCES days ON DELETE {action}")
    sync_days(1, 2)
    sync(db)
    sync_days(1, 2, 3)
    assert files(sync(db)) == (0, 2)
    if by_sync:
        sync_days(1)
    else:
        load(db, parquet("gone.parquet", {"day": [2]}), "days", write_op="delete", history=True)
    sync_days(1, 2)
    sync(db)
    assert table(db) == BOTH


@pytest.mark.parametrize("sql", ["rate()", "(SELECT factor FROM rates) + 0 * random()"])
def test_a_volatile_expression_that_reads_a_table_is_computed_at_every_sync(db, sql):
    create(db)
    db.run("CREATE TABLE rates AS SELECT 1 AS factor")
    db.run("CREATE FUNCTION rate() RETURNS int LANGUAGE sql AS 'SELECT factor FROM rates'")
    sync(db, set=f"v=v + {sql}")
    db.run("UPDATE rates SET factor = 7")
    sync(db, set=f"v=v + {sql}")
    assert table(db) == [(1, 1, 7), (2, 2, 7)]


def test_a_new_trigger_applies_to_all_the_rows_and_doubles_none(db):
    create(db, KEYLESS)
    sync(db)
    db.run(SHIFT_DAYS)
    for value in (10, 2000):
        put("day=2/a", {2: value})
        sync(db)
        assert table(db) == [(1, 101, 0), (2, 102, value)]


@pytest.mark.parametrize("columns", [KEYED, KEYLESS])
def test_a_trigger_may_not_put_rows_outside_the_scope(db, columns):
    create(db, columns)
    db.run(SHIFT_DAYS)
    assert "puts rows outside day=2" in refused(db, "lake/day=2")
    db.run(
        "CREATE OR REPLACE FUNCTION shift() RETURNS trigger LANGUAGE plpgsql "
        "AS 'BEGIN new.v = 5; RETURN new; END'"
    )
    for options in ({}, {"full": True}):
        sync(db, "lake/day=2", **options)
        assert table(db) == [(2, 2, 5)]


def test_a_key_that_an_inheriting_table_repeats_is_left_once(db):
    create(db)
    db.run("CREATE TABLE child () INHERITS (t)")
    db.run("INSERT INTO child VALUES (1, 1, 9), (2, 2, 9); INSERT INTO t VALUES (1, 1, 8)")
    sync(db)
    assert table(db) == BOTH
    assert db.rows("SELECT k FROM child") == [(2,)]


def test_a_load_with_history_through_a_view_is_noticed(db):
    create(db)
    db.run("CREATE VIEW inner_view AS TABLE t; CREATE VIEW outer_view AS TABLE inner_view")
    sync(db)
    load(db, parquet("other.parquet", {"k": [9], "day": [1], "v": [0]}), "outer_view", history=True)
    sync(db)
    assert table(db) == BOTH
