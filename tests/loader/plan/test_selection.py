"""--columns, --snake-case, the keys of a new table, and the fields that say where a row came from."""

import os
from pathlib import Path

import pyarrow as pa
import pytest

from tests.support.loading import csv, load, parquet, refusal, stream
from ybload.names import snake_case


@pytest.fixture
def db(module_db):
    module_db.run("DROP TABLE IF EXISTS t")
    return module_db


def columns_of(db):
    return db.value(
        "SELECT string_agg(attname || ' ' || atttypid::regtype, ', ' ORDER BY attnum) "
        "FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0"
    )


def fixed(run, old, new):
    path = Path(run.result.bad_row_file)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return path


@pytest.mark.parametrize("typed", [False, True])
def test_only_the_listed_fields_load_and_sql_still_sees_the_others_even_on_a_reload(db, typed):
    db.run("CREATE TABLE t (k int, n int DEFAULT -1, twice int, day date)")
    Path("day=2024-01-02").mkdir()
    if typed:
        parquet("day=2024-01-02/a.parquet", {"K": ["1", "2", "x"], "n": [0, 5, 6], "spare": [1, 1, 1]})
    else:
        csv("K,n,spare\n1,0,1\n2,5,1\nx,6,1\n", "day=2024-01-02/a.csv")
    sql = {"where": "n::int > 0 and day > ''", "set": "twice = n::int * 2"}
    run = load(db, "day=2024-01-02", columns="k", max_bad_rows=1, **sql)
    assert not run.told("columns")
    load(db, fixed(run, "\nx\t", "\n3\t"), **sql)
    assert db.rows("TABLE t ORDER BY k") == [(2, -1, 10, None), (3, -1, 12, None)]


@pytest.mark.parametrize("create_table", [False, True])
def test_a_listed_name_must_be_a_field_of_some_source(db, create_table):
    if not create_table:
        db.run("CREATE TABLE t (a int, b int)")
    sources = [parquet("1.parquet", {"a": [1]}), parquet("2.parquet", {"a": [2], "b": [3]})]
    assert "--columns names c, but no" in refusal(db, sources, columns="a,c", create_table=create_table)
    load(db, sources, columns="a,b", create_table=create_table)
    assert db.rows("TABLE t ORDER BY a") == [(1, None), (2, 3)]


def test_an_empty_file_need_not_have_the_listed_fields(db):
    db.run("CREATE TABLE t (a int)")
    assert load(db, csv(""), columns="a,b").result.rows_read == 0


def test_a_new_table_has_the_listed_fields_in_their_order(db):
    source = csv("a,b,c\n1,x,7\n")
    load(db, source, create_table=True, columns="b,_source_row,a", set="d = c || a || _source_row + 1")
    assert columns_of(db) == "b text, _source_row bigint, a bigint, d text"
    assert db.rows("TABLE t") == [("x", 2, 1, "713")]


@pytest.mark.parametrize(
    ("name", "made"),
    [
        ("OrderID", "order_id"),
        (" Price (USD) ", "price_usd"),
        ("HTTPServer2Name", "http_server2_name"),
        ("userIDs", "user_ids"),
        ("_id", "_id"),
        ("ÉtéMax.temp", "été_max_temp"),
        ("किताब नाम", "किताब_नाम"),
        ("%", "%"),
    ],
)
def test_snake_case(name, made):
    assert (snake_case(name), snake_case(made)) == (made, made)


def test_snake_case_columns_are_made_and_then_found_again(db):
    options = {"create_table": True, "snake_case": True, "key_field_names": "order_id"}
    load(db, csv("OrderID,Price (USD)\n1,5\n"), set='"NetPrice" = "Price (USD)" - 1', **options)
    assert columns_of(db) == "order_id bigint, price_usd bigint, net_price bigint"
    run = load(db, csv("OrderID,Price (USD)\n1,6\n2,7\n"), max_bad_rows=1, **options)
    load(db, fixed(run, "\n1\t", "\n3\t"))
    assert db.rows("TABLE t ORDER BY 1") == [(1, 5, 4), (2, 7, None), (3, 6, None)]


def test_snake_case_joins_the_spellings_of_several_sources_but_not_of_one(db):
    options = {"create_table": True, "snake_case": True}
    message = refusal(db, pa.table({"price $": [1], "price %": [2]}), **options)
    assert "price $ and price % would both be price" in message
    load(db, [parquet("1.parquet", {"OrderID": [1]}), parquet("2.parquet", {"order id": [2]})], **options)
    assert (columns_of(db), db.rows("TABLE t ORDER BY 1")) == ("order_id bigint", [(1,), (2,)])


def test_the_key_of_a_new_table_must_be_one_of_its_columns(db):
    assert "key column b" in refusal(db, pa.table({"a": [1]}), create_table=True, key_field_names="b")
    assert "plain insert has no key" in refusal(db, pa.table({"a": [1]}), key_field_names="a", code=2)


def test_rows_say_where_they_came_from(db):
    db.run("CREATE TABLE t (k int, _source_file text, _source_row int, label text)")
    first, second = parquet("1.parquet", {"k": [1, 2, 3]}, row_group_size=1), csv("k\n4\n5\n")
    load(db, [first, second], where="_source_row > 1 and k <> 4", set="label = right(_source_file, 3)")
    assert db.rows("TABLE t ORDER BY k") == [
        (2, str(first), 2, "uet"),
        (3, str(first), 3, "uet"),
        (5, second, 3, "csv"),
    ]


def test_a_field_of_the_source_itself_wins(db):
    db.run("CREATE TABLE t (_source_file text, _source_row int)")
    load(db, stream({"_SOURCE_FILE": ["a", "b"]}, 1))
    assert db.rows("TABLE t") == [("a", 1), ("b", 2)]
    assert "No source field matches" in refusal(db, pa.table({"other": [1]}))


def test_text_with_no_header_may_or_may_not_have_those_fields(db):
    db.run("CREATE TABLE t (_source_file text, k int, _source_row int, v int)")
    load(db, [source := csv("1,2\n"), csv("elsewhere,3,9,4\n", "all.csv")])
    assert db.rows("TABLE t ORDER BY k") == [(source, 1, 1, 2), ("elsewhere", 3, 9, 4)]


def test_fixed_rows_keep_their_first_file_and_row(db):
    db.run("CREATE TABLE t (k int, v int, _source_file text, _source_row int)")
    source = csv("k,v\n1,1\nx,2\n3,3,y\n4,4,y\n")
    run = load(db, source, max_bad_rows=3)
    run = load(db, fixed(run, "\nx\t", "\n2\t"), max_bad_rows=2, bad_row_file="second.bad")
    load(db, fixed(run, ",y", ""))
    assert db.rows("TABLE t ORDER BY k") == [(k, k, source, k + 1) for k in (1, 2, 3, 4)]


def test_a_file_name_that_is_not_utf8_is_stored_with_escapes(db):
    db.run("CREATE TABLE t (k int, _source_file text)")
    load(db, csv("k\n1\n", os.fsdecode(b"caf\xe9.csv")))
    assert db.value("SELECT _source_file FROM t").endswith(r"caf\xe9.csv")


def test_a_header_is_recognised_though_most_columns_are_for_provenance(db):
    source, columns = csv("a,b,c,d,e\n1,2,3,4,5\n"), "a,_source_file,_source_row"
    for _ in range(2):
        load(db, source, columns=columns, create_table=True)
    assert db.rows("SELECT * FROM t") == [(1, source, 2)] * 2


def test_a_new_table_names_the_fault_in_a_condition_on_a_directory(db):
    parquet("d/k=2/a.parquet", {"id": [1]})
    assert "text > integer" in refusal(db, "d", columns="id", where="k > 1", create_table=True)
