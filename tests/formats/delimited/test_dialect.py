import pytest

from ybload.errors import UsageError
from ybload.formats.delimited.dialect import Dialect
from ybload.options.shared import DialectOptions


def dialect(format=None, **options):
    return Dialect.of(DialectOptions.pick(options), format)


def test_each_format_has_the_defaults_of_copy():
    assert dialect() == Dialect("csv", b"", b'"', b'"', b"", (), "utf-8")
    assert dialect("text") == Dialect("text", b"", b"", b"\\", b"", (b"\\N",), "utf-8")
    assert (dialect().usual_delimiter, dialect("text").usual_delimiter) == (b",", b"\t")


@pytest.mark.parametrize(
    ("spelling", "meaning"),
    [
        (r"\t", "\t"),
        ("0x1f", "\x1f"),
        (r"\1", "\x01"),
        (r"\001", "\x01"),
        (r"\u0001", "\x01"),
        (r"\xC2\xA4", "¤"),
        ("0x7c7C", "||"),
        ("⟼", "⟼"),
        ("\\", "\\"),
        ("x" * 32, "x" * 32),
    ],
)
def test_spellings_of_a_delimiter(spelling, meaning):
    assert dialect(delimiter=spelling).delimiter == meaning.encode()


def test_a_byte_that_is_not_utf8_is_in_the_encoding_of_the_file():
    assert dialect(delimiter="0xfe", encoding="WIN1252").delimiter == "þ".encode()


def test_the_escape_follows_the_quote():
    assert dialect(quote_char="'").escape == b"'"
    assert dialect(quote_char="OFF").escape == b""


@pytest.mark.parametrize("spelling", ["CRLF", r"\r\n", "0x0d0a"])
def test_spellings_of_a_row_separator(spelling):
    assert dialect(linesep=spelling).linesep == b"\r\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delimiter": ""}, "--delimiter takes 1 to 32 bytes"),
        ({"delimiter": "x" * 33}, "--delimiter takes 1 to 32 bytes"),
        ({"delimiter": '|"'}, "--quote-char"),
        ({"delimiter": r"\n"}, "line end"),
        ({"delimiter": "0xfe"}, "--encoding"),
        ({"delimiter": "|", "linesep": "|"}, "--linesep"),
        ({"delimiter": "|", "nullmarker": "a|b"}, "--nullmarker"),
        ({"delimiter": "\\", "format": "text"}, "--escape-char"),
        ({"quote_char": "«"}, "one ASCII character"),
        ({"escape_char": "ab"}, "one ASCII character"),
        ({"encoding": "klingon"}, "--encoding"),
        ({"encoding": "base64"}, "--encoding"),
        ({"encoding": "idna"}, "--encoding"),
    ],
)
def test_nonsense_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        dialect(**options)
