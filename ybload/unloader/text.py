"""CSV and text files. The server formats the rows; line ends, encoding and compression are done here."""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise

from ybload.errors import MismatchError, UsageError
from ybload.formats.delimited.dialect import Dialect, shown
from ybload.options.declare import refuse_first
from ybload.options.unload import UnloadSettings
from ybload.sql import literal
from ybload.unloader.folders import OutputFile
from ybload.unloader.query import Part, Query
from ybload.unloader.rolling import RollingWriter

SUFFIXES = {"gzip": ".gz", "bzip2": ".bz2", "zstd": ".zst"}
_LINE_ENDS = (b"\n", b"\r\n", b"\r")
_NULL = b"\\N"
# What a load takes, at the very start of a file, for Excel's delimiter hint or another format's signature.
_SIGNATURE = re.compile(rb"(?i:sep=)|PK\x03|BZh")
_HINT = re.compile(rb'(?i)"?sep=."?[,;]*[\r\n]')


@dataclass(frozen=True)
class TextChunk:
    """Rows as the server sent them, each ending in a line feed."""

    data: bytearray
    ends: list[int]
    start: int = 0

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, rows: slice) -> "TextChunk":
        return TextChunk(self.data, self.ends[rows], self.ends[rows.start - 1] if rows.start else self.start)

    def rows(self) -> Iterator[bytearray]:
        """The rows without their line feeds."""
        return (self.data[start : end - 1] for start, end in pairwise([self.start, *self.ends]))

    def joined(self, linesep: bytes) -> bytearray:
        whole = self.start == 0 and self.ends[-1] == len(self.data)
        text = self.data if whole else self.data[self.start : self.ends[-1]]
        if linesep == b"\n":
            return text
        if text.count(b"\n") == len(self):
            return text.replace(b"\n", linesep)
        # Some line feeds are data, between quotes.
        return bytearray(linesep).join(self.rows()) + linesep


class TextFormat:
    def __init__(self, settings: UnloadSettings) -> None:
        files = settings.files
        self.dialect = dialect = Dialect.of(settings.dialect, files.format)
        self.csv = dialect.format == "csv"
        self.delimiter, self.linesep = dialect.usual_delimiter, dialect.linesep or b"\n"
        self.null, *others = dialect.nullmarkers or [b""]
        if others:
            raise UsageError("An unload writes NULL in one way, so it takes only one --nullmarker")
        self._refuse_what_cannot_be_written()
        self._has_header, self._limit = settings.has_column_names, files.max_bytes
        self.compress = _compressor(files.compress)
        self.byte_order_mark = "".encode(dialect.encoding)
        self.extension = (".csv" if self.csv else ".txt") + SUFFIXES.get(files.compress or "", "")
        options = {"--format": files.format, "--delimiter": "," if self.csv else r"\t"}
        options |= settings.dialect.given()
        if settings.dialect.nullmarker:
            options["--nullmarker"] = self.null.decode()
        if self.csv:
            # Otherwise rows that are all NULL could be taken for a spreadsheet's padding.
            options["--null-if-empty"] = "unquoted"
        header = ["--parse-header-line"] if self._has_header else ["--num-header-lines", "0"]
        self.load_options: Sequence[str] = [*(word for pair in options.items() for word in pair), *header]

    def copy_statement(self, query: Query, part: Part) -> str:
        marks = {"DELIMITER": self.delimiter}
        if self.csv:
            marks |= {"QUOTE": self.dialect.quote, "ESCAPE": self.dialect.escape, "NULL": self.null}
        options = [f"{name} {literal(mark.decode())}" for name, mark in marks.items()]
        if self.csv and self.null:
            # The server would leave an empty string unquoted, which a load takes for NULL.
            options.append("FORCE_QUOTE *")
        return f"COPY ({part.sql}) TO STDOUT (FORMAT {self.dialect.format}, {', '.join(options)})"

    def writer(self, query: Query, new_file: Callable[[], OutputFile]) -> "TextWriter":
        header = self.delimiter.join(self._header_field(name.encode()) for name in query.names) + self.linesep
        return TextWriter(self, header if self._has_header else b"", new_file, self._limit)

    def retry_reason(self) -> None:
        return None

    def formatted(self, lines: TextChunk) -> bytearray:
        # Below a quoted header a load keeps U+FEFF anyway, and takes needless quotes for another writer's.
        if self.byte_order_mark and not (self.csv and self._has_header) and codecs.BOM_UTF8 in lines.data:
            rows = [self._with_u_feff_protected(row) + b"\n" for row in lines.rows()]
            lines = TextChunk(bytearray().join(rows), list(accumulate(map(len, rows))))
        if not self.csv and self.null != _NULL:
            return self._with_null_marker(lines.joined(b"\n")).replace(b"\n", self.linesep)
        return lines.joined(self.linesep)

    def escape_start(self, text: bytearray) -> bytearray:
        """Change a file's first bytes if a load would take them for a signature or a byte order mark."""
        if text.startswith(codecs.BOM_UTF8):
            return bytearray(codecs.BOM_UTF8) + text
        if self.csv and _HINT.match(text):
            raise MismatchError(
                "A file would start with Excel's sep= line, which a load skips; give --header"
            )
        if not self.csv and _SIGNATURE.match(text) and not _SIGNATURE.match(self.null):
            return bytearray(b"\\%03o" % text[0]) + text[1:]
        return text

    def encoded(self, text: bytes | bytearray) -> bytes | bytearray:
        codec = self.dialect.encoding
        if codec == "utf-8":
            return text
        characters = text.decode()
        result = characters.encode(codec, "replace")
        # Some codecs put a look-alike for a character without complaint, as Shift JIS does for a yen sign.
        if (back := result.decode(codec, "replace")) != characters:
            pairs = zip(characters, back, strict=False)
            lost = next((one for one, other in pairs if one != other), characters[-1])
            raise MismatchError(
                f"A value holds {lost!r} (U+{ord(lost):04X}), which {codec} cannot; give another --encoding"
            )
        return result.removeprefix(self.byte_order_mark)

    def _header_field(self, name: bytes) -> bytes:
        if self.csv:
            # Always quoted, so that a row whose values are the names does not look like a second header.
            return self._quoted(name)
        return re.sub(rb"[\\\r\n]|" + re.escape(self.delimiter), lambda found: b"\\%03o" % found[0][0], name)

    def _quoted(self, value: bytes) -> bytes:
        quote, escape = self.dialect.quote, self.dialect.escape
        special = re.escape(quote) + b"|" + re.escape(escape)
        return quote + re.sub(special, lambda found: escape + found[0], value) + quote

    def _with_u_feff_protected(self, row: bytearray) -> bytes | bytearray:
        """Quote or escape a row's leading U+FEFF, which a load could take for the mark of a joined file."""
        if not row.startswith(codecs.BOM_UTF8):
            return row
        if not self.csv:
            return b"\\" + row
        first, delimiter, rest = bytes(row).partition(self.delimiter)
        return row if first == self.null else self._quoted(first) + delimiter + rest

    def _with_null_marker(self, text: bytearray) -> bytearray:
        """Replace \\N by the marker. With its NULL option, COPY would write an equal value just like NULL."""
        # Text holds no NUL, so one can stand in for an escaped backslash.
        text = text.replace(b"\\\\", b"\0")
        fields = text.replace(b"\\" + self.delimiter, b"\0").replace(self.delimiter, b"\n")
        if b"\n%b\n" % self.null in b"\n" + fields:
            raise MismatchError(
                f"A value is {shown(self.null)}, and would load back as NULL",
                ["Give another --nullmarker, or --format csv, which quotes such a value."],
            )
        return text.replace(_NULL, self.null).replace(b"\0", b"\\\\")

    def _refuse_what_cannot_be_written(self) -> None:
        dialect, csv, delimiter = self.dialect, self.csv, self.delimiter
        marks = (delimiter, dialect.quote, dialect.escape)
        refusals = {
            "--delimiter takes one ASCII character in an unload": len(delimiter) > 1,
            "--linesep takes LF, CRLF or CR in an unload": self.linesep not in _LINE_ENDS,
            "A delimiter, quote or escape cannot be NUL or a line end": {b"\0", b"\r", b"\n"} & set(marks),
            "CSV needs its quote and escape to hold every value; --format text has no quotes": (
                csv and not all(marks)
            ),
            "--format text has no quotes and escapes with a backslash; --format csv can have others": (
                not csv and marks[1:] != (b"", b"\\")
            ),
            f"The delimiter {shown(delimiter)} cannot also be the quote or escape": delimiter in marks[1:],
            f"--format text cannot have the delimiter {shown(delimiter)}, which COPY uses in escapes": (
                not csv and re.fullmatch(rb"[a-z0-9.N]", delimiter)
            ),
            "--nullmarker cannot hold the delimiter, the quote or a line end": any(
                mark and mark in self.null for mark in (delimiter, dialect.quote, b"\r", b"\n")
            ),
            "With --format text, the only --nullmarker that may hold a backslash is \\N": (
                not csv and self.null != _NULL and b"\\" in self.null
            ),
        }
        refuse_first(refusals)


class TextWriter(RollingWriter[TextChunk]):
    """Each block is compressed by itself, which all three formats allow, so its size is known beforehand."""

    def __init__(
        self, format: TextFormat, header: bytes, new_file: Callable[[], OutputFile], limit: int
    ) -> None:
        super().__init__(new_file, limit)
        self._format, self._header = format, header

    def write_chunk(self, data: bytearray, ends: list[int]) -> int:
        self.put(TextChunk(data, ends))
        return len(ends)

    def _begin(self, file: OutputFile) -> None:
        """The header is written with the first rows."""

    def _write(self, file: OutputFile, rows: TextChunk, force: bool) -> bool:
        block = self._block(self._format.formatted(rows), first=not file.rows)
        if fits := force or file.size + len(block) <= self.limit:
            file.write(block)
        return fits

    def _end(self, file: OutputFile) -> None:
        if not file.rows:
            file.write(self._block(bytearray(), first=True))

    def _block(self, text: bytearray, *, first: bool) -> bytes | bytearray:
        format = self._format
        if not first:
            return format.compress(format.encoded(text))
        start = format.encoded(format.escape_start(bytearray(self._header) + text))
        return format.compress(format.byte_order_mark + start)


def _compressor(name: str | None) -> Callable[[bytes | bytearray], bytes | bytearray]:
    """The codec's function, at the level that its own command uses by default."""
    if name == "gzip":
        import zlib

        return partial(zlib.compress, level=6, wbits=31)
    if name == "bzip2":
        import bz2

        return bz2.compress
    if name == "zstd":
        import pyarrow as pa

        return partial(pa.Codec("zstd", 3).compress, asbytes=True)
    return lambda text: text
