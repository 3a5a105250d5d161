"""One object in a store, read by ranges that all come from the same version of it."""

import os
import threading
import time
import weakref
from collections import deque
from functools import cached_property
from typing import Any

import pyarrow as pa

from ybload.errors import SourceError
from ybload.storage import clouds
from ybload.storage.partitions import partitions_of
from ybload.storage.remote import RemoteSource
from ybload.storage.store_errors import explaining, retried
from ybload.storage.tree import changed
from ybload.storage.uris import Bucket

SMALL_BYTES = 1 << 20
"""Up to this size, one request for a whole object is quicker than three for its head, footer and rows."""

CACHE_BYTES = 64 << 20
"""The most content of small objects to keep between checking their schemas and reading their rows."""

FRESH_SECONDS = 120
"""A listing tells time in seconds. An object this new, by a clock that may be off, may yet change unseen."""


class StoredObject(RemoteSource):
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
        """The stamp of an object too new for its listed time to be trusted. It may cost a request."""
        if self._version is None:
            self.check_unchanged()
        return f"{self.size}:{self._version}"

    def check_unchanged(self) -> None:
        with explaining(f"read {self.name}", self._bucket):
            retried(self._check_unchanged)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_file": None, "_content": None}

    def open_stream(self) -> pa.NativeFile:
        return self.open_file() if self.size <= SMALL_BYTES else super().open_stream()

    def open_file(self) -> pa.NativeFile:
        if self.size > SMALL_BYTES:
            return super().open_file()
        if (content := self._content) is None:
            content = self._content = self.fetch(0, self.size)
            _cache.add(self)
        return pa.BufferReader(content)

    def fetch(self, start: int, stop: int) -> bytes:
        def attempt() -> bytes:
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

        with explaining(f"read {self.name}", self._bucket):
            return retried(attempt)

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
    """An object in Google's store, where any first use of a file starts a whole download, holding the GIL."""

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


class _ContentCache:
    """The small objects that hold their content. The oldest drop it to make room."""

    def __init__(self) -> None:
        self._objects: deque[tuple[weakref.ref[StoredObject], int]] = deque()
        self._size = 0

    def add(self, stored: StoredObject) -> None:
        with _lock:
            self._objects.append((weakref.ref(stored), stored.size + 1))
            self._size += stored.size + 1
            while self._size > CACHE_BYTES:
                reference, size = self._objects.popleft()
                self._size -= size
                if oldest := reference():
                    oldest._content = None


_lock = threading.Lock()
_cache = _ContentCache()
