"""--create-table gives the columns of an unloaded Parquet file the types that they had."""

import json
import random

import pyarrow as pa
import pytest
from pyarrow import parquet

import ybload
from tests.unloader import values
from tests.unloader.harness import texts
from ybload.parquet.postgres_types import KEY


def types(db, table):
    query = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = %s::regclass"
    return [
        kind for (kind,) in db.rows(query.replace("%s", f"'{table}'") + " AND attnum > 0 ORDER BY attnum")
    ]


def unload(db, output="out", **options):
    ybload.unload(output=output, format="parquet", dbname=db.uri, log_level="OFF", **options)


def create(db, source="out", **options):
    ybload.load(source, "back", create_table=True, dbname=db.uri, **options)
    return types(db, "back")


@pytest.mark.parametrize(("seed", "rows"), [(0, 0), (1, 60), (2, 60)])
def test_every_type_comes_back(db, seed, rows):
    values.fill(db, random.Random(seed), rows)
    unload(db, table="t")
    assert create(db) == types(db, "t")
    assert texts(db, "back") == texts(db, "t")


def test_a_query_keeps_its_types_under_new_names(db):
    unload(db, select="SELECT '1 day'::interval day AS \"A b\", 1.50 AS n, ROW(1) AS r, 'x'::char(2) AS c")
    assert create(db, snake_case=True) == ["interval day", "numeric", "text", "character(2)"]


def test_a_type_that_the_database_lacks_falls_back(db):
    db.run(values.SETUP + "CREATE DOMAIN span AS interval(2); CREATE DOMAIN wait AS span")
    db.run("CREATE TABLE t (a mood, b mood[], c price, d price[], e pair, f wait)")
    db.run("INSERT INTO t VALUES ('ok', '{ok}', 1, '{2}', '(1,x)', '1 s')")
    expected = texts(db, "t")
    unload(db, table="t")
    db.run("DROP TABLE t; DROP TYPE mood, pair; DROP DOMAIN price, wait")
    assert create(db) == ["text", "text[]", "numeric(9,3)", "numeric(9,3)[]", "text", "span"]
    assert texts(db, "back") == expected


def test_files_that_disagree_and_field_defs(db):
    unload(db, "out/a", select="SELECT 'a'::varchar(1) AS a, '::1'::inet AS b, '1'::json AS c")
    unload(db, "out/b", select="SELECT 'ab'::varchar(2) AS a, '::2'::inet AS b, '2'::json AS c")
    assert create(db, field_defs="a, address, c jsonb") == ["text", "inet", "jsonb"]


@pytest.mark.parametrize(
    "entry",
    [
        {"stored": "string", "types": [["pg_catalog", "int4); DROP TABLE kept; --", -1]]},
        {"stored": "string", "types": [["x'\\", "'\0\ud800", -1], ["pg_catalog", "int4", "1); --"], 7]},
        {"stored": "string", "types": [["pg_catalog", "void", -1], ["pg_catalog", "text", 9]]},
        {"stored": "int32", "types": [["pg_catalog", "int4", -1]]},
        {"stored": "string", "types": "int4"},
        None,
    ],
)
def test_a_footer_is_not_trusted(db, entry):
    db.run("CREATE TABLE kept ()")
    text = json.dumps({"a": entry}) if entry else "[[["
    parquet.write_table(pa.table({"a": ["01"]}, metadata={KEY: text}), "a.parquet")
    assert create(db, "a.parquet") == ["text"]
    assert (db.rows("TABLE back"), db.rows("TABLE kept")) == ([("01",)], [])
