"""Cutting the chunks into steps, each of which is one transaction."""

from collections.abc import Iterator

import numpy as np

from ybload.arrow.buffers import split
from ybload.loader.pipeline.chunk import Chunk
from ybload.options.load import WriteOptions


class TransactionSplitter:
    def __init__(self, chunks: Iterator[Chunk], options: WriteOptions) -> None:
        self._chunks = chunks
        self._rows = options.rows_per_transaction
        self._bytes = options.bytes_per_transaction
        self._held: Chunk | None = None

    @property
    def more(self) -> bool:
        """True if a good row is waiting for the next step."""
        return self._held is not None

    def next_step(self) -> Iterator[Chunk]:
        rows = size = 0
        while (chunk := self._held or next(self._chunks, None)) is not None:
            self._held = None
            fits = len(chunk) if self._rows is None else self._rows - rows
            if self._bytes is not None:
                # A step ends with the row that reaches the limit.
                fits = min(fits, int(np.searchsorted(split(chunk.rows[:fits])[0], self._bytes - size)))
            if fits < len(chunk):
                chunk, self._held = chunk.split(fits)
            rows += len(chunk)
            size += len(chunk.data())
            yield chunk
            if self._held:
                return
            del chunk
