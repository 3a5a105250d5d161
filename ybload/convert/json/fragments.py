"""Text that is kept in parts, and put together for all rows at once.

All the parts' texts go into one pool, and one `take` copies them out in order. That costs 7 ns for each
part of a row, half of what `binary_join_element_wise` does, and a value that repeats is never expanded.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ybload.arrow.buffers import MAX_OFFSET, arrow_of, binary, lengths_of, offsets_of, only
from ybload.convert.result import Mask
from ybload.convert.text.from_bytes import join, texts_of
from ybload.errors import SourceError

_NOTHING, _NULL = -2, -1
_BEFORE = texts_of(b"", b"null")
"""These stand before each part's texts, where the two negative picks find them."""
_SHORT = 256
"""The longest constant that is worth copying into each text of a neighbour."""


@dataclass(frozen=True)
class Picks:
    texts: pa.Array
    picks: NDArray[np.int32]
    """For each row, an index into `texts`."""

    @classmethod
    def each(cls, texts: pa.Array) -> "Picks":
        return cls(texts, np.arange(len(texts), dtype=np.int32))

    @property
    def pool(self) -> list[pa.Array]:
        return [_BEFORE, only(self.texts, None)]

    @property
    def repeats(self) -> bool:
        return few(len(self.texts), len(self.picks))


Part = bytes | Picks


def few(texts: int, rows: int) -> bool:
    """Whether work on each of so many texts is slight beside work on each row."""
    return texts * 8 <= rows


def or_null(parts: Sequence[Part], valid: Mask | None) -> Sequence[Part]:
    """The parts of a text that is `null` outside `valid`."""
    if valid is None:
        return parts
    masked: list[Part] = []
    for part in _merged(parts):
        texts, picks = (texts_of(part), np.int32(0)) if isinstance(part, bytes) else (part.texts, part.picks)
        masked.append(Picks(texts, np.where(valid, picks, np.int32(_NOTHING if masked else _NULL))))
    return masked


def joined(parts: Sequence[Part], count: int) -> pa.Array:
    """A binary array over a new buffer, with no NULLs."""
    parts = _merged(parts)
    pools, size = [], 0
    order = np.empty((count, len(parts)), np.int32)
    for place, part in enumerate(parts):
        if isinstance(part, bytes):
            pools.append(texts_of(part))
            order[:, place] = size
            size += 1
        else:
            pools += part.pool
            np.add(part.picks, size + len(_BEFORE), out=order[:, place])
            size += len(_BEFORE) + len(part.texts)
    if sum(int(ends[-1] - ends[0]) for ends in map(offsets_of, pools)) >= MAX_OFFSET:
        raise _too_much_text()
    pool = pa.concat_arrays(pools)
    lengths = lengths_of(pool)
    if int(lengths.max()) * order.size >= MAX_OFFSET and lengths[order].sum(dtype=np.int64) >= MAX_OFFSET:
        raise _too_much_text()
    taken = pc.take(pool, arrow_of(order.ravel()), boundscheck=False)
    return binary(offsets_of(taken)[:: len(parts)], taken.buffers()[2] or bytearray())


def _merged(parts: Sequence[Part]) -> list[Part]:
    """The same text in fewer parts: constants join each other, and neighbours that have few texts."""
    runs: list[Any] = [b""]
    for part in parts:
        if isinstance(part, bytes):
            runs[-1] += part
        else:
            runs += [part, b""]
    for place in range(1, len(runs), 2):
        before, part, after = runs[place - 1 : place + 2]
        if part.repeats and 0 < len(before) + len(after) <= _SHORT:
            texts = join(before, pa.concat_arrays(part.pool), after)
            runs[place - 1 : place + 2] = b"", Picks(texts, part.picks + len(_BEFORE)), b""
    return [part for part in runs if not isinstance(part, bytes) or part]


def _too_much_text() -> SourceError:
    return SourceError(
        "One batch of a nested field takes more than 2 GB as JSON, which is the limit. "
        "Write the source with smaller values or smaller row groups."
    )
