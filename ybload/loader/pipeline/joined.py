"""Chunks of different layouts that share a COPY, taken as one series of rows."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate, groupby

import pyarrow as pa

from ybload.arrow import buffers
from ybload.badrows.row import BadRow
from ybload.convert.copy_rows import payload
from ybload.loader.pipeline.chunk import Blame, Chunk


class JoinedChunks:
    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self.chunks = chunks
        self.rows: pa.Array = buffers.concatenate([c.rows for c in chunks]) if chunks[1:] else chunks[0].rows
        """One COPY tuple for each row."""
        self._starts = [0, *accumulate(map(len, chunks))]

    def __len__(self) -> int:
        return self._starts[-1]

    def data(self, start: int = 0, stop: int | None = None) -> memoryview:
        return payload(self.rows[start:stop])

    def refused(self, blames: Mapping[int, Blame]) -> list[BadRow]:
        """Make bad rows of the rows, given by index, that the server refused."""
        bad = []
        for number, rows in groupby(sorted(blames), lambda row: bisect_right(self._starts, row) - 1):
            bad += self.chunks[number].refused({row - self._starts[number]: blames[row] for row in rows})
        return bad
