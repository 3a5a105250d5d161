"""Sources that can be read only once, and their copies on disk."""

import fcntl
import io
import os
import select
import stat
import weakref
from abc import abstractmethod
from collections import deque
from collections.abc import Generator, Iterable
from contextlib import suppress
from typing import IO

import pyarrow as pa

from ybload.errors import SourceError
from ybload.storage.source import Source
from ybload.storage.tree import changed

ByteBlocks = Generator[bytes, None, None]

BLOCK_BYTES = 1 << 20
"""The most that Linux lets a user's pipe hold."""


class BlockReader(io.RawIOBase):
    """Blocks of any length as a file whose reads fall short only at its end."""

    def __init__(self, blocks: ByteBlocks) -> None:
        self._blocks = blocks
        self._ready: deque[memoryview] = deque()
        self._ready_bytes = 0
        self._position = 0
        self._failure: Exception | None = None

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def peek(self, size: int) -> bytes:
        data = self._take(size)
        self._ready.appendleft(memoryview(data))
        self._ready_bytes += len(data)
        return data

    def read(self, size: int | None = -1) -> bytes:
        data = self._take(1 << 62 if size is None or size < 0 else size)
        self._position += len(data)
        return data

    def close(self) -> None:
        # A generator that another thread is blocked in cannot be closed.
        with suppress(ValueError):
            self._blocks.close()
        super().close()

    def _take(self, size: int) -> bytes:
        # A generator that has failed looks finished, which must never pass for the end of the data.
        if self._failure:
            raise self._failure
        try:
            while self._ready_bytes < size and (block := next(self._blocks, None)) is not None:
                self._ready.append(memoryview(block))
                self._ready_bytes += len(block)
        except Exception as error:
            self._failure = error
            raise
        taken = []
        while size and self._ready:
            view = self._ready.popleft()
            if len(view) > size:
                self._ready.appendleft(view[size:])
                view = view[:size]
            taken.append(view)
            size -= len(view)
            self._ready_bytes -= len(view)
        return b"".join(taken)


class Stream(Source):
    """A source that can be read once. Nothing is opened until the first byte is wanted."""

    rereadable = False

    def __init__(self, name: str) -> None:
        self.name = name
        self._reader: BlockReader | None = BlockReader(self.blocks())
        self._copy: Source | None = None

    @abstractmethod
    def blocks(self) -> ByteBlocks:
        """Yield the content. Raises SourceError rather than end early."""

    def head(self, size: int) -> bytes:
        return self._unread().peek(size)

    def open_stream(self) -> pa.NativeFile:
        reader, self._reader = self._unread(), None
        return pa.PythonFile(reader, mode="r")

    def open_file(self) -> pa.NativeFile:
        raise SourceError(f"{self.name} is a stream, which can be read only from start to end")

    def spooled(self) -> Source:
        self._copy = self._copy or SpooledStream(self)
        return self._copy

    def _unread(self) -> BlockReader:
        if self._reader is None:
            raise SourceError(f"{self.name} is a stream, and has already been read")
        return self._reader


class IterableStream(Stream):
    def __init__(self, name: str, blocks: Iterable[bytes]) -> None:
        super().__init__(name)
        self._blocks = blocks

    def blocks(self) -> ByteBlocks:
        yield from self._blocks


class Pipe(Stream):
    """A named pipe or a device by its path, or an inherited descriptor."""

    def __init__(self, name: str, where: str | int) -> None:
        super().__init__(name)
        self._where = where

    def blocks(self) -> ByteBlocks:
        try:
            with open(self._where, "rb", buffering=0, closefd=isinstance(self._where, str)) as file:
                with suppress(OSError, AttributeError):
                    fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, BLOCK_BYTES)
                version = _version(file)
                while True:
                    block = file.read(BLOCK_BYTES)
                    if _version(file) != version:
                        raise changed(self.name)
                    if block is None:  # The parent left the descriptor non-blocking.
                        select.select([file], [], [])
                    elif block:
                        yield block
                    else:
                        return
        except OSError as error:
            raise SourceError(f"Cannot read {self.name}: {error.strerror}") from None


def _version(file: io.FileIO) -> tuple[int, int] | None:
    """The size and time of a redirected file, which may be cut or rewritten while it is read."""
    status = os.fstat(file.fileno())
    return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


class SpooledStream(Source):
    """A stream's content in a file that has no name, so that it is removed however the process ends."""

    def __init__(self, stream: Stream) -> None:
        import tempfile

        self.name, self.file_name = stream.name, stream.file_name
        self.partitions = stream.partitions
        try:
            self._file = tempfile.TemporaryFile(prefix="ybload-")  # noqa: SIM115
            weakref.finalize(self, _discard, self._file)
            with stream.open_stream() as content:
                while block := content.read(BLOCK_BYTES):
                    self._file.write(block)
            self._file.flush()
        except OSError as error:
            raise SourceError(
                f"Cannot copy {self.name} to a temporary file in {tempfile.tempdir}: {error.strerror}. "
                "Set TMPDIR to a directory with room for all of it, or load it from a file"
            ) from None
        self.size = self._file.tell()

    def __reduce__(self) -> tuple[object, ...]:
        raise SourceError(f"{self.name} is a stream, which other processes cannot read; save it to a file")

    def open_file(self) -> pa.NativeFile:
        # Linux opens the file anew, with a position of its own. Elsewhere it can only be mapped.
        if os.path.exists(path := f"/proc/self/fd/{self._file.fileno()}"):
            return pa.OSFile(path)
        return pa.memory_map(f"/dev/fd/{self._file.fileno()}")


def _discard(file: IO[bytes]) -> None:
    # Closing flushes, which fails again on a full disk.
    with suppress(OSError):
        file.close()
