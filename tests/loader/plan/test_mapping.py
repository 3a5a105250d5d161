import uuid

import pyarrow as pa
import pytest

from tests.support.loading import load, parquet, refusal, role


def test_names_match_exactly_and_then_ignoring_case(db):
    db.run('CREATE TABLE t (a int, "A" int, bee int)')
    load(db, pa.table({"A": [1], "a": [2], "BEE": [3]}))
    assert db.rows("TABLE t") == [(2, 1, 3)]


@pytest.mark.parametrize(
    ("columns", "names"),
    [("ab int", ["Ab", "aB"]), ("a int", ["a", "a"]), ("x" * 63 + " int", ["x" * 63 + "1", "x" * 63 + "2"])],
)
def test_two_fields_for_one_column_are_fatal(db, columns, names):
    db.run(f"CREATE TABLE t ({columns})")
    assert "all match column" in refusal(db, pa.table([[1], [2]], names))


def test_awkward_names_stay_names(db):
    db.run(
        'CREATE SCHEMA "Sa%les"; CREATE TABLE "Sa%les"."Q""1; --" ("it\'s %s" text PRIMARY KEY, "a\\b" int)'
    )
    data, table = pa.table({"it's %s": ["x"], "a\\b": [1]}), '"Sa%les"."Q""1; --"'
    load(db, data, table, history=True)
    assert load(db, data, table, write_op="upsert").numbers == (1, 0, 1, 0, 0, 0)
    load(db, data, table, truncate_before_insert=True)
    assert db.rows(f"TABLE {table}") == [("x", 1)]


def test_a_spare_field_alone_is_a_warning_and_a_spare_column_gets_its_default(db):
    db.run("CREATE TABLE t (a int, id serial, at timestamptz DEFAULT now(), who text DEFAULT current_user)")
    assert "extra" in load(db, pa.table({"a": [1], "extra": [2]})).told("columns")[0]
    db.run("CREATE TABLE u (a int, b int DEFAULT 7, c int)")
    load(db, pa.table({"a": [1]}), "u")
    assert db.rows("SELECT a, id FROM t") + db.rows("TABLE u") == [(1, 1), (1, 7, None)]


@pytest.mark.parametrize("default", ["", "DEFAULT 0", "DEFAULT '1.5'::numeric"])
def test_a_spare_field_beside_a_blank_column_is_fatal(db, default):
    db.run(f'CREATE TABLE t (a int, note text, "Total Price" numeric(9,2) {default})')
    message = refusal(db, pa.table({"a": [1], "total_prize": [2]}))
    assert """--field-defs 'a,"Total Price"'""" in message


def test_no_match_is_always_fatal(db):
    db.run("CREATE TABLE t (a int)")
    assert "No source field matches" in refusal(db, pa.table({"b": [1]}), allow_unmatched_fields=True)


def test_every_mismatch_is_told_at_once(db):
    db.run("CREATE TABLE t (a uuid, b date, c int NOT NULL, d int)")
    first = parquet("1.parquet", {"a": [1.5], "b": [True], "d": [1]})
    second = parquet("2.parquet", {"c": [{"x": 1}]})
    message = refusal(db, [first, second], username=role(db))
    for part in (
        "Field a (double)",
        "Field b (bool)",
        "No source field",
        "Nested",
        "2.parquet",
        "INSERT on t",
    ):
        assert part in message


def test_unsupported_types_can_be_left_out(db):
    db.run("CREATE TABLE t (a int, b uuid)")
    load(db, pa.table({"a": [1], "b": [1.5]}), ignore_unsupported_types=True)
    assert db.rows("TABLE t") == [(1, None)]


def test_each_file_is_matched_by_its_own_schema(db):
    db.run("CREATE TABLE t (a bigint, b text DEFAULT 'none', k int)")
    parquet("d/k=04/1.parquet", {"a": pa.array([1], pa.int8())})
    parquet("d/k=5/2.parquet", {"b": ["x"], "a": [2]})
    parquet("d/k=__HIVE_DEFAULT_PARTITION__/z=1/3.parquet", {"a": pa.array([3], pa.int8())})
    assert load(db, "d").result.sources == 3
    assert db.rows("TABLE t") == [(1, "none", 4), (2, "x", 5), (3, "none", None)]


def test_a_generated_column_is_left_out(db):
    db.run("CREATE TABLE t (a int, b int GENERATED ALWAYS AS (a * 2) STORED)")
    assert "generated" in load(db, pa.table({"a": [1], "b": [5]})).told("note")[0]
    assert db.rows("TABLE t") == [(1, 2)]


def test_field_defs_must_count_right_and_their_types_apply(db):
    db.run("CREATE TABLE t (a numeric, b text)")
    data = pa.table({"x": ["1.239", "oops"], "y": ["007", "8"]})
    assert "names 1 field(s)" in refusal(db, data, field_defs="a")
    assert "cannot be the type" in refusal(db, data, field_defs="a int; DROP TABLE t, b")
    assert load(db, data, field_defs="a numeric(9,2), b int", max_bad_rows=1).bad == [2]
    assert db.rows("SELECT a::text, b FROM t") == [("1.24", "7")]


def test_an_unknown_table_names_a_near_one(db):
    db.run('CREATE TABLE "T" (a int)')
    assert 'There is a table "T"' in refusal(db, pa.table({"a": [1]}))
    assert "as in SQL" in refusal(db, pa.table({"a": [1]}), "t; DROP TABLE x", code=2)


def test_a_file_with_no_header_may_hold_its_partition_or_leave_it_out(db, tmp_path):
    db.run("CREATE TABLE t (a int, k int)")
    for name, text in {"k=1/x.csv": "5,1\n", "k=2/x.csv": "6\n"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    load(db, "k=*")
    assert db.rows("TABLE t") == [(5, 1), (6, 2)]


TOKEN = uuid.UUID(int=5)


@pytest.mark.parametrize(
    ("values", "declared", "column", "stored"),
    [
        (pa.array([[]], pa.list_(pa.string())), "text[]", "jsonb", []),
        (["{1,2}"], "int[]", "jsonb", [1, 2]),
        (["2020-01-02 03:04"], "timestamp", "jsonb", "2020-01-02T03:04:00"),
        (pa.array([TOKEN.bytes], pa.uuid()), "uuid", "bytea", TOKEN.bytes),
        ([str(TOKEN)], "uuid", "bytea", TOKEN.bytes),
        ([r"\x41"], "bytea", "text", "A"),
    ],
)
def test_a_declared_type_reaches_its_column_as_a_field_of_that_type_would(
    db, values, declared, column, stored
):
    db.run(f"CREATE TABLE t (v {column})")
    load(db, pa.table({"v": values}), field_defs=f"v {declared}")
    assert db.rows("TABLE t") == [(stored,)]


@pytest.mark.parametrize(
    ("values", "columns", "expression"),
    [
        ([rb"\x41"] * 2, "v text, w bytea", "v"),
        (pa.array([TOKEN.bytes] * 2, pa.uuid()), "v bytea, w text", "v::text"),
        (pa.array([0, 0], pa.timestamp("us")), "v jsonb, w date", "v::date"),
    ],
)
def test_a_field_that_feeds_a_column_and_an_expression_loads_again_the_same(db, values, columns, expression):
    db.run(f"CREATE TABLE t ({columns}, n int CONSTRAINT c CHECK (n > 0))")
    options = {"set": f"w = {expression}", "max_bad_rows": 1}
    run = load(db, parquet("in.parquet", {"v": values, "n": [1, 0]}), **options)
    db.run("ALTER TABLE t DROP CONSTRAINT c")
    load(db, run.result.bad_row_file, **options)
    first, again = db.rows("SELECT v, w FROM t")
    assert first == again


@pytest.mark.parametrize(
    "names",
    [
        ["_col0", "_col1"],
        ["_COL_0", "_COL_1"],
        ["_c0", "_c1"],
        ["column00", "column01"],
        ["column_1", "column_2"],
        ["f0", "f1"],
        ["0", "1"],
    ],
)
def test_placeholder_names_go_by_position(db, tmp_path, names):
    db.run("CREATE TABLE t (id int, amount int)")
    assert "by position" in load(db, pa.table([[1], [20]], names)).told("note")[0]
    assert db.rows("TABLE t") == [(1, 20)]


def test_placeholder_names_must_count_the_columns(db):
    db.run("CREATE TABLE t (id int, amount int)")
    assert "placeholder names" in refusal(db, pa.table({"_col0": [1]}))
    for names in ["_col1", "_col0"], ["f1", "f2"]:
        assert "No source field" in refusal(db, pa.table([[1], [2]], names))


def test_placeholder_names_are_names_where_a_column_or_sql_has_them(db):
    db.run("CREATE TABLE t (_c1 int, _c0 int); CREATE TABLE u (a int, b int)")
    data = pa.table({"_c0": [1], "_c1": [2]})
    load(db, data)
    load(db, data, "u", set=["a = _c1", "b = _c0"])
    assert db.rows("TABLE t") == db.rows("TABLE u") == [(2, 1)]


def test_columns_with_no_field_are_told_once(db):
    db.run("CREATE TABLE t (a int, b int, c int)")
    sources = [parquet("1.parquet", {"a": [1]}), parquet("2.parquet", {"a": pa.array([1], pa.int8())})]
    assert load(db, sources).told("note") == ["No field for column(s) b, c: new rows get the default or NULL"]


@pytest.mark.parametrize(("style", "seconds"), [("sql_standard", -93784), ("postgres", -79016)])
@pytest.mark.parametrize("options", [{}, {"set": "v = v::interval"}])
def test_interval_text_follows_the_databases_style(db, style, seconds, options):
    name = db.value("SELECT current_database()")
    db.run(f"CREATE TABLE t (v interval); ALTER DATABASE {name} SET IntervalStyle = {style}")
    load(db, pa.table({"v": ["-1 2:03:04"]}), **options)
    assert db.value("SELECT extract(epoch FROM v) FROM t") == seconds


@pytest.mark.parametrize("element", ["int", "text", "money"])
def test_a_null_inner_list_stays_a_bad_row(db, element):
    db.run(f"CREATE TABLE t (v {element}[])")
    lists = pa.array([[[1]], [None], [None, None]], pa.list_(pa.list_(pa.int32())))
    path = load(db, pa.table({"v": lists}), max_bad_rows=2).result.bad_row_file
    assert "All 2 row(s) are bad" in refusal(db, path, max_bad_rows=2)


def test_a_header_of_placeholder_names_is_no_row(db, tmp_path):
    db.run("CREATE TABLE t (a text, b text)")
    (tmp_path / "x.csv").write_text("_col0,_col1\nx,y\n")
    load(db, "x.csv")
    assert db.rows("TABLE t") == [("x", "y")]
