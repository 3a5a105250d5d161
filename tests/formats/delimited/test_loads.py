"""Text into real tables, where the columns settle what the file leaves open and hints are followed."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support.loading import load, refusal, try_load
from ybload.cli.parser import parse
from ybload.cli.ybload import MANUAL
from ybload.formats.delimited import reader
from ybload.formats.delimited.reader import split_again

TEXTS = "name text, city text"
PEOPLE = [("Ann", "Rome"), ("Bob", "Oslo")]
WORDS = "Ann,Rome\nBob,Oslo\n"


def prepared(db, columns, data):
    """The options that load `in.csv` into a table with these columns, or into a new one."""
    Path("in.csv").write_bytes(data.encode() if isinstance(data, str) else data)
    db.run("DROP TABLE IF EXISTS t" + (f"; CREATE TABLE t ({columns})" if columns else ""))
    return {} if columns else {"create_table": True}


def stored(db, columns, data, **options):
    load(db, "in.csv", **prepared(db, columns, data), **options)
    return db.rows("TABLE t")


R_TABLE = '"a","b"\n"1",5,6\n"2",7,8\n'
MYSQL = '1,"say \\"a\\,b\\"\\\nC:\\\\new"\n2,\\N\n'
HINTS = [
    ("a int, b text", "a,b\n1,x\n,\n", "--empty-rows load", [(1, "x"), (None, None)]),
    ("a int, b text", "a,b\n1,x\n,\n", "--empty-rows skip", [(1, "x")]),
    (None, "a,b\n1,x\n,\n", "--empty-rows skip", [(1, "x")]),
    (TEXTS, "Vorname,Ort\n" + WORDS, "--num-header-lines 1", PEOPLE),
    (TEXTS, "Full Name,Where?\n" + WORDS, "--num-header-lines 1", PEOPLE),
    (TEXTS, "t.name\tt.city\n" + WORDS.replace(",", "\t"), "--num-header-lines 1", PEOPLE),
    (TEXTS, "Full Name,Line #1\nAl,Unit #3\n", "--num-header-lines 1", [("Al", "Unit #3")]),
    (TEXTS, WORDS, "--num-header-lines 0", PEOPLE),
    (TEXTS, "Report,2024\nwho,age\nAnn,3\nBob,4\n", "--num-header-lines 2", [("Ann", "3"), ("Bob", "4")]),
    (None, "who,pay\n,$\nA,3\nB,4\n", "--num-header-lines 2 --parse-header-line", [("A", 3), ("B", 4)]),
    (
        TEXTS,
        "city,name\nzip,\n3,A\n4,B\n",
        "--num-header-lines 2 --parse-header-line",
        [("A", "3"), ("B", "4")],
    ),
    ("name text", "\nname\nbob\n", "--num-header-lines 0", [(None,), ("name",), ("bob",)]),
    ("name text", "\nname\nbob\n", "--num-header-lines 2 --parse-header-line", [("bob",)]),
    ("name text", "#1\nname\nbob\n", "--num-header-lines 0", [("#1",), ("name",), ("bob",)]),
    ("name text", "sep=;\n7\n", "--num-header-lines 0", [("sep=;",), ("7",)]),
    ("name text", "sep=;\n7\n", "--num-header-lines 1", [("7",)]),
    (None, "People,\nname,city\n" + WORDS, "--num-header-lines 2 --parse-header-line", PEOPLE),
    (None, "People\nname,city\n" + WORDS, "--num-header-lines 2 --parse-header-line", PEOPLE),
    (
        None,
        "Report,2024\nwho,age\nA,3\nB,4\n",
        "--num-header-lines 2 --parse-header-line",
        [("A", 3), ("B", 4)],
    ),
    (
        None,
        "who,age\nname,years\nA,3\nB,4\n",
        "--num-header-lines 2 --parse-header-line",
        [("A", 3), ("B", 4)],
    ),
    (
        None,
        "a,b\nA,no\nB,4\nC,5\n",
        "--num-header-lines 1 --parse-header-line",
        [("A", "no"), ("B", "4"), ("C", "5")],
    ),
    ("a int, b int", R_TABLE, "--num-header-lines 1 --field-defs row_names,a,b", [(5, 6), (7, 8)]),
    (None, R_TABLE, "--num-header-lines 1 --field-defs row_names,a,b", [(1, 5, 6), (2, 7, 8)]),
    (
        "a int, b int",
        "a b\nx 5 6\ny 7 8\n".replace(" ", "\t"),
        "--num-header-lines 1 --field-defs row_names,a,b",
        [(5, 6), (7, 8)],
    ),
    (
        "a int, b int",
        "a,b\n5,6,x\n7,8,y\n",
        "--num-header-lines 1 --field-defs a,b,unnamed",
        [(5, 6), (7, 8)],
    ),
    ("a int, b int", "a,b\n5,6\n7,8,y\n", "--on-extra-field REMOVE", [(5, 6), (7, 8)]),
    ("a int, b int", "a,b\n5,6\n7\n", "--on-missing-field SUPPLYNULL", [(5, 6), (7, None)]),
    ("a int, b text", MYSQL, "--format text --quote-char '\"'", [(1, 'say "a,b"\nC:\\new'), (2, None)]),
    ("a int, b text", '"1"|"a\\|\\"b"\n', "--format text --quote-char '\"'", [(1, 'a|"b')]),
    (
        "a int, b text",
        "1,a\\,b\n2,c\n3,d\n",
        "--format text --quote-char '\"'",
        [(1, "a,b"), (2, "c"), (3, "d")],
    ),
    (
        "a int, b text",
        '1,"say \\"x\\""\n2,C:\\temp\n',
        "--escape-char '\\'",
        [(1, 'say "x"'), (2, "C:\\temp")],
    ),
    ("a int, b text", '1,"x" \n', "--trim-white", [(1, "x")]),
    ("a int, b text", '1,"x\n2,y\n', "--quote-char off", [(1, '"x'), (2, "y")]),
    (
        "a int, b text",
        "1\x01\\N\n2\x01c:\\new\n",
        "--format text --delimiter 0x01 --escape-char off",
        [(1, None), (2, "c:\\new")],
    ),
    ("a int, b text", "a,b\n1,é\n".encode("utf-16"), "--encoding UTF-16", [(1, "é")]),
    ("a int, b text", "a,b\n1,é\n".encode("utf-16-be"), "--encoding UTF-16BE", [(1, "é")]),
]


@pytest.mark.parametrize(("columns", "data", "hint", "expected"), HINTS)
def test_a_hint_followed_as_printed_gives_the_right_rows(module_db, columns, data, hint, expected):
    run = try_load(module_db, "in.csv", **prepared(module_db, columns, data))
    assert run.error
    assert hint in "\n".join([str(run.error), *run.told("bad_row")])
    assert stored(module_db, columns, data, **parse(MANUAL, shlex.split(hint))[1]) == expected


@pytest.mark.parametrize("data", ["a,b\n1,café\n", "a,größe\n1,x\n"])
@pytest.mark.parametrize("encoding", [None, "ascii"])
def test_text_in_another_encoding_names_that_option_and_no_repair(module_db, data, encoding):
    prepared(module_db, "a int, b text", data.encode("cp1252"))
    run = try_load(module_db, "in.csv", encoding=encoding)
    told = "\n".join([str(run.error), *run.told("bad_row")])
    assert "--encoding" in told
    assert "would repair" not in told


def test_row_names_are_not_shifted_into_the_columns_even_on_request(module_db):
    prepared(module_db, "a int, b int", R_TABLE)
    assert "row_names,a,b" in refusal(module_db, "in.csv", on_extra_field="REMOVE")


@pytest.mark.parametrize(
    ("columns", "data", "first"),
    [
        (TEXTS, "Ann,Rome\nBob,Rome\n", ("Ann", "Rome")),
        (TEXTS, "Ann,12\nBob,Oslo\n", ("Ann", "12")),
        (TEXTS, "AB17,Rome\nC3,Oslo\n", ("AB17", "Rome")),
        (TEXTS, "ann@example.com,Rome\n", ("ann@example.com", "Rome")),
        ("name text, known bool", "Ann,yes\nBob,no\n", ("Ann", True)),
        ("id int", "\nid\n7\n", (7,)),
        ("order_id int, vendor_id int", "VendorID,Order Id\n1,2\n", (2, 1)),
    ],
)
def test_values_and_types_settle_what_the_first_line_is(module_db, columns, data, first):
    assert stored(module_db, columns, data)[0] == first


def test_excels_hint_is_not_dropped_where_it_could_be_a_row(module_db):
    prepared(module_db, TEXTS, "sep=,\n" + WORDS)
    assert "--num-header-lines 1" in refusal(module_db, "in.csv", num_header_lines=0)
    assert stored(module_db, TEXTS, "sep=,\n" + WORDS, num_header_lines=1) == PEOPLE
    assert stored(module_db, TEXTS, '"sep=",\n', num_header_lines=0) == [("sep=", None)]


@pytest.mark.parametrize(
    ("header", "options"), [("name", {}), ("name", {"num_header_lines": 1}), ("who", {"num_header_lines": 1})]
)
def test_a_repeated_header_is_a_bad_row_in_its_bad_file_too(module_db, header, options):
    data = f"{header}\nsur{header}\n{header}\nbob\n"
    prepared(module_db, "name text", data)
    run = load(module_db, "in.csv", max_bad_rows=1, **options)
    assert run.bad == [3]
    assert "--parse-header-line false" in run.told("bad_row")[0]
    assert "repeats the header" in try_load(module_db, run.result.bad_row_file).told("bad_row")[0]
    assert len(stored(module_db, "name text", data, num_header_lines=1, parse_header_line=False)) == 3


@pytest.mark.parametrize(
    ("columns", "start", "options"),
    [
        ("a int NOT NULL, b text", "a,b\n", {}),
        ("a int, b text", "a,b\n", {"write_op": "upsert", "key_field_names": "a"}),
        ("a int, b text", "\ufeffa,b\n", {}),
        ("a int, b text", "a,b\r\n", {}),
        ("a int, b text", "sep=,\na,b\n", {}),
        ("a int, b text", "Report\na,b\n", {}),
    ],
)
def test_padding_is_read_and_skipped_where_the_file_or_table_shows_it(module_db, columns, start, options):
    prepared(module_db, columns, start + "1,x\n,\n2,y\n,\n")
    run = load(module_db, "in.csv", **options)
    assert run.numbers == (4, 2, 0, 0, 0, 2)
    assert "2 line(s) of only delimiters" in run.told("note")[-1]


def test_a_required_column_that_the_file_lacks_settles_nothing(module_db):
    prepared(module_db, "id serial PRIMARY KEY, a int, b text", "a,b\n1,x\n,\n")
    assert "--empty-rows" in refusal(module_db, "in.csv")


@pytest.mark.parametrize(
    "options", [{"num_cores": 1}, {"num_cores": 4, "connections": 3}, {"rows_per_transaction": 70}]
)
def test_padding_is_counted_once_however_the_load_is_divided(module_db, monkeypatch, options):
    monkeypatch.setattr(reader, "BLOCK_BYTES", 100)
    prepared(module_db, "a int CHECK (a <> 7), b text", "".join(f"{n},x\n,\n,\n" for n in range(200)))
    run = load(module_db, "in.csv", empty_rows="skip", max_bad_rows=1, **options)
    assert run.numbers == (600, 199, 0, 0, 1, 400)


def test_blocks_of_nothing_but_padding_are_counted(module_db, monkeypatch):
    monkeypatch.setattr(reader, "BLOCK_BYTES", 100)
    prepared(module_db, "a int NOT NULL, b text", "1,x\n" + ",\n" * 500)
    assert load(module_db, "in.csv").numbers == (501, 1, 0, 0, 0, 500)


def test_padding_outside_the_chosen_lines_is_not_counted(module_db):
    prepared(module_db, "a int NOT NULL, b text", "1,x\n,\n2,y\n,\n,\n")
    assert load(module_db, "in.csv", only_rows="in.csv:3-4").numbers == (2, 1, 0, 0, 0, 1)


def test_padding_is_no_row_to_the_guards(module_db):
    prepared(module_db, "a int NOT NULL, b text", "a,b\n,\n,\n")
    assert "--allow-empty" in refusal(module_db, "in.csv", truncate_before_insert=True)
    Path("in.csv").write_text("a,b\n1,x\nno,y\n" + ",\n" * 100)
    assert "1 of 2 rows" in refusal(module_db, "in.csv", max_bad_ratio=0.1)


def test_every_null_marker_counts_in_the_bad_file_too(module_db):
    prepared(module_db, "a int, b date, c date", "1,\\N,0000-00-00\n2,\\N,0000-00-00,x\n")
    run = load(module_db, "in.csv", nullmarker=["\\N", "0000-00-00"], max_bad_rows=1)
    load(module_db, run.result.bad_row_file, on_extra_field="REMOVE")
    assert module_db.rows("TABLE t") == [(1, None, None), (2, None, None)]


@pytest.mark.parametrize(("marker", "value"), [("NA", None), (None, b"NA")])
def test_a_layout_from_a_bad_file_of_version_1_still_splits(marker, value):
    layout = {
        "format": "csv", "delimiter": ",", "quote": '"', "escape": '"', "linesep": "", "nullmarker": marker,
        "encoding": "utf-8", "null_if_empty": "unquoted", "emptymarker": None, "trim": False,
        "comments": False, "remove_extra": False, "supply_missing": False, "bare_cr": False, "width": 2,
        "spare": 0, "not_null": [],
    }  # fmt: skip
    assert split_again(b"1,NA", layout) == [b"1", value]


@pytest.mark.parametrize("columns", ["a int, b date, c text", None])
@pytest.mark.parametrize("malformed", ["", '"","","","x"\n'])
def test_quoted_empty_is_null_where_the_type_has_no_empty_value(module_db, columns, malformed):
    options = prepared(module_db, columns, '"a","b","c"\n"1","2024-01-02","x"\n"","",""\n' + malformed)
    run = load(module_db, "in.csv", max_bad_rows=1, **options)
    if malformed:
        load(module_db, run.result.bad_row_file, on_extra_field="REMOVE")
    assert module_db.rows("TABLE t")[1:] == [(None, None, "")] * (1 + bool(malformed))


def test_quoted_empty_stays_a_bad_row_if_the_option_says_what_is_null(module_db):
    prepared(module_db, "a int, b text", '1,x\n"",y\n')
    assert load(module_db, "in.csv", null_if_empty="unquoted", max_bad_rows=1).bad == [2]


@pytest.mark.parametrize("encoding", ["SJIS", "Shift_JIS", "KOI8R", "KOI8U", "WIN1251", "LATIN9", "EUC_CN"])
def test_an_encoding_agrees_with_the_server(module_db, encoding):
    data = b"\\~\x81\x60\x81\x7c\x87\x40" if "JIS" in encoding else b"\xa4\xa6\xb0\xa1\xa1\xaa"
    expected = module_db.rows(f"SELECT 1, convert_from('\\x{data.hex()}', '{encoding}')")
    assert stored(module_db, "a int, b text", b"1," + data, encoding=encoding) == expected


@pytest.mark.parametrize("encoding", ["EUC_JP", "euc-jp", "SHIFT_JIS_2004", "EUC_JIS_2004", "BIG5"])
def test_an_encoding_that_would_not_agree_is_refused_with_pythons_name(module_db, encoding):
    prepared(module_db, "a int, b text", "")
    name = re.search(r"Give --encoding (\S+)", refusal(module_db, "in.csv", encoding=encoding, code=2))[1]
    assert stored(module_db, "a int, b text", "1,日本".encode(encoding), encoding=name) == [(1, "日本")]


def test_hives_header_is_not_stored_as_text(db):
    prepared(db, TEXTS, "u.city\tu.name\nRome\tAnn\n")
    assert "line 1 looks like a header" in refusal(db, "in.csv", format="text")


def test_a_first_row_of_words_is_no_line_of_units(db):
    rows = [("host", "localhost"), ("port", "5432"), ("timeout", "30"), ("retries", "3")]
    assert stored(db, "key text, value text", "key,value\n" + "\n".join(map(",".join, rows))) == rows


def test_row_names_of_a_filtered_r_frame_do_not_shift_the_columns(db):
    prepared(db, "a int, b int", '"a","b"\n"3",5,6\n"7",7,8\n')
    assert "R's row names" in refusal(db, "in.csv", on_extra_field="REMOVE")


def test_the_hint_for_redshifts_quoted_nulls(db):
    prepared(db, "a int, b text, c int", '"1"|"a\\"b"|""\n"2"|"c"|"3"\n')
    failure = try_load(db, "in.csv")
    assert "--null-if-empty both" in str(failure.error) + "".join(failure.told("bad_row"))
    load(db, "in.csv", format="text", quote_char='"', null_if_empty="both")
    assert db.rows("TABLE t") == [(1, 'a"b', None), (2, "c", 3)]
