"""--set, declared types, and the other loads that go through a staging table."""

from decimal import Decimal

import pyarrow as pa
import pytest

from tests.support.loading import load, parquet, refusal, try_load


@pytest.mark.parametrize(
    ("column", "expression", "stored"),
    [
        ("int", "2.5::float8", None),
        ("int", "2.05", None),
        ("int", "30.00", "30"),
        ("int8", "1e15::float8", "1000000000000000"),
        ("int[]", "ARRAY[1.0, 20.00, NULL]", "{1,20,NULL}"),
        ("int[]", "ARRAY[1.0, 2.5]", None),
        ("numeric", "1234567::float4", "1234567"),
        ("numeric", "0.1::float8 + 0.2", "0.30000000000000004"),
        ("numeric(3,1)", "1.26::float8", "1.3"),
        ("float8", "0.1::float4", "0.1"),
        ("time", "interval '25 hours'", None),
        ("time", "timetz '10:00+05'", "05:00:00"),
        ("cidr", "inet '10.1.2.3/8'", None),
        ("varchar(2)", "'abc'::text", None),
        ("date", "'2020-01-02'", "2020-01-02"),
    ],
)
@pytest.mark.parametrize("operation", ["insert", "upsert"])
def test_set_stores_its_value_as_exactly_as_a_field(module_db, operation, column, expression, stored):
    db = module_db
    db.run(f"DROP TABLE IF EXISTS t; CREATE TABLE t (k int PRIMARY KEY, v {column})")
    value = expression if expression.endswith("02'") else f"CASE WHEN k = 1 THEN {expression} END"
    run = try_load(db, pa.table({"k": [1]}), set=f"v = {value}", write_op=operation, time_zone="UTC")
    assert (db.rows("SELECT v::text FROM t"), run.bad) == (([(stored,)], []) if stored else ([], [1]))


@pytest.mark.parametrize("expression", ["unnest(ARRAY[k, k])", "max(k)", "row_number() OVER ()"])
def test_set_cannot_make_or_merge_rows(db, expression):
    db.run("CREATE TABLE t (k int)")
    assert "one value from one row" in refusal(db, pa.table({"k": [1, 2]}), set=f"k = {expression} + k * 0")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"set": "v = source"}, '--set v cannot be used: column "source" does not exist'),
        ({"set": "k = v"}, "--set cannot be used"),
        ({"set": "v = 1", "write_op": "delete"}, "would do nothing"),
        ({"duplicate_handler": "order by nonesuch"}, "--duplicate-handler cannot be used"),
        ({"duplicate_handler": "order by least(k, 1, 2), 2 desc", "code": 2}, "not by position"),
    ],
)
def test_sql_that_cannot_work_is_refused_by_its_option(db, options, message):
    db.run("CREATE TABLE t (k int PRIMARY KEY, v text)")
    assert message in refusal(db, pa.table({"k": [1], "v": ["a"]}), **options)


@pytest.mark.parametrize("name", ["ybload_0", "ybload_position", "s", "t", "source", "loser", "rank"])
def test_a_column_may_be_named_like_something_of_ours(db, name):
    db.run(f"CREATE TABLE t (k int PRIMARY KEY, {name} int); INSERT INTO t VALUES (1, 0)")
    options = {"set": f"{name} = {name} + 1", "duplicate_handler": f"order by greatest({name}, 1, 0)"}
    load(db, pa.table({"k": [1, 1, 2], name: [1, 2, 3]}), write_op="upsert", **options)
    assert sorted(db.rows("TABLE t")) == [(1, 2), (2, 4)]


@pytest.mark.parametrize("column", ["serial", "numeric DEFAULT nextval('s')"])
def test_ids_of_a_declared_type_load_and_move_the_sequence(db, column):
    db.run(f"CREATE SEQUENCE s; CREATE TABLE t (id {column})")
    data = pa.table({"x": [Decimal("50.0"), Decimal("40.0")]})
    load(db, data, field_defs="id numeric(9,2)")
    assert db.value("INSERT INTO t DEFAULT VALUES RETURNING id") == 51


def test_a_computed_key_that_is_null(db):
    db.run("CREATE TABLE t (k int PRIMARY KEY)")
    run = load(db, pa.table({"k": [1, 2]}), write_op="insert-new", set="k = nullif(k, 2)", max_bad_rows=1)
    assert run.told("bad_row")[0].endswith("column k: NULL, but a key cannot be NULL")


def test_a_domain_does_not_check_a_column_that_the_file_lacks(db):
    db.run("""CREATE DOMAIN d AS int NOT NULL;
        CREATE TABLE t (k int PRIMARY KEY, a d DEFAULT 7, b d DEFAULT 8);
        INSERT INTO t VALUES (1, 0, 0)""")
    files = [parquet("1.parquet", {"k": [1], "a": [1]}), parquet("2.parquet", {"k": [2], "b": [2]})]
    load(db, files, write_op="upsert", set="k = abs(k)")
    assert sorted(db.rows("TABLE t")) == [(1, 1, 0), (2, 7, 2)]


def test_rules_apply_to_an_insert(db):
    db.run("""CREATE TABLE t (k int); CREATE TABLE audit (k int);
        CREATE RULE r AS ON INSERT TO t DO ALSO INSERT INTO audit VALUES (new.k)""")
    assert load(db, pa.table({"k": [1, 2]})).numbers == (2, 2, 0, 0, 0, 0)
    assert db.rows("TABLE t") == db.rows("TABLE audit") == [(1,), (2,)]


@pytest.mark.parametrize("quoted", ["$$'$$", "$q$'$q$", r"E'\''", "'''' /* ' */", "'''' -- '\n"])
def test_a_field_is_found_after_any_kind_of_string(db, quoted):
    db.run("CREATE TABLE t (v text)")
    load(db, pa.table({"c": ["y"]}), set=f"v = {quoted} || c || 'z'")
    assert db.rows("TABLE t") == [("'yz",)]


def test_a_field_named_like_a_value_of_sql_needs_quotes(db):
    db.run("CREATE TABLE t (v text)")
    data = pa.table({"User": ["ann"]})
    assert 'Write "user"' in refusal(db, data, set="v = upper(user)")
    load(db, data, set='v = upper("user")')
    assert db.rows("TABLE t") == [("ANN",)]


def test_the_file_that_lacks_an_operand_is_named(db):
    db.run("CREATE TABLE t (a int, z int)")
    files = [parquet("1.parquet", {"a": [1], "b": [1]}), parquet("2.parquet", {"a": [3]})]
    assert "2.parquet, cannot be used" in refusal(db, files, set="z = b")


@pytest.mark.parametrize("operation", ["insert", "upsert"])
def test_a_shuffled_chain_with_an_orphan_takes_few_tries(db, operation):
    db.run("CREATE TABLE t (k int PRIMARY KEY, parent int REFERENCES t, try serial)")
    keys = [n * 37 % 101 for n in range(1, 101)]
    data = pa.table({"k": [*keys, 200, 201], "parent": [*(k - 1 or None for k in keys), 201, 999]})
    run = load(db, data, write_op=operation, max_bad_rows=2)
    assert (run.bad, db.value("SELECT count(*) FROM t")) == ([101, 102], 100)
    assert db.value("SELECT last_value FROM t_try_seq") < 1500


def test_the_date_style_reaches_the_text_that_the_server_parses(db):
    db.run("CREATE TABLE t (r daterange, d date)")
    data = pa.table({"r": ["[03/04/2024,05/06/2024)"] * 2, "x": ["03/04/2024", "04/03/2024"]})
    load(db, data, date_style="DMY", set="d=x::date", where="x::date >= '2024-04-01'")
    assert db.rows("SELECT r::text, d::text FROM t") == [("[2024-04-03,2024-06-05)", "2024-04-03")]
