"""Joining text files that arrive in one stream: each gets a last line end, and later headers are dropped."""

import codecs
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

from ybload.errors import SourceError
from ybload.formats.delimited.dialect import MAX_MARK_BYTES, Dialect
from ybload.formats.delimited.header import looks_like_header
from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.sample import Line, Sample
from ybload.formats.delimited.scan import count_line_ends
from ybload.formats.delimited.sniff import sniff
from ybload.formats.delimited.sniffer import SniffResult, header_lines
from ybload.formats.lines.content import Content
from ybload.options.load import ColumnOptions
from ybload.options.settings import Settings
from ybload.storage.gpfdist import NamedBlocks
from ybload.storage.streams import BLOCK_BYTES, ByteBlocks, IterableStream, Stream

_ONE_BY_ONE = "Name each file as a source of its own"


def joined(served: NamedBlocks, name: str, settings: Settings) -> ByteBlocks:
    files = ((f"{file} in {name}", map(itemgetter(1), own)) for file, own in groupby(served, itemgetter(0)))
    first_name, blocks = next(files, ("", iter(())))
    head, tail, first = bytearray(), b"", None
    for block in blocks:
        head += block[: BLOCK_BYTES - len(head)]
        tail = _tail(tail, block)
        yield block
    for file_name, blocks in files:
        if first is None:
            if b"\0" in head[:4096] or settings.source.source_compression not in (None, "none"):
                raise SourceError(f"{name} is several files that cannot be joined as lines", [_ONE_BY_ONE])
            first = _Start(IterableStream(first_name, [bytes(head)]), settings)
        file = IterableStream(file_name, blocks)
        skipped = _lines_to_skip(first, _Start(file, first.settings, first.names))
        if not tail.endswith(first.line_end):
            yield (tail := first.line_end)
        for block in _after(file, skipped, first.line_end):
            tail = _tail(tail, block)
            yield block


def line_end_byte(settings: Settings) -> int:
    """The last byte of a line end, as stored. The blocks are rejoined, so any frequent byte would do."""
    dialect = Dialect.of(settings.dialect, settings.source.format)
    line_end = (dialect.linesep or b"\n").decode().encode(dialect.encoding, "replace")
    return (line_end.rstrip(b"\0") or line_end)[-1]


def _tail(tail: bytes, block: bytes) -> bytes:
    return (tail + block[-MAX_MARK_BYTES:])[-MAX_MARK_BYTES:]


class _Start:
    """How a file begins, as far as can be told without the table's columns."""

    def __init__(self, file: Stream, settings: Settings, first_names: Collection[str] = ()) -> None:
        given, parse = Layout.given(settings), settings.lines.parse_header_line
        count = header_lines(settings.lines)
        content = Content.of(file, settings, given.encoding)
        self.name, self.settings = file.name, settings
        self.names: list[str] = []
        """The fields of the line that may be a header."""
        self.certain = count is not None or parse is not None
        self.lines = 0
        self.by_name = not count or parse or settings.write.create_table
        if count == 0 or (count is None and parse is False):
            *_, sample = Sample.growing(content, given, 0)
        else:
            sniffed, sample = sniff(content, replace(settings, columns=ColumnOptions()), None)
            # The later files will be split as this one is, whatever they look like alone.
            dialect = replace(settings.dialect, delimiter=f"0x{sniffed.layout.delimiter.hex()}")
            self.settings = replace(settings, dialect=dialect)
            self._find_header(sniffed, sample, first_names)
        line_end = given.linesep or (b"\r" if sample.layout.bare_cr else b"\n")
        self.line_end = line_end.decode().encode(given.encoding, "replace")
        self.has_line_end = line_end in sample.text

    def _find_header(self, sniffed: SniffResult, sample: Sample, first_names: Collection[str]) -> None:
        lines = sample.lines(sniffed.layout)
        header, offset = sniffed.header, sniffed.offset
        if header:
            self.certain |= looks_like_header(header, [line for line in lines if line.stop > header.stop])
        elif lines and not self.certain and any(name in first_names for name in _names(lines[0])):
            header, offset = lines[0], lines[0].stop
        self.lines = count_line_ends(sample.text[:offset], sniffed.layout)
        if sample.ended and offset >= len(sample.text):
            self.lines += 1  # With no row after it, a header may lack its line end.
        self.names = _names(header) if header else []


def _names(line: Line) -> list[str]:
    return [field.casefold() for field in line.fields[: line.used]]


def _lines_to_skip(first: _Start, later: _Start) -> int:
    """How many lines to drop. One is dropped only if it is surely a header; an unclear one is refused."""
    if later.has_line_end and later.line_end != first.line_end:
        raise SourceError(f"{later.name} has other line ends than the first file", [_ONE_BY_ONE])
    if not (later.names and first.by_name):
        return later.lines
    if later.names == first.names:
        if first.certain or later.certain:
            return later.lines
        raise SourceError(
            f"{later.name} starts with the same line as the first file",
            ["Give --parse-header-line if that is a header, or --num-header-lines 0 if it is a row"],
        )
    # Rows of words may share some, but hardly hold all the same ones in other places.
    shared = set(later.names) & set(first.names) - {""}
    alike = first.certain or len(shared) == min(len(later.names), len(first.names))
    if later.certain or (shared and alike):
        raise SourceError(
            f"{later.name} seems to have a header unlike that of the first file",
            [f"{_ONE_BY_ONE}, or give --num-header-lines to take the fields by position"],
        )
    return 0


def _after(file: Stream, lines: int, line_end: bytes) -> Iterator[bytes]:
    """A file's bytes, without its byte-order mark and its first lines."""
    with file.open_stream() as stream:
        data, start = stream.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8), 0
        while lines:
            if (found := data.find(line_end, start)) >= 0:
                start, lines = found + len(line_end), lines - 1
            elif more := stream.read(BLOCK_BYTES):
                data, start = data[start:] + more, 0
            else:
                return
        yield data[start:]
        yield from iter(lambda: stream.read(BLOCK_BYTES), b"")
