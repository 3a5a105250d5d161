"""The deleted rows of a data file, and batches without them."""

import zlib
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ybload.arrow.buffers import arrow_of
from ybload.convert.result import Fault
from ybload.formats.reader import Batch


class DeletedRows:
    """A compressed bitmap, since the readers of all of a table's files exist at once."""

    def __init__(self, positions: NDArray[np.int64], rows: int) -> None:
        """`positions` count from 0, and are below `rows`."""
        deleted = np.zeros(rows, np.bool_)
        deleted[positions] = True
        self._compressed = zlib.compress(np.packbits(deleted).data, 1)

    def bitmap(self) -> NDArray[np.uint8]:
        return np.frombuffer(zlib.decompress(self._compressed), np.uint8)


def without_deleted(batch: Batch, bitmap: NDArray[np.uint8]) -> Batch:
    """Drop the deleted rows of a batch of consecutive rows. The others keep their numbers in the file."""
    first, count = int(batch.numbers[0]) - 1, len(batch.numbers)
    bits = np.unpackbits(bitmap[first // 8 : (first + count + 7) // 8])
    live = bits[first % 8 :][:count] == 0
    if live.all():
        return batch
    faults = []
    for index, fault in batch.faults:
        if len(rows := fault.rows[live[fault.rows]]):
            faults.append((index, Fault(np.cumsum(live)[rows] - 1, fault.reason)))
    mask = arrow_of(live)
    columns = [column.filter(mask) for column in batch.columns]
    return replace(batch, columns=columns, numbers=batch.numbers[live], faults=faults)
