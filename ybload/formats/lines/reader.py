"""The base of the readers whose units are blocks of lines."""

from abc import abstractmethod
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

from ybload.formats.lines.blocks import Block
from ybload.formats.lines.content import Content, TextStream
from ybload.formats.reader import Batch, Reader, Unit
from ybload.storage.tree import changed

USUAL_COMPRESSION = 4
BlockParser = Callable[[Block, range], Iterator[Batch]]
"""Takes a block and its line numbers."""


class UnitStart(NamedTuple):
    """Where a unit starts in a file whose text is stored as it is."""

    line: int
    byte: int


class LineReader(Reader):
    typed = False
    _content: Content
    _offset, _first_line = 0, 1
    """Where the first row starts in the content."""
    _stop: UnitStart | None = None

    @abstractmethod
    def _blocks(self, text: TextStream) -> Iterator[tuple[Block, range]]:
        """The blocks from the first row on, with their line numbers."""

    @abstractmethod
    def _parser(self, fields: Sequence[int]) -> BlockParser: ...

    @property
    def seekable(self) -> bool:
        """Whether the units are the stored bytes themselves, so that `between` can be used."""
        return self._content.compression == "none" and self._content.encoding == "utf-8"

    def first_byte(self) -> int:
        """Where the first unit starts in a seekable file."""
        if (byte_range := self._content.byte_range) and byte_range.start:
            return byte_range.start + self._offset
        return self._offset + len(BOM_UTF8) * (self.source.head(3) == BOM_UTF8)

    def between(self, start: UnitStart | None, stop: UnitStart | None) -> Self:
        """A reader of only these units, which reads no bytes before them. None is that end of the file."""
        reader, first = copy(self), 0
        if start:
            # One byte early, or a row that starts with U+FEFF would lose it as a byte-order mark.
            first, reader._offset, reader._first_line = start.byte - 1, 1, start.line
        byte_range = range(first, stop.byte if stop else self.source.size or 0)
        reader._content, reader._stop = replace(self._content, byte_range=byte_range), stop
        return reader

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        start, stored, stop = 1, 0, self._stop
        byte, parse = self.first_byte() if stop else 0, self._parser(fields)
        with self._content.open() as text:
            for block, lines in self._blocks(text):
                byte += len(block)
                # Another worker counted the lines up to `stop`. With another count, rows would be lost.
                if stop and lines.stop >= stop.line and (lines.stop, byte) != stop:
                    raise changed(self.source.name)
                read = partial(parse, block, lines)
                yield Unit(start, lines.stop, len(block), text.stored_bytes - stored, read)
                start, stored = lines.stop, text.stored_bytes
        if stop and (start, byte) != stop:
            raise changed(self.source.name)
