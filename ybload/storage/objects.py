"""One object in a store, read by ranges that all come from the same version of it."""

import io
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from ybload.errors import SourceError
from ybload.storage import clouds
from ybload.storage import store_errors as faults
from ybload.storage.partitions import partitions_of
from ybload.storage.source import Source
from ybload.storage.streams import BlockReader, ByteBlocks
from ybload.storage.tree import changed
from ybload.storage.uris import Bucket

RANGE_BYTES = 8 << 20
"""The size of request that AWS advises, and the most that a passing fault makes us fetch again."""

RANGES_AT_ONCE = 4
"""One connection to a cloud gives under 100 MB/s, which is less than a core converts."""

SMALL_BYTES = 1 << 20
"""Up to here one request for all of an object is quicker than one each for its head, footer and rows."""

KEPT_BYTES = 64 << 20
"""Of small objects, between the check of their schemas and the reading of their rows."""

FRESH_SECONDS = 120
"""A listing tells time in seconds. An object this new, by a clock that may be off, may yet change unseen."""


class StoredObject(Source):
    remote = True
    size: int

    def __init__(self, bucket: Bucket, key: str, size: int, modified_ns: int | None) -> None:
        self.name = f"{bucket.uri}/{key}"
        self.size = size
        self.partitions = partitions_of(key.rpartition("/")[0])
        self._bucket = bucket
        self._path = f"{bucket.name}/{key}"
        self._version: str | None = None
        self._file: pa.NativeFile | None = None
        self._content: bytes | None = None
        # Some servers list milliseconds, but give only seconds for an object that is asked for by name.
        if modified_ns is not None and modified_ns / 1e9 < time.time() - FRESH_SECONDS:
            self.stamp = f"{size}:{modified_ns // 10**9}"

    @cached_property
    def stamp(self) -> str:  # type: ignore[override]
        """Where the listing did not settle it: the version, which costs a request before any read."""
        if self._version is None:
            self.check_unchanged()
        return f"{self.size}:{self._version}"

    def check_unchanged(self) -> None:
        with faults.explaining(f"read {self.name}", self._bucket):
            faults.retried(self._check_unchanged)

    def __repr__(self) -> str:
        return f"StoredObject({self.name!r})"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_file": None, "_content": None}

    def head(self, size: int) -> bytes:
        return self.read(0, size)

    def open_stream(self) -> pa.NativeFile:
        return pa.PythonFile(BlockReader(self._chunks()), mode="r")

    def open_file(self) -> pa.NativeFile:
        if self.size <= SMALL_BYTES:
            return pa.BufferReader(self.read(0, self.size))
        return pa.PythonFile(_Window(self), mode="r")

    def read(self, start: int, size: int) -> bytes:
        if self.size > SMALL_BYTES:
            return b"".join(self._ranges(start, min(start + size, self.size)))
        if (content := self._content) is None:
            content = self._content = self._range(0, self.size)
            _kept.add(self)
        return content[start : start + size]

    def _chunks(self) -> ByteBlocks:
        yield from [self.read(0, self.size)] if self.size <= SMALL_BYTES else self._ranges(0, self.size)

    def _ranges(self, start: int, stop: int) -> Iterator[bytes]:
        if stop - start <= RANGE_BYTES:
            yield self._range(start, stop) if start < stop else b""
            return
        ahead: deque[Future[bytes]] = deque()
        for at in range(start, stop, RANGE_BYTES):
            ahead.append(faults.in_background(partial(self._range, at, min(at + RANGE_BYTES, stop))))
            if len(ahead) == RANGES_AT_ONCE:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()

    def _range(self, start: int, stop: int) -> bytes:
        def fetch() -> bytes:
            if self._version is None:
                self._check_unchanged()
            # pyarrow cannot ask for one version, so the version is checked before the bytes are used.
            try:
                content = self._read_at(start, stop - start) if start < stop else b""
            finally:
                self._check_unchanged()
            if len(content) != stop - start:
                raise OSError(f"the store sent {len(content)} of {stop - start} bytes")
            return content

        with faults.explaining(f"read {self.name}", self._bucket):
            return faults.retried(fetch)

    def _check_unchanged(self) -> None:
        size, version = self._current()
        with _lock:
            if self._version is None:
                self._version = version
        if (size, version) != (self.size, self._version):
            raise changed(self.name, "was removed" if size is None else "changed")

    def _current(self) -> tuple[int | None, str]:
        """The size and version that the store has now."""
        try:
            # Opening asks for the metadata, and holds no connection.
            file = self._file = clouds.filesystem(self._bucket).open_input_file(self._path)
        except FileNotFoundError:
            return None, ""
        metadata = file.metadata()
        return file.size(), os.fsdecode(metadata.get("ETag") or metadata.get("Last-Modified", b""))

    def _read_at(self, start: int, size: int) -> bytes:
        file = self._file or clouds.filesystem(self._bucket).open_input_file(self._path)
        content: bytes = file.read_at(size, start)
        return content


class GoogleObject(StoredObject):
    """Here the first use of a pyarrow file, whatever it is, starts a whole download with the GIL held."""

    _short_length: int | None = None

    def _current(self) -> tuple[int | None, str]:
        # Google's times have milliseconds, and it takes only one write a second to an object.
        info = clouds.filesystem(self._bucket).get_file_info(self._path)
        return info.size, str(info.mtime_ns)

    def _read_at(self, start: int, size: int) -> bytes:
        filesystem = clouds.filesystem(self._bucket)
        if size == self.size:
            with filesystem.open_input_stream(self._path, compression=None) as stream:
                content: bytes = stream.read(size + 1)
            # A transfer that breaks off is tried again. One that ends at the same byte twice is whole.
            if len(content) > size or len(content) == self._short_length:
                raise self._not_as_listed()
            if len(content) < size:
                self._short_length = len(content)
            return content
        if self._file is None:
            file = filesystem.open_input_file(self._path)
            # Going to the end drops that download, and frees its connection.
            file.seek(self.size - 1)
            if len(file.read(2)) != 1:
                raise self._not_as_listed()
            self._file = file
        return super()._read_at(start, size)

    def _not_as_listed(self) -> SourceError:
        return SourceError(
            f"Cannot read {self.name}: the store lists {self.size} bytes, but sends more or fewer",
            [
                "Google does that with an object that has Content-Encoding: gzip. Store it without that "
                "setting, under a name that ends in .gz."
            ],
        )


class _Window(io.RawIOBase):
    """An object as a file with a position."""

    def __init__(self, stored: StoredObject) -> None:
        self._stored = stored
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._stored.size)[whence]
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        content = self._stored.read(self._position, self._stored.size if size is None or size < 0 else size)
        self._position += len(content)
        return content


class _Kept:
    """The small objects that hold their content. The oldest make room."""

    def __init__(self) -> None:
        self._objects: deque[tuple[weakref.ref[StoredObject], int]] = deque()
        self._size = 0

    def add(self, stored: StoredObject) -> None:
        with _lock:
            self._objects.append((weakref.ref(stored), stored.size + 1))
            self._size += stored.size + 1
            while self._size > KEPT_BYTES:
                reference, size = self._objects.popleft()
                self._size -= size
                if oldest := reference():
                    oldest._content = None


_lock = threading.Lock()
_kept = _Kept()
