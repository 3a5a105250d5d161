"""Cascades that are hard to see: behind a view, on another server, or to a row whose key was changed."""

import pytest

import ybload
from tests.support.jobs import held, job_file, run_job
from tests.support.loading import load, parquet, refusal, role

CHANGES = {"write_op": "upsert", "delete_when": "gone", "key_field_names": "id"}
DELETE = {"write_op": "delete", "key_field_names": "id"}
UNDONE = "would cascade to"


def front(db, kind, table, **renamed):
    """Make `TABLE_front`, which stores its rows in the table, and has these names for its columns."""
    name = f"{table}_front"
    if kind == "view":
        columns = ", ".join(f"{old} AS {new}" for new, old in renamed.items())
        return db.run(f"CREATE VIEW {name} AS SELECT {columns} FROM {table}")
    db.run(
        "CREATE EXTENSION IF NOT EXISTS postgres_fdw; CREATE SERVER IF NOT EXISTS s FOREIGN DATA WRAPPER "
        f"postgres_fdw OPTIONS (host '127.0.0.1', port '{db.server.port}', dbname '{db.name}');"
        "CREATE USER MAPPING IF NOT EXISTS FOR CURRENT_USER SERVER s"
    )
    columns = ", ".join(f"{new} int OPTIONS (column_name '{old}')" for new, old in renamed.items())
    return db.run(f"CREATE FOREIGN TABLE {name} ({columns}) SERVER s OPTIONS (table_name '{table}')")


def family(db, kind, action):
    db.run(
        "CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1), (2), (3);"
        f"CREATE TABLE child (id int PRIMARY KEY, p int REFERENCES parent ON DELETE {action});"
        "INSERT INTO child VALUES (1, 1)"
    )
    front(db, kind, "parent", id="id")
    front(db, kind, "child", id="id", owner="p")


def tree(db, action):
    db.run(
        f"CREATE TABLE t (id int PRIMARY KEY, p int REFERENCES t ON DELETE {action});"
        "INSERT INTO t VALUES (1, NULL), (2, 1), (3, NULL)"
    )


def trigger(db, when, body):
    db.run(
        f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$;"
        f"CREATE TRIGGER f {when} ON t FOR EACH ROW EXECUTE FUNCTION f()"
    )


@pytest.mark.parametrize("kind", ["view", "foreign"])
@pytest.mark.parametrize(
    ("action", "operation", "row"),
    [
        ("CASCADE", "insert", 2),
        ("SET NULL", "insert", 2),
        ("SET NULL", "insert-new", 1),
        ("CASCADE", "upsert", 1),
    ],
)
def test_a_job_protects_the_rows(db, kind, action, operation, row):
    family(db, kind, action)
    before = held(db, ["parent", "child"])
    child = {} if operation == "insert" else {"write_op": operation, "key_field_names": "id"}
    path = job_file({"child_front": child, "parent_front": DELETE})
    parquet("child_front.parquet", {"id": [row], "owner": [1]})
    parquet("parent_front.parquet", {"id": [1]})
    with pytest.raises(ybload.DatabaseError, match=UNDONE):
        run_job(db, path)
    assert held(db, before) == before
    parquet("parent_front.parquet", {"id": [3]})
    run_job(db, path)
    assert (row, 1) in db.rows("TABLE child")


def test_old_rows_behind_a_view_go_with_their_parent(db):
    family(db, "view", "CASCADE")
    parquet("child_front.parquet", {"id": [2], "owner": [2]})
    parquet("parent.parquet", {"id": [1]})
    path = job_file({"child_front": {}, "parent": DELETE})
    with pytest.raises(ybload.DatabaseError, match="needs SELECT"):
        run_job(db, path, username=role(db, "ALL ON parent, child_front"))
    run_job(db, path)
    assert db.rows("TABLE child") == [(2, 2)]


@pytest.mark.parametrize(
    ("kind", "parent", "child"),
    [
        ("view", "parent_front", "child"),
        ("view", "parent", "child_front"),
        ("foreign", "parent_front", "child_front"),
    ],
)
def test_a_row_moves_before_its_parent_goes(db, kind, parent, child):
    family(db, kind, "CASCADE")
    parquet(f"{parent}.parquet", {"id": [1], "gone": [True]})
    parquet(f"{child}.parquet", {"id": [1], "p" if child == "child" else "owner": [2]})
    run_job(db, job_file({parent: CHANGES, child: {"write_op": "update", "key_field_names": "id"}}))
    assert held(db, ["parent", "child"]) == {"parent": [(2,), (3,)], "child": [(1, 2)]}


@pytest.mark.parametrize("kind", ["view", "foreign"])
@pytest.mark.parametrize("action", ["CASCADE", "SET NULL"])
def test_a_single_load_protects_the_rows(db, kind, action):
    tree(db, action)
    front(db, kind, "t", id="id", boss="p")
    changes = parquet("t.parquet", {"id": [2, 1], "boss": [1, None], "gone": [False, True]})
    assert "would cascade" in refusal(db, changes, "t_front", **CHANGES)
    changes = parquet("t.parquet", {"id": [4, 1], "boss": [3, None], "gone": [False, True]})
    load(db, changes, "t_front", **CHANGES)
    assert held(db, "t") == {"t": [(2, None)] * (action == "SET NULL") + [(3, None), (4, 3)]}


def test_an_update_of_a_renamed_column(db):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, code int UNIQUE, p int REFERENCES t (code) ON UPDATE CASCADE);"
        "INSERT INTO t VALUES (1, 10, NULL), (2, 20, 10)"
    )
    front(db, "view", "t", id="id", label="code", boss="p")
    options = {"write_op": "upsert", "key_field_names": "id"}
    rows = {"id": [1, 2], "label": [11, 20]}
    assert "would cascade" in refusal(
        db, parquet("t.parquet", rows | {"boss": [None, 10]}), "t_front", **options
    )
    load(db, parquet("t.parquet", rows), "t_front", **options)
    assert held(db, "t") == {"t": [(1, 11, None), (2, 20, 11)]}


@pytest.mark.parametrize("kind", [None, "view", "foreign"])
def test_a_row_whose_key_a_trigger_changes(db, kind):
    tree(db, "CASCADE")
    trigger(db, "BEFORE INSERT", "NEW.id := NEW.id + 100")
    if kind:
        front(db, kind, "t", id="id", p="p")
    table = "t_front" if kind else "t"
    changes = parquet("t.parquet", {"id": [4, 2], "p": [2, None], "gone": [False, True]})
    assert "cascade to" in refusal(db, changes, table, **CHANGES)
    changes = parquet("t.parquet", {"id": [4, 2], "p": [3, None], "gone": [False, True]})
    load(db, changes, table, **CHANGES)
    assert held(db, "t") == {"t": [(1, None), (3, None), (104, 3)]}


def test_a_row_that_a_trigger_has_touched_may_be_deleted(db):
    tree(db, "CASCADE")
    trigger(db, "BEFORE INSERT", "NEW.id := NEW.id + 100; UPDATE t SET p = p WHERE id = 1")
    load(db, parquet("t.parquet", {"id": [4, 1], "p": [3, None], "gone": [False, True]}), **CHANGES)
    assert held(db, "t") == {"t": [(3, None), (104, 3)]}


def test_a_load_into_a_view_makes_the_next_sync_of_a_child_read_again(db):
    family(db, "view", "CASCADE")
    source = parquet("child.parquet", {"id": [1], "p": [1]})
    load(db, source, "child", sync=True)
    load(db, parquet("parent.parquet", {"id": [1]}), "parent_front", history=True, **DELETE)
    db.run("INSERT INTO parent VALUES (1)")
    load(db, source, "child", sync=True)
    assert db.rows("TABLE child") == [(1, 1)]


def test_a_sync_does_not_choose_among_duplicates_that_are_referred_to(db):
    family(db, "view", "CASCADE")
    db.run("ALTER TABLE parent ADD name int DEFAULT 7; INSERT INTO child VALUES (2, 2)")
    source = parquet("parent.parquet", {"id": [2], "name": [7]})
    assert "--key-field-names id" in refusal(db, source, "parent", sync=True, key_field_names="name")
    assert held(db, ["child"]) == {"child": [(1, 1), (2, 2)]}


def test_a_duplicate_does_not_take_a_row_that_a_job_would_move(db):
    family(db, "view", "CASCADE")
    db.run("ALTER TABLE parent ADD name int; UPDATE parent SET name = greatest(id, 2)")
    parquet("parent.parquet", {"id": [2, 3], "name": [2, 3]})
    parquet("child.parquet", {"id": [1], "p": [2]})
    path = job_file({"parent": {"sync": True, "key_field_names": "name"}, "child": {"write_op": "update"}})
    with pytest.raises(ybload.DatabaseError, match="Several rows of parent have name = 2"):
        run_job(db, path)
    assert db.rows("TABLE child") == [(1, 1)]


def test_an_update_whose_trigger_changes_the_key(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, p int REFERENCES t ON UPDATE SET NULL)")
    db.run("INSERT INTO t VALUES (1, NULL), (2, 1), (3, NULL)")
    trigger(db, "BEFORE UPDATE", "IF NEW.id = 1 THEN NEW.id := 101; END IF")
    assert UNDONE in refusal(db, parquet("t.parquet", {"id": [2, 1], "p": [1, 3]}), write_op="upsert")
    load(db, parquet("t.parquet", {"id": [2, 4], "p": [3, 2]}), write_op="upsert")
    assert held(db, "t") == {"t": [(1, None), (2, 3), (3, None), (4, 2)]}


@pytest.mark.parametrize("sharing", ["VIEW v AS TABLE t", "TABLE v () INHERITS (t)"])
def test_two_tables_of_a_job_that_share_rows(db, sharing):
    db.run(f"CREATE TABLE t (id int PRIMARY KEY); CREATE {sharing}")
    parquet("t.parquet", {"id": [1]})
    parquet("v.parquet", {"id": [2]})
    with pytest.raises(ybload.DatabaseError, match=UNDONE):
        run_job(db, job_file({"v": {}, "t": {"sync": True}}))
    run_job(db, job_file({"v": {}, "t": {"write_op": "upsert"}}))
    assert held(db, "t") == {"t": [(1,), (2,)]}
