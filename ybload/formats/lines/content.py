"""A source's content as UTF-8: decompressed, decoded, and with no byte-order mark."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from ybload.errors import SourceError
from ybload.options.settings import Settings
from ybload.storage.source import Source

_EXTENSIONS = {"gz": "gzip", "gzip": "gzip", "bz2": "bzip2", "zst": "zstd", "zstd": "zstd", "lz4": "lz4"}
_READ_BYTES, _REMOTE_READ_BYTES = 256 << 10, 4 << 20
"""Small reads reuse their memory: reading whole blocks cost lineitem a fifth more CPU, in page faults."""


class Content:
    """A source with its compression and encoding, which can be opened as text."""

    def __init__(self, source: Source, settings: Settings, encoding: str) -> None:
        self.source, self.encoding = source, encoding
        extension = source.name.rpartition(".")[2].lower()
        self.compression = settings.source.source_compression or _EXTENSIONS.get(extension, "none")
        # An escape may take half of a UTF-16 unit, and all that follows would be read out of step.
        keep = "strict" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
        self._errors = "replace" if settings.values.on_invalid_char == "REPLACE" else keep

    @contextmanager
    def open(self, *, peek: bool = False) -> Iterator["TextStream"]:
        """With `peek`, a stream stays unread. A failure to read or decode becomes a SourceError."""
        read_size = _REMOTE_READ_BYTES if self.source.remote else _READ_BYTES
        try:
            with _Peek(self.source) if peek else self.source.open_stream() as stored:
                yield TextStream(stored, self.compression, self.encoding, self._errors, read_size)
        except UnicodeError as error:
            message = f"Cannot read {self.source.name} as {self.encoding}: {error}; check --encoding"
            raise SourceError(message) from None
        except (OSError, pa.ArrowException) as error:
            message = f"Cannot read {self.source.name}: {error}"
            if self.compression != "none":
                message += f". It may be cut off, damaged or not {self.compression}; see --source-compression"
            raise SourceError(message) from None


class TextStream:
    def __init__(self, stored: Any, compression: str, encoding: str, errors: str, read_size: int) -> None:
        self._read_size = read_size
        self._stored = self._plain = stored
        if compression != "none":
            self._plain = pa.CompressedInputStream(stored, compression.replace("bzip2", "bz2"))
        self._decoder = None if encoding == "utf-8" else codecs.getincrementaldecoder(encoding)(errors)
        self._started = False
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
            data = self._plain.read(max(min(goal - len(held), self._read_size), len(codecs.BOM_UTF8)))
            self.ended = not data
            if self._decoder:
                # Bytes that the encoding lacks become surrogates, which can never pass for UTF-8.
                data = self._decoder.decode(data, self.ended).encode(errors="surrogatepass")
            self.has_byte_order_mark |= not self._started and data.startswith(codecs.BOM_UTF8)
            held += data if self._started else data.removeprefix(codecs.BOM_UTF8)
            self._started |= bool(data)


class _Peek(io.RawIOBase):
    """A source's first bytes as a file."""

    def __init__(self, source: Source) -> None:
        self._source, self._head = source, b""
        self._asked = self._position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1) -> bytes:
        stop = self._position + size
        if stop > self._asked == len(self._head):
            # Each call starts from the first byte again, so the calls must be few.
            self._asked = max(stop, 2 * self._asked)
            self._head = self._source.head(self._asked)
        data = self._head[self._position : stop]
        self._position += len(data)
        return data
