"""Serving a decoder's many small reads from a few large requests to a store."""

import io
import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

import pyarrow as pa

from ybload.errors import SourceError
from ybload.storage.source import Source
from ybload.threads import in_background

RowRange = tuple[int, int]
"""The first byte, and the one after the last."""

_BLOCK_BYTES = 8 << 20
_GAP_BYTES = 1 << 20
"""Fetching this much for nothing takes less time than another request."""
_AHEAD = 3


@contextmanager
def prefetched(source: Source, ranges: Iterable[RowRange], *, all_needed: bool) -> Iterator[pa.NativeFile]:
    """The source as a file that fetches these spans in blocks and holds them. Other reads go straight on."""
    blocks = _Blocks(source, _blocks(ranges), _AHEAD if all_needed else 0)
    try:
        yield pa.PythonFile(blocks, mode="r")
    except (OSError, pa.ArrowException):
        # The ORC decoder passes a store's failure off as its own, which would read as damage.
        if blocks.failure:
            raise blocks.failure from None
        raise


def _blocks(ranges: Iterable[RowRange]) -> list[RowRange]:
    merged: list[RowRange] = []
    for start, stop in sorted(ranges):
        if merged and start <= merged[-1][1] + _GAP_BYTES:
            start, earlier = merged.pop()
            stop = max(stop, earlier)
        merged.append((start, stop))
    return [
        (at, min(at + _BLOCK_BYTES, stop))
        for start, stop in merged
        for at in range(start, stop, _BLOCK_BYTES)
    ]


class _Blocks(io.RawIOBase):
    def __init__(self, source: Source, blocks: list[RowRange], ahead: int) -> None:
        self._source = source
        self._size = source.size or 0
        self._blocks = blocks
        self._ahead = ahead
        self._fetched: dict[RowRange, Future[bytes]] = {}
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
        parts = []
        while self._position < stop and (part := self._part(self._position, stop)):
            parts.append(part)
            self._position += len(part)
        return b"".join(parts)

    def _part(self, start: int, stop: int) -> memoryview:
        index = bisect_right(self._blocks, start, key=lambda block: block[0]) - 1
        if index < 0 or start >= self._blocks[index][1]:
            return memoryview(self._fetch(start, stop))
        for block in self._blocks[index : index + 1 + self._ahead]:
            if block not in self._fetched:
                self._fetched[block] = in_background(partial(self._fetch, *block))
        block = self._blocks[index]
        return memoryview(self._fetched[block].result())[start - block[0] : stop - block[0]]

    def _fetch(self, start: int, stop: int) -> bytes:
        try:
            with self._source.open_file() as file:
                content: bytes = file.read_at(stop - start, start)
        except SourceError as error:
            self.failure = error
            raise
        return content
