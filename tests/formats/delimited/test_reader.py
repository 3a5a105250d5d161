import gzip
import json
import pickle
import tracemalloc

import pyarrow as pa
import pytest

from tests.formats.delimited.harness import open_reader, read, rows
from ybload.errors import SourceError, UsageError
from ybload.formats.delimited import sample, scan
from ybload.formats.delimited.reader import split_again
from ybload.formats.lines import blocks, positions


def test_text_is_never_taken_for_anything_else():
    long = "12345678901234567890123"
    assert rows(f'007,{long},NA\nnull,"",\n') == [("007", long, "NA"), ("null", "", None)]


def test_a_last_empty_field_after_a_quoted_one_is_null_with_no_line_end():
    assert rows('1,"x",') == [("1", "x", None)]


def test_rows_are_numbered_by_the_line_that_they_start_on():
    result = read('a,b,c\n1,"x\r\ny",z\n\n2,,\n')
    assert (result.rows, result.numbers) == ([("1", "x\r\ny", "z"), ("2", None, None)], [2, 5])


def test_a_quoted_crlf_is_whole_wherever_a_block_ends():
    for block in range(4, 30):
        assert rows('1,"x\r\ny",z\r\n' * 5, block=block) == [("1", "x\r\ny", "z")] * 5


def test_a_quote_inside_an_unquoted_field_is_data():
    assert rows('1,5" pipe,x\n2,"a,b",y\n3,6",z\n') == [
        ("1", '5" pipe', "x"),
        ("2", "a,b", "y"),
        ("3", '6"', "z"),
    ]


@pytest.mark.parametrize("later", ["4,5,6\n", '4,"five",6\n'])
@pytest.mark.parametrize("block", [8, 1000])
def test_an_unclosed_quote_is_an_error_that_names_its_line(later, block):
    with pytest.raises(SourceError, match="on line 3 is not closed"):
        read('a,b,c\n1,2,3\n1,2,"open\n' + later * 50, block=block)


def test_a_malformed_line_keeps_its_number_and_text():
    result = read(b'1,2,3\r\n1,2\r\n4,5,6\r\n1,"2\n2",3,\xe9\r\n1,"2"x,3\r\n7,8,9')
    assert result.numbers == [1, 3, 7]
    assert [(bad.number, bad.text) for bad in result.malformed] == [
        (2, b"1,2"),
        (4, b'1,"2\n2",3,\xe9'),
        (6, b'1,"2"x,3'),
    ]
    reasons = ["--on-missing-field SUPPLYNULL", "4 fields instead of 3", "after a closing quote"]
    assert all(type(bad.text) is bytes for bad in result.malformed)
    assert all(part in bad.reason for part, bad in zip(reasons, result.malformed, strict=True))


def test_a_line_with_the_wrong_count_can_be_repaired():
    options = {"on_extra_field": "REMOVE", "on_missing_field": "SUPPLYNULL", "null_if_empty": "neither"}
    assert rows("1\n1,\n1,2,3,4\n", **options) == [("1", None, None), ("1", "", None), ("1", "2", "3")]


@pytest.mark.parametrize("dirt", ["", "x\n"])
def test_only_the_fields_asked_for_are_read(dirt):
    assert read("1,2,3\n4,5,6\n" + dirt, fields=[2, 0, 2]).rows == [("3", "1", "3"), ("6", "4", "6")]
    assert read("1,2,3\n4,5,6\n" + dirt, fields=[]).numbers == [1, 2]


@pytest.mark.parametrize(
    ("choice", "expected"),
    [("unquoted", (None, "")), ("quoted", ("", None)), ("both", (None, None)), ("neither", ("", ""))],
)
def test_the_four_meanings_of_an_empty_field(choice, expected):
    assert rows('1,,""\n', null_if_empty=choice) == [("1", *expected)]


def test_markers_count_only_outside_quotes():
    found = rows('NA,"NA",-\n"-",,NAN\n', nullmarker="NA", emptymarker="-", num_header_lines=0)
    assert found == [(None, "NA", ""), ("-", None, "NAN")]


def test_force_not_null():
    assert rows("1,,\n", force_not_null=["B"]) == [("1", "", None)]
    with pytest.raises(UsageError, match="names d"):
        read("1,,\n", force_not_null=["d"])


@pytest.mark.parametrize(
    ("quote", "escape", "line", "expected"),
    [
        ("off", "off", r'1⟼"x"⟼y\z', ('"x"', r"y\z")),
        ('"', "\\", r'"1"⟼"say \"⟼\""⟼"\\ \n"', ('say "⟼"', r"\ \n")),
        ('"', "off", r'"1"⟼"say "x" ⟼\"⟼"a""b"', ('say "x" ⟼\\', 'a""b')),
        ("off", "\\", '1⟼x\\⟼y\\\nz⟼\\\\\\t"', ("x⟼y\nz", '\\\\t"')),
    ],
)
def test_the_four_cases_of_quote_and_escape(quote, escape, line, expected):
    assert rows(line + "\n", delimiter="⟼", quote_char=quote, escape_char=escape) == [("1", *expected)]


def test_quoted_line_breaks_with_a_colon():
    assert rows('1:Ann:"12 High St\nLeeds"\n', delimiter=":") == [("1", "Ann", "12 High St\nLeeds")]


@pytest.mark.parametrize("options", [{"format": "text"}, {"quote_char": "off", "nullmarker": r"\N"}])
def test_hive(options):
    assert rows('1\x01\\N\x01"x\n', delimiter="0x01", **options) == [("1", None, '"x')]


@pytest.mark.parametrize("last", ["", "2\t\\\t\\\n\t3\n\\.\n"])
def test_text_is_read_as_copy_reads_it(module_db, last):
    data = "1\t\\N\t\n" + r"\b\f\n\r\t\v\\\q" + "\t" + r"\101\x41\xg\1011\303\251" + "\t\\\\N\n" + last
    module_db.run("DROP TABLE IF EXISTS t; CREATE TABLE t (a text, b text, c text)")
    with module_db.connection.cursor().copy("COPY t FROM STDIN") as copy:
        copy.write(data)
    assert rows(data, format="text") == module_db.rows("TABLE t")


def test_a_row_separator_may_hold_the_delimiter():
    assert rows("1|2\n|3|\n4|5|6|\n", "a b c", delimiter="|", linesep=r"|\n") == [
        ("1", "2\n", "3"),
        ("4", "5", "6"),
    ]


@pytest.mark.parametrize("ends", [["\n"], ["\r\n"], ["\r"], ["\r\r\n"], ["\r\n", "\n"], ["\r", "\n", "\r\n"]])
def test_line_ends_need_no_option(ends):
    result = read("".join(f"{n},x,y{ends[n % len(ends)]}" for n in range(6)), block=7)
    assert (result.rows, result.numbers) == ([(str(n), "x", "y") for n in range(6)], [1, 2, 3, 4, 5, 6])


def test_a_stray_carriage_return_does_not_cut_a_value():
    assert rows("1,2,3\n4,5,six\rty\n")[1] == ("4", "5", "six\rty")


def test_a_blank_line_is_a_row_only_where_there_is_one_field():
    assert rows("\n1,2,3\n\n  \n4,5,6\n\n") == [("1", "2", "3"), ("4", "5", "6")]
    assert rows("a\n1\n\n2\n", "a") == [("1",), (None,), ("2",)]


def test_comments():
    data = '# it says,"hi\n' * 40 + 'a,b,c\n1,"x\n# kept",3\n#,,\n4,#,6\n'
    assert rows(data, skip_comment_lines=True) == [("1", "x\n# kept", "3"), ("4", "#", "6")]
    joined = read("# C:\\\n1\t2\t3\n", format="text", skip_comment_lines=True)
    assert [bad.number for bad in joined.malformed] == [1]


def test_trimming_leaves_what_is_quoted():
    assert rows(' 1 , " x, y " ,\t \n', trim_white=True, delimiter=",") == [("1", " x, y ", None)]
    assert rows("1, x ,y\n") == [("1", " x ", "y")]


def test_gbk_whose_second_bytes_look_like_marks():
    text = b"\x81\x7c\x81\x5c".decode("gbk")
    data = f"1|{text}|中文\n".encode("gbk") * 9
    assert rows(data, format="text", delimiter="|", encoding="GBK", block=5) == [("1", text, "中文")] * 9


def test_bytes_that_the_encoding_lacks():
    data = "1,2,3\n4,é,6\n".encode()
    [(line, field, reason)] = read(data, encoding="ascii").faults
    assert (line, field) == (2, 1)
    assert "not valid ASCII" in reason
    assert rows(data, encoding="ascii", on_invalid_char="REPLACE")[1] == ("4", "\ufffd\ufffd", "6")


def test_utf8_is_passed_on_unchecked():
    assert rows(b"1,\xe9,x\0\n") == [("1", "\udce9", "x\0")]


def packed(data, codec):
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, codec) as stream:
        stream.write(data)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    ("codec", "extension"), [("gzip", "gz"), ("bz2", "bz2"), ("zstd", "zst"), ("lz4", "lz4")]
)
@pytest.mark.parametrize("piped", [False, True])
def test_compression(codec, extension, piped):
    data, name = packed(b"".join(b"%d,2,3\n" % n for n in range(3000)), codec), f"x.csv.{extension}"
    assert len(rows(data * 2, name=name, piped=piped)) == 6000
    with pytest.raises(SourceError, match="cut off"):
        read(data[:-3], name=name, piped=piped)
    with pytest.raises(SourceError, match="--source-compression"):
        read(data, piped=piped)


def test_the_compression_option_wins_over_the_extension():
    assert rows(gzip.compress(b"1,2,3\n"), source_compression="gzip") == [("1", "2", "3")]
    assert rows("1,2,3\n", name="x.gz", source_compression="none") == [("1", "2", "3")]


@pytest.mark.parametrize("data", [b"", b"\xef\xbb\xbf", b"\n\n", b"a,b,c", b"a,b,c\r\n"])
def test_an_empty_file_has_the_columns_and_no_rows(data):
    result = read(data)
    assert (result.names, result.rows, result.malformed) == (["a", "b", "c"], [], [])


@pytest.mark.parametrize("before", [0, 100])
@pytest.mark.parametrize("long", ["x" * 50_000, '"' + "x\n" * 25_000])
def test_a_row_past_the_limit_is_refused(monkeypatch, before, long):
    monkeypatch.setattr(blocks.BlockCutter, "max_row_bytes", 20_000)
    monkeypatch.setattr(sample, "MAX_ROW_BYTES", 20_000)
    with pytest.raises(SourceError, match=f"starts on line {before + 1} is longer than the limit"):
        read("1,2,3\n" * before + "1,2," + long, block=1000)


@pytest.mark.parametrize("mark", [b'"', b",", b"\n"])
def test_a_run_of_marks_past_the_limit_is_refused(monkeypatch, mark):
    monkeypatch.setattr(positions, "LONG_BYTES", 1000)
    monkeypatch.setattr(positions, "_SLICE_BYTES", 100)
    monkeypatch.setattr(scan, "MAX_SLICE_BYTES", 5000)
    assert len(read(b'1,2,3\n1,2,"x' + mark * 4000 + b'x"\n').rows) == 2
    with pytest.raises(SourceError, match="has a run of quotes"):
        read(b'1,2,3\n1,2,"x' + mark * 6000 + b'x"\n')


@pytest.mark.parametrize("before", [0, 100])
def test_a_long_row_of_quotes_takes_a_small_multiple_of_its_size(before):
    count = 1_000_000
    data = b"1,2,3\n" * before + b'1,2,"' + b'{""k"":""v"",1}\n' * count + b'"\n4,5,6\n'
    tracemalloc.start()
    try:
        batches = [batch for unit in open_reader(data).units([2]) for batch in unit.read()]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    values = [value for batch in batches for value in batch.columns[0].to_pylist()]
    assert values[before:] == ['{"k":"v",1}\n' * count, "6"]
    assert peak < 7 * len(data)


def test_short_lines_below_wide_ones_come_in_batches_of_bounded_size():
    names = [f"c{index}" for index in range(500)]
    data = (",".join(["123"] * 500) + "\n") * 20 + "1\n" * 20_000
    reader = open_reader(data, names, on_missing_field="SUPPLYNULL")
    numbers = [batch.numbers for unit in reader.units(range(500)) for batch in unit.read()]
    assert [number for batch in numbers for number in batch] == list(range(1, 20_021))
    assert max(map(len, numbers)) * 500 <= 2 << 20


def test_a_reader_survives_pickling_and_accounts_for_the_stored_bytes():
    data = gzip.compress(b"1,2,3\n" * 1000)
    reader = pickle.loads(pickle.dumps(open_reader(data, name="x.gz", block=500)))
    units = list(reader.units([0]))
    assert (units[-1].stop, sum(unit.stored for unit in units)) == (1001, len(data))


def test_a_fixed_line_is_split_again():
    reader = open_reader("1⟼2\n", delimiter="⟼", nullmarker="NA")
    layout = json.loads(json.dumps(reader.layout.recorded(1)))
    assert split_again('1⟼"x⟼\n"⟼NA'.encode(), layout) == [b"1", "x⟼\n".encode(), None]
    for text, reason in [("1⟼2", "2 fields instead of 3"), ('1⟼2⟼"3', "not closed"), ("", "0 rows")]:
        with pytest.raises(ValueError, match=reason):
            split_again(text.encode(), layout)
    for damage in [{"width": "3"}, {"width": 10**9}, {"delimiter": ""}, {"quote": None}, {"not_null": 1}]:
        with pytest.raises(ValueError, match="damaged"):
            split_again(b"1", layout | damage)
