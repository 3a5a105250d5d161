"""How many rows can be decoded at once without filling the memory, wherever the long values lie.

pyarrow decodes a given number of rows, whatever their size, and a footer tells only a chunk's total. Where
that leaves room for too large a batch, the chunk's pages tell how its bytes are spread over its rows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ybload.parquet.fields import Leaf
from ybload.parquet.footer import Footer
from ybload.parquet.pages import Page, longest_entry, longest_prefix, pages_of
from ybload.parquet.row_groups import Group

Stretch = tuple[int, int]
"""A number of rows, and the most bytes that one leaf's values in them may fill."""

_STEP_BYTES = 64 << 20
_LEAF_STEP_BYTES = (4 << 20, 16 << 20)
"""The leaves share what a step may decode, each within these limits."""
_UNCOUNTED_BYTES, _CAUTION = 64 << 20, 64
"""Old pages of lists do not count their rows. In a chunk over this size, steps are made that much shorter."""


class Pace:
    """The safe steps through a run of row groups."""

    def __init__(
        self, file: pa.NativeFile, footer: Footer, groups: Sequence[Group], leaves: Sequence[Leaf]
    ) -> None:
        least, most = _LEAF_STEP_BYTES
        self._limit = min(most, max(least, _STEP_BYTES // max(1, len(leaves))))
        self._curves = []
        self.unsure = False
        """Whether some page's values may be larger than was reckoned, so that steps should begin short."""
        for leaf in leaves:
            if sum(group.most[leaf.index] for group in groups) <= self._limit:
                continue
            stretches: list[Stretch] = [(0, 0)]
            for group in groups:
                if group.most[leaf.index] <= self._limit:
                    stretches.append((group.rows, group.most[leaf.index]))
                else:
                    chunk = footer.row_group(group.index).column(leaf.index)
                    stretches += self._stretches(file, chunk, leaf, group.rows)
            rows, sizes = np.cumsum(np.array(stretches, np.float64), axis=0).T
            if sizes[-1] > self._limit:
                self._curves.append((rows, sizes + rows))

    def safe_rows(self, start: int, wanted: int) -> int:
        """As many of the wanted rows as can be decoded at once, from this row of the run on."""
        for rows, sizes in self._curves:
            reach = np.interp(start, rows, sizes) + self._limit
            if reach < sizes[-1]:
                wanted = min(wanted, max(1, int(np.interp(reach, sizes, rows)) - start))
        return wanted

    def _stretches(self, file: pa.NativeFile, chunk: Any, leaf: Leaf, rows: int) -> list[Stretch]:
        found = list(pages_of(file, chunk))
        entry = self._entry_bytes(file, chunk, found) if leaf.variable and not leaf.shared else 0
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
        return [(rows, max(densest, total * _CAUTION if total > _UNCOUNTED_BYTES else 0))]

    def _entry_bytes(self, file: pa.NativeFile, chunk: Any, pages: Sequence[Page]) -> int:
        """The bytes to allow for each value that is looked up in the chunk's dictionary."""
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
