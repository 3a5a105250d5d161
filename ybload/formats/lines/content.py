"""A source's content as UTF-8: decompressed, decoded, and with no byte-order mark."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ybload.errors import SourceError
from ybload.options.settings import Settings
from ybload.storage.compression import compression_of, decompressing
from ybload.storage.source import Source
from ybload.storage.streams import BlockReader, ByteBlocks
from ybload.storage.tree import changed

_READ_BYTES = 4 << 20
"""A whole block. One that grows by smaller reads is moved several times, at twice the cost."""
FIRST_BYTES, _FIRST_COMPRESSED_BYTES = 4096, 64 << 10
"""The size of the first peek. Arrow's decompressors read 64 KiB at a time."""
_REMOTE_RANGE_BYTES = 32 << 20
"""An object store is asked for several ranges of one such read at once."""


@dataclass(frozen=True)
class Content:
    """A source with its compression and encoding, which can be opened as text."""

    source: Source
    compression: str
    encoding: str
    errors: str
    byte_range: range | None = None
    """The stored bytes to read, if not all."""
    end_mark: bytes = b""
    """What is no part of the text if the source ends in it."""

    @classmethod
    def of(cls, source: Source, settings: Settings, encoding: str) -> "Content":
        compression = settings.source.source_compression or compression_of(source.file_name) or "none"
        # An escape may take half of a UTF-16 unit, and all that follows would be read out of step.
        keep = "strict" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
        errors = "replace" if settings.values.on_invalid_char == "REPLACE" else keep
        return cls(source, compression, encoding, errors)

    @contextmanager
    def open(self, *, peek: bool = False) -> Iterator["TextStream"]:
        """With `peek`, a stream stays unread. A failure to read or decode becomes a SourceError."""
        try:
            with BlockReader(self._heads()) if peek else self._open_stored() as stored:
                yield TextStream(stored, self)
        except UnicodeError as error:
            message = f"Cannot read {self.source.name} as {self.encoding}: {error}; check --encoding"
            raise SourceError(message) from None
        except (OSError, pa.ArrowException) as error:
            message = f"Cannot read {self.source.name}: {error}"
            if self.compression != "none":
                message += f". It may be cut off, damaged or not {self.compression}; see --source-compression"
            raise SourceError(message) from None

    def _open_stored(self) -> Any:
        if self.byte_range is None:
            return self.source.open_stream()
        return BlockReader(self._range(self.byte_range))

    def _range(self, wanted: range) -> ByteBlocks:
        read_size = _REMOTE_RANGE_BYTES if self.source.remote else _READ_BYTES
        with self.source.open_file() as file:
            for start in wanted[::read_size]:
                size = min(read_size, wanted.stop - start)
                if len(block := file.read_at(size, start)) != size:
                    raise changed(self.source.name)
                yield block

    def _heads(self) -> ByteBlocks:
        """The stored bytes through `Source.head`, which starts at the first each time, so sizes grow fast."""
        done, size = 0, FIRST_BYTES if self.compression == "none" else _FIRST_COMPRESSED_BYTES
        while len(head := self.source.head(size)) == size:
            yield head[done:]
            done, size = size, 4 * size
        yield head[done:]


class TextStream:
    def __init__(self, stored: Any, content: Content) -> None:
        self._stored = self._plain = stored
        if content.compression != "none":
            self._plain = decompressing(stored, content.compression)
        decoder = codecs.getincrementaldecoder(content.encoding)
        self._decoder = None if content.encoding == "utf-8" else decoder(content.errors)
        self._started, self._end_mark = False, content.end_mark
        self.ended = False
        self.has_byte_order_mark = False

    @property
    def stored_bytes(self) -> int:
        """How much of the source has been read."""
        return int(self._stored.tell())

    def extend(self, held: bytearray, size: int) -> None:
        """Append about `size` bytes of UTF-8 to `held`, or all that are left."""
        goal = len(held) + size
        while len(held) < goal and not self.ended:
            data = self._plain.read(max(min(goal - len(held), _READ_BYTES), len(codecs.BOM_UTF8)))
            self.ended = not data
            if self._decoder:
                # Bytes that the encoding lacks become surrogates, which can never pass for UTF-8.
                data = self._decoder.decode(data, self.ended).encode(errors="surrogatepass")
            self.has_byte_order_mark |= not self._started and data.startswith(codecs.BOM_UTF8)
            held += data if self._started else data.removeprefix(codecs.BOM_UTF8)
            self._started |= bool(data)
            if self.ended and self._end_mark and held.endswith(self._end_mark):
                del held[-len(self._end_mark) :]
