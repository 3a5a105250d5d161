"""Text that is kept in fragments, and joined for all rows at once.

All texts go into one pool, and one `take` copies them out in order. That costs 7 ns for each fragment of a
row, half of what `binary_join_element_wise` does, and a value that repeats is never expanded.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ybload.arrow.buffers import MAX_OFFSET, arrow_of, binary, lengths_of, offsets_of, only, total_bytes
from ybload.convert.result import Mask
from ybload.convert.text.from_bytes import concat, texts_of
from ybload.errors import SourceError

_NOTHING, _NULL = np.int32(-2), np.int32(-1)
_BEFORE = texts_of(b"", b"null")
"""These stand before each fragment's texts, where the two negative picks find them."""
_SHORT = 256
"""The longest constant that is worth copying into each text of a neighbour."""
_TOO_LARGE = (
    "One batch of a nested field takes more than 2 GB as JSON, which is the limit. "
    "Write the source with smaller values or smaller row groups."
)


@dataclass(frozen=True)
class Picks:
    """A fragment that varies by row: each row picks one of `texts` by its index."""

    texts: pa.Array
    picks: NDArray[np.int32]

    @classmethod
    def in_order(cls, texts: pa.Array) -> "Picks":
        return cls(texts, np.arange(len(texts), dtype=np.int32))

    @property
    def pool(self) -> list[pa.Array]:
        return [_BEFORE, only(self.texts, None)]


Fragment = bytes | Picks


def few(texts: int, rows: int) -> bool:
    """Whether work on each of so many texts is slight beside work on each row."""
    return texts * 8 <= rows


def or_null(fragments: Sequence[Fragment], valid: Mask | None) -> Sequence[Fragment]:
    """The fragments of a text that is `null` outside `valid`."""
    if valid is None:
        return fragments
    masked: list[Fragment] = []
    for fragment in _merged(fragments):
        picked = Picks(texts_of(fragment), np.zeros(1, np.int32)) if isinstance(fragment, bytes) else fragment
        masked.append(Picks(picked.texts, np.where(valid, picked.picks, _NOTHING if masked else _NULL)))
    return masked


def joined(fragments: Sequence[Fragment], count: int) -> pa.Array:
    """Each row's fragments end to end, in a new buffer and with no NULLs."""
    fragments = _merged(fragments)
    pools, size = [], 0
    order = np.empty((count, len(fragments)), np.int32)
    for place, fragment in enumerate(fragments):
        if isinstance(fragment, bytes):
            pools.append(texts_of(fragment))
            order[:, place] = size
            size += 1
        else:
            pools += fragment.pool
            np.add(fragment.picks, size + len(_BEFORE), out=order[:, place])
            size += len(_BEFORE) + len(fragment.texts)
    if total_bytes(pools) >= MAX_OFFSET:
        raise SourceError(_TOO_LARGE)
    pool = pa.concat_arrays(pools)
    lengths = lengths_of(pool)
    if int(lengths.max()) * order.size >= MAX_OFFSET and lengths[order].sum(dtype=np.int64) >= MAX_OFFSET:
        raise SourceError(_TOO_LARGE)
    taken = pc.take(pool, arrow_of(order.ravel()), boundscheck=False)
    return binary(offsets_of(taken)[:: len(fragments)], taken.buffers()[2] or bytearray())


def _merged(fragments: Sequence[Fragment]) -> list[Fragment]:
    """The same text in fewer fragments: constants join each other, and neighbours that have few texts."""
    runs: list[Any] = [b""]
    for fragment in fragments:
        if isinstance(fragment, bytes):
            runs[-1] += fragment
        else:
            runs += [fragment, b""]
    for place in range(1, len(runs), 2):
        before, fragment, after = runs[place - 1 : place + 2]
        if few(len(fragment.texts), len(fragment.picks)) and 0 < len(before) + len(after) <= _SHORT:
            texts = concat(before, pa.concat_arrays(fragment.pool), after)
            runs[place - 1 : place + 2] = b"", Picks(texts, fragment.picks + len(_BEFORE)), b""
    return [fragment for fragment in runs if not isinstance(fragment, bytes) or fragment]
