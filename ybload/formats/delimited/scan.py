"""Where the rows, delimiters and quotes of some text are, with no loop over its rows."""

from functools import cached_property

import numpy as np

from ybload.arrow.buffers import Bytes
from ybload.convert.result import Mask
from ybload.errors import SourceError
from ybload.formats.delimited.layout import Layout
from ybload.formats.lines.blocks import Block
from ybload.formats.lines.positions import (
    CR,
    FILLER,
    LF,
    NOWHERE,
    Blanks,
    Positions,
    count,
    find,
    gaps,
    holds,
    outside,
    runs,
    slices,
    unescaped,
    view,
)

MAX_SLICE_BYTES = 16 << 20
"""A run of marks cannot be sliced, and scanning it takes up to 30 times its size."""


def line_ends(data: Bytes, layout: Layout) -> tuple[Positions, Positions]:
    """Where each line end starts and stops, whether or not it ends a row."""
    if layout.linesep:
        starts = find(data, layout.linesep)
        return starts, starts + len(layout.linesep)
    last = data == LF
    if layout.bare_cr:
        last |= (data == CR) & ~np.append(last[1:], False)
    starts = last.nonzero()[0]
    stops = starts + 1
    starts = starts - holds(data, starts - 1, b"\r\n")
    # Python's csv module writes CR CR LF to a file that was opened as text on Windows.
    return starts if layout.bare_cr else starts - holds(data, starts - 1, b"\r\r\n"), stops


def count_line_ends(text: Block, layout: Layout) -> int:
    if layout.linesep or layout.bare_cr:
        return len(line_ends(view(text), layout)[0])
    return count(view(text), LF)


class Scan:
    """The positions of the marks in text that starts at a row. Its last row may be unfinished.

    A quote opens only at a field's start, unless the layout's `quotes_anywhere` is set.
    """

    def __init__(self, text: Block, layout: Layout, *, at_once: bool = False) -> None:
        self.text, self.layout = text, layout
        self.data = view(text)
        self.masked = self.data
        """The data, with a filler in place of whatever is escaped."""
        self.blanks: Blanks | None = None
        self.opens = self.closes = NOWHERE
        """Where each quoted field starts and stops. One that is never closed stops past the end."""
        self.overrun = NOWHERE
        """The indexes of the quoted fields that have more text after the closing quote."""
        ranges = [] if at_once else list(slices(self.data, layout.special_bytes))
        if any(stop - start > MAX_SLICE_BYTES for start, stop in ranges):
            raise SourceError(
                "A row has a run of quotes, delimiters, blanks and line ends that is longer than the limit "
                f"of {MAX_SLICE_BYTES >> 20} MiB"
            )
        ends, stops = self._scan_slices(ranges) if ranges[1:] else self._scan()
        self.finished = stops
        """Where each row that has its line end stops."""
        self.starts = np.concatenate(([0], stops))
        self.ends = np.concatenate((ends, [len(text)]))
        if self.starts[-1] == len(text):
            self.starts, self.ends = self.starts[:-1], self.ends[:-1]

    def _scan(self) -> tuple[Positions, Positions]:
        """Find the delimiters and quotes, and return where the rows' line ends start and stop."""
        text, layout = self.text, self.layout
        self.masked = self._with_escaped_hidden()
        self.blanks = Blanks(self.masked, layout.blanks) if layout.trim else None
        ends, stops = line_ends(self.masked, layout)
        self.delimiters = find(self.masked, layout.delimiter)
        if set(layout.delimiter) & set(layout.linesep):
            for byte in (0, len(layout.delimiter) - 1):
                self.delimiters = self.delimiters[outside(self.delimiters + byte, ends, stops)]
        self._line_stops = stops if self.masked is self.data else line_ends(self.data, layout)[1]
        if layout.quote and layout.quote in text:
            if layout.quotes_anywhere:
                self._find_quoted_anywhere(stops)
            else:
                self._find_quoted(ends, stops)
            if len(self.closes) < len(self.opens):
                self.closes = np.append(self.closes, len(self.text) + 1)
            self.delimiters = self.delimiters[outside(self.delimiters, self.opens, self.closes)]
            unquoted = outside(ends, self.opens, self.closes)
            ends, stops = ends[unquoted], stops[unquoted]
        return ends, stops

    def _scan_slices(self, ranges: list[tuple[int, int]]) -> tuple[Positions, Positions]:
        """`_scan` a slice at a time, each after a prefix that stands for the field left open before it."""
        layout, prefix, closed = self.layout, b"", 0
        found: list[tuple[Positions, ...]] = []
        for start, stop in ranges:
            inner = Scan(prefix + self.text[start:stop], layout, at_once=True)
            if inner.masked is not inner.data:
                self.masked = self.data.copy() if self.masked is self.data else self.masked
                self.masked[start:stop] = inner.masked[len(prefix) :]
            inside = stop < len(self.text) and bool((inner.closes[-1:] > len(inner.text)).any())
            opens, closes = inner.opens[int(len(prefix) > 1) :], inner.closes[: len(inner.closes) - inside]
            row_ends = inner.ends[: len(inner.finished)]
            positions = (inner.delimiters, opens, closes, inner._line_stops, row_ends, inner.finished)
            found.append((*(array + (start - len(prefix)) for array in positions), inner.overrun + closed))
            closed += len(closes)
            comment = layout.comments and inner.text.startswith(b"#", int(inner.starts[-1]))
            prefix = b"#" if comment else layout.quote * inside + bytes([FILLER])
        joined = map(np.concatenate, zip(*found, strict=True))
        self.delimiters, self.opens, self.closes, self._line_stops, ends, stops, self.overrun = joined
        self.blanks = Blanks(self.masked, layout.blanks) if layout.trim else None
        return ends, stops

    def lines(self, positions: Positions) -> Positions:
        """The line of each position, from 0."""
        return self._line_stops.searchsorted(positions, "right")

    def runaway_quote(self) -> int | None:
        """The line of the first quote that is never closed, or only by what opens a later row's field."""
        first, last = self.lines(self.opens[self.overrun]), self.lines(self.closes[self.overrun])
        runaways = self.overrun[first != last]
        if not len(runaways) and len(self.closes) and self.closes[-1] > len(self.text):
            return int(self.lines(self.opens[-1:])[0])
        return int(self.lines(self.opens[runaways[:1]])[0]) if len(runaways) else None

    @cached_property
    def unquoted(self) -> tuple[Bytes, Positions]:
        """The text without the quotes and escapes that COPY drops, and where those were."""
        layout, opens = self.layout, self.opens
        if layout.doubles_quotes:
            # Of a quote that closes and one that opens again at once, the second is data.
            dropped = np.concatenate((opens[:1], opens[1:][opens[1:] != self.closes[:-1]]))
        else:
            escapes = find(self.data, layout.escape)
            escapes = unescaped(escapes[~outside(escapes, opens, self.closes)])
            after = escapes + 1
            protects = holds(self.data, after, layout.quote) | holds(self.data, after, layout.escape)
            dropped = np.concatenate((opens, escapes[protects]))
        dropped = np.sort(np.concatenate((dropped, self.closes[self.closes <= len(self.text)] - 1)))
        return np.delete(self.data, dropped), dropped

    def _with_escaped_hidden(self) -> Bytes:
        layout, data = self.layout, self.data
        if not layout.escape or layout.doubles_quotes or layout.escape not in self.text:
            return data
        escaped = unescaped(find(data, layout.escape)) + 1
        masked = data.copy()
        if not layout.escapes_anywhere:
            masked[escaped[holds(data, escaped, layout.quote)]] = FILLER
            return masked
        masked[escaped[escaped < len(data)]] = FILLER
        # As COPY has it, an escape covers one byte. In CSV it covers a whole delimiter or row separator.
        marks = [layout.delimiter, layout.linesep] if layout.format == "csv" else []
        for mark in marks if layout.linesep else [*marks, b"\r\n"]:
            if len(mark) > 1:
                masked[escaped[holds(data, escaped, mark), None] + np.arange(len(mark))] = FILLER
        return masked

    def _find_quoted(self, ends: Positions, stops: Positions) -> None:
        layout = self.layout
        starts = find(self.masked, layout.quote)
        starts, after = runs(starts) if layout.doubles_quotes else (starts, starts + 1)
        first, last = starts, after
        if self.blanks:
            first, last = self.blanks.back(starts), self.blanks.forward(after)
        at_start = self._among(first, 0, stops, self.delimiters + len(layout.delimiter))
        at_end = self._among(last, len(self.text), ends, self.delimiters)
        odd = (after - starts) & 1 == 1
        # With no escape, only its position tells a closing quote from one that is data.
        enters, leaves = at_start & odd, odd if layout.escape else at_end
        if layout.comments:
            real = ~self._in_comments(starts, stops, enters, leaves)
            at_start, enters, leaves = at_start & real, enters & real, leaves & real
        inside = _inside_before(enters, leaves)
        opening = ~inside[:-1] & at_start
        closing = (inside[:-1] & leaves) | (opening & ~odd)
        self.opens, self.closes = starts[opening], after[closing]
        self.overrun = (~at_end[closing]).nonzero()[0]

    def _find_quoted_anywhere(self, stops: Positions) -> None:
        """Each pair of quotes is a range of its own, so a field may have several."""
        quotes = find(self.data, self.layout.quote)
        # An escape counts only between quotes: it keeps a quote from closing, but not from opening.
        enters, leaves = np.ones(len(quotes), bool), self.masked[quotes] != FILLER
        if self.layout.comments:
            enters = ~self._in_comments(quotes, stops, enters, leaves)
            leaves &= enters
        inside = _inside_before(enters, leaves)
        self.opens, self.closes = quotes[~inside[:-1] & enters], quotes[inside[:-1] & leaves] + 1

    def _among(self, positions: Positions, *known: Positions | int) -> Mask:
        marked = np.zeros(len(self.text) + 1, bool)
        for group in known:
            marked[group] = True
        return marked.take(positions)

    def _in_comments(self, quotes: Positions, stops: Positions, enters: Mask, leaves: Mask) -> Mask:
        """A line that starts with # is a comment only outside quotes, which depends on those before it."""
        lines = stops.searchsorted(quotes, "right")
        found: Mask = self.masked[np.append(0, stops)[lines]] == ord("#")
        if not found.any():
            return found
        inside, comment, previous, result = False, False, -1, []
        columns = (array.tolist() for array in (lines, found, enters, leaves))
        for line, marked, entering, leaving in zip(*columns, strict=True):
            if line != previous:
                comment, previous = marked and not inside, line
            if not comment:
                inside = not leaving if inside else entering
            result.append(comment)
        return np.array(result)


def _inside_before(enters: Mask, leaves: Mask) -> Mask:
    """Whether each quote, and then the end of the text, is inside a quoted field.

    A quote that can both enter and leave flips the state; one that can do only either sets it. So the
    state is what it was last set to, flipped once for each flip since.
    """
    enters, leaves = np.concatenate(([False], enters)), np.concatenate(([True], leaves))
    flips = np.logical_xor.accumulate(enters & leaves)
    setters = (enters != leaves).nonzero()[0]
    inside: Mask = (enters ^ flips)[setters].repeat(gaps(setters, len(flips))) ^ flips
    return inside
