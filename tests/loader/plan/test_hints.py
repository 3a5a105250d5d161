"""Each hint, followed as printed, gives the right rows; and none is given that would not."""

import re
import shlex
from pathlib import Path

import pyarrow as pa
import pytest

from tests.support.loading import load, parquet, refusal, try_load

POINT = bytes.fromhex("0101000000000000000000f03f0000000000000040")


def told(db, source, **options):
    run = try_load(db, source, **options)
    assert run.error
    return "\n".join([*run.told("bad_row"), str(run.error)])


def as_options(hint):
    flag, *value = shlex.split(hint)
    return {flag[2:].replace("-", "_"): value[0] if value else True}


@pytest.mark.parametrize(
    ("columns", "data", "hint", "row"),
    [
        ("v date", {"v": ["03/04/2024"]}, "--date-style DMY", "(2024-04-03)"),
        ("v date", {"v": ["240403"]}, "--date-style YMD", "(2024-04-03)"),
        ("v date[]", {"v": ["{14/03/2024}"]}, "--date-style DMY", "({2024-03-14})"),
        ("v numeric", {"v": ["1,234"]}, "--decimal-comma", "(1.234)"),
        ("v numeric", {"v": ["1,234"]}, "--decimal-point", "(1234)"),
        ("v text", {"v": ["a\0b"]}, "--on-zero-char REMOVE", "(ab)"),
        ("v varchar(2)", {"v": ["abc"]}, "--on-string-too-long TRUNCATE", "(ab)"),
        ("v text", {"v": [[1]]}, "--serialize-nested-as-json", "([1])"),
        ("a int, v int", {"a": [1], "v": [[1]]}, "--ignore-unsupported-schema", "(1,)"),
        ("a int, v uuid", {"a": [1], "v": [1.5]}, "--ignore-unsupported-types", "(1,)"),
        ("a int, v int", {"a": [1], "w": [2]}, "--allow-unmatched-fields", "(1,)"),
        ("price int, amount int", {"amout": [1], "price_usd": [2]}, "--field-defs amount,price", "(2,1)"),
    ],
)
def test_a_hint_gives_the_right_row(db, columns, data, hint, row):
    db.run(f"CREATE TABLE t ({columns})")
    assert hint in told(db, pa.table(data))
    load(db, pa.table(data), **as_options(hint))
    assert db.rows("SELECT t::text FROM t") == [(row,)]


@pytest.mark.parametrize(
    ("text", "number"), [("1,234.5", 1234.5), ("1.234,5", 1234.5), ("1.234.567", 1234567), ("2,5", 2.5)]
)
def test_the_hint_for_a_streams_number_reads_it(db, text, number):
    db.run("CREATE TABLE t (v float8)")
    data = pa.table({"v": [text]})
    (hint,) = re.findall(r"--decimal-\w+", told(db, data.to_reader()))
    load(db, data.to_reader(), **as_options(hint))
    assert db.rows("TABLE t") == [(number,)]


def test_text_in_another_encoding_names_that_option(db):
    db.run("CREATE TABLE t (a int, v text)")
    Path("in.csv").write_bytes("a,v\n1,café €\n".encode("cp1252"))
    message = told(db, "in.csv")
    assert "--encoding" in message and "REPLACE" not in message
    load(db, "in.csv", encoding="cp1252")
    assert db.rows("TABLE t") == [(1, "café €")]


@pytest.mark.parametrize("value", [POINT, POINT[:5] + bytes(16)])
@pytest.mark.parametrize("sql_type", ["text", "point"])
def test_no_repair_is_offered_for_binary_data(db, value, sql_type):
    db.run(f"CREATE TABLE t (v {sql_type})")
    message = told(db, pa.table({"v": [value]}))
    assert "bytea" in message and "--on-" not in message


@pytest.mark.parametrize(
    ("columns", "data", "useless"),
    [
        ("v numeric[]", {"v": ['{"1,5"}']}, "--decimal"),
        ("v int", {"v": [[1]]}, "--serialize"),
        ("id int, amount int", {"x": [1], "y": [2]}, "give: --field-defs"),
        ("id int, min_price int", {"id": [1], "max_price": [2]}, "give: --field-defs"),
        ("id int, line2 int", {"id": [1], "line1": [2]}, "give: --field-defs"),
        ("home_phone int, work_phone int", {"phone": [1]}, "give: --field-defs"),
    ],
)
def test_no_hint_is_given_that_nothing_supports(db, columns, data, useless):
    db.run(f"CREATE TABLE t ({columns})")
    assert useless not in told(db, pa.table(data))


def test_a_renaming_is_only_for_the_sources_that_need_it(db):
    db.run("CREATE TABLE t (id int, amount int)")
    sources = [
        parquet("1.parquet", {"id": [1], "amout": [2]}),
        parquet("2.parquet", {"amount": [3], "id": [4]}),
    ]
    assert "on their own" in refusal(db, sources)


def test_a_bad_file_is_renamed_in_the_file(db):
    db.run("CREATE TABLE t (id int, amout int2)")
    path = load(db, pa.table({"id": [1, 2], "amout": [1, 2**20]}), max_bad_rows=1).result.bad_row_file
    db.run("ALTER TABLE t RENAME amout TO amount; ALTER TABLE t ALTER amount TYPE int")
    assert "#fields:" in refusal(db, path)
    Path(path).write_text(Path(path).read_text().replace('"amout"', '"amount"'))
    load(db, path)
    assert db.rows("TABLE t") == [(1, 1), (2, 2**20)]


@pytest.mark.parametrize(
    ("sql_type", "expression", "stored"),
    [
        ("date", "date '1970-01-01' + v::int", "1970-01-03"),
        ("time", "time '00:00' + v * interval '1 hour'", "02:00:00"),
        ("interval", "v * interval '1 day'", "2 days"),
    ],
)
def test_set_computes_a_column_that_its_field_cannot_fill(db, sql_type, expression, stored):
    db.run(f"CREATE TABLE t (v {sql_type})")
    assert "--set" in told(db, pa.table({"v": [2]}))
    load(db, pa.table({"v": [2]}), set=f"v = {expression}")
    assert db.value("SELECT v::text FROM t") == stored


def test_a_field_named_like_a_value_of_sql_is_read_in_the_quotes_advised(db):
    db.run("CREATE TABLE t (v text)")
    data = pa.table({"User": ["ann"]})
    (quoted,) = re.findall(r"Write (\S+) for the field", told(db, data, set="v = user"))
    load(db, data, set=f"v = {quoted}")
    assert db.rows("TABLE t") == [("ann",)]
