"""A run of whole rows from the middle of a text file, read without the bytes before it."""

import codecs
from collections.abc import Iterator, Sequence
from copy import copy

import pyarrow as pa

from ybload.formats.delimited.reader import DelimitedReader
from ybload.formats.reader import Unit
from ybload.storage.source import Source
from ybload.storage.streams import BlockReader, ByteBlocks
from ybload.storage.tree import changed

# An object store is asked for several ranges of one read at once.
_READ_BYTES, _REMOTE_READ_BYTES = 256 << 10, 32 << 20

Place = tuple[int, int]
"""The number of a line on which a unit starts, and its first byte."""


class TextPart(DelimitedReader):
    """Where an end is None, it is the file's."""

    def __init__(self, whole: DelimitedReader, start: Place | None = None, stop: Place | None = None) -> None:
        vars(self).update(vars(whole))
        self._start, self._stop = start, stop
        first, last = 0, stop[1] if stop else self.source.size or 0
        if start:
            # One byte early, or a row that starts with U+FEFF would lose it as a byte-order mark.
            first, self._offset, self._first_line = start[1] - 1, 1, start[0]
        self._content = copy(self._content)
        self._content.source = _Range(self.source, first, last)

    @property
    def seekable(self) -> bool:
        """Whether its units are the stored bytes themselves."""
        return self._content.compression == "none" and self._content.encoding == "utf-8"

    def first_byte(self) -> int:
        """Where the file's first unit starts."""
        return self._offset + len(codecs.BOM_UTF8) * (self.source.head(3) == codecs.BOM_UTF8)

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        line, byte = self._start or (1, self.first_byte())
        for unit in super().units(fields):
            line, byte = unit.stop, byte + unit.size
            # Another worker counted the lines. With another count, rows would be lost at the seam.
            if self._stop and line >= self._stop[0] and (line, byte) != self._stop:
                raise changed(self.source.name)
            yield unit
        if self._stop not in (None, (line, byte)):
            raise changed(self.source.name)


class _Range(Source):
    def __init__(self, whole: Source, start: int, stop: int) -> None:
        self.name, self.remote, self.size = whole.name, whole.remote, stop - start
        self._whole, self._start, self._stop = whole, start, stop

    def head(self, size: int) -> bytes:
        with self.open_stream() as stream:
            return bytes(stream.read(size))

    def open_stream(self) -> pa.NativeFile:
        return pa.PythonFile(BlockReader(self._chunks()), mode="r")

    def open_file(self) -> pa.NativeFile:
        raise OSError("a part of a text file is read only in order")

    def _chunks(self) -> ByteBlocks:
        step = _REMOTE_READ_BYTES if self.remote else _READ_BYTES
        with self._whole.open_file() as file:
            for start in range(self._start, self._stop, step):
                size = min(step, self._stop - start)
                if len(chunk := file.read_at(size, start)) != size:
                    raise changed(self.name)
                yield chunk
