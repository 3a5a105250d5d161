"""Inserts into every kind of table, with rows that only the server can refuse."""

from datetime import timedelta

import pyarrow as pa
import pytest

from tests.support.database import Database
from tests.support.loading import load, parquet, refusal, role, stream, try_load
from ybload.loader.write import copier


@pytest.fixture(params=["file", "stream"])
def source(request):
    if request.param == "file":
        return lambda columns: parquet("in.parquet", columns, row_group_size=3)
    return lambda columns: stream(columns, 3)


@pytest.mark.parametrize("deferral", ["", "DEFERRABLE INITIALLY DEFERRED"])
def test_faults_of_both_sides_in_one_batch(db, source, deferral):
    db.run(f"""CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1);
        CREATE TABLE t (id int2 UNIQUE {deferral}, p int REFERENCES parent {deferral},
          c int CHECK (c > 0))""")
    rows = {"id": [1, 99999, 3, 1, 5, 6, 7], "p": [1, 1, 2, 1, 1, 1, None], "c": [1, 1, 1, 2, -1, 1, 1]}
    run = load(db, source(rows), max_bad_rows=4)
    assert run.bad == [2, 3, 4, 5]
    assert db.rows("TABLE t") == [(1, 1, 1), (6, 1, 1), (7, None, 1)]

    db.run("TRUNCATE t; INSERT INTO parent VALUES (2)")
    db.run("ALTER TABLE t ALTER id TYPE int, DROP CONSTRAINT t_c_check")
    load(db, run.result.bad_row_file)
    assert db.rows("TABLE t") == [(99999, 1, 1), (3, 2, 1), (1, 1, 2), (5, 1, -1)]


def test_a_late_refusal_undoes_only_its_savepoint(db, source, monkeypatch):
    monkeypatch.setattr("ybload.loader.pipeline.scheduler.BATCH_BYTES", 30)
    monkeypatch.setattr(copier, "FIRST_SAVEPOINT_BYTES", 100)
    db.run("CREATE TABLE t (a int CHECK (a NOT IN (70, 90)))")
    values = [2**40 if n == 69 else n for n in range(1, 101)]
    assert load(db, source({"a": values}), max_bad_rows=-1).bad == [69, 70, 90]
    assert db.value("SELECT array_agg(a) FROM t") == [n for n in range(1, 101) if n not in (69, 70, 90)]


def test_by_default_a_bad_row_rolls_back_and_up_to_100_are_shown(db):
    db.run("CREATE TABLE t (a int CHECK (a % 2 = 1))")
    run = try_load(db, parquet("in.parquet", {"a": range(1, 1001)}))
    assert "--max-bad-rows" in str(run.error)
    assert run.bad == list(range(2, 202, 2))
    assert db.value("SELECT count(*) FROM t") == 0
    assert "rolled back" in refusal(db, run.events[-1]["bad_row_file"])


@pytest.mark.parametrize(
    ("limits", "passes"),
    [
        ({"max_bad_rows": 2}, True),
        ({"max_bad_rows": 1}, False),
        ({"max_bad_ratio": 0.2}, True),
        ({"max_bad_ratio": 0.19}, False),
        ({"max_bad_ratio": 0.5, "max_bad_rows": 1}, False),
    ],
)
def test_the_limits(db, limits, passes):
    db.run("CREATE TABLE t (a int NOT NULL)")
    run = try_load(db, pa.table({"a": [None, None, *range(8)]}), **limits)
    assert (run.error is None, db.value("SELECT count(*) FROM t")) == (passes, 8 * passes)


def test_only_bad_rows_always_fail(db):
    db.run("CREATE TABLE t (a int NOT NULL)")
    assert "All 2 row(s) are bad" in refusal(db, pa.table({"a": ["x", None]}), max_bad_rows=-1)


def test_a_partitioned_table(db, source):
    db.run("""CREATE TABLE t (a int) PARTITION BY RANGE (a);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
        CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20)""")
    assert load(db, source({"a": [1, 15, 25, 2]}), max_bad_rows=1).bad == [3]
    assert (db.rows("TABLE low"), db.rows("TABLE high")) == ([(1,), (2,)], [(15,)])


def test_triggers_fill_drop_and_refuse_rows(db, source):
    db.run("""CREATE TABLE t (a int, b int NOT NULL);
        CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
          RAISE NOTICE 'row %', NEW.a;
          IF NEW.a = 2 THEN RETURN NULL; END IF;
          IF NEW.a = 3 THEN RAISE 'no threes'; END IF;
          IF NEW.a = 4 THEN RAISE 'no fours' USING ERRCODE = 'U0004'; END IF;
          NEW.b = NEW.a * 10; RETURN NEW; END $$;
        CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()""")
    run = load(db, source({"a": [1, 2, 3, 4, 5]}), max_bad_rows=2)
    assert (run.numbers, run.bad) == ((5, 2, 0, 0, 2, 1), [3, 4])
    assert db.rows("TABLE t") == [(1, 10), (5, 50)]


def test_a_failure_that_is_no_fault_of_the_data_fails_the_load(db):
    db.run("""CREATE TABLE t (a int);
        CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
          IF NEW.a = 2 THEN RAISE 'no room' USING ERRCODE = 'disk_full'; END IF; RETURN NEW; END $$;
        CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()""")
    assert "no room" in refusal(db, pa.table({"a": [1, 2]}), max_bad_rows=-1)
    assert db.rows("TABLE t") == []


def test_row_level_security_applies(db, source):
    db.run("""CREATE TABLE t (a int); ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE POLICY small ON t WITH CHECK (a < 10)""")
    run = load(db, source({"a": [1, 20, 3, 4]}), username=role(db, "INSERT ON t"), max_bad_rows=1)
    assert (run.bad, db.rows("TABLE t")) == ([2], [(1,), (3,), (4,)])


@pytest.mark.parametrize("grant", ["INSERT", "INSERT (a)"])
def test_insert_is_all_the_privilege_needed(db, grant):
    db.run("CREATE TABLE t (a int UNIQUE, b int)")
    run = load(
        db, pa.table({"a": [1, 1, 2]}), username=role(db, f"{grant} ON t"), max_bad_rows=1, connections=2
    )
    assert (run.bad, db.value("SELECT count(*) FROM t")) == ([2], 2)


def test_a_view_is_loaded_through_insert(db):
    db.run("CREATE TABLE base (a int); CREATE VIEW t AS SELECT * FROM base WHERE a > 0 WITH CHECK OPTION")
    assert load(db, pa.table({"a": [1, -1]}), max_bad_rows=1).bad == [2]
    assert db.rows("TABLE base") == [(1,)]


def test_children_ahead_of_their_parents(db, source):
    db.run("CREATE TABLE t (id int PRIMARY KEY, parent int REFERENCES t, c int CHECK (c > 0))")
    rows = {"id": [1, 2, 3, 4, 5, 6, 7], "parent": [2, 6, 99, 5, None, 7, None], "c": [1, 1, 1, 1, 0, 1, 1]}
    assert load(db, source(rows), max_bad_rows=-1).bad == [3, 4, 5]
    assert db.value("SELECT array_agg(id ORDER BY id) FROM t") == [1, 2, 6, 7]


def test_types_that_only_the_server_can_parse(db, source):
    db.run("CREATE TYPE pair AS (x int, y text); CREATE TABLE t (r int4range, q tsquery, p pair, i interval)")
    rows = {"r": ["[1,3]", "[3,1]", None, None], "q": ["a & b", None, "a & & b", None]}
    rows |= {"p": ["(1,x)", None, None, "(x,1)"], "i": ["1 day", None, None, None]}
    assert load(db, source(rows), max_bad_rows=3).bad == [2, 3, 4]
    assert db.rows("SELECT r::text, q::text, p::text, i FROM t") == [
        ("[1,4)", "'a' & 'b'", "(1,x)", timedelta(1))
    ]


def test_a_database_in_another_encoding(server):
    server.run("CREATE DATABASE western ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    db = Database(server, "western")
    db.run("CREATE TABLE t (a varchar(3))")
    assert load(db, pa.table({"a": ["été", "日本"]}), max_bad_rows=1).bad == [2]
    assert db.rows("TABLE t") == [("été",)]
    db.close()


@pytest.mark.parametrize("column", ["serial", "int GENERATED ALWAYS AS IDENTITY"])
@pytest.mark.parametrize("options", [{}, {"write_op": "upsert"}, {"set": "id = id + 0"}])
def test_a_sequence_moves_past_explicit_ids_and_never_back(db, column, options):
    db.run(f"CREATE TABLE t (id {column} PRIMARY KEY, a int)")
    load(db, pa.table({"id": [70, 5], "a": [1, 2]}), **options)
    assert db.value("INSERT INTO t DEFAULT VALUES RETURNING id") == 71
    load(db, pa.table({"id": [6], "a": [1]}), **options)
    assert db.value("INSERT INTO t DEFAULT VALUES RETURNING id") == 72


def test_a_role_that_may_not_move_the_sequence_is_told_the_statement(db):
    db.run("CREATE TABLE t (id serial)")
    [warning] = load(db, pa.table({"id": [9]}), username=role(db, "INSERT ON t")).told("sequence")
    db.run(warning.partition("runs: ")[2])
    assert db.value("INSERT INTO t DEFAULT VALUES RETURNING id") == 10


def test_set_computes_columns_and_its_failures_are_bad_rows(db, source):
    db.run("CREATE TABLE t (name text, share numeric, tag text)")
    expressions = ["share = 100 / Parts -- of the whole", "name = upper(name)", "tag = '50% off'"]
    run = load(db, source({"name": ["a", "b", "c"], "Parts": [4, 0, 5]}), set=expressions, max_bad_rows=1)
    assert run.bad == [2]
    assert db.rows("TABLE t") == [("A", 25, "50% off"), ("C", 20, "50% off")]
    assert "--set" in refusal(db, run.result.bad_row_file, code=2)
    assert "division by zero" in "".join(
        try_load(db, run.result.bad_row_file, set=expressions).told("bad_row")
    )
    assert "nonesuch" in refusal(db, source({"name": ["a"]}), set="share = nonesuch")


def test_a_dry_run_reports_and_changes_nothing(db):
    db.run("CREATE TABLE t (a int2)")
    data = pa.table({"a": [1, 2**20]})
    run = load(db, data, dryrun=True, max_bad_rows=1, history=True, truncate_before_insert=True)
    assert (run.numbers, run.bad) == ((2, 0, 0, 0, 1, 0), [2])
    assert "BULK LOAD" not in run.told("succeeded")[0]
    assert "--max-bad-rows" in refusal(db, data, dryrun=True)
    load(db, data, "u", dryrun=True, create_table=True)
    assert db.rows("SELECT count(*), to_regclass('u'), to_regnamespace('ybload') FROM t") == [(0, None, None)]


def test_bad_rows_go_beside_a_source_only_if_it_was_named(db, tmp_path):
    db.run("CREATE TABLE t (a int NOT NULL)")
    path = parquet("d/in.parquet", {"a": [1, None]})
    assert load(db, path, max_bad_rows=1).result.bad_row_file.startswith(f"{path}.")
    assert load(db, "d", max_bad_rows=1).result.bad_row_file.startswith(f"{tmp_path}/in.parquet.")


def test_json_that_is_too_deep_for_the_server_is_a_bad_row(db):
    db.run("CREATE TABLE t (a jsonb)")
    assert load(db, pa.table({"a": ["[1]", "[" * 10**5 + "]" * 10**5, "[1,]"]}), max_bad_rows=2).bad == [2, 3]
