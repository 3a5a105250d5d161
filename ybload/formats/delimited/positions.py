"""Finding marks in bytes, many at a time."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ybload.arrow.buffers import Bytes
from ybload.convert.result import Mask

Positions = NDArray[np.intp]
Block = bytes | bytearray
NOWHERE: Positions = np.empty(0, np.intp)
LF, CR = 10, 13
FILLER = 0xFF
"""Part of no mark, because marks are UTF-8."""
STEP = 1 << 18
"""Bytes compared at a time. A mask for a whole block costs as much again in page faults."""
LONG_BYTES = 6 << 20
"""Only a long row makes more text than this. It is worked in sections, as a position takes eight bytes."""
_SECTION_BYTES = 1 << 20


def view(data: Block) -> Bytes:
    return np.frombuffer(data, np.uint8)


def sections(data: Bytes, marks: bytes) -> Iterator[tuple[int, int]]:
    """Spans that cover the data. Each but the last ends in a byte that is not among `marks`."""
    if len(data) <= LONG_BYTES:
        yield 0, len(data)
        return
    plain, start = re.compile(b"[^%b]" % re.escape(marks)), 0
    while start < len(data):
        found = plain.search(data.data, start + _SECTION_BYTES)
        stop = found.end() if found else len(data)
        yield start, stop
        start = stop


def find(data: Bytes, mark: bytes) -> Positions:
    """Where each occurrence starts. Of two that overlap, the first counts."""
    last, parts = len(data) - len(mark) + 1, [NOWHERE]
    for start in range(0, last, STEP):
        stop = min(start + STEP, last)
        found = data[start:stop] == mark[0]
        for index in range(1, len(mark)):
            found &= data[start + index : stop + index] == mark[index]
        parts.append(found.nonzero()[0] + start)
    places = np.concatenate(parts)
    if mark[0] in mark[1:] and (np.diff(places) < len(mark)).any():
        return np.flatnonzero(view(data.tobytes().replace(mark, bytes([FILLER]) + mark[1:])) != data)
    return places


def count(data: Bytes, byte: int) -> int:
    return int(
        sum(np.count_nonzero(data[start : start + STEP] == byte) for start in range(0, len(data), STEP))
    )


def holds(data: Bytes, places: Positions, mark: bytes) -> Mask:
    """Whether the mark starts at each place, which may lie outside the data."""
    found = (places >= 0) & (places <= len(data) - len(mark))
    for index, byte in enumerate(mark if len(data) else b""):
        found &= data.take(places + index, mode="clip") == byte
    return found


def runs(places: Positions) -> tuple[Positions, Positions]:
    """Where each run of adjacent places starts and stops."""
    edges = np.ones(len(places) + 1, bool)
    edges[1:-1] = places[1:] != places[:-1] + 1
    return places[edges[:-1]], places[edges[1:]] + 1


def gaps(places: Positions, end: int) -> Positions:
    """From each place to the next, and from the last to `end`. `np.diff` is slow to start."""
    return np.concatenate((places[1:], [end]))[: len(places)] - places


def unescaped(escapes: Positions) -> Positions:
    """Those escapes that the one before does not escape."""
    starts, stops = runs(escapes)
    if len(starts) == len(escapes):
        return escapes
    return np.compress((escapes - starts.repeat(stops - starts)) & 1 == 0, escapes)


def outside(places: Positions, starts: Positions, stops: Positions) -> Mask:
    """Which places lie in none of the spans. All ascend, and no two spans overlap."""
    if len(starts) > len(places):
        found: Mask = stops.searchsorted(places, "right") == starts.searchsorted(places, "right")
    else:  # A search for each span is then the cheaper.
        edges = np.zeros(2 * len(starts) + 1, np.intp)
        edges[1::2], edges[2::2] = places.searchsorted(starts), places.searchsorted(stops)
        found = (np.arange(len(edges)) & 1 == 0).repeat(gaps(edges, len(places)))
    return found


class Blanks:
    """The runs of blanks in some bytes, so that a place steps over one at once however long it is."""

    def __init__(self, data: Bytes, blanks: bytes) -> None:
        self._blank = np.zeros(len(data) + 1, bool)
        for byte in blanks:
            self._blank[:-1] |= data == byte
        self._starts, self._stops = runs(self._blank.nonzero()[0])

    def count(self, starts: Positions, stops: Positions) -> Positions:
        """How many blanks each span holds."""
        places = self._blank.nonzero()[0]
        return places.searchsorted(stops) - places.searchsorted(starts)

    def forward(self, places: Positions) -> Positions:
        moved, which = places.copy(), self._blank[places].nonzero()[0]
        moved[which] = self._stops[self._stops.searchsorted(places[which], "right")]
        return moved

    def back(self, places: Positions) -> Positions:
        moved, which = places.copy(), self._blank[places - 1].nonzero()[0]
        moved[which] = self._starts[self._starts.searchsorted(places[which]) - 1]
        return moved
