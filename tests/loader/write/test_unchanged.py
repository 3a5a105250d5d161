"""An upsert or update leaves alone the rows that would stay the same."""

import pickle

import numpy as np
import pytest

from tests.support.loading import load, parquet, role
from tests.support.sharing import share_rows
from ybload.loader.write import fingerprints, merge
from ybload.loader.write.fingerprints import Fingerprints, may_repeat, may_share

COLUMNS = "id int, doc json, amount numeric"
TABLES = {
    "on conflict": f"CREATE TABLE t ({COLUMNS}, PRIMARY KEY (id))",
    "more columns": f"CREATE TABLE t ({COLUMNS}, note text, PRIMARY KEY (id))",
    "no index": f"CREATE TABLE t ({COLUMNS})",
    "partitions": f"CREATE TABLE t ({COLUMNS}, PRIMARY KEY (id)) PARTITION BY LIST (id); "
    "CREATE TABLE p PARTITION OF t DEFAULT",
}
NOTHING = "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'"


def versions(db):
    """What changes when a row is written or locked."""
    return dict(db.rows("SELECT id, concat(ctid, xmin, ' ', xmax) FROM t"))


@pytest.mark.parametrize("write_op", ["upsert", "update"])
@pytest.mark.parametrize("table", TABLES)
def test_equal_rows_are_neither_written_nor_locked(db, table, write_op):
    db.run(TABLES[table])
    db.run("""INSERT INTO t VALUES (1, '{"a": 1}', 1.0), (2, NULL, NULL), (3, NULL, 1.0), (4, '[]', NULL)""")
    before = versions(db)
    rows = {"id": [1, 2, 3, 4, 5], "doc": ['{"a": 1}', None, None, None, None]}
    source = parquet("a.parquet", rows | {"amount": ["1.0", None, "1.00", None, None]})
    run = load(db, source, write_op=write_op, key_field_names="id")
    inserted = int(write_op == "upsert")
    assert run.numbers == (5, inserted, 4, 0, 0, 1 - inserted)
    assert run.result.rows_unchanged == run.events[-1]["rows_unchanged"] == 2
    assert run.told("accounting")[0].endswith("; 2 of the updated were unchanged")
    assert [id for id in sorted(before) if versions(db)[id] == before[id]] == [1, 2]
    assert db.rows("SELECT doc::text, amount::text FROM t WHERE id IN (3, 4) ORDER BY id") == [
        (None, "1.00"),
        (None, None),
    ]


@pytest.mark.parametrize(
    ("sql", "old", "new"),
    [
        ("text COLLATE blind", "a", "A"),
        ("varchar(5)", "a", "a "),
        ("float8", "0", "-0"),
        ("interval", "1 day", "24:00:00"),
        ("numeric(5, 2)", "1.00", "1.01"),
        ("jsonb", "1.0", "1.00"),
    ],
)
def test_a_value_that_only_compares_equal_is_written(db, sql, old, new):
    db.run("CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    db.run(f"CREATE TABLE t (id int PRIMARY KEY, v {sql}); INSERT INTO t VALUES (1, '{old}'), (2, '{old}')")
    run = load(db, parquet("a.parquet", {"id": [1, 2], "v": [old, new]}), write_op="upsert")
    assert run.result.rows_unchanged == 1
    assert db.rows("SELECT v::text FROM t ORDER BY id") == [(old,), (new,)]


@pytest.mark.parametrize(("event", "unchanged"), [("UPDATE", 0), ("INSERT", 1)])
def test_an_update_trigger_sees_every_row(db, event, unchanged):
    db.run(f"CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1); {NOTHING}")
    db.run(f"CREATE TRIGGER f BEFORE {event} ON t FOR EACH ROW EXECUTE FUNCTION f()")
    before = versions(db)
    run = load(db, parquet("a.parquet", {"id": [1], "v": [1]}), write_op="upsert", history=True)
    assert (run.result.rows_updated, run.result.rows_unchanged) == (1, unchanged)
    assert db.rows("SELECT rows_unchanged FROM ybload.loads") == [(unchanged,)]
    assert (versions(db) == before) == bool(unchanged)


@pytest.mark.parametrize("holder", ["t", "child"])
def test_a_key_is_unchanged_only_if_all_its_rows_are(db, holder):
    db.run(f"CREATE TABLE t (id int {'PRIMARY KEY' * (holder == 'child')}, v int)")
    db.run("CREATE TABLE child () INHERITS (t); INSERT INTO t VALUES (1, 1), (2, 2)")
    db.run(f"INSERT INTO {holder} VALUES (1, 0), (2, 2)")
    source = parquet("a.parquet", {"id": [1, 2], "v": [1, 2]})
    run = load(db, source, write_op="upsert", key_field_names="id")
    assert (run.result.rows_updated, run.result.rows_unchanged) == (2, 1)
    assert db.rows("SELECT * FROM t ORDER BY id") == [(1, 1), (1, 1), (2, 2), (2, 2)]


def test_an_equal_row_that_fails_the_update_condition_is_skipped(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2)")
    source = parquet("a.parquet", {"id": [1, 2], "v": [1, 2]})
    run = load(db, source, write_op="upsert", update_condition="v > 1")
    assert (run.numbers, run.result.rows_unchanged) == ((2, 0, 1, 0, 0, 1), 1)


def test_a_role_that_cannot_read_a_column_still_updates_it(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)")
    name = role(db, "SELECT (id), UPDATE ON t")
    run = load(db, parquet("a.parquet", {"id": [1], "v": [1]}), write_op="update", username=name)
    assert (run.result.rows_updated, run.result.rows_unchanged) == (1, 0)


@pytest.mark.parametrize("equal", [0, 1, 3000])
def test_a_large_upsert_counts_equal_rows_whatever_its_sample_holds(db, monkeypatch, equal):
    monkeypatch.setattr(merge, "ALWAYS_SCREENED_ROWS", 100)
    monkeypatch.setattr(merge, "SAMPLE_ROWS", 1000 if equal > 1 else 1)
    monkeypatch.setattr(fingerprints, "PAGES_PER_QUERY", 2)
    db.run("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT generate_series(0, 2999), 0")
    before = versions(db)
    source = parquet("a.parquet", {"id": range(4000), "v": [0] * equal + [1] * (4000 - equal)})
    run = load(db, source, write_op="upsert")
    assert (run.numbers, run.result.rows_unchanged) == ((4000, 1000, 3000, 0, 0, 0), equal)
    assert db.rows("SELECT sum(v) FROM t") == [(4000 - equal,)]
    assert (before.items() <= versions(db).items()) == (equal == 3000)


@pytest.mark.parametrize(("first", "last"), [(1, 0), (0, 1), (0, 0)])
def test_the_last_row_wins_across_connections_though_one_is_equal(db, monkeypatch, first, last):
    monkeypatch.setattr("ybload.loader.pipeline.scheduler.BATCH_BYTES", 1)
    share_rows(monkeypatch.setattr)
    db.run("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (0, 0)")
    sources = [
        parquet("a.parquet", {"id": [0], "v": [first]}),
        parquet("b.parquet", {"id": [0], "v": [last]}),
    ]
    run = load(db, sources, write_op="upsert", connections=2, num_cores=2)
    assert run.connections == [2, 1]
    assert (run.numbers, run.result.rows_unchanged) == ((2, 0, 1, 0, 0, 1), 1 - last)
    assert db.rows("SELECT v FROM t") == [(last,)]


@pytest.mark.parametrize(
    ("sql", "one", "same"),
    [
        ("int8", "5000000000", "5000000000"),
        ("numeric", "1.0", "1.00"),
        ("float8", "0", "-0"),
        ("char(3)", "a", "a "),
        ("interval", "1 day", "24 hours"),
        ("timestamptz", "2024-01-01 01:00+01", "2024-01-01 00:00+00"),
        ("int[]", "{1}", "{1}"),
        ("bit(2)", "01", "01"),
    ],
)
def test_keys_that_are_equal_are_one_key(db, sql, one, same):
    db.run(f"CREATE TABLE t (id {sql} PRIMARY KEY, v int); INSERT INTO t VALUES ('{one}', 0)")
    run = load(db, parquet("a.parquet", {"id": [one, same], "v": [1, 0]}), write_op="upsert")
    assert (run.numbers, run.result.rows_unchanged) == ((2, 0, 1, 0, 0, 1), 1)
    assert db.rows("SELECT v FROM t") == [(0,)]


def test_fingerprints_on_disk_are_compared_a_part_at_a_time(monkeypatch):
    monkeypatch.setattr(fingerprints, "COMPARED_AT_ONCE", 300)
    monkeypatch.setattr(fingerprints, "MEMORY_BYTES", 100)
    a, b, c = np.random.default_rng(1).integers(0, 2**64, (3, 1000), np.uint64)
    assert not may_repeat(Fingerprints([a, b, c]))
    assert not may_share([Fingerprints([a, a]), Fingerprints([b, c]), Fingerprints([a[:0]])])
    for twice in (a.min(), a[0], a.max()):
        extra = np.array([twice])
        assert may_repeat(Fingerprints([a, b, extra]))
        assert may_share([Fingerprints([c, extra]), pickle.loads(pickle.dumps(Fingerprints([b, a])))])
