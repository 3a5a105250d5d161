"""A dialect's marks (delimiter, quote, escape and row separator), parsed from the options."""

import codecs
import re
from dataclasses import dataclass
from itertools import combinations

from ybload.errors import UsageError
from ybload.options.shared import DialectOptions

MAX_MARK_BYTES = 32
"""The longest delimiter or row separator."""
_LINE_ENDS = {"lf": b"\n", "cr": b"\r", "crlf": b"\r\n"}
_ESCAPE = re.compile(rb"\\(?:([0-3][0-7]{2}|[0-7]{1,2})|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|([bfnrtv\\]))")
CONTROLS = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"v": b"\v"}
"""The letters that stand for a control character after a backslash."""
_CODECS = {
    "SJIS": "cp932", "SHIFTJIS": "cp932", "KOI8": "koi8_r", "KOI8R": "koi8_r", "KOI8U": "koi8_u",
    "UNICODE": "utf-8",
}  # fmt: skip
"""PostgreSQL's names that Python lacks, or takes for another table."""
_DISPUTED = {"EUCJP": "ujis", "EUCJIS2004": "jisx0213", "SHIFTJIS2004": "sjis_2004", "BIG5": "csbig5"}
"""PostgreSQL's names for which no codec agrees with the server, each with a name that only Python has."""


@dataclass(frozen=True)
class Dialect:
    """Every mark is UTF-8, whatever the file's encoding. An empty one is off, or was not given."""

    format: str
    """csv, or text, in which an escape means what a backslash does to COPY."""
    delimiter: bytes
    quote: bytes
    escape: bytes
    linesep: bytes
    nullmarkers: tuple[bytes, ...]
    encoding: str
    """Python's name for the codec."""

    @classmethod
    def of(cls, options: DialectOptions, format: str | None) -> "Dialect":
        is_text = format == "text"
        encoding = _codec(options.encoding or "utf-8")
        quote = _character("--quote-char", options.quote_char, b"" if is_text else b'"')
        nullmarkers = dict.fromkeys(marker("--nullmarker", text) for text in options.nullmarker)
        dialect = cls(
            "text" if is_text else "csv",
            _mark("--delimiter", options.delimiter, encoding),
            quote,
            _character("--escape-char", options.escape_char, b"\\" if is_text else quote),
            _LINE_ENDS.get((options.linesep or "").lower()) or _mark("--linesep", options.linesep, encoding),
            tuple(nullmarkers) or ((b"\\N",) if is_text else ()),
            encoding,
        )
        dialect.check()
        return dialect

    @property
    def usual_delimiter(self) -> bytes:
        """The one given, else COPY's for the format."""
        return self.delimiter or (b"\t" if self.format == "text" else b",")

    @property
    def doubles_quotes(self) -> bool:
        return bool(self.quote) and self.escape == self.quote

    @property
    def escapes_anywhere(self) -> bool:
        """In CSV that has quotes, an escape counts only between them."""
        return bool(self.escape) and not self.doubles_quotes and (self.format == "text" or not self.quote)

    def check(self) -> None:
        """Refuse marks that could not be told apart."""
        marks = [("--quote-char", self.quote), ("--escape-char", b"" if self.doubles_quotes else self.escape)]
        for flag, mark in [*marks, ("--delimiter", self.delimiter)]:
            if not self.linesep and re.search(b"[\r\n]", mark):
                raise UsageError(f"{flag} cannot hold a line end, unless --linesep names another")
        marks += [("--linesep", self.linesep), ("--delimiter", self.delimiter)]
        for (flag, mark), (other_flag, other) in combinations(marks, 2):
            if mark and mark in other:
                raise UsageError(f"{other_flag} cannot hold {shown(mark)}, which is the {flag}")
        if self.delimiter and any(self.delimiter in text for text in self.nullmarkers):
            raise UsageError(f"--nullmarker cannot hold {shown(self.delimiter)}, which is the --delimiter")


def shown(mark: bytes) -> str:
    """A mark in quotes, as an option would take it."""
    return repr(mark.decode(errors="replace"))


def marker(flag: str, text: str) -> bytes:
    """The text that stands for NULL or an empty string. Escapes in it are not read."""
    try:
        return text.encode()
    except UnicodeError:
        raise UsageError(f"{flag} must be given in UTF-8, whatever the encoding of the file") from None


def _codec(name: str) -> str:
    # The server, too, takes a name in any case and with any punctuation.
    key = re.sub(r"[\W_]", "", name).upper()
    if key in _DISPUTED:
        raise UsageError(
            f"--encoding {name} would give other characters for a few codes than PostgreSQL does. Give "
            f"--encoding {_DISPUTED[key]} for Python's reading, or convert the file to UTF-8"
        )
    python_name = _CODECS.get(key) or re.sub(r"(?i)^win(?=\d+$)", "cp", name)
    try:
        "a".encode(python_name).decode(python_name, "replace")
    except (LookupError, ValueError):
        raise UsageError(f"--encoding takes a name such as GBK, LATIN1 or UTF-16, not {name!r}") from None
    return codecs.lookup(python_name).name.removesuffix("-sig")


def _character(flag: str, text: str | None, default: bytes) -> bytes:
    if text is None:
        return default
    if text.lower() in ("off", ""):
        return b""
    character = _parsed(text)
    if len(character) != 1 or not character.isascii():
        raise UsageError(f"{flag} takes one ASCII character or off, not {text!r}")
    return character


def _mark(flag: str, text: str | None, encoding: str) -> bytes:
    """Bytes that are given as numbers are UTF-8 if they can be, else in the encoding of the file."""
    if text is None:
        return b""
    mark = _parsed(text)
    if not 0 < len(mark) <= MAX_MARK_BYTES:
        raise UsageError(f"{flag} takes 1 to {MAX_MARK_BYTES} bytes, not {len(mark)}")
    for codec in ("utf-8", encoding):
        try:
            return mark.decode(codec).encode()
        except UnicodeError:
            continue
    raise UsageError(f"{flag} {text!r} is not a character in {encoding}; name the file's with --encoding")


def _parsed(text: str) -> bytes:
    if re.fullmatch(r"0[xX](?:[0-9a-fA-F]{2})+", text):
        return bytes.fromhex(text[2:])
    return _ESCAPE.sub(_unescaped, text.encode(errors="surrogateescape"))


def _unescaped(found: re.Match[bytes]) -> bytes:
    octal, hexadecimal, code_point, letter = found.groups()
    if letter:
        return CONTROLS.get(letter, letter)
    if code_point:
        return chr(int(code_point, 16)).encode(errors="surrogatepass")
    return bytes([int(octal, 8) if octal else int(hexadecimal, 16)])
