"""Rows by position.

A position is a source's index and a row's number in one integer, so that source order is numeric order.
Sets of positions say what a connection loaded, what history has seen, and what is left to do.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROW_BITS = 40
END = 1 << ROW_BITS
"""Past the last row number of any source."""

RowRange = tuple[int, int]


def position(index: int, number: int) -> int:
    return (index << ROW_BITS) + number


def whole(index: int) -> RowRange:
    return position(index, 1), position(index, END)


class RowRanges:
    """Half-open ranges of positions, none of which crosses from one source to another."""

    def __init__(self, ranges: Iterable[RowRange] = ()) -> None:
        self._edges: list[int] = []
        for start, stop in sorted((start, stop) for start, stop in ranges if start < stop):
            if self._edges and start <= self._edges[-1]:
                self._edges[-1] = max(stop, self._edges[-1])
            else:
                self._edges += [start, stop]

    def __iter__(self) -> Iterator[RowRange]:
        return zip(self._edges[::2], self._edges[1::2], strict=True)

    def __bool__(self) -> bool:
        return bool(self._edges)

    def __or__(self, other: Iterable[RowRange]) -> "RowRanges":
        return RowRanges([*self, *other])

    def __sub__(self, other: "RowRanges") -> "RowRanges":
        left = []
        for start, stop in self:
            edges = [start, *(edge for gap in other.within(start, stop) for edge in gap), stop]
            left += list(zip(edges[::2], edges[1::2], strict=True))
        return RowRanges(left)

    def within(self, start: int, stop: int) -> list[RowRange]:
        first, last = bisect_right(self._edges, start), bisect_right(self._edges, stop - 1)
        edges = [start] * (first % 2) + self._edges[first:last] + [stop] * (last % 2)
        return list(zip(edges[::2], edges[1::2], strict=True)) if start < stop else []

    def holds(self, positions: NDArray[Any]) -> NDArray[np.bool_]:
        """Return, for each of some ascending positions, whether it is in a range."""
        ranges = self.within(int(positions[0]), int(positions[-1]) + 1) if len(positions) else []
        edges = np.array(ranges, np.int64).ravel()
        return np.asarray(np.searchsorted(edges, positions, "right") % 2 == 1)

    def by_source(self) -> Iterator[tuple[int, int, int | None]]:
        """Yield each range as a source's index, a first row number, and a last unless it runs to the end."""
        for start, stop in self:
            index, first = divmod(start, END)
            last = stop - position(index, 1)
            yield index, first, None if last == END - 1 else last


def range_of(index: int, first: int, last: int | None) -> RowRange:
    """The reverse of `RowRanges.by_source`."""
    return position(index, min(first, END)), position(index, END if last is None else min(last + 1, END))


def single_rows(positions: Iterable[int]) -> RowRanges:
    return RowRanges((place, place + 1) for place in positions)
