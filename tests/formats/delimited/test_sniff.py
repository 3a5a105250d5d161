"""Files as people save them."""

import pytest

from tests.formats.delimited.harness import read, rows
from ybload.errors import SourceError, UsageError

COLUMNS = "id name price"
ROWS = [("1", "Lamp", "9.5"), ("2", "Desk", "120")]
BODY = "1,Lamp,9.5\n2,Desk,120\n"
CLEAN = "id,name,price\n" + BODY


@pytest.mark.parametrize(
    ("data", "note"),
    [
        (CLEAN, ""),
        ("\ufeff" + CLEAN, ""),
        (CLEAN.replace(",", ";"), ""),
        (CLEAN.replace(",", "|"), ""),
        (CLEAN.replace(",", "\t"), ""),
        ('"ID","Name ",PRICE\r\n' + BODY, ""),
        ("\n\n" + CLEAN, ""),
        ("\n" * 5000 + CLEAN, ""),
        ("Prices, May\n\n" + CLEAN, "Line 1 is skipped as a title: Prices, May"),
        ("Prices,,\n,,\n" + CLEAN, "Line 1 is skipped as a title"),
        ("Price\n" + CLEAN, "Line 1 is skipped as a title"),
        ("# Exported: 2024-01-01\n" + CLEAN, "Line 1 is skipped as a title"),
        ("Item,,Money\n" + CLEAN, "Line 1 is skipped as a title"),
        ("sep=:\r\n" + CLEAN.replace(",", ":"), "the delimiter is ':'"),
        (CLEAN.replace(",", ", "), "blanks around fields are dropped"),
        (CLEAN.replace("\n", ",\n"), "ends in a delimiter"),
        ("id,name,price,,\n" + BODY, ""),
        ("id,name,price\n" + BODY.replace("\n", ",\n"), "ends in a delimiter"),
        ("\ufeff" + CLEAN + ",,\n,,\n\n", ""),
        (CLEAN.replace("\n", "\r\n,,\r\n"), ""),
        (CLEAN.replace("\n2", "\n,\r\n,,,,\n2"), ""),
        (CLEAN.replace("\n2", "\n,,\n2").replace(",", ", "), "blanks around fields are dropped"),
    ],
    ids=lambda value: repr(value[-50:]),
)
@pytest.mark.parametrize("columns", [COLUMNS, None])
def test_a_file_loads_like_a_clean_one(data, note, columns):
    result = read(data, columns, block=16 if len(data) < 100 else 1000)
    assert (result.rows, result.malformed) == (ROWS, [])
    assert [name.lower() for name in result.names] == COLUMNS.split()
    assert result.reader.named
    assert note in result.notes
    assert note or not columns or not result.notes


@pytest.mark.parametrize("data", [BODY, BODY.replace(",", ";"), BODY.replace("\n", ",\n").replace(",", "|")])
@pytest.mark.parametrize("columns", [COLUMNS, None])
def test_with_no_header_fields_go_by_position(data, columns):
    result = read(data, columns)
    assert (result.rows, result.reader.named) == (ROWS, False)


@pytest.mark.parametrize(
    "header", ["price,id,name", "id,name,cost", "I.D.,Na me,Price", "name,id,price,note"]
)
def test_a_header_keeps_its_own_names(header):
    assert read(header + "\n", COLUMNS).names == header.split(",")


def test_a_header_may_name_few_of_many_columns():
    assert read("b,a\nx,y\n", "a b c d e f").names == ["b", "a"]


def test_an_unnamed_first_field_is_an_index():
    result = read(",id,name,price\n0,1,Lamp,9.5\n", COLUMNS)
    assert result.reader.index_fields == {result.names[0]}


@pytest.mark.parametrize(
    "data", ["nr,artikel,preis\n" + BODY, "Liste\nnr;artikel;preis\n1;a;2,5\n", "nr,name,preis\nx,y,z\n"]
)
def test_a_header_with_other_names_never_loads_as_a_row(data):
    with pytest.raises(
        SourceError, match=r"(?s)looks like a header.*--parse-header-line.*--num-header-lines"
    ):
        read(data, COLUMNS)


def test_the_options_settle_what_such_a_line_is():
    data = "nr,artikel,preis\n" + BODY
    assert read(data, COLUMNS, parse_header_line=True).names == ["nr", "artikel", "preis"]
    assert rows(data, COLUMNS, num_header_lines=1) == rows(data, COLUMNS, csv_skip_header_line=True) == ROWS
    assert (
        len(rows(data, COLUMNS, num_header_lines=0)) == len(rows(data, COLUMNS, parse_header_line=False)) == 3
    )


def test_rows_above_a_header_are_not_taken_for_a_title():
    with pytest.raises(SourceError, match="line 1 above it looks like a row"):
        read(BODY + CLEAN, COLUMNS)
    with pytest.raises(SourceError, match="line 1 above it looks like a row"):
        read("Ann\nname\nBob\n", "name")


def test_a_repeated_header_is_a_bad_row():
    assert [bad.number for bad in read(CLEAN * 2, COLUMNS).malformed] == [4]
    assert len(read(("\ufeff" + CLEAN) * 2, COLUMNS, parse_header_line=True).malformed) == 1
    assert len(read(CLEAN * 2, COLUMNS, num_header_lines=1).malformed) == 1
    assert len(rows(CLEAN * 2, COLUMNS, num_header_lines=1, parse_header_line=False)) == 5


WORDS = "name,city,note\nAnn,Rome,new\nBob,Oslo,old\n"


@pytest.mark.parametrize("title", ["Customers\n", "Customers,,\n", ",,\n", "Customers, May\n\n"])
@pytest.mark.parametrize("delimiter", ",;")
def test_a_title_above_words_is_not_the_header_of_a_new_table(title, delimiter):
    result = read((title + WORDS).replace(",", delimiter), None)
    assert (result.names, len(result.rows), result.malformed) == (["name", "city", "note"], 2, [])


def test_a_header_is_found_below_a_long_title():
    assert len(rows("Remark,,\n" * 14 + WORDS, "name city note")) == 2


def test_numbered_fields_above_words_never_load_as_a_row():
    with pytest.raises(SourceError, match="looks like a header"):
        read(WORDS.replace("name,city,note", "0,1,2"), "name city note")


@pytest.mark.parametrize("data", ["my name,my city,x\nhis name,his city,y\n", "0,1,2\n3,4,5\n"])
def test_rows_that_are_like_the_next_are_no_header(data):
    assert len(rows(data, "name city note")) == 2


@pytest.mark.parametrize("columns", ["price", None])
def test_a_decimal_comma_does_not_split_a_lone_field(columns):
    assert rows("price\n1,5\n2,5\n", columns, decimal_comma=True) == [("1,5",), ("2,5",)]


def test_header_lines():
    assert rows("junk\n" * 500 + BODY, COLUMNS, num_header_lines=500) == ROWS
    assert rows(BODY, COLUMNS, num_header_lines=9) == []
    result = read("Title\nprice,name,id\n$,,\n" + BODY, COLUMNS, num_header_lines=3, parse_header_line=True)
    assert (result.names, result.numbers) == (["price", "name", "id"], [4, 5])
    assert "another order" in read("price,name,id\n" + BODY, COLUMNS, num_header_lines=1).notes
    with pytest.raises(SourceError, match="give --num-header-lines 2"):
        read("Title\n" + CLEAN, COLUMNS, num_header_lines=1)
    with pytest.raises(SourceError, match="line 1 is not closed"):
        read('"Title\n' + BODY, COLUMNS, num_header_lines=1)
    with pytest.raises(UsageError, match="needs a header"):
        read(CLEAN, COLUMNS, num_header_lines=0, parse_header_line=True)


def test_field_defs_give_the_count_and_recognise_a_header():
    assert rows("1,2\n", COLUMNS, field_defs="x, y int") == [("1", "2")]
    assert rows("x,y\n1,2\n", COLUMNS, field_defs="x, y int") == [("1", "2")]


def test_with_set_a_file_has_its_own_fields():
    assert rows("1,2\n", COLUMNS, set=["price=1"]) == [("1", "2")]
    assert read("id,cents,tax\n1,2,3\n", COLUMNS, set=["price=cents + tax"]).names == ["id", "cents", "tax"]


def test_a_file_under_a_partition_directory_may_lack_its_column_or_hold_it():
    assert rows(BODY, COLUMNS, name="dt=2023/x.csv") == ROWS
    assert rows("1,a,2,2023\n", COLUMNS, name="dt=2023/x.csv") == [("1", "a", "2", "2023")]


def test_an_empty_last_field_under_a_partition_directory_shifts_nothing():
    assert rows("2023,1,a,\n", COLUMNS, name="dt=2023/x.csv") == [("2023", "1", "a", None)]
    assert rows("7\t1\ta\t\\N\n", COLUMNS, name="dt=07/x.txt", format="text") == [("7", "1", "a", None)]
    with pytest.raises(SourceError, match="name its fields with --field-defs"):
        read("7,1,a,\n", COLUMNS, name="dt=07/x.csv")
    assert rows("1,a,2,\n", COLUMNS, name="dt=07/x.csv", field_defs="id, name, price") == [("1", "a", "2")]


def test_the_delimiter_is_the_one_that_fits():
    assert rows("1;a;9,5\n2;b;7\n", COLUMNS)[0] == ("1", "a", "9,5")
    assert rows("1,5;2,5\n", "a b") == [("1,5", "2,5")]
    assert rows("a;b\nc|d\n", "x") == [("a;b",), ("c|d",)]
    assert rows("tags\na;b\nc;d\n", None) == [("a;b",), ("c;d",)]
    with pytest.raises(SourceError, match="',' and ';' alike; choose one with --delimiter"):
        read("1;9,5\n2;7,5\n", "a b")
    assert "the --delimiter is ','" in read("1:a:2\n", COLUMNS).malformed[0].reason


def test_an_empty_last_field_does_not_hide_a_shifted_row():
    assert [bad.number for bad in read(CLEAN + "3,Desk, oak,\n", COLUMNS).malformed] == [4]
    assert [bad.number for bad in read("1,a,2,\n" * 30 + "1,a,b,2\n", COLUMNS).malformed] == [31]


def test_rows_of_bare_delimiters_are_padding_wherever_they_stand():
    result = read(",,\n1,2,3\n,,\n,,6\n", empty_rows="skip")
    assert (result.numbers, result.padding) == ([2, 4], [1, 3])
    assert rows('1,"\n,,\n",\n,5,6\n7,,9\n')[0] == ("1", "\n,,\n", None)
    assert rows("a,,\r\nx,,\r\n,,\r\ny,,\r\n", "a") == [("x",), ("y",)]
    assert rows("1,2,3\n,,\n,5,\n", fields=[0], empty_rows="skip") == [("1",), (None,)]
    assert len(rows('"a","b","c"\n,,\n1,2,3\n')) == 2
    assert rows("1,2,3\n,,\n", null_if_empty="unquoted") == [("1", "2", "3"), (None,) * 3]
    assert rows("1,,\r\n" + ",,\r\n" * 3000, block=100) == [("1", None, None)]


@pytest.mark.parametrize("options", [{"null_if_empty": "neither"}, {"format": "text", "delimiter": ","}])
def test_the_option_skips_padding_whatever_empty_fields_mean(options):
    assert rows("1,2,3\n,,\n", empty_rows="skip", **options) == [("1", "2", "3")]
    assert rows("1\n\n2\n", "a", empty_rows="skip", **options) == [("1",), ("2",)]


def test_with_no_table_years_may_be_names():
    assert read("land,2019,2020\nFR,1,2\n", None).names == ["land", "2019", "2020"]


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        (CLEAN.encode("utf-16"), "--encoding UTF-16"),
        ("id,name,größe\n".encode("latin-1"), "--encoding"),
        (CLEAN.encode("utf-16-le"), "--encoding UTF-16LE"),
        (b"\xfd7zXZ\0", "xzcat"),
        (b"1\x01a, b\x01\\N\n2\x01c\x013\n", "--format text --delimiter 0x01"),
        (b"PK\x03\x04", "save it as CSV"),
        (b"," * 30_000, "limit of 20,000 fields"),
    ],
    ids=["utf-16", "latin-1", "utf-16-le", "xz", "hive", "zip", "wide"],
)
def test_other_files_are_refused_with_advice(data, advice):
    with pytest.raises(SourceError, match=advice):
        read(data, COLUMNS)
