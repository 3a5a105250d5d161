"""How many rows can be decoded at once without filling the memory, wherever the long values lie.

pyarrow decodes a given number of rows, whatever their size, and a footer tells only a column chunk's total.
Where that allows too large a batch, the pages tell how the bytes are spread over the rows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow.parquet import FileMetaData

from ybload.parquet.pages import Page, longest_entry, longest_prefix, pages_of
from ybload.parquet.row_groups import RowGroup
from ybload.parquet.schema import Leaf

RowsAndBytes = tuple[int, int]
"""A number of rows, and the most bytes that one leaf's values in them may fill."""

_MAX_BATCH_BYTES = 64 << 20
_MAX_LEAF_BYTES = (4 << 20, 16 << 20)
"""The most that a batch may decode is divided among its leaves, each within these limits."""
_UNCOUNTED_BYTES, _SAFETY_FACTOR = 64 << 20, 64
"""Old pages of lists do not count their rows. Past this size, batches are made that many times shorter."""


class BatchLimits:
    """The safe lengths of batches, at each row of some consecutive row groups."""

    def __init__(
        self, file: pa.NativeFile, footer: FileMetaData, groups: Sequence[RowGroup], leaves: Sequence[Leaf]
    ) -> None:
        least, most = _MAX_LEAF_BYTES
        self._limit = min(most, max(least, _MAX_BATCH_BYTES // max(1, len(leaves))))
        self._curves = []
        self.unsure = False
        """Whether some page's values may be larger than estimated, so that batches should start short."""
        for leaf in leaves:
            if sum(group.max_bytes[leaf.index] for group in groups) <= self._limit:
                continue
            bounds: list[RowsAndBytes] = [(0, 0)]
            for group in groups:
                if group.max_bytes[leaf.index] <= self._limit:
                    bounds.append((group.rows, group.max_bytes[leaf.index]))
                else:
                    chunk = footer.row_group(group.index).column(leaf.index)
                    bounds += self._page_bounds(file, chunk, leaf, group.rows)
            rows, sizes = np.cumsum(np.array(bounds, np.float64), axis=0).T
            if sizes[-1] > self._limit:
                self._curves.append((rows, sizes + rows))

    def safe_rows(self, start: int, wanted: int) -> int:
        """As many of the wanted rows as can be decoded at once, from this offset in the row groups."""
        for rows, sizes in self._curves:
            reach = np.interp(start, rows, sizes) + self._limit
            if reach < sizes[-1]:
                wanted = min(wanted, max(1, int(np.interp(reach, sizes, rows)) - start))
        return wanted

    def _page_bounds(self, file: pa.NativeFile, chunk: Any, leaf: Leaf, rows: int) -> list[RowsAndBytes]:
        found = list(pages_of(file, chunk))
        entry = self._entry_bytes(file, chunk, found) if leaf.variable and not leaf.is_dictionary else 0
        pages = [
            (page, page.values * leaf.width + _string_bytes(file, chunk, leaf, page, entry))
            for page in found
            if not page.is_dictionary
        ]
        if not leaf.repeated:
            return [(page.values, size) for page, size in pages]
        self.unsure |= any(page.shares_prefixes or not page.rows for page, _ in pages)
        if all(page.rows for page, _ in pages):
            return [(page.rows or 0, size) for page, size in pages]
        total = sum(page.values * leaf.width + page.size for page, _ in pages)
        densest = max(size * chunk.num_values // max(1, page.values) for page, size in pages)
        return [(rows, max(densest, total * _SAFETY_FACTOR if total > _UNCOUNTED_BYTES else 0))]

    def _entry_bytes(self, file: pa.NativeFile, chunk: Any, pages: Sequence[Page]) -> int:
        """The bytes to allow for each value that is looked up in the column chunk's dictionary."""
        uses = sum(page.values for page in pages if page.indexed)
        if not uses or not pages[0].is_dictionary:
            return 0
        dictionary = pages[0]
        # Each entry is used once. If few are used again, it does not matter how long those are.
        repeats = uses - dictionary.values
        if 0 <= repeats * dictionary.size <= self._limit // 4:
            return (1 + repeats) * dictionary.size // uses
        return longest_entry(file, chunk, dictionary)


def _string_bytes(file: pa.NativeFile, chunk: Any, leaf: Leaf, page: Page, entry_bytes: int) -> int:
    """The most that a data page's strings may fill."""
    if not leaf.variable:
        return 0
    if page.indexed:
        return page.values * entry_bytes
    if page.shares_prefixes and not leaf.repeated:
        return page.size + page.values * longest_prefix(file, chunk, page, leaf.definition_levels)
    return page.size
