"""--delete-when and --version-field, on files as DMS and Debezium write them."""

import json
import random
import shlex
from pathlib import Path

import pyarrow as pa
import pytest

from tests.support.loading import load, parquet, refusal, role, stream
from tests.support.sharing import share_rows

DMS = {"write_op": "upsert", "delete_when": "\"Op\" = 'D'"}
VERSIONED = DMS | {"version_field": "lsn"}


def changes(*rows, names=("Op", "id", "v", "lsn")):
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=False))


def stored(db):
    return db.rows("SELECT * FROM t ORDER BY id")


def test_a_dms_file_inserts_updates_and_deletes(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v text NOT NULL)")
    db.run("INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd')")
    lines = ["U,1,A", "D,2,", "D,3,", "I,3,C", "U,4,d", "I,5,e", "I,6,f", "D,6,f", "D,7,"]
    Path("a.csv").write_text("\n".join(["Op,id,v", *lines]))
    assert load(db, "a.csv", dryrun=True, **DMS).result.bad_rows == 0
    run = load(db, "a.csv", **DMS)
    assert (run.numbers, run.result.rows_unchanged) == ((9, 1, 3, 1, 0, 4), 1)
    assert stored(db) == [(1, "A"), (3, "C"), (4, "d"), (5, "e")]
    assert not [event for event in run.events if event["level"] == "WARN"]


def test_flattened_debezium_rows_are_ordered_by_their_version(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v text, __lsn int8)")
    db.run("INSERT INTO t VALUES (1, 'a', 9), (2, 'b', 9), (3, 'c', 9), (4, 'd', NULL), (5, 'e', 9)")
    rows = [
        (1, "old", 8),
        (2, None, 8),
        (3, "first", 9),
        (3, "tie", 9),
        (4, "D", 1),
        (5, None, 11),
        (5, "x", 10),
    ]
    events = ({"id": id, "v": v, "__lsn": lsn, "__deleted": str(v is None).lower()} for id, v, lsn in rows)
    Path("a.jsonl").write_text("\n".join(map(json.dumps, events)))
    run = load(db, "a.jsonl", write_op="upsert", delete_when="__deleted = 'true'", version_field="__lsn")
    assert run.numbers == (7, 0, 2, 1, 0, 4)
    assert stored(db) == [(1, "a", 9), (2, "b", 9), (3, "tie", 9), (4, "D", 1)]


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_nested_debezium_rows_go_through_set(db, name):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL, lsn int8)")
    db.run("INSERT INTO t VALUES (1, 1, 1), (2, 2, 1)")
    events = [
        {"op": "u", "before": None, "after": {"id": 1, "v": "10"}, "source": {"lsn": 3}},
        {"op": "d", "before": {"id": 2, "v": "unfit"}, "after": None, "source": {"lsn": 4}},
        {"op": "c", "before": None, "after": {"id": 3, "v": "30"}, "source": {"lsn": None}},
    ]
    parquet("a.parquet", pa.Table.from_pylist(events))
    Path("a.jsonl").write_text("\n".join(map(json.dumps, events)))
    expressions = [
        "id=(coalesce(after, before)::jsonb->>'id')::int",
        "v=(coalesce(after, before)::jsonb->>'v')::int",
        "lsn=(source::jsonb->>'lsn')::bigint",
    ]
    options = VERSIONED | {"delete_when": "op = 'd'", "set": expressions}
    run = load(db, name, max_bad_rows=1, **options)
    assert run.numbers == (3, 0, 1, 1, 1, 0)
    assert "a version cannot be NULL" in run.told("bad_row")[0]
    assert stored(db) == [(1, 10, 3)]


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize(
    ("sql", "good", "unfit"),
    [
        ("int NOT NULL", "1", None),
        ("int", "1", "x"),
        ("varchar(2)", "ab", "abc"),
        ("jsonb", "1", "{"),
        ("point", "(1,1)", "x"),
        ("positive", "1", "-1"),
        ("positive", "1", None),
        ("int CHECK (v > 0)", "1", "-1"),
    ],
)
def test_only_a_deleting_row_may_have_an_unfit_value(db, sql, good, unfit, piped):
    db.run("CREATE DOMAIN positive int NOT NULL CHECK (VALUE > 0)")
    db.run(f"CREATE TABLE t (id int PRIMARY KEY, v {sql}); INSERT INTO t VALUES (1, '{good}'), (2, '{good}')")
    rows = changes(("D", 1, unfit), ("U", 2, unfit), ("I", 3, good), ("D", None, good))
    run = load(db, stream(rows) if piped else parquet("a.parquet", rows), max_bad_rows=2, **DMS)
    assert (run.numbers, run.bad) == ((4, 1, 0, 1, 2, 0), [2, 4])
    assert db.rows("SELECT id, v::text FROM t ORDER BY id") == [(2, good), (3, good)]


def test_a_delete_frees_a_unique_value_and_a_foreign_key_may_refuse_one(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v text UNIQUE); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    db.run("CREATE TABLE child (id int REFERENCES t); INSERT INTO child VALUES (2)")
    source = parquet("a.parquet", changes(("I", 3, "a"), ("D", 1, None), ("D", 2, None)))
    run = load(db, source, max_bad_rows=1, **DMS)
    assert (run.numbers, run.bad) == ((3, 1, 0, 1, 1, 0), [3])
    assert stored(db) == [(2, "b"), (3, "a")]
    db.run("DELETE FROM child")
    assert load(db, run.result.bad_row_file, **DMS).numbers == (1, 0, 0, 1, 0, 0)


@pytest.mark.parametrize("action", ["CASCADE", "NO ACTION"])
def test_a_child_moves_before_its_parent_is_deleted(db, action):
    db.run(f"CREATE TABLE t (id int PRIMARY KEY, v int REFERENCES t ON DELETE {action})")
    db.run("INSERT INTO t VALUES (1, NULL), (2, 1), (3, 2)")
    run = load(db, parquet("a.parquet", changes(("U", 2, None), ("D", 1, None))), **DMS)
    assert run.numbers == (2, 0, 1, 1, 0, 0)
    assert stored(db) == [(2, None), (3, 2)]


def test_where_comes_first_and_a_condition_that_fails_makes_a_bad_row(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3), (4)")
    source = parquet("a.parquet", {"id": [1, 2, 3, 4], "gone": ["t", "t", "?", None]})
    run = load(db, source, write_op="upsert", delete_when="gone::bool", where="id > 1", max_bad_rows=1)
    assert "--delete-when failed" in run.told("bad_row")[0]
    assert stored(db) == [(1,), (3,), (4,)]


def test_the_reload_command_repeats_the_options_and_the_file_demands_them(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v int, lsn int)")
    source = parquet("a.parquet", changes(("I", 1, "1", 1), ("I", 2, "x", 1), ("I", 3, "1", None)))
    run = load(db, source, max_bad_rows=2, **VERSIONED)
    assert "a version cannot be NULL" in run.told("bad_row")[1]
    words = shlex.join(["--delete-when", DMS["delete_when"], "--version-field", "lsn"])
    assert any(words in line for event in run.events for line in event.get("details", ()))
    assert words in refusal(db, run.result.bad_row_file, code=2, write_op="upsert")


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        (DMS | {"write_op": "update"}, 2, "--delete-when needs --write-op upsert"),
        ({"version_field": "lsn"}, 2, "--version-field needs --write-op"),
        ({"version_field": "lsn", "sync": True}, 2, "--sync cannot be used with --delete-when or"),
        (VERSIONED | {"duplicate_handler": "order by v"}, 2, "cannot be used with --duplicate-handler"),
        (VERSIONED | {"rows_per_transaction": 1}, 2, "leaves no version behind"),
        (VERSIONED | {"version_field": "lsn,v"}, 2, "takes one name"),
        (VERSIONED | {"version_field": "id"}, 1, "names a key"),
        (VERSIONED | {"version_field": "Op"}, 1, "op is not a column of t"),
        (VERSIONED | {"version_field": "other"}, 1, "No source field found"),
        (VERSIONED | {"version_field": "v"}, 1, "--version-field cannot be used"),
        (DMS | {"delete_when": "kind = 'D'"}, 1, '--delete-when cannot be used: column "kind"'),
        (DMS | {"delete_when": ""}, 1, "--delete-when cannot be used"),
        (DMS | {"delete_when": "id"}, 1, "--delete-when cannot be used"),
    ],
)
def test_refusals(db, options, code, message):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v json, lsn int, other int)")
    source = parquet("a.parquet", changes(("I", 1, "1", 1)))
    assert message in refusal(db, source, code=code, allow_unmatched_fields=True, **options)


def test_a_condition_on_a_file_with_no_header_says_how_to_name_its_fields(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v int)")
    Path("a.csv").write_text("I,1,5\n")
    assert "name its fields with --field-defs" in refusal(db, "a.csv", **DMS)


def test_the_privileges_are_checked_first(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v int, lsn int)")
    name = role(db, "SELECT (id), INSERT, UPDATE ON t")
    text = refusal(db, parquet("a.parquet", changes(("I", 1, 1, 1))), username=name, **VERSIONED)
    assert "SELECT on t (lsn)" in text
    assert "DELETE on t" in text


def model(table, rows, versioned):
    """The table after the rows, each (Op, id, v, lsn), have competed for their keys."""
    winners = {}
    for row in rows:
        if not versioned or row[1] not in winners or row[3] >= winners[row[1]][3]:
            winners[row[1]] = row
    after = dict(table)
    for op, id, value, lsn in winners.values():
        if not versioned or id not in table or lsn >= table[id][1]:
            after[id] = None if op == "D" else (int(value), lsn)
    return sorted((id, *row) for id, row in after.items() if row)


@pytest.mark.parametrize("seed", range(20))
def test_a_load_and_the_reload_of_its_bad_rows_agree_with_a_model(db, monkeypatch, seed):
    chance, way = random.Random(seed), ("plain", "pipe", "connections", "steps", "no index")[seed % 5]
    versioned = seed % 2 == 1
    deletes = seed % 4 != 3 and not (versioned and way == "steps")
    options = {"write_op": "upsert", "key_field_names": "id", "version_field": "lsn" if versioned else None}
    options |= DMS if deletes else {}
    db.run(f"CREATE TABLE t (id int {'PRIMARY KEY' * (way != 'no index')}, v int NOT NULL, lsn int)")
    db.run("ALTER TABLE t ADD CONSTRAINT small CHECK (v < 9)")
    table = {id: (chance.randrange(2), chance.randrange(4)) for id in chance.sample(range(30), 15)}
    db.run("INSERT INTO t VALUES " + ", ".join(str((id, *row)) for id, row in table.items()))
    # The client refuses "unfit", and the server 9.
    values = ["0", "0", "1", "1", "unfit", "9"]
    distinct = way == "connections" and seed < 10
    ids = chance.sample(range(60), 60) if distinct else chance.choices(range(30), k=60)
    rows = [
        (chance.choice("IUD" if deletes else "IU"), id, chance.choice(values), chance.randrange(4))
        for id in ids
    ]
    how = {"steps": {"rows_per_transaction": 7}, "connections": {"connections": 2, "num_cores": 2}}.get(
        way, {}
    )
    monkeypatch.setattr("ybload.loader.pipeline.scheduler.BATCH_BYTES", 200)
    share_rows(monkeypatch.setattr)
    files = [parquet(f"{start}.parquet", changes(*rows[start : start + 20])) for start in (0, 20, 40)]

    run = load(db, stream(changes(*rows), 20) if way == "pipe" else files, max_bad_rows=-1, **options, **how)
    good = [row for row in rows if row[0] == "D" or row[2] in ("0", "1")]
    assert stored(db) == model(table, good, versioned)
    assert run.connections == [2] or not distinct

    bad = Path(run.result.bad_row_file)
    bad.write_text(bad.read_text().replace("unfit", "7"))
    db.run("ALTER TABLE t DROP CONSTRAINT small")
    load(db, bad, **options)
    fixed = [(op, id, value.replace("unfit", "7"), lsn) for op, id, value, lsn in rows]
    assert stored(db) == model(table, fixed, versioned)
