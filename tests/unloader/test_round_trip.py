"""What ybunload writes, ybload loads to identical rows."""

import random

import pytest
from pyarrow import parquet

from tests.unloader import values
from tests.unloader.harness import round_trip, visible

# Settings under which the server's own text would be ambiguous or inexact.
HOSTILE = {
    "DateStyle": "SQL, DMY",
    "IntervalStyle": "sql_standard",
    "extra_float_digits": "-3",
    "bytea_output": "escape",
    "TimeZone": "Asia/Kolkata",
    "standard_conforming_strings": "off",
}


@pytest.mark.parametrize("seed, format", list(enumerate(["csv", "text", "parquet"])))
def test_every_type(db, seed, format):
    values.fill(db, random.Random(seed), 300)
    for name, value in HOSTILE.items():
        db.run(f"ALTER DATABASE {db.name} SET {name} = '{value}'")
    events = round_trip(db, "--format", format, "--max-file-size", "150KB")
    assert len(visible()) > 1
    if format == "parquet":
        [schema] = {parquet.read_schema(path) for path in visible()}
        assert {field.name: str(field.type) for field in schema} == {
            name: kind for name, (kind, _, _) in values.TYPES.items()
        }
        assert '"time(3)" holds the time 24:00' in events["again"]["message"]


@pytest.mark.parametrize(
    "options",
    [
        ["--delimiter", "|", "--quote-char", "'", "--escape-char", "\\", "--linesep", "CRLF"],
        ["--nullmarker", "NULL", "--header", "false", "--linesep", "CR", "--compress", "bzip2"],
        ["--encoding", "UTF-16", "--delimiter", "0x01", "--compress", "gzip"],
        ["--format", "text", "--delimiter", ",", "--nullmarker", "nil", "--linesep", "CRLF", "--header"],
        ["--format", "text", "--encoding", "GB18030", "--compress", "zstd"],
    ],
    ids=" ".join,
)
def test_dialects(db, options):
    rng = random.Random(" ".join(options))
    db.run('CREATE TABLE t (a text, "b,""\'\\|" text)')
    with db.connection.cursor().copy("COPY t FROM STDIN") as copy:
        for _ in range(3000):
            copy.write_row([None if rng.random() < 0.2 else values.text(rng) for _ in range(2)])
    round_trip(db, *options, "--max-file-size", "2KB")
    assert len(visible()) > 1
    assert max(path.stat().st_size for path in visible()) <= 2048


@pytest.mark.parametrize("format", ["csv", "text", "parquet"])
def test_one_column_of_nulls_blanks_and_end_markers(db, format):
    db.run("CREATE TABLE t (a text)")
    db.run("INSERT INTO t SELECT unnest(%s::text[])", [[None, "a", *values.AWKWARD, "", None, None]])
    round_trip(db, "--format", format)


def test_text_that_starts_like_something_else(db):
    """Each row is too long to share a file, so each starts one."""
    db.run("CREATE TABLE t (a text, b text)")
    starts = ["\ufeffx", "sep=,\n", "PK\x03\x04", "BZh91AY&SY", "PAR1", "a", "#"]
    db.run("INSERT INTO t SELECT unnest(%s::text[]), repeat('b', 600)", [starts])
    round_trip(db, "--format", "text", "--max-file-size", "1KB")
    assert len(visible()) == len(starts)


@pytest.mark.parametrize(
    "options",
    [
        ["--format", "text", "--linesep", "CRLF"],
        ["--linesep", "CRLF"],
        ["--header", "false", "--linesep", "CR", "--escape-char", "\\"],
    ],
)
def test_a_row_that_starts_with_u_feff_keeps_it_in_a_file_with_a_byte_order_mark(db, options):
    db.run("CREATE TABLE t (a text, b text)")
    starts = ["a", "\ufeffx", "\ufeff", "\ufeffx\\", "\ufeff,", "x\n\ufeffy", None]
    db.run("INSERT INTO t SELECT a, a FROM unnest(%s::text[]) a", [starts])
    round_trip(db, "--encoding", "UTF-16", *options)


def test_csv_loads_with_no_options_even_when_a_row_spells_the_header(db, ybunload, ybload):
    db.run("CREATE TABLE t (a text, b text); INSERT INTO t VALUES ('a', 'b'), ('', NULL)")
    assert ybunload("-t", "t", "-o", "out").code == 0
    assert ybload("-t", "t", "--truncate-before-insert", "out").code == 0
    assert db.rows("TABLE t") == [("a", "b"), ("", None)]


@pytest.mark.parametrize(
    "options", [["--format", "csv"], ["--format", "text", "--header"], ["--format", "parquet"]]
)
@pytest.mark.parametrize("names", [['" z"', "a"], ["z", '" z"', '"z "', '" "'], ['" z"']])
def test_names_with_blanks_around_them(db, options, names):
    db.run(f"CREATE TABLE t AS SELECT {', '.join(f'{n} AS {name}' for n, name in enumerate(names))}")
    round_trip(db, *options)


@pytest.mark.parametrize("format", ["csv", "text"])
def test_generated_and_dropped_columns(db, format):
    db.run("CREATE TABLE t (a int, gone int, twice int GENERATED ALWAYS AS (2 * a) STORED, b text)")
    db.run("ALTER TABLE t DROP gone; INSERT INTO t (a, b) VALUES (1, 'x'), (2, NULL)")
    round_trip(db, "--format", format)


@pytest.mark.parametrize("options", [["--format", "text", "--compress", "gzip"], ["--format", "parquet"]])
def test_no_rows_make_one_file(db, options):
    db.run("CREATE TABLE t (a int, b text[])")
    round_trip(db, *options)
    assert len(visible()) == 1


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_vectors(vector_db, format):
    vector_db.run("DROP TABLE IF EXISTS t; CREATE TABLE t (a vector(3), b vector, c vector[], d halfvec)")
    vector_db.run("""INSERT INTO t VALUES ('[0.1,-0,3e38]', '[1e-45]', '{"[1,2]",NULL}', '[0.1]'),
        (NULL, NULL, NULL, NULL), ('[1,2,3]', '[4,5]', '{}', '[1,2]')""")
    try:
        round_trip(vector_db, "--format", format)
    finally:
        vector_db.run("DROP TABLE IF EXISTS t, back")
    if format == "parquet":
        assert parquet.read_table("out")["b"].to_pylist()[1:] == [None, [4, 5]]


def test_every_store(db, store):
    db.run("CREATE TABLE t AS SELECT n, md5(n::text) FROM generate_series(1, 150) n")
    store.put("a b/unload_00009.txt", "old\n")
    store.put("a b/_unload.0123456789ab-1.part", "left by a run that was killed\n")
    round_trip(db, "--max-file-size", "4KB", "--overwrite", out=store.uri("a b/"), flags=store.flags)
    assert store.keys() == ["a b/unload_00001.csv", "a b/unload_00002.csv"]
