"""Reading ahead in a remote source, so that many small reads are served by a few large requests."""

import io
import os
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

import pyarrow as pa

from ybload.errors import SourceError
from ybload.storage.source import Source
from ybload.threads import in_background

ByteRange = tuple[int, int]
"""The first byte, and the one after the last."""

REQUEST_BYTES = 8 << 20
"""The size of request that AWS advises, and the most that a transient error makes us fetch again."""
_CONCURRENT_REQUESTS = 4
"""One connection to a cloud gives under 100 MB/s, which is less than a core converts."""
_GAP_BYTES = 1 << 20
"""Fetching this much for nothing takes less time than another request."""


class RemoteSource(Source):
    remote = True
    size: int

    @abstractmethod
    def fetch(self, start: int, stop: int) -> bytes:
        """Return exactly these bytes, from one request."""

    def open_stream(self) -> pa.NativeFile:
        return pa.PythonFile(RangeReader(self.size, self.fetch, [(0, self.size)], sequential=True), mode="r")

    def open_file(self) -> pa.NativeFile:
        return pa.PythonFile(RangeReader(self.size, self.fetch), mode="r")


@contextmanager
def prefetched(
    source: Source, file: pa.NativeFile, ranges: Iterable[ByteRange], *, read_ahead: bool = True
) -> Iterator[pa.NativeFile]:
    """Yield a file that fetches these ranges once and keeps them, or `file` if it is local or in memory."""
    if not isinstance(source, RemoteSource) or isinstance(file, pa.BufferReader):
        yield file
        return
    reader = RangeReader(source.size, source.fetch, ranges, read_ahead=read_ahead)
    try:
        yield pa.PythonFile(reader, mode="r")
    except (OSError, pa.ArrowException):
        # The ORC decoder passes a store's failure off as its own, which would read as damage.
        if reader.failure:
            raise reader.failure from None
        raise


class RangeReader(io.RawIOBase):
    """A seekable file over `fetch`. The `planned` ranges are fetched in large requests when first read.

    With `read_ahead`, the next few requests start too. The bytes are kept, unless reading is `sequential`.
    """

    def __init__(
        self,
        size: int,
        fetch: Callable[[int, int], bytes],
        planned: Iterable[ByteRange] = (),
        *,
        read_ahead: bool = True,
        sequential: bool = False,
    ) -> None:
        self._size, self._fetch, self._sequential = size, fetch, sequential
        self._requests = _requests_for((start, min(stop, size)) for start, stop in planned)
        self._at_once = _CONCURRENT_REQUESTS if read_ahead else 1
        self._responses: dict[ByteRange, Future[bytes]] = {}
        self._position = 0
        self.failure: SourceError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        stop = self._size if size is None or size < 0 else min(self._position + size, self._size)
        try:
            content = b"".join(self._blocks(self._position, stop))
        except SourceError as error:
            self.failure = error
            raise
        self._position += len(content)
        return content

    def _blocks(self, start: int, stop: int) -> Iterator[bytes | memoryview]:
        while start < stop:
            index = bisect_right(self._requests, start, key=lambda request: request[0]) - 1
            if index < 0 or start >= self._requests[index][1]:
                yield from self._unplanned(start, stop)
                return
            if self._sequential and index:
                self._responses.pop(self._requests[index - 1], None)
            for request in self._requests[index : index + self._at_once]:
                if request not in self._responses:
                    self._responses[request] = in_background(partial(self._fetch, *request), "ybload-store")
            first, end = self._requests[index]
            yield memoryview(self._responses[first, end].result())[start - first : stop - first]
            start = end

    def _unplanned(self, start: int, stop: int) -> Iterable[bytes | memoryview]:
        if stop - start <= REQUEST_BYTES:
            return [self._fetch(start, stop)]
        return RangeReader(self._size, self._fetch, [(start, stop)])._blocks(start, stop)


def _requests_for(ranges: Iterable[ByteRange]) -> list[ByteRange]:
    """Merge the ranges that lie close together, and split the long ones."""
    merged: list[ByteRange] = []
    for start, stop in sorted(ranges):
        if merged and start <= merged[-1][1] + _GAP_BYTES:
            start, earlier_stop = merged.pop()
            stop = max(stop, earlier_stop)
        merged.append((start, stop))
    return [
        (at, min(at + REQUEST_BYTES, stop))
        for start, stop in merged
        for at in range(start, stop, REQUEST_BYTES)
    ]
