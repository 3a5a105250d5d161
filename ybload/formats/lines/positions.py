"""Finding delimiters, quotes and other marks in bytes with numpy."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ybload.arrow.buffers import Bytes
from ybload.convert.result import Mask
from ybload.formats.lines.blocks import Block

Positions = NDArray[np.intp]
NOWHERE: Positions = np.empty(0, np.intp)
LF, CR = 10, 13
FILLER = 0xFF
"""A byte that is in no mark, because marks are UTF-8."""
COMPARE_BYTES = 1 << 18
"""Bytes compared at a time. A mask for a whole block costs as much again in page faults."""
LONG_BYTES = 6 << 20
"""Only a long row makes a longer block. That is scanned in slices, as a position takes eight bytes."""
_SLICE_BYTES = 1 << 20


def view(data: Block) -> Bytes:
    return np.frombuffer(data, np.uint8)


def slices(data: Bytes, marks: bytes) -> Iterator[tuple[int, int]]:
    """Ranges that cover the data. Each but the last ends in a byte that is not among `marks`."""
    if len(data) <= LONG_BYTES:
        yield 0, len(data)
        return
    plain, start = re.compile(b"[^%b]" % re.escape(marks)), 0
    while start < len(data):
        found = plain.search(data.data, start + _SLICE_BYTES)
        stop = found.end() if found else len(data)
        yield start, stop
        start = stop


def find(data: Bytes, mark: bytes) -> Positions:
    """Where each occurrence starts. Of two that overlap, the first counts."""
    last, matches = len(data) - len(mark) + 1, [NOWHERE]
    for start in range(0, last, COMPARE_BYTES):
        stop = min(start + COMPARE_BYTES, last)
        found = data[start:stop] == mark[0]
        for index in range(1, len(mark)):
            found &= data[start + index : stop + index] == mark[index]
        matches.append(found.nonzero()[0] + start)
    positions = np.concatenate(matches)
    if mark[0] in mark[1:] and (np.diff(positions) < len(mark)).any():
        return np.flatnonzero(view(data.tobytes().replace(mark, bytes([FILLER]) + mark[1:])) != data)
    return positions


def count(data: Bytes, byte: int) -> int:
    return int(
        sum(
            np.count_nonzero(data[start : start + COMPARE_BYTES] == byte)
            for start in range(0, len(data), COMPARE_BYTES)
        )
    )


def holds(data: Bytes, positions: Positions, mark: bytes) -> Mask:
    """Whether the mark starts at each position, which may lie outside the data."""
    found = (positions >= 0) & (positions <= len(data) - len(mark))
    for index, byte in enumerate(mark if len(data) else b""):
        found &= data.take(positions + index, mode="clip") == byte
    return found


def equal_to(data: Bytes, starts: Positions, lengths: Positions, text: bytes) -> Positions:
    """The indexes of the ranges that hold exactly this text."""
    found = np.flatnonzero(lengths == len(text))
    return found[holds(data, starts[found], text)] if text and len(found) else found


def runs(positions: Positions) -> tuple[Positions, Positions]:
    """Where each run of adjacent positions starts and stops."""
    edges = np.ones(len(positions) + 1, bool)
    edges[1:-1] = positions[1:] != positions[:-1] + 1
    return positions[edges[:-1]], positions[edges[1:]] + 1


def gaps(positions: Positions, end: int) -> Positions:
    """From each position to the next, and from the last to `end`. `np.diff` is slow to start."""
    return np.concatenate((positions[1:], [end]))[: len(positions)] - positions


def unescaped(escapes: Positions) -> Positions:
    """The escapes that are not themselves escaped."""
    starts, stops = runs(escapes)
    if len(starts) == len(escapes):
        return escapes
    return np.compress((escapes - starts.repeat(stops - starts)) & 1 == 0, escapes)


def outside(positions: Positions, starts: Positions, stops: Positions) -> Mask:
    """Which positions lie in none of the ranges. All ascend, and no two ranges overlap."""
    if len(starts) > len(positions):
        found: Mask = stops.searchsorted(positions, "right") == starts.searchsorted(positions, "right")
    else:  # A search for each range is then the cheaper.
        edges = np.zeros(2 * len(starts) + 1, np.intp)
        edges[1::2], edges[2::2] = positions.searchsorted(starts), positions.searchsorted(stops)
        found = (np.arange(len(edges)) & 1 == 0).repeat(gaps(edges, len(positions)))
    return found


class Blanks:
    """The runs of blanks in some bytes, so that a position can skip a whole run at once."""

    def __init__(self, data: Bytes, blanks: bytes) -> None:
        self._blank = np.zeros(len(data) + 1, bool)
        for byte in blanks:
            self._blank[:-1] |= data == byte
        self._starts, self._stops = runs(self._blank.nonzero()[0])

    def count(self, starts: Positions, stops: Positions) -> Positions:
        """How many blanks each range holds."""
        positions = self._blank.nonzero()[0]
        return positions.searchsorted(stops) - positions.searchsorted(starts)

    def forward(self, positions: Positions) -> Positions:
        moved, which = positions.copy(), self._blank[positions].nonzero()[0]
        moved[which] = self._stops[self._stops.searchsorted(positions[which], "right")]
        return moved

    def back(self, positions: Positions) -> Positions:
        moved, which = positions.copy(), self._blank[positions - 1].nonzero()[0]
        moved[which] = self._starts[self._starts.searchsorted(positions[which]) - 1]
        return moved
