"""A foreign key's action must not undo a row that the same load's sources hold."""

import random

import psycopg
import pyarrow as pa
import pytest

import ybload
from tests.support.jobs import job_file, run_job
from tests.support.loading import load, parquet, refusal, role, try_load

CHANGES = {"write_op": "upsert", "delete_when": "gone = 1"}
ACTIONS = ["CASCADE", "SET NULL", "SET DEFAULT"]
UNDONE = "would cascade to"


def source(names, rows, path="t.parquet"):
    columns = zip(names.split(), zip(*rows, strict=True), strict=True)
    return parquet(path, {name: pa.array(values, pa.int32()) for name, values in columns})


def stored(db, columns="id, p"):
    return db.rows(f"SELECT {columns} FROM t ORDER BY id")


def by_key(db, columns):
    return {key: tuple(row) for key, *row in stored(db, columns)}


def tree(db, parents, action="CASCADE", *, linked=False, partitioned=False):
    """Make `t`, whose `p` refers to its `id`, directly or through `link`. Only old rows have a `note`."""
    by_range = (
        "PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (4);"
        "CREATE TABLE high PARTITION OF t DEFAULT"
    )
    rows = ", ".join(f"({key}, {parent or 'NULL'}, 0, 'old')" for key, parent in parents.items())
    db.run(
        "DROP TABLE IF EXISTS t, link;"
        f"CREATE TABLE t (id int PRIMARY KEY, p int, v int CHECK (v >= 0), note text) "
        f"{by_range * partitioned}; INSERT INTO t VALUES {rows};"
        "CREATE TABLE link (id int PRIMARY KEY); INSERT INTO link SELECT id FROM t;"
        + "ALTER TABLE link ADD FOREIGN KEY (id) REFERENCES t ON DELETE CASCADE;" * linked
        + f"ALTER TABLE t ADD FOREIGN KEY (p) REFERENCES {'link' if linked else 't'} ON DELETE {action}"
    )


def coded(db, parents, action="CASCADE"):
    """Make `t`, whose `p` refers to its `code`. That is ten times the `id`."""
    rows = ", ".join(f"({key}, {10 * key}, {parent or 'NULL'}, 0)" for key, parent in parents.items())
    db.run(
        "DROP TABLE IF EXISTS t, link; CREATE TABLE t (id int PRIMARY KEY, code int UNIQUE, "
        f"p int REFERENCES t (code) ON UPDATE {action}, v int CHECK (v >= 0)); INSERT INTO t VALUES {rows}"
    )


def outcome(db, how, options):
    """Load t.parquet by itself, as a job or in a caller's transaction. None if a cascade is refused."""
    options = options | {"max_bad_rows": -1, "allow_unmatched_fields": True}
    try:
        if how == "job":
            return run_job(db, job_file("t", **options))["t"]
        if how == "alone":
            return ybload.load("t.parquet", "t", dbname=db.uri, log_level="OFF", **options)
        with psycopg.connect(db.uri) as connection:
            connection.execute("SELECT 1")
            try:
                return ybload.load("t.parquet", "t", connection=connection, log_level="OFF", **options)
            finally:
                connection.commit()
    except ybload.DatabaseError as error:
        if UNDONE not in str(error) and "still refers to it" not in str(error):
            raise
    return None


def after_deleting(rows, keys, action):
    """The model: `rows` has each key's (p, v, note)."""
    while reached := {key for key, row in rows.items() if row[0] in keys and action == "CASCADE"} - keys:
        keys = keys | reached
    return {key: (None if p in keys else p, *rest) for key, (p, *rest) in rows.items() if key not in keys}


@pytest.mark.parametrize("seed", range(16))
def test_deletes_follow_the_model(module_db, seed):
    db, rng = module_db, random.Random(seed)
    old, action = range(1, 7), rng.choice(["CASCADE", *ACTIONS])
    parents = {key: rng.choice([None, *old]) for key in old}
    tree(db, parents, action, linked=rng.random() < 0.5, partitioned=rng.random() < 0.3)
    syncs, how = seed % 4 == 0, ["alone", "job", "connection"][seed % 3]
    gone = set(rng.sample(old, rng.randint(1, 2)))
    keys = [key for key in range(1, 9) if key not in gone and (syncs or rng.random() < 0.5)]
    staying = [key for key in old if key not in gone]
    written = {
        key: (parents.get(key) if rng.random() < 0.3 else rng.choice([None, *staying]), rng.randint(0, 1))
        for key in keys
    }
    rows = [(key, *row, 0) for key, row in written.items()]
    rows += [(key, None, None, 1) for key in gone if not syncs]
    # A refused row has the others written a few at a time.
    if seed % 5 < 2:
        rows.append((rng.choice([9, *(key for key in keys if key > 6)]), None, -1, 0))
    rng.shuffle(rows)
    source("id p v gone", rows)

    before = {key: (parent, 0, "old") for key, parent in parents.items()}
    held = {key: (*row, "old" if key in old and not syncs else None) for key, row in written.items()}
    expected = after_deleting(before | held, gone, action)
    result = outcome(db, how, {"sync": True} if syncs else CHANGES)
    assert bool(result) == (held.items() <= expected.items())
    assert by_key(db, "*") == (expected if result else before)
    if result:
        new = len(held.keys() - before.keys())
        counts = (result.rows_inserted, result.rows_updated, result.rows_deleted)
        assert counts == (new, len(held) - new, len(gone))


@pytest.mark.parametrize("seed", range(9))
def test_updates_follow_the_model(module_db, seed):
    db, rng = module_db, random.Random(seed)
    old, action = range(1, 6), rng.choice(ACTIONS)
    parents = {key: rng.choice([None, *(10 * other for other in old)]) for key in old}
    coded(db, parents, action)
    options = rng.choice([{"write_op": "upsert"}, {"write_op": "update"}, {"sync": True}])
    keys = old if "sync" in options else rng.sample(old, 3)
    recoded = {10 * key: 10 * key + 1 for key in rng.sample(keys, 2)}
    follows = {key: recoded.get(p, p) if rng.random() < 0.5 else p for key, p in parents.items()}
    held = {key: (recoded.get(10 * key, 10 * key), follows[key]) for key in keys}
    source("id code p", [(key, *row) for key, row in held.items()])

    before = {key: (10 * key, p) for key, p in parents.items()}
    expected = {
        key: (code, p if p not in recoded else recoded[p] if action == "CASCADE" else None)
        for key, (code, p) in (before | held).items()
    }
    result = outcome(db, ["alone", "job", "connection"][seed % 3], options)
    succeeds = held.items() <= expected.items()
    # The server may instead refuse the row that refers to an old code.
    if succeeds or not (result and result.bad_rows):
        assert bool(result) == succeeds
        assert by_key(db, "id, code, p") == (expected if result else before)


def test_a_new_row_is_not_lost_with_its_parent(db):
    tree(db, {1: None})
    message = refusal(db, source("id p gone", [(2, 1, 0), (1, None, 1)]), **CHANGES)
    assert "The changes to t would cascade to 1 row(s) that the sources of t have" in message
    assert stored(db) == [(1, None)]


def test_a_partition_that_is_loaded_by_its_own_name(db):
    tree(db, {1: None, 2: 1, 3: None}, partitioned=True)
    assert UNDONE in refusal(db, source("id p gone", [(1, None, 1), (2, 1, 0)]), "low", **CHANGES)
    assert UNDONE in refusal(db, source("id p", [(2, 1), (3, None)]), "low", sync=True)
    load(db, source("id p gone", [(1, None, 1), (2, 3, 0)]), "low", **CHANGES)
    assert stored(db, "id, p, note") == [(2, 3, "old"), (3, None, "old")]


def test_a_column_that_the_sources_lack_may_be_set(db):
    tree(db, {1: None, 2: 1}, "SET NULL")
    load(db, source("id v gone", [(2, 5, 0), (1, None, 1)]), **CHANGES)
    assert stored(db, "id, p, v") == [(2, None, 5)]


def test_a_row_that_is_older_than_the_table_is_held_too(db):
    tree(db, {1: None, 2: 1})
    db.run("UPDATE t SET v = 5")
    changes = source("id p v gone", [(2, None, 1, 0), (1, None, 6, 1)])
    assert UNDONE in refusal(db, changes, version_field="v", **CHANGES)


def test_a_refused_move_keeps_the_row_from_going_with_its_parent(db):
    tree(db, {1: None, 2: 1})
    changes = source("id p v gone", [(2, None, -1, 0), (1, None, 0, 1)])
    assert UNDONE in refusal(db, changes, max_bad_rows=1, **CHANGES)


def test_fixed_rows_are_guarded_when_they_are_reloaded(db):
    tree(db, {1: None, 2: 1})
    db.run("CREATE TABLE child (id int REFERENCES t); INSERT INTO child VALUES (1)")
    changes = source("id p v gone", [(3, 2, -1, 0), (1, None, 0, 1), (4, None, 0, 0)])
    run = load(db, changes, max_bad_rows=2, **CHANGES)
    db.run("DROP TABLE child; ALTER TABLE t DROP CONSTRAINT t_v_check")
    assert UNDONE in refusal(db, run.result.bad_row_file, **CHANGES)
    assert stored(db) == [(1, None), (2, 1), (4, None)]


@pytest.mark.parametrize("linked", [False, True])
def test_a_delete_still_frees_a_unique_value(db, linked):
    tree(db, {1: None, 2: 1}, linked=linked)
    db.run("UPDATE t SET v = id; ALTER TABLE t ADD UNIQUE (v)")
    assert load(db, source("id v gone", [(3, 1, 0), (1, None, 1)]), **CHANGES).numbers == (2, 1, 0, 1, 0, 0)
    load(db, source("id v", [(4, 1)]), sync=True)
    assert stored(db, "id, v") == [(4, 1)]


def test_a_parent_and_its_child_both_count_as_deleted(db):
    tree(db, {1: None, 2: None, 3: 1})
    db.run("CREATE TABLE child (id int REFERENCES t); INSERT INTO child VALUES (2)")
    run = load(db, source("id", [(1,), (2,), (3,)]), write_op="delete", max_bad_rows=1)
    assert run.numbers == (3, 0, 0, 2, 1, 0)


def test_triggers_are_not_taken_for_cascades(db):
    tree(db, {1: None, 2: 1, 3: None})
    db.run(
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
        "IF TG_OP = 'DELETE' THEN UPDATE t SET note = 'touched'; END IF; "
        "IF NEW.id = 5 THEN RETURN NULL; END IF; NEW.p := 3; RETURN NEW; END $$;"
        "CREATE TRIGGER a BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f();"
        "CREATE TRIGGER b AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION f()"
    )
    load(db, source("id p gone", [(4, 1, 0), (5, 1, 0), (1, None, 1)]), **CHANGES)
    assert stored(db) == [(3, None), (4, 3)]


def test_an_update_that_a_condition_stops_is_not_expected(db):
    coded(db, {1: None, 2: 10, 3: None})
    changes = source("id code p", [(1, 11, None), (2, 20, 30)])
    load(db, changes, write_op="update", update_condition="id = 1")
    assert stored(db) == [(1, None), (2, 11), (3, None)]


def test_an_update_does_not_reach_the_rows_of_a_file_that_a_sync_passes_over(db):
    coded(db, {1: None, 2: 10})
    db.run("ALTER TABLE t ADD day int")
    source("id code p", [(1, 10, None)], "lake/day=1/a.parquet")
    source("id code p", [(2, 20, 10)], "lake/day=2/a.parquet")
    load(db, "lake", sync=True)
    source("id code p", [(1, 11, None)], "lake/day=1/a.parquet")
    assert UNDONE in refusal(db, "lake", sync=True)
    assert stored(db) == [(1, None), (2, 10)]


def test_such_a_load_has_one_connection_and_one_transaction(db):
    tree(db, {1: None, 2: 1}, linked=True)
    changes = source("id p gone", [(2, None, 0), (1, None, 1)])
    assert "undo an earlier step" in refusal(db, changes, rows_per_transaction=1, **CHANGES)
    assert load(db, changes, connections=2, **CHANGES).connections == [1]


def test_steps_are_refused_where_a_trigger_could_change_a_key_that_cascades(db):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, p int REFERENCES t ON UPDATE CASCADE);"
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.id = -NEW.id; RETURN NEW; END';"
        "CREATE TRIGGER a BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION f(); INSERT INTO t VALUES (1)"
    )
    rows = source("id p", [(2, 1), (1, None)])
    assert "undo an earlier step" in refusal(db, rows, write_op="upsert", rows_per_transaction=1)


def test_a_cycle_that_no_cascade_can_go_round_changes_nothing(db):
    tree(db, {1: None, 2: 1}, linked=True)
    db.run(
        "ALTER TABLE link DROP CONSTRAINT link_id_fkey, ADD boss int REFERENCES t ON DELETE SET NULL;"
        "UPDATE link SET boss = 1"
    )
    load(db, source("id p gone", [(2, 1, 0), (1, None, 1)]), rows_per_transaction=1, **CHANGES)
    assert stored(db) == [(2, 1)]


def test_a_role_that_cannot_read_the_table_may_not_cascade_to_it(db):
    tree(db, {1: None, 2: 1, 3: None})
    user = role(db, "SELECT (id), INSERT, UPDATE, DELETE ON t")
    assert not try_load(db, source("id gone", [(2, 0), (3, 1)]), username=user, **CHANGES).error
    assert "needs SELECT" in refusal(db, source("id gone", [(2, 0), (1, 1)]), username=user, **CHANGES)


def test_a_cascade_behind_a_view(db):
    tree(db, {1: None, 2: 1})
    db.run("CREATE VIEW inner_view AS TABLE t; CREATE VIEW v AS SELECT id, p FROM inner_view")
    options = CHANGES | {"key_field_names": "id"}
    assert UNDONE in refusal(db, source("id p gone", [(3, 1, 0), (1, None, 1)]), "v", **options)
    load(db, source("id p gone", [(1, None, 1), (2, None, 0)]), "v", **options)
    assert stored(db, "id, p, note") == [(2, None, "old")]
