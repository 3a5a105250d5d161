"""Any table, in any dialect, cut into blocks of any size, reads back the same."""

import gzip
import re
from unittest.mock import patch

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.formats.delimited.harness import read
from ybload.errors import SourceError, YbloadError
from ybload.formats.delimited import fast_path, row_ends
from ybload.formats.delimited.reader import split_again
from ybload.formats.lines import positions

PIECES = [*"ab1 ,;|\t\"'\\\n\r#N.é⟼\x01\ufeff", "\r\n", '""', "\\N", "||", "~"]
texts = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
block_sizes = st.sampled_from([1, 5, 16, 50, 1 << 20])


def tables(values=st.none() | texts):  # noqa: B008
    return st.integers(1, 4).flatmap(lambda n: st.lists(st.tuples(*[values] * n), min_size=1, max_size=8))


def names_for(table):
    return [f"field_{index}" for index in range(len(table[0]))]


def quoted(value, delimiter, escape, always):
    if value is None:
        return ""
    if not always and value and not set(value) & set(f'{delimiter}"\r\n~\ufeff'):
        return value
    return '"' + re.sub(f'["{re.escape(escape)}]', lambda found: escape + found[0], value) + '"'


def escaped(value, delimiter):
    if value is None:
        return "\\N"
    return "".join("\\" + char if char in f"{delimiter}\\\r\n~\ufeff" else char for char in value)


@settings(max_examples=300)
@given(
    table=tables(),
    delimiter=st.sampled_from([",", ",", "\t", "\x01", "⟼", "||", "|;|"]),
    style=st.sampled_from(["doubled", "doubled", "always", "backslash", "text"]),
    end=st.sampled_from(["\n", "\n", "\r\n", "\r", "~~"]),
    encoding=st.sampled_from(["utf-8", "utf-8", "utf-16", "gb18030"]),
    header=st.booleans(),
    final=st.booleans(),
    packed=st.booleans(),
    block=block_sizes,
)
def test_a_table_reads_back(table, delimiter, style, end, encoding, header, final, packed, block):
    def to_text(value):
        if style == "text":
            return escaped(value, delimiter)
        return quoted(value, delimiter, "\\" if style == "backslash" else '"', style == "always")

    names = names_for(table)
    lines = [delimiter.join(map(to_text, row)) for row in [names] * header + table]
    data = (end.join(lines) + end * (final or not lines[-1])).encode(encoding)
    result = read(
        gzip.compress(data) if packed else data,
        names,
        name="data.gz" if packed else "data",
        piped=packed,
        block=block,
        delimiter=delimiter,
        format="text" if style == "text" else "csv",
        escape_char="\\" if style == "backslash" else None,
        linesep=end if end == "~~" or (style == "text" and end != "\r\n") else None,
        encoding=encoding,
        num_header_lines=int(header),
        null_if_empty="neither" if style == "text" else "unquoted",
    )
    assert (result.rows, result.malformed) == (table, [])


@pytest.mark.parametrize("format", ["csv", "text"])
@settings(max_examples=60)
@given(table=tables(), block=block_sizes)
@example(table=[(None,), ("",), ("\\.",), ("a;b",), (None,)], block=5)
@example(table=[(None, None), ("#", " ")], block=5)
def test_what_copy_writes_reads_back_or_names_the_option(module_db, format, table, block):
    names = names_for(table)
    if len(names) == 1 and format == "text":
        table = [("first",), *table]
    arrays = ", ".join(["%s::text[]"] * len(names))
    query = f"COPY (SELECT * FROM unnest({arrays}) AS t({', '.join(names)})) TO STDOUT "
    query += "(FORMAT csv, HEADER)" if format == "csv" else ""
    with module_db.connection.cursor().copy(
        query, [list(column) for column in zip(*table, strict=True)]
    ) as copy:
        data = b"".join(copy)
    if not data.startswith("\ufeff".encode()):
        options = {"format": format, "block": block}
        if format == "csv" and len(names) > 1 and (None,) * len(names) in table:
            with pytest.raises(SourceError, match="--empty-rows load"):
                read(data, names, **options)
            options["empty_rows"] = "load"
        result = read(data, names, **options)
        assert (result.rows, result.malformed) == (table, [])


def by_hand(text, comments):
    """Each row's line and fields, or None for them if text follows a closing quote."""
    field = re.compile(r'(?:"((?:[^"]|"")*+)"|(?!"))((?:(?!\r?\r?\n)[^,])*)(,|\r?\r?\n|\Z)')
    at = 0
    while at < len(text):
        line, row, sound = text.count("\n", 0, at) + 1, [], True
        if skipped := re.compile(r"[ \t]*(\r?\r?\n|\Z)" + "|#[^\n]*\n?" * comments).match(text, at):
            at = skipped.end()
            continue
        while True:
            found = field.match(text, at)
            if not found or (found[1] and found[2] and "\n" in found[1]):
                raise SourceError(f"line {text.count(chr(10), 0, at) + 1} ")
            sound &= found[1] is None or not found[2]
            row.append(found[2] or None if found[1] is None else found[1].replace('""', '"'))
            at = found.end()
            if found[3] != ",":
                break
        yield line, tuple(row) if sound and len(row) == 2 else None


@settings(max_examples=400)
@given(
    text=st.lists(st.sampled_from([*'a,,""\n\n #\r\0', "\r\n", '"x",y\n', "x,y\n", ',"\n"\n']), max_size=25),
    block=block_sizes,
    comments=st.booleans(),
    quick=st.booleans(),
)
def test_any_text_is_split_as_a_plain_parser_would(text, block, comments, quick):
    text = "x,y\n" + "".join(text)
    options = {"delimiter": ",", "num_header_lines": 0, "null_if_empty": "unquoted"}
    with patch.object(row_ends, "_LOOKBACK_BYTES", 3), patch.object(fast_path, "supports", lambda _: quick):
        try:
            expected = list(by_hand(text, comments))
        except SourceError as error:
            with pytest.raises(SourceError, match=error.message):
                read(text, "a b", block=block, skip_comment_lines=comments, **options)
            return
        result = read(text, "a b", block=block, skip_comment_lines=comments, **options)
    assert list(zip(result.numbers, result.rows, strict=True)) == [pair for pair in expected if pair[1]]
    assert [bad.number for bad in result.malformed] == [line for line, row in expected if not row]
    for bad in result.malformed:
        with pytest.raises(ValueError, match="has "):
            split_again(bad.text, result.reader.layout.recorded(1))


OPTIONS = {
    "format": ["csv", "text"],
    "delimiter": [",", "⟼", "||", " "],
    "quote_char": ["off", '"'],
    "escape_char": ["off", "\\"],
    "linesep": ["LF", "CRLF", "|\\n"],
    "nullmarker": ["N", '""', ["1", "\\N"]],
    "emptymarker": ["a", ""],
    "null_if_empty": ["both", "neither"],
    "empty_rows": ["skip", "load"],
    "trim_white": [True],
    "skip_comment_lines": [True],
    "num_header_lines": [0, 1, 3],
    "parse_header_line": [True],
    "on_extra_field": ["REMOVE"],
    "on_missing_field": ["SUPPLYNULL"],
}


@settings(max_examples=300)
@example(text="\r\n,", columns=None, options=[], block=1)
@given(
    text=st.lists(
        st.sampled_from([*PIECES, "a,b\n", "1,x\n", "\n", "1⟼\\N\n", '"1",', ',"a', "\\101"]), max_size=20
    ).map("".join),
    columns=st.sampled_from([None, "a", "a b"]),
    options=st.lists(
        st.sampled_from([(name, value) for name in OPTIONS for value in OPTIONS[name]]), max_size=5
    ),
    block=block_sizes,
)
def test_neither_the_parser_nor_the_block_size_changes_the_outcome(text, columns, options, block):
    def outcome(block):
        try:
            result = read(text, columns, block=block, **dict(options))
        except YbloadError as error:
            return error.message
        return result.rows, result.numbers, result.malformed, result.padding, result.notes

    with patch.object(fast_path, "supports", lambda _: False):
        expected = outcome(1 << 20)
    assert outcome(block) == expected
    with patch.multiple(positions, LONG_BYTES=0, _SLICE_BYTES=block % 7 - 1):
        assert outcome(1 << 20) == expected
        with patch.object(fast_path, "supports", lambda _: False):
            assert outcome(block) == expected
