"""A new row that takes a unique value of a parent whose deletion waits for its children."""

import random

import pytest

import ybload
from tests.support.jobs import held, job_file, run_job
from tests.support.loading import load, parquet

BOTH = ["orders", "customers"]
OLD_ORDERS = [(1, 7), (2, 7), (3, 8)]
NEW_ORDERS = [(2, 9), (3, 8), (4, 9)]
NOTHING = "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN {}; END';"


def shop(db, column, values, more=""):
    """Customer 7 leaves, and 9 comes with its value. One of its orders goes, and the other moves."""
    db.run(
        f"CREATE TABLE customers (id int PRIMARY KEY, v {column}); {more};"
        "CREATE TABLE orders (id int PRIMARY KEY, customer int NOT NULL REFERENCES customers)"
    )
    db.run("INSERT INTO customers VALUES (7, %s), (8, %s)", values)
    db.run(f"INSERT INTO orders VALUES {', '.join(map(str, OLD_ORDERS))}")
    write("customers", "id v", [(8, values[1]), (9, values[0])])
    write("orders", "id customer", NEW_ORDERS)
    return held(db, BOTH)


def write(table, columns, rows):
    parquet(f"{table}.parquet", dict(zip(columns.split(), map(list, zip(*rows, strict=True)), strict=True)))


@pytest.mark.parametrize(
    ("column", "values", "more"),
    [
        ("text UNIQUE", "xy", ""),
        ("varchar(20) NOT NULL UNIQUE CHECK (v LIKE '%_' AND v = lower(v))", "xy", ""),
        ("text NOT NULL CHECK (v LIKE '%@%')", ["x@a", "y@a"], "CREATE UNIQUE INDEX ON customers (lower(v))"),
        ("int NOT NULL UNIQUE DEFERRABLE INITIALLY DEFERRED", "12", ""),
        ("uuid NOT NULL UNIQUE", ["a" * 32, "b" * 32], ""),
        ("timestamp NOT NULL UNIQUE", ["2020-01-01", "2020-01-02"], ""),
        ("int4range, EXCLUDE USING gist (v WITH &&)", ["[1,2)", "[2,3)"], ""),
        (
            "text NOT NULL UNIQUE",
            "xy",
            NOTHING.format("NULL")
            + "CREATE TRIGGER t BEFORE UPDATE ON customers FOR ROW EXECUTE FUNCTION f()",
        ),
    ],
)
def test_new_parent_takes_the_value(db, column, values, more):
    (_, first), (_, second) = shop(db, column, list(values), more)["customers"]
    result = run_job(db, job_file(BOTH, sync=True))["customers"]
    assert held(db, BOTH) == {"customers": [(8, second), (9, first)], "orders": NEW_ORDERS}
    assert (result.rows_inserted, result.rows_deleted, result.rows_updated) == (1, 1, 1)


def test_change_file(db):
    shop(db, "text NOT NULL UNIQUE", ["x", "y"])
    write("customers", "id v gone", [(9, "x", False), (7, None, True), (10, "y", False)])
    changes = {"write_op": "upsert", "delete_when": "gone", "max_bad_rows": 1}
    result = run_job(db, job_file({"orders": {"sync": True}, "customers": changes}))["customers"]
    assert held(db, BOTH) == {"customers": [(8, "y"), (9, "x")], "orders": NEW_ORDERS}
    assert (result.rows_inserted, result.rows_deleted, result.bad_rows) == (1, 1, 1)


@pytest.mark.parametrize(
    ("column", "more", "cause"),
    [
        ("text NOT NULL UNIQUE CHECK (v IN ('x', 'y'))", "", "no other value"),
        ("text UNIQUE", "CREATE PUBLICATION p FOR TABLE customers", "logical replication"),
        (
            "text UNIQUE",
            NOTHING.format("OLD") + "CREATE TRIGGER t AFTER DELETE ON customers FOR ROW EXECUTE FUNCTION f()",
            "a trigger",
        ),
    ],
)
def test_job_fails_if_the_old_row_must_keep_the_value(db, column, more, cause):
    before = shop(db, column, ["x", "y"], more)
    for allowed in (0, 9):
        with pytest.raises(ybload.DatabaseError, match=r"to be deleted.*\(v\)=\(x\)") as caught:
            run_job(db, job_file(BOTH, sync=True, max_bad_rows=allowed))
        assert cause in caught.value.details[0]
        assert held(db, BOTH) == before
    # A value that a staying row holds still makes a bad row.
    write("customers", "id v", [(8, "y"), (9, "y")])
    write("orders", "id customer", [(3, 8)])
    assert run_job(db, job_file(BOTH, sync=True, max_bad_rows=1))["customers"].bad_rows == 1
    assert held(db, BOTH) == {"customers": [(8, "y")], "orders": [(3, 8)]}


def test_changing_a_value_that_is_referred_to_makes_no_bad_row(db):
    before = shop(db, "text UNIQUE", ["x", "y"])
    path = job_file({"orders": {}, "customers": {"key_field_names": "v"}}, sync=True, max_bad_rows=9)
    with pytest.raises(ybload.DatabaseError, match="still refers to"):
        run_job(db, path)
    assert held(db, BOTH) == before
    db.run(
        "ALTER TABLE orders DROP CONSTRAINT orders_customer_fkey,"
        "ADD FOREIGN KEY (customer) REFERENCES customers ON UPDATE CASCADE"
    )
    run_job(db, path)
    assert held(db, BOTH) == {"customers": [(8, "y"), (9, "x")], "orders": NEW_ORDERS}


def test_only_the_scopes_rows_are_deleted_even_those_without_a_key(db):
    db.run(
        "CREATE TABLE customers (id int PRIMARY KEY, code int, day int, v text UNIQUE);"
        "CREATE TABLE orders (id int PRIMARY KEY, customer int REFERENCES customers);"
        "INSERT INTO customers VALUES (1, 5, 1, 'a'), (2, NULL, 1, 'b'), (3, 5, 2, 'c'), (4, NULL, 2, 'd');"
        "INSERT INTO orders VALUES (1, 1), (2, 2)"
    )
    parquet("lake/day=1/a.parquet", {"id": [9], "code": [6], "v": ["b"]})
    write("orders", "id customer", [(1, 9)])
    run_job(
        db,
        job_file({"orders": {}, "customers": {"source": "lake/day=1", "key_field_names": "code"}}, sync=True),
    )
    assert db.rows("SELECT id, v FROM customers ORDER BY 1") == [(3, "c"), (4, "d"), (9, "b")]


@pytest.mark.parametrize("as_job", [False, True])
def test_any_two_valid_states(db, as_job):
    db.run(
        "CREATE TABLE customers (id int PRIMARY KEY, v int NOT NULL UNIQUE DEFERRABLE,"
        "boss int REFERENCES customers);"
        "CREATE TABLE orders (id int PRIMARY KEY, customer int NOT NULL REFERENCES customers)"
    )
    pick = random.Random(as_job)
    for _ in range(6):
        ids = pick.sample(range(12), 7)
        values = pick.sample(range(9), 7)
        customers = [(id, values[n], pick.choice(ids[: n + 1])) for n, id in enumerate(ids)]
        orders = [(id, pick.choice(ids)) for id in pick.sample(range(12), 8)] * as_job
        write("customers", "id v boss", pick.sample(customers, 7))
        if as_job:
            write("orders", "id customer", orders)
            run_job(db, job_file(BOTH, sync=True, full=True))
        else:
            load(db, "customers.parquet", "customers", sync=True, full=True)
        assert held(db, BOTH) == {"customers": sorted(customers), "orders": sorted(orders)}


def test_a_new_row_waits_for_a_chain_of_values_despite_a_bad_row(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v int UNIQUE); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)")
    write("t", "id v", [(4, 1), (1, 2), (2, 9), (5, 3)])
    assert load(db, "t.parquet", write_op="upsert", max_bad_rows=9).bad == [4]
    assert held(db, "t") == {"t": [(1, 2), (2, 9), (3, 3), (4, 1)]}


@pytest.mark.parametrize("unique", ["UNIQUE", "UNIQUE DEFERRABLE"])
@pytest.mark.parametrize(
    "rows", [[(3, 1, 4), (4, 4, 3), (2, 2, 3)], [(4, 2, 3), (2, 5, 3), (3, 1, None)], [(2, 1, 3), (3, 2, 2)]]
)
def test_rows_that_wait_both_for_a_parent_and_for_a_value(db, unique, rows):
    db.run(
        f"CREATE TABLE t (id int PRIMARY KEY, v int {unique}, boss int REFERENCES t);"
        "CREATE TABLE orders (id int PRIMARY KEY, t int REFERENCES t);"
        "INSERT INTO t VALUES (1, 1, NULL), (2, 2, 1); INSERT INTO orders VALUES (1, 1)"
    )
    write("t", "id v boss gone", [*((*row, False) for row in rows), (1, None, None, True)])
    write("orders", "id t", [(1, 2)])
    run_job(db, job_file({"t": {"write_op": "upsert", "delete_when": "gone"}, "orders": {"sync": True}}))
    assert held(db, "t") == {"t": sorted(rows)}


@pytest.mark.parametrize("when", ["AFTER DELETE", "BEFORE UPDATE"])
def test_a_childs_trigger_sees_no_made_up_value(db, when):
    shop(db, "text NOT NULL UNIQUE CHECK (v <> 'bad')", ["x", "y"])
    db.run(
        "CREATE TABLE archive (v text); CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN INSERT INTO archive SELECT v FROM customers WHERE id = OLD.customer; RETURN NEW; END';"
        f"CREATE TRIGGER t {when} ON orders FOR ROW EXECUTE FUNCTION f()"
    )
    path = job_file(BOTH, sync=True, max_bad_rows=1)
    with pytest.raises(ybload.DatabaseError, match="a trigger or a rule would see"):
        run_job(db, path)
    write("customers", "id v", [(8, "y"), (9, "z"), (10, "bad")])
    run_job(db, path)
    assert db.rows("TABLE archive") == [("x",)]


@pytest.mark.parametrize(
    ("options", "trigger"),
    [
        ({"before_sql": "INSERT INTO notes SELECT id, v FROM customers"}, False),
        ({"set": "v = (SELECT v FROM customers WHERE id = 7)"}, False),
        ({}, True),
    ],
)
def test_a_later_table_stores_no_made_up_value(db, options, trigger):
    before = shop(db, "text NOT NULL UNIQUE", ["x", "y"], "CREATE TABLE notes (id int, v text)")
    if trigger:
        db.run(
            "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS "
            "'BEGIN NEW.v = (SELECT v FROM customers WHERE id = NEW.id); RETURN NEW; END';"
            "CREATE TRIGGER t BEFORE INSERT ON notes FOR ROW EXECUTE FUNCTION f()"
        )
    write("notes", "id", [(7,)])
    synced = {name: {"sync": True} for name in BOTH}
    with pytest.raises(ybload.DatabaseError, match="a trigger" if trigger else "a later table's options"):
        run_job(db, job_file({**synced, "notes": options}))
    assert (held(db, BOTH), db.rows("TABLE notes")) == (before, [])
