"""What a control file stores, compared with the server's COPY."""

from pathlib import Path
from unittest.mock import patch

import psycopg
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.formats.delimited.harness import read
from tests.support.loading import load, try_load
from ybload.cli.gpload.control import read_control
from ybload.errors import SourceError
from ybload.formats.delimited import row_ends
from ybload.formats.lines import positions


def run_control(db, files="a.dat", keys="", output=""):
    Path("job.yml").write_text(
        f"GPLOAD: {{INPUT: [SOURCE: {{FILE: ['{files}']}}, {keys}], OUTPUT: [TABLE: t, {output}]}}"
    )
    control = read_control("job.yml", {"dbname": db.uri})
    return try_load(db, control.sources, **control.values)


def copied(db, columns, data, options="FORMAT text"):
    """Make the empty table `t`, and return the rows that COPY would store in it."""
    db.run(f"DROP TABLE IF EXISTS t, copied; CREATE TABLE t ({columns}); CREATE TABLE copied (LIKE t)")
    Path("a.dat").write_bytes(data.encode())
    with db.connection.cursor().copy(f"COPY copied FROM STDIN ({options})") as copy:
        copy.write(data)
    return stored(db, "copied")


def stored(db, table="t"):
    return db.rows(f"SELECT whole::text FROM {table} whole")


@pytest.mark.parametrize("files", ["in/v=x/*.dat", "in/v=x", "in/*/*"])
def test_every_file_loads_and_no_directory_fills_a_column(db, files):
    db.run("CREATE TABLE t (k int, v text)")
    Path("in/v=x/_temporary").mkdir(parents=True)
    for name, text in {"a.dat": "1\ta\n", "_b.dat": "2\tb\n", ".c.dat": "3\tc\n", "_SUCCESS": ""}.items():
        Path("in/v=x", name).write_text(text)
    Path("in/v=x/_temporary/d.dat").write_text("4\td\n")
    assert not run_control(db, files).error
    assert db.rows("DELETE FROM t RETURNING *") == [(2, "b"), (1, "a")]
    Path("in/v=x/a.dat").write_text("1\n")
    assert not run_control(db, "in/v=x/a.dat", "COLUMNS: [k: int]").error
    assert db.rows("TABLE t") == [(1, None)]


MOMENTS = st.builds(
    "{} {}{}{}".format,
    st.sampled_from(["2016-08-13", "1999-12-31", "2016-03-13"]),
    st.sampled_from(["12:00:00", "23:59:59", "02:30:00"]),
    st.sampled_from(["", ".9999999", ".0000005", ".0000015", ".1234565"])
    | st.text("0123456789", min_size=1, max_size=12).map(".".__add__),
    st.sampled_from(["", "+08", "-03:30", "Z", " PST", " Asia/Tokyo"]),
)


@settings(max_examples=15)
@given(st.lists(MOMENTS, min_size=1, max_size=20))
def test_dates_and_times(module_db, moments):
    db = module_db
    db.run(f"ALTER DATABASE {db.name} SET TimeZone = 'America/New_York'; SET TimeZone = 'America/New_York'")
    data = "".join("\t".join([moment] * 5) + "\n" for moment in moments)
    expected = copied(db, "a timestamp, b timestamptz, c date, d time, e timetz", data)
    assert not run_control(db).error
    assert stored(db) == expected


@pytest.mark.parametrize("output", ["", "MAPPING: {v: v}"])
@pytest.mark.parametrize(
    ("declared", "column", "text"),
    [
        ("numeric", "int", "3.7"),
        ("float8", "int", "2.5"),
        ("float4", "float8", "0.1"),
        ("float8", "numeric", "0.1234567890123456789"),
        ("timetz", "time", "12:00+08"),
        ("timestamptz", "timestamp", "2016-08-13 12:00+08"),
        ("timestamp", "timestamptz", "2016-08-13 12:00+08"),
        ("text", "text", "sep=;"),
    ],
)
def test_a_declared_type_reaches_its_column_as_by_insert(module_db, declared, column, text, output):
    db = module_db
    copied(db, f"v {declared}", f"{text}\n")
    db.run(f"DROP TABLE t; CREATE TABLE t (v {column})")
    assert not run_control(db, keys=f"COLUMNS: [v: {declared}]", output=output).error
    db.run("INSERT INTO t TABLE copied")
    loaded, inserted = stored(db)
    assert loaded == inserted


def test_no_other_row_decides_how_a_date_is_read(db):
    db.run("CREATE TABLE t (day date)")
    Path("a.dat").write_text("03/04/2016\n14/03/2016\n")
    assert "--date-style" in str(run_control(db).events)
    assert stored(db) == []


def test_a_mended_bad_row_is_read_as_the_others_were(db):
    db.run("CREATE TABLE t (k int, at timestamp)")
    Path("a.dat").write_text("oops\t2016-08-13 12:00:00+08\n2\t\\N\n")
    bad = Path(run_control(db, keys="ERROR_LIMIT: 2").result.bad_row_file)
    bad.write_text(bad.read_text().replace("\noops", "\n1"))
    load(db, bad)
    assert db.rows("SELECT k, at::text FROM t WHERE k = 1") == [(1, "2016-08-13 12:00:00")]


def test_quotes_that_open_inside_a_field(db):
    data = '1,a"b,c"d\n2,"a"b\n3, "x" \n4,a"\n5,"\n6,a""b\n7,"a""b"\n8,""\n9,\n'
    expected = copied(db, "k int, v text", data, "FORMAT csv")
    assert not run_control(db, keys="FORMAT: csv").error
    assert stored(db) == expected


QUOTED_PIECES = st.sampled_from(["a", " ", '""', '"b"', '"c,\n"', '"d\\"e"', '"\\\\"', "\\", '"'])
FIELDS = st.lists(QUOTED_PIECES, max_size=3).map("".join)
LINES = st.lists(st.builds("{},{}\n".format, FIELDS, FIELDS), min_size=1, max_size=4).map("".join)


def split_by_copy(db, data, escape):
    """The rows, or None if COPY refuses the data."""
    db.run("CREATE TEMP TABLE IF NOT EXISTS pairs (a text, b text); DELETE FROM pairs")
    try:
        with db.connection.cursor().copy(f"COPY pairs FROM STDIN (FORMAT csv, ESCAPE '{escape}')") as copy:
            copy.write(data)
    except psycopg.DataError:
        return None
    return db.rows("TABLE pairs")


@settings(max_examples=300)
@given(data=LINES, escape=st.sampled_from('""\\'), block=st.sampled_from([1, 9, 1 << 20]))
@example(data='a "b" c,d\n', escape='"', block=1 << 20)
def test_any_quotes_give_copys_rows(module_db, data, escape, block):
    data = f"x,y\n{data}"
    expected = split_by_copy(module_db, data, escape)
    options = {"delimiter": ",", "num_header_lines": 0, "null_if_empty": "unquoted", "escape_char": escape}
    try:
        with (
            patch.object(row_ends, "_LOOKBACK_BYTES", 3),
            patch.multiple(positions, LONG_BYTES=12, _SLICE_BYTES=3),
        ):
            result = read(data, "a b", block=block, quotes_anywhere=True, **options)
        rows = None if result.malformed else result.rows
    except SourceError:
        rows = None
    assert rows == expected
