from datetime import UTC, datetime

import pyarrow as pa

from tests.formats.columnar.reading import opened, written
from ybload.formats.frames import arrow_reader
from ybload.loader.preview import row_lines, source_lines


def test_sources_are_listed_with_a_total_and_each_schema_once(tmp_path):
    tables = {"a": {"n": range(1200)}, "b": {"n": [1]}, "c": {"s\n": ["x"]}}
    paths = [written(tmp_path / name, table) for name, table in tables.items()]
    sizes = [path.stat().st_size for path in paths]
    lines = source_lines([opened(path) for path in paths])
    assert [[cell.strip() for cell in line.split("|")] for line in (lines[2], lines[5])] == [
        [str(paths[0]), "Parquet", "1,200", f"{sizes[0]:,}"],
        ["Total of 3 source(s)", "", "1,202", f"{sum(sizes):,}"],
    ]
    assert lines[6:] == [
        "",
        f"Fields of {paths[0]} and 1 more:",
        "  optional int64 n;",
        "",
        f"Fields of {paths[2]}:",
        "  optional binary s\\n (STRING);",
    ]


def test_what_is_not_known_is_not_counted():
    lines = source_lines([arrow_reader(pa.table({"a": [1]}).to_reader())])
    assert lines[3].split("|")[2:] == [" unknown ", " unknown"]


def test_rows_are_aligned_escaped_and_shortened():
    texts = pa.array([b"a\n\x1b[2J\xff", "東京".encode(), b"x" * 99]).view(pa.string())
    table = pa.table({"n": [1, None, 100], "l": [[1], [], None], "s": texts})
    assert row_lines(arrow_reader(table.select(["n", "s", "l"]))) == [
        "     n | s                                                | l",
        "-------+--------------------------------------------------+-------",
        "     1 | a\\n\\x1b[2J\\xff                                   | [1]",
        "[NULL] | 東京                                             | []",
        "   100 | " + "x" * 45 + "... | [NULL]",
    ]


def test_only_the_first_rows_are_shown():
    assert [line.strip() for line in row_lines(arrow_reader(pa.table({"n": range(99)})))[2:]] == [
        str(n) for n in range(10)
    ]
    assert row_lines(arrow_reader(pa.table({"n": pa.array([], pa.int8())}))) == ["n", "-"]


def test_rows_known_to_be_bad_are_marked(tmp_path):
    times = {"at": [None, datetime(1001, 1, 1, tzinfo=UTC)]}
    lines = row_lines(opened(written(tmp_path / "x", times, {"org.apache.spark.version": "2.4.6"})))
    assert lines[-1].startswith("Bad row 2: at: before 1900")
