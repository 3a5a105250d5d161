"""A foreign key's action must not undo what a job has loaded."""

import pytest

import ybload
from tests.support.jobs import held, job_file, run_job
from tests.support.loading import parquet

DELETING = {
    "delete": ({"write_op": "delete"}, {"id": [1]}),
    "sync": ({"sync": True}, {"id": [2]}),
    "delete_when": ({"write_op": "upsert", "delete_when": "gone"}, {"id": [1], "gone": [True]}),
}


def schema(db, action, *, between):
    """Make a parent and a child, which refers to it directly or through a table that no job names."""
    db.run("CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1), (2)")
    if between:
        db.run("CREATE TABLE link (id int PRIMARY KEY REFERENCES parent ON DELETE CASCADE)")
        db.run("INSERT INTO link TABLE parent")
    key = f"REFERENCES {'link' if between else 'parent'} ON DELETE {action}"
    db.run(f"CREATE TABLE child (id int PRIMARY KEY, parent int {key}); INSERT INTO child VALUES (1, 1)")


@pytest.mark.parametrize(
    ("deleting", "between", "action", "child", "row"),
    [
        ("delete", False, "CASCADE", {}, 2),
        ("delete", False, "SET NULL", {"sync": True}, 1),
        ("delete", True, "CASCADE", {"write_op": "upsert"}, 1),
        ("sync", True, "CASCADE", {"sync": True}, 1),
        ("sync", True, "SET NULL", {}, 2),
        ("sync", False, "SET NULL", {"write_op": "update"}, 1),
        ("delete_when", False, "CASCADE", {"write_op": "upsert"}, 1),
        ("delete_when", True, "CASCADE", {}, 2),
    ],
)
def test_only_rows_that_the_sources_lack_may_be_reached(db, deleting, between, action, child, row):
    schema(db, action, between=between)
    before = held(db, ["parent", "child"])
    options, rows = DELETING[deleting]
    parquet("parent.parquet", rows)
    path = job_file({"child": child, "parent": options})
    parquet("child.parquet", {"id": [row], "parent": [1]})
    with pytest.raises(ybload.DatabaseError, match=r"parent would cascade to 1 row.* of child"):
        run_job(db, path)
    assert held(db, before) == before

    parquet("child.parquet", {"id": [row], "parent": [2]})
    run_job(db, path)
    old = [(1, None)] if row == 2 and action == "SET NULL" else []
    assert held(db, before) == {"parent": [(2,)], "child": [*old, (row, 2)]}


@pytest.mark.parametrize("deleting", ["sync", "delete_when"])
def test_a_row_moves_before_a_cascade_through_another_table(db, deleting):
    schema(db, "CASCADE", between=True)
    db.run("ALTER TABLE child ADD note text; UPDATE child SET note = 'kept'")
    options, rows = DELETING[deleting]
    parquet("parent.parquet", rows)
    parquet("child.parquet", {"id": [1], "parent": [2]})
    run_job(db, job_file({"parent": options, "child": {"write_op": "upsert"}}))
    assert held(db, ["link", "child"]) == {"link": [(2,)], "child": [(1, 2, "kept")]}


def test_updates(db):
    db.run(
        "CREATE TABLE parent (id int PRIMARY KEY, code int UNIQUE); INSERT INTO parent VALUES (1, 1);"
        "CREATE TABLE link (code int UNIQUE REFERENCES parent (code) ON UPDATE CASCADE);"
        "CREATE TABLE child (id int PRIMARY KEY, code int REFERENCES link (code) ON UPDATE CASCADE);"
        "INSERT INTO link VALUES (1)"
    )
    tables = {"child": {"sync": True}, "parent": {"write_op": "upsert"}}
    parquet("child.parquet", {"id": [1], "code": [1]})
    parquet("parent.parquet", {"id": [1], "code": [1]})
    run_job(db, job_file(tables))
    parquet("parent.parquet", {"id": [1], "code": [2]})
    with pytest.raises(ybload.DatabaseError, match="would cascade"):
        run_job(db, job_file(tables))
    # In this order, the child's sync must not trust what it found last time.
    with pytest.raises(ybload.YbloadError, match="bad row"):
        run_job(db, job_file(dict(reversed(tables.items()))))
    assert db.rows("TABLE child") == [(1, 1)]


def test_a_table_that_refers_to_itself(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, boss int REFERENCES t ON DELETE CASCADE)")
    db.run("INSERT INTO t VALUES (1, NULL), (2, 1), (3, NULL)")
    path = job_file("t", write_op="upsert", delete_when="gone")
    parquet("t.parquet", {"id": [4, 1], "boss": [2, None], "gone": [False, True]})
    with pytest.raises(ybload.DatabaseError, match="would cascade"):
        run_job(db, path)
    parquet("t.parquet", {"id": [4, 1], "boss": [3, None], "gone": [False, True]})
    run_job(db, path)
    assert held(db, "t") == {"t": [(3, None), (4, 3)]}


@pytest.mark.parametrize("child", [{"write_op": "upsert"}, {"write_op": "insert-new"}])
@pytest.mark.parametrize("key", ["id, parent", "id"])
def test_a_row_that_the_table_has_already_is_protected(db, child, key):
    schema(db, "CASCADE" if "parent" in key else "SET NULL", between=False)
    db.run(f"ALTER TABLE child DROP CONSTRAINT child_pkey, ADD PRIMARY KEY ({key})")
    db.run("INSERT INTO child VALUES (2, 2)")
    before = held(db, ["parent", "child"])
    path = job_file({"child": child | {"max_bad_rows": 1}, "parent": {"write_op": "delete"}})
    parquet("parent.parquet", {"id": [1]})
    parquet("child.parquet", {"id": [1, 3], "parent": [1, 9]})
    with pytest.raises(ybload.DatabaseError, match=r"parent would cascade to 1 row.* of child"):
        run_job(db, path)
    assert held(db, before) == before
    parquet("child.parquet", {"id": [2], "parent": [2]})
    assert run_job(db, path)["child"].rows_unchanged == (child == {"write_op": "upsert"} and key == "id")
    assert held(db, before)["parent"] == [(2,)]


def test_only_the_older_rows_with_a_key_wait_and_go(db):
    schema(db, "CASCADE", between=False)
    db.run("ALTER TABLE parent ADD name int DEFAULT 1, ADD v int; UPDATE parent SET v = 9 WHERE id = 2")
    parquet("parent.parquet", {"id": [1], "name": [1], "v": [5], "gone": [True]})
    parquet("child.parquet", {"id": [1], "parent": [2]})
    parent = {"write_op": "upsert", "delete_when": "gone", "key_field_names": "name", "version_field": "v"}
    run_job(db, job_file({"parent": parent, "child": {"write_op": "update"}}))
    assert held(db, ["parent", "child"]) == {"parent": [(2, 1, 9)], "child": [(1, 2)]}


def test_a_parent_with_no_unique_key_waits_for_its_children(db):
    schema(db, "CASCADE", between=False)
    db.run("ALTER TABLE parent ADD name int; UPDATE parent SET name = id")
    parquet("parent.parquet", {"id": [1], "name": [1], "gone": [True]})
    parquet("child.parquet", {"id": [1], "parent": [2]})
    parent = {"write_op": "upsert", "delete_when": "gone", "key_field_names": "name"}
    run_job(db, job_file({"parent": parent, "child": {"write_op": "update"}}))
    assert held(db, ["parent", "child"]) == {"parent": [(2, 2)], "child": [(1, 2)]}
