"""What reports and joined exports hold besides their rows is never stored as one."""

import pytest

from tests.formats.delimited.harness import read, rows
from tests.support.loading import csv, load, refusal, try_load
from ybload.errors import SourceError

COLUMNS = "id first_name città note"
START = "id,first_name,città,note\n" + "1,Ann,Rome,new\n" * 3


@pytest.mark.parametrize("fields", [None, [3], []])
@pytest.mark.parametrize("block", [20, 1000])
@pytest.mark.parametrize(
    "line",
    [
        '"id","first_name","città","note"',
        "ID,First Name,CITTÀ,Note",
        '\ufeff"id","first_name","città","note"',
        "id, first_name , città, note",
        "key,first_name,città,note",
    ],
)
def test_a_header_in_another_spelling_is_a_bad_row(line, block, fields):
    result = read(f"{START}{line}\n2,Bob,Oslo,old\n", COLUMNS, block=block, fields=fields)
    assert (result.numbers, [bad.number for bad in result.malformed]) == ([2, 3, 4, 6], [5])


@pytest.mark.parametrize("line", ["id,città,first_name,note", "NOTE,ID,FIRST_NAME,CITTÀ", "id,note"])
def test_a_header_in_another_order_fails_the_load(line):
    data = f"{START}{line}\n2,Oslo,Bob,old\n"
    with pytest.raises(
        SourceError, match=r"line 5 is a header.*\n.*--num-header-lines 1 --parse-header-line false"
    ):
        read(data, COLUMNS, on_missing_field="SUPPLYNULL")
    options = {"num_header_lines": 1, "parse_header_line": False, "on_missing_field": "SUPPLYNULL"}
    assert len(rows(data, COLUMNS, **options)) == 5


def test_rows_that_hold_some_names_are_rows():
    assert len(rows(START + "id,id,id,id\nid,text,città,\n,,,note\nnote,Bob,Oslo,id\n", COLUMNS)) == 7
    assert len(rows("0,1,2\n2,1,0\n", "0 1 2", parse_header_line=True)) == 1


@pytest.mark.parametrize(
    "data", [",0,1,2\n0,5,6,7\n", ",0\n0,5\n", "0,1\nx,y\n", "0,1\n0.5,2.5\n", "0,1,2\n5,6,7\n8,1,1\n"]
)
def test_the_header_that_pandas_numbers_is_never_a_row(data):
    columns = list("abcd"[: data.partition("\n")[0].count(",") + 1])
    with pytest.raises(SourceError, match="--num-header-lines 1"):
        read(data, columns)
    assert len(rows(data, columns, num_header_lines=1)) == data.count("\n") - 1


def test_the_dashes_below_a_header_are_skipped():
    assert rows("id,name\n--,----\n1,a\n", None) == [("1", "a")]
    assert rows("id,name\n-,-\n1,a\n", None) == [("-", "-"), ("1", "a")]
    assert rows('"id","name"\n--,----\n', None) == [("--", "----")]


def test_dashes_that_could_be_the_first_value_of_one_field_are_not_dropped(db):
    db.run("CREATE TABLE t (name text)")
    assert "--num-header-lines 2 to skip it" in refusal(db, csv("name\n---\nAnn\n"))
    for lines in 1, 2:
        load(db, "in.csv", parse_header_line=True, num_header_lines=lines)
    assert db.rows("SELECT * FROM t") == [("---",), ("Ann",), ("Ann",)]


def test_a_word_among_numbers_is_no_header_if_it_recurs_or_rows_precede_it(db):
    db.run("CREATE TABLE t (a text, b text)")
    assert load(db, csv("x,1\ny,2\nz,unknown\nv,3\nw,4\n")).result.rows_loaded == 5
    assert load(db, csv("a,b\nx,unknown\nx,1\ny,2\n"), "u", create_table=True).result.rows_loaded == 3


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("footer", "numbers"),
    [
        ("Total,,,11", [5]),
        (',"Grand Total:","$1,234.50",\n\n\n', [5]),
        ("\n(3 rows affected)\n", [6]),
        ("Summe,,1,\n\nMade on Monday,,,\nPage 1,,,\n", [5, 7, 8]),
    ],
)
def test_a_footer_is_found_wherever_the_blocks_end(footer, numbers, end):
    data = (START + footer).replace("\n", end)
    for block in 1, 17, 40, 1000:
        result = read(data, COLUMNS, block=block, piped=block == 40)
        assert (result.numbers, [bad.number for bad in result.malformed]) == ([2, 3, 4], numbers)
        assert read(data, COLUMNS, block=block, footer="skip").padding == numbers


@pytest.mark.parametrize(
    "last", ["Total,Ann,Paris,11", "Total,,,11\n2,Bob,Oslo,old", "Ann Lee,,,", '2,Bob,Oslo,"a\nTotal,1"']
)
def test_rows_that_resemble_a_footer_are_rows(last):
    for block in 1, 1000:
        assert len(rows(START + last, COLUMNS, block=block)) > 3


def test_a_total_does_not_shape_or_enter_a_new_table(db):
    source = csv("id,name,amount\n1,a,5\n2,b,6\nTotal,,11\n")
    assert "--footer skip" in try_load(db, source, create_table=True).told("bad_row")[0]
    assert load(db, source, create_table=True, footer="skip").numbers == (3, 2, 0, 0, 0, 1)
    assert db.rows("SELECT id FROM t") == [(1,), (2,)]
    db.run("CREATE TABLE u (id text, name text, amount int)")
    assert "bad row" in refusal(db, load(db, source, "u", max_bad_rows=1).result.bad_row_file, "u")
    assert load(db, source, "u", footer="load").result.rows_loaded == 3


@pytest.mark.parametrize(
    "options", [{"set": "b = upper(z)"}, {"write_op": "upsert", "duplicate_handler": "order by z::text"}]
)
def test_sql_may_name_the_fields_that_an_empty_file_lacks(db, options):
    db.run("CREATE TABLE t (a int PRIMARY KEY, b text)")
    empty = csv("", "empty.csv")
    assert load(db, empty, **options).result.rows_read == 0
    load(db, [empty, csv("a,b,z\n1,X,x\n")], **options)
    assert db.rows("SELECT * FROM t") == [(1, "X")]


def test_only_a_file_that_quotes_its_names_alone_may_have_them_as_a_row():
    assert len(rows('"a","b"\nx,1\nb,a\nTotal,1\n', "a b")) == 3
    assert [bad.number for bad in read('"a","b"\n"x",1\na,b\nTotal,1\n', "a b").malformed] == [3, 4]


@pytest.mark.parametrize("block", [1, 1000])
@pytest.mark.parametrize(
    "last", ["TOTAL,FRA,200", "Total,2024-03-01,200.5", "Total,,200", "Total,FRA,0", '"Total",FRA,"1,200"']
)
def test_a_row_named_total_that_sums_nothing_up_is_a_row(last, block):
    data = f"a,b,c\nShell,GBR,380\nBP,,240\n{last}\n"
    assert len(rows(data, block=block)) == 3
    assert len(rows(data + "Grand Total,,820\n", block=block, footer="skip")) == 3
    # Of a stream, only what fits in one block can be added up.
    assert len(read(data, block=block, piped=True).malformed) == (block == 1)


@pytest.mark.parametrize("block", [1, 1000])
@pytest.mark.parametrize(
    "data",
    [
        "x;1;1.000,50\ny;2;(0,50)\nTotal;9;1.000,00 €",
        "x;1;$1,000.50\ny;2;-900\nTOTAL;9;100.5",
        "x;1;33\ny;2;33\nz;2;33\nTotal;9;100",
        "x;1;5\ny;2;6\nTotal;;5.5",
        "x;7;a\ny;8;b\nTOTAL;2;-",
        "2023;1;5\n2024;2;6\nTotal;9;5.5",
        "x;1:30;0:45\ny;2:00;0:45\nTotal;3:30;1:30",
    ],
)
def test_a_total_is_known_by_the_rows_above_it(data, block):
    assert [bad.number for bad in read(f"a;b;c\n{data}\n", block=block).malformed] == [data.count("\n") + 2]


def test_a_total_loads_from_its_bad_file_with_the_option(db):
    db.run("CREATE TABLE t (a text, b int)")
    path = load(db, csv("a,b\nx,5\ny,6\nTotal,11\n"), max_bad_rows=1).result.bad_row_file
    assert "delete the line" in refusal(db, path, footer="skip", code=2)
    assert load(db, path, footer="load").result.rows_loaded == 1


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("block", [1, 1000])
def test_the_marks_between_and_after_joined_files_are_no_data(block, piped):
    options = {"block": block, "piped": piped, "num_header_lines": 0}
    for end in "\x1a", "\r\n\x1a":
        assert rows(f"x,1\r\ny,z{end}", "a b", **options) == [("x", "1"), ("y", "z")]
        assert rows(f"x\r\ny{end}", "a", **options) == [("x",), ("y",)]
    assert rows("x,\x1a\ny,\x1a\n", "a b", **options) == [("x", "\x1a"), ("y", "\x1a")]
    assert rows("x\x1a1\ny\x1a", "a b", delimiter="0x1a", **options) == [("x", "1"), ("y", None)]
    joined = 'x,1\n\ufeff"y,z","2\n\ufeff"\n\ufeffw,\ufeff3\n'
    expected = [("x", "1"), ("y,z", "2\n\ufeff"), ("w", "\ufeff3")]
    assert rows("\ufeff" + joined, "a b", **options) == expected
    assert rows("\ufeff\ufeffx\n\ufeffy\n", "a", **options) == [("\ufeffx",), ("\ufeffy",)]
    assert rows("x,1\n\ufeffy,2\n", "a b", **options)[1] == ("\ufeffy", "2")


def test_an_excel_formula_is_text_as_typed_and_no_number(db):
    db.run("CREATE TABLE t (a text, b int)")
    assert load(db, csv('a,b\n="007",1\nx,="007"\n'), max_bad_rows=1).bad == [3]
    assert db.rows("SELECT * FROM t") == [('="007"', 1)]


@pytest.mark.parametrize("gap", [1, 40])
def test_a_quoted_header_is_not_stored_again_though_it_is_parsed(gap):
    part = '"first name","last_name"\n' + "x,y\n" * gap
    result = read(part * 2, "first_name last_name", parse_header_line=True)
    assert [bad.number for bad in result.malformed] == [gap + 2]
    assert len(rows('"a,b"\n"a,b"\n', ["a,b"], parse_header_line=True)) == 1


def test_quoted_words_show_that_a_file_may_have_a_footer():
    assert len(read('"a","b"\n"New York",1\n"San José",2\n"Total",3\n', "a b").malformed) == 1


@pytest.mark.parametrize(
    ("data", "word", "option"),
    [
        ("1\tx\n2\t\\N\n", "\\N", "--format text"),
        ('"a","b"\n1,"NA"\n2,NA\n', "NA", "--nullmarker NA"),
        ('"a";"b"\r\n"1";"x"\r\n"2";NULL\r\n', "NULL", "--nullmarker NULL"),
    ],
)
def test_a_word_that_the_style_marks_as_null_names_the_option(db, data, word, option):
    db.run("CREATE TABLE t (a int, b text)")
    assert option in refusal(db, csv(data), max_bad_rows=-1)
    for marker in word, "":
        load(db, "in.csv", nullmarker=marker)
    assert db.rows("SELECT b FROM t WHERE a = 2") == [(None,), (word,)]


@pytest.mark.parametrize(
    "data",
    [
        "a,b\nNA,\\N\nNULL,1\n",
        '"a","b"\nNA,NULL\nx,1\n',
        '"a","b"\n"x",\n"y,NA,z","\nNA"\n',
        "x\t1\ny\t\\New\n",
    ],
)
def test_such_a_word_is_text_where_nothing_marks_it(data):
    assert len(rows(data, "a b")) == 2


def test_rows_of_copy_that_resemble_a_note_or_the_header_are_rows():
    assert len(rows("a,b,c\nx,1,2\n,,\nAnn Lee,,\n", empty_rows="load", footer="skip")) == 3
    assert rows("word\nWord\nword-\n", "word", parse_header_line=True) == [("Word",), ("word-",)]


def test_what_query_tools_put_around_the_rows_is_no_row():
    data = "name\n----\nab\n(1 row affected)\nCompletion time: 2024-01-01T10:00:00\n"
    assert [bad.number for bad in read(data, "name").malformed] == [4, 5]
    assert rows("id|amount\n---|---\n1|2\n", None) == [("1", "2")]


def test_an_id_that_a_spreadsheet_rounded_is_a_bad_row(db):
    db.run("CREATE TABLE t (a bigint)")
    assert load(db, csv("a\n1.23457E+15\n1e+15\n1.5E+12\n1.23457E+5\n"), max_bad_rows=1).bad == [2]


@pytest.mark.parametrize("block", [1, 1000])
@pytest.mark.parametrize(
    "last",
    ["Sum,,11.5", "All,3,11.5", "*,,11.5", "Total amount,,11.5", "Total (2 rows),3,11.5", "Total,1.5,5.75"],
)
def test_a_total_with_another_label_is_known_by_its_amounts(last, block):
    start = "a,b,c\nx,1,5\ny,2,6.5\n"
    assert [bad.number for bad in read(f"{start}{last}\n", block=block).malformed] == [4]
    assert len(rows(f"{start}{last[:-1]}1\n", block=block)) == 3


def test_a_sum_with_no_label_is_a_row_only_as_copy_writes_it():
    data = "a,b,c\nx,1,5\ny,2,6\n,,11\n"
    assert len(rows(data)) == 3
    assert len(rows(data, footer="skip")) == 2
    assert [bad.number for bad in read(data.replace("\n", "\r\n")).malformed] == [4]
    assert len(rows("a,b\r\n,1\r\nx,2\r\n,3\r\n", "a b")) == 3
    assert len(rows("a,b\nx,5\nAll,5\n", "a b")) == 2


@pytest.mark.parametrize("block", [1, 1000])
@pytest.mark.parametrize(
    "part", ["Report,,\na,b,c\nx,1,2\n", "a,b,c\n--,--,--\nx,1,2\n", "a,b,c\nx,1,2\nTotal,,2\n"]
)
def test_joined_reports_fail_the_load_if_their_frames_would_be_rows(part, block):
    with pytest.raises(SourceError, match=r"repeats the header of a report|a subtotal"):
        read(part * 2, block=block, max_bad_rows=9)
    assert read("Report\na,b,c\nx,1,2\n" * 2, block=block, max_bad_rows=9).numbers == [3, 6]


def test_short_notes_are_not_filled_with_nulls():
    data = '"a","b","c"\n"x","y","2"\n\n\n"Leads"\n"Copyright (c) 2024 Acme, inc."\n"Acme"\n'
    assert [bad.number for bad in read(data, on_missing_field="SUPPLYNULL").malformed] == [5, 6, 7]


@pytest.mark.parametrize(("encoding", "format"), [("utf-16", "csv"), ("utf-8", "text")])
def test_marks_of_joined_files_are_dropped_in_any_encoding_and_format(encoding, format):
    part = "x\t1\r\n".encode(encoding.replace("8", "8-sig"))
    assert rows(part * 2, "a b", encoding=encoding, format=format) == [("x", "1")] * 2


@pytest.mark.parametrize("word", ["NULL", "\\N"])
def test_a_word_that_also_stands_for_a_number_names_the_option(db, word):
    db.run("CREATE TABLE t (a int, b text)")
    assert "--nullmarker" in refusal(db, csv(f"a,b\n1,{word}\n{word},x\n"), max_bad_rows=5)
    load(db, "in.csv", nullmarker=word, max_bad_rows=5)
    assert db.rows("SELECT * FROM t") == [(1, None), (None, "x")]
    assert load(db, "in.csv", nullmarker="", max_bad_rows=5).bad == [3]
    assert load(db, csv(f'a,b\n1,"{word}"\n{word},x\n'), max_bad_rows=5).bad == [3]


def test_an_escaped_quote_puts_doubled_backslashes_in_doubt(db):
    db.run("CREATE TABLE t (a int, b text)")
    assert "--escape-char" in refusal(db, csv('1,"a\\\\b, c"\n2,"a \\"b\\" c"\n'), max_bad_rows=5)
    load(db, "in.csv", escape_char="\\")
    assert db.rows("SELECT b FROM t") == [("a\\b, c",), ('a "b" c',)]
    assert load(db, "in.csv", escape_char='"', max_bad_rows=5).bad == [2]
    assert load(db, csv('1,"a\\\\b, c\\"\n2,"a\\""b"\n'), max_bad_rows=5).bad == []


def test_quotes_after_a_blank_are_quotes_with_no_header_too():
    assert rows('1, "a", 2\n2, "b, c", 3\n3, d, 4\n') == [
        ("1", "a", "2"),
        ("2", "b, c", "3"),
        ("3", "d", "4"),
    ]
    assert rows('1, a," b, ""c"""\n') == [("1", " a", ' b, "c"')]


@pytest.mark.parametrize(
    "data", ["1|a\\|b\n2|a\\\\b\n3|c\n", "1\ta\\\nb\n2\tc\n3\td\n", '1|"a\\|b"\n2|"a\\"b"\n']
)
def test_no_row_keeps_an_escape_that_a_malformed_line_proves(db, data):
    db.run("CREATE TABLE t (a int, b text)")
    assert "backslash too many" in refusal(db, csv(data), max_bad_rows=5)
    assert load(db, "in.csv", format="text", quote_char='"').bad == []


def test_the_rest_of_a_value_after_an_escaped_line_end_names_the_format():
    assert "--format text" in read("1\ta\\\nb\n2\tc\n3\td\n", "a b").malformed[0].reason


def test_a_null_word_counts_in_a_short_line_and_for_a_boolean(db):
    db.run("CREATE TABLE t (a int, b text, c bool)")
    options = {"max_bad_rows": 5, "on_missing_field": "SUPPLYNULL"}
    assert "--nullmarker None" in refusal(db, csv("a,b,c\n1,None\n2,x,None\n"), **options)
    assert load(db, csv("a,b,c\n1\n2,x,None\n"), **options).bad == [3]


@pytest.mark.parametrize("last", ["Average,,2.5", "===,===,===", ",1,2.5"])
def test_what_follows_a_total_does_not_hide_it(last):
    start = "a,b,c\nx,1,2\ny,1,3\n"
    assert [bad.number for bad in read(f"{start}Total,,5\n{last}\n").malformed] == [4, 5]
    assert len(rows(f"{start}{last}\n")) == 3


@pytest.mark.parametrize("total", ["Total,,5", "Total,2,5", "(2 rows affected)"])
def test_dashes_above_a_total_belong_to_the_footer(total):
    data = f"a,b,c\nx,1,2\ny,1,3\n---,---,---\n{total}\n"
    for block in 1, 1000:
        assert [bad.number for bad in read(data, block=block).malformed] == [4, 5]
