"""Producing rows again after they were sent, for when the server refuses some of them."""

import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import arrow_of, numbers_of
from ybload.errors import SourceError
from ybload.loader.pipeline.chunk import Chunk, encode_chunk, pick
from ybload.loader.pipeline.scheduler import replay
from ybload.loader.plan.copy_layout import CopyLayout
from ybload.loader.plan.plan import Plan
from ybload.row_ranges import RowRanges

MEMORY_BYTES = 16 << 20


class _Kept(NamedTuple):
    """A chunk's first and last position, and where it is in the temporary file."""

    copy_layout: CopyLayout
    first: int
    last: int
    start: int
    size: int


class ReplayBuffer:
    """Reads files again, and keeps a pipe's rows in a temporary file until they are stored.

    It also keeps which rows met --where and --delete-when, since a second test could choose others.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._spool = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        self._kept: list[_Kept] = []

    def keep(self, chunk: Chunk) -> None:
        if self._plan.rereadable and not (chunk.copy_layout.filter or chunk.copy_layout.deletion):
            return
        whole = len(chunk.columns[0]) == len(chunk)
        values = () if self._plan.rereadable else chunk.columns
        columns = [column if whole else pick(column, chunk.offsets) for column in values]
        deleting = arrow_of(np.isin(chunk.positions, chunk.deleting))
        batch = pa.record_batch([arrow_of(chunk.positions), deleting, *columns], [""] * (len(columns) + 2))
        start = self._spool.seek(0, 2)
        try:
            with pa.ipc.new_stream(self._spool, batch.schema) as stream:
                stream.write_batch(batch)
        except OSError as error:
            raise SourceError(
                f"Cannot keep the latest rows in {tempfile.gettempdir()}: {error.strerror or error}",
                ["Free some space there, or set TMPDIR."],
            ) from None
        first, last = chunk.positions[[0, -1]].tolist()
        self._kept.append(_Kept(chunk.copy_layout, first, last, start, self._spool.tell() - start))

    def chunks(self, ranges: RowRanges) -> Iterator[Chunk]:
        chunks = replay(self._plan, ranges) if self._plan.rereadable else self._spooled_chunks(ranges)
        for chunk in chunks:
            yield self._as_sent(chunk) if chunk.untested else chunk

    def _as_sent(self, chunk: Chunk) -> Chunk:
        """Complete an untested chunk with the answers that the server gave the first time."""
        start = bisect_left(self._kept, chunk.positions[0], key=lambda kept: kept.last)
        stop = bisect_right(self._kept, chunk.positions[-1], key=lambda kept: kept.first)
        sent, deleting = np.zeros((2, len(chunk)), np.bool_)
        for kept in self._kept[start:stop]:
            numbers, deletes, *_ = self._read(kept)
            sent |= np.isin(chunk.positions, numbers_of(numbers))
            deleting |= np.isin(chunk.positions, numbers_of(numbers.filter(deletes)))
        return chunk.with_only(sent, deleting, {})

    def _read(self, kept: _Kept) -> list[pa.Array]:
        self._spool.seek(kept.start)
        return list(pa.ipc.open_stream(self._spool.read(kept.size)).read_next_batch().columns)

    def _spooled_chunks(self, ranges: RowRanges) -> Iterator[Chunk]:
        for kept in self._kept:
            numbers, _, *columns = self._read(kept)
            positions = numbers_of(numbers)
            if (wanted := ranges.holds(positions)).any():
                yield encode_chunk(kept.copy_layout, self._plan.inputs, columns, positions, wanted=wanted)

    def forget(self) -> None:
        self._kept = []
        self._spool.truncate(0)

    def close(self) -> None:
        self._spool.close()
