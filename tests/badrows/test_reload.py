"""Whole loads: what one sets aside, the next loads."""

import datetime
import shlex
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ybload as api
from tests.support import programs
from ybload.errors import SourceError, TooManyBadRows


def test_rows_that_the_table_refused_load_unchanged_once_it_is_fixed(db):
    data = pa.table(
        {
            "id": [1, 2, 3],
            "s": ["", "#a\t\\N\r\n ", None],
            "b": [b"", b"\\x\0\xff", None],
            "f": [0.0, -1e-7, float("nan")],
            "n": [Decimal(0), Decimal("-0.00001"), None],
            "t": [None, datetime.datetime(1, 1, 2), datetime.datetime(2016, 8, 13, 1, 2, 3, 4)],
            "a": [[], ["NULL", None, '{"\\'], None],
            "j": [None, {"k": ['"\n\\']}, {"k": None}],
        }
    )
    pq.write_table(data, "in.parquet")
    db.run(
        "CREATE TABLE direct (id int, s text, b bytea, f float8, n numeric, t timestamptz, a text[], j jsonb)"
    )
    db.run("CREATE TABLE t (LIKE direct, CONSTRAINT small CHECK (id < 2))")
    api.load("in.parquet", "direct", dbname=db.uri, time_zone="Asia/Tokyo")
    first = api.load("in.parquet", "t", dbname=db.uri, time_zone="Asia/Tokyo", max_bad_rows=2)
    db.run("ALTER TABLE t DROP CONSTRAINT small")
    api.load(first.bad_row_file, "t", dbname=db.uri)
    assert db.rows("SELECT (t.*)::text FROM t ORDER BY id") == db.rows(
        "SELECT (d.*)::text FROM direct d ORDER BY id"
    )


def test_the_logged_command_repeats_a_keyed_load(db, ybload):
    db.run("""CREATE TABLE t ("Id" int, v varchar(3), twice int); INSERT INTO t VALUES (2, 'old', 0)""")
    Path("it's [1].csv").write_text("1,a,5\n2,long,6\n3,c\n")
    first = ybload(
        "-t", "t", "it's [1].csv", "--field-defs", '"Id" primary key, v, n int', "--write-op", "upsert",
        "--set", "twice=n * 2", "--max-bad-rows", "2",
    )  # fmt: skip
    [command] = [line for line in first.err.splitlines() if line.startswith("ybload ")]
    repairs = ["--on-string-too-long", "TRUNCATE", "--on-missing-field", "SUPPLYNULL"]
    second = programs.run(*shlex.split(command), *repairs)
    assert second.code == 0, second.err
    assert db.rows("SELECT * FROM t ORDER BY 1") == [(1, "a", 10), (2, "lon", 12), (3, "c", None)]


def test_the_file_of_a_failed_load_shows_its_rows_and_does_not_load(db):
    db.run("CREATE TABLE t (n smallint)")
    with pytest.raises(TooManyBadRows):
        api.load(pa.table({"n": [1, 70000]}), "t", dbname=db.uri)
    [path] = Path().glob("*.bad")
    assert path.read_text().endswith("\n70000\n#outcome: rolled back\n")
    with pytest.raises(SourceError, match="rolled back"):
        api.load(str(path), "t", dbname=db.uri)


def test_a_real_server_settles_a_missing_outcome(db):
    db.run("CREATE TABLE t (n smallint)")
    path = Path(api.load(pa.table({"n": [1, 70000]}), "t", dbname=db.uri, max_bad_rows=1).bad_row_file)
    path.write_text(path.read_text().replace("70000\n#outcome: committed", "7"))
    api.load(str(path), "t", dbname=db.uri)
    assert db.rows("SELECT n FROM t ORDER BY n") == [(1,), (7,)]
