"""Setting a report's footer and subtotals apart from its rows, as its blocks are cut."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from ybload.errors import SourceError
from ybload.formats.delimited.body import Body
from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.reports.lines import Kind, filled, kind_of, upward
from ybload.formats.delimited.reports.suspects import (
    WINDOW_BYTES,
    Suspect,
    whole_lines,
    window_at,
    worded_lines,
)
from ybload.formats.delimited.scan import Scan
from ybload.formats.lines.blocks import Block
from ybload.formats.lines.content import TextStream

if TYPE_CHECKING:
    from ybload.formats.delimited.reports.totals import Totals

Blocks = Iterator[tuple[Block, range]]
_TAIL_LINES = 16


class Footer(bytes):
    """A block in which some lines are no rows. Each of the others is a whole row."""

    numbers: frozenset[int]

    @classmethod
    def of(cls, text: Block, numbers: frozenset[int]) -> "Footer":
        footer = cls(text)
        footer.numbers = numbers
        return footer


@dataclass
class FooterSearch:
    """One pass over a file, or over the part of it that a reader has.

    All that is decided depends on the file's text alone, and not on where blocks and parts end.
    """

    body: Body
    layout: Layout
    skips: bool
    """Whether --footer skip says that the file is a report."""
    unlabelled: bool
    """Whether a total may lack a label."""
    loads_empty_rows: bool
    """If so, a line of only delimiters is no gap above a note."""
    above: bytes = b""
    """The text just before the next block, up to a window's length."""
    _whole: tuple[Block, range] | None = None
    """The file, if it is one block."""
    _doubted: bool = False

    def apart(self, blocks: Blocks, text: TextStream, *, ends: bool) -> Blocks:
        """The blocks, with what is no row in a `Footer`. `ends` says that they reach the end of the file."""
        held: tuple[Block, range] | None = None
        for block, lines in blocks:
            if held:
                block, lines, held = held[0] + block, range(held[1].start, lines.stop), None
            if lines.start == self.body.line:
                self._whole = (block, lines) if text.ended and ends else None
                stop = (
                    block.rfind(self.layout.line_ends[-1], 0, WINDOW_BYTES)
                    if len(block) > WINDOW_BYTES
                    else len(block)
                )
                self._doubted |= self._shows_subtotal(bytes(block[: max(stop, 0)]))
            start = self._tail_start(block, lines)
            if start < len(block):
                held = block[start:], range(self._line_at(block, lines, start), lines.stop)
                block, lines = block[:start], range(lines.start, held[1].start)
            self.above = window_at(self.above, block, len(block))
            if text.ended:
                # A small file is judged before any of it is loaded.
                last = list(self._last(held, lines.stop, ends))
                yield from self._rows(block, lines)
                yield from last
                return
            yield from self._rows(block, lines)
        yield from self._last(held, held[1].start if held else 1 << 62, ends)

    @property
    def _can_add_up(self) -> bool:
        return bool(self._whole) or self.body.content.source.rereadable

    def _all_blocks(self) -> Blocks:
        return iter([self._whole]) if self._whole else self.body.blocks(self.layout)

    @cached_property
    def _totals(self) -> "Totals":
        from ybload.formats.delimited.reports.amounts import batches_of
        from ybload.formats.delimited.reports.totals import find_totals

        return find_totals(
            lambda: batches_of(self._all_blocks(), self.layout), self.layout.width, unlabelled=self.unlabelled
        )

    @property
    def skipped(self) -> list[int]:
        """The lines above the footer that are no rows."""
        return self._totals.subtotals if self.skips and self._can_add_up else []

    def _suspect(self, line: bytes, window: bytes) -> Suspect:
        return Suspect(line, whole_lines(window, self.layout), self.layout, whole=len(window) < WINDOW_BYTES)

    def _line_at(self, block: Block, lines: range, start: int) -> int:
        tail, end = block[start:], self.layout.line_ends[-1]
        return lines.stop - tail.count(end) - (not tail.endswith(end))

    def _tail_start(self, block: Block, lines: range) -> int:
        """Where the lines start that might be a footer, or the gap above one, if the file ended here."""
        layout, found = self.layout, len(block)
        summed, row = False, None
        for start, line in islice(upward(block, len(block), layout), _TAIL_LINES):
            broken = (layout.quote and line.count(layout.quote) % 2) or (layout.bare_cr and b"\n" in line)
            if broken or len(line) > WINDOW_BYTES or (not start and lines.start == self.body.line):
                break
            kind = kind_of(line, layout)
            if (kind is Kind.SUMMARY and row is not Kind.ROW) or (summed and kind is Kind.RULE):
                found, summed = start, True
                row = row if kind is Kind.RULE else None
            elif row:
                break
            elif kind in (Kind.EMPTY, Kind.RULE):
                found = start
            elif kind in (Kind.ROW, Kind.AMOUNTS):
                # A line of amounts belongs to the footer anyway if a total stands just above it.
                row = Kind.ROW if summed else kind
                if self._suspect(line, window_at(self.above, block, start)).may_be_total():
                    found, summed = start, True
                elif row is Kind.ROW:
                    break
        return found

    def _last(self, held: tuple[Block, range] | None, line: int, ends: bool) -> Blocks:
        """Judge the tail, which starts on this line, and all above it."""
        if not ends:
            yield from self._rows(*held) if held else ()
            return
        if not (self._whole and len(self._whole[0]) <= WINDOW_BYTES):
            self._doubted |= self._shows_subtotal(whole_lines(self.above, self.layout))
        numbers = frozenset(self._footer_lines(*held) if held else ())
        self._refuse_subtotals(min(numbers, default=held[1].stop if held else line))
        if held and numbers:
            yield Footer.of(held[0], numbers), held[1]
        elif held:
            yield held

    def _footer_lines(self, tail: Block, lines: range) -> Iterator[int]:
        layout, end = self.layout, self.layout.line_ends[-1]
        parts = bytes(tail).split(end)[: len(lines)]
        kinds = [kind_of(line, layout) for line in parts]
        window, below_rows, below_total, rules = self.above, False, False, []
        for at, (number, line, kind) in enumerate(zip(lines, parts, kinds, strict=True)):
            if kind is Kind.EMPTY:
                below_rows |= layout.delimiter not in line or not self.loads_empty_rows
            elif kind is Kind.RULE and not below_rows:
                rules.append(number)
            elif kind is Kind.SUMMARY:
                self._doubted |= layout.delimiter in line
                promised = self.skips and set(kinds[at + 1 :]) <= {Kind.EMPTY}
                below_rows = below_total = bool(at) or promised or not self._is_name(line, number)
            elif kind in (Kind.ROW, Kind.AMOUNTS) and not (below_total and kind is Kind.AMOUNTS):
                below_rows = below_total = self._is_total(line, number, window)
            if below_rows and kind is not Kind.EMPTY:
                yield from (*rules, number)
            window = (window + line + end)[-WINDOW_BYTES:]

    def _is_total(self, line: bytes, number: int, window: bytes) -> bool:
        self._doubted = True
        if self._can_add_up:
            return number in self._totals.ends or number in self._totals.subtotals
        suspect = self._suspect(line, window)
        labelled = self.unlabelled or not line.startswith(self.layout.delimiter)
        return labelled and suspect.stands_out() and suspect.dwarfs_rows()

    def _is_name(self, line: bytes, number: int) -> bool:
        """Whether a line labelled Total is a row after all, as that of the company is."""
        if filled(line, self.layout)[0].lower() != b"total" or not self._can_add_up:
            return False
        from ybload.formats.delimited.reports.amounts import batches_of, sums_up

        if number in self._totals.ends or self._totals.subtotals:
            return False
        row = next(batches_of([(line + self.layout.line_ends[-1], range(1, 2))], self.layout), None)
        return bool(row and not sums_up(row.columns, batches_of(self._all_blocks(), self.layout), number))

    def _rows(self, block: Block, lines: range) -> Blocks:
        """A block above the footer, cut at the subtotals that are to be skipped."""
        if not block:
            return
        self._refuse_subtotals(lines.stop)
        numbers = self.skipped
        if numbers := numbers[bisect_left(numbers, lines.start) : bisect_left(numbers, lines.stop)]:
            scan = Scan(block, self.layout)
            firsts = [*(scan.lines(scan.starts) + lines.start).tolist(), lines.stop]
            starts, done = [*scan.starts.tolist(), len(block)], 0
            for row in (bisect_left(firsts, number) for number in numbers):
                if row > done:
                    yield block[starts[done] : starts[row]], range(firsts[done], firsts[row])
                own, done = range(firsts[row], firsts[row + 1]), row + 1
                yield Footer.of(block[starts[row] : starts[done]], frozenset(own)), own
            block, lines = block[starts[done] :], range(firsts[done], lines.stop)
        if block:
            yield block, lines

    def _refuse_subtotals(self, stop: int) -> None:
        """Raise if a subtotal above this line would be stored."""
        name = self.body.name
        if not self._can_add_up:
            if self._doubted and self._shows_subtotal(whole_lines(self.above, self.layout)):
                raise SourceError(
                    f"{name} has subtotals, which cannot all be found in a stream this long",
                    ["Save it as a file and give --footer skip, or give --footer load if they are rows."],
                )
        elif self.skips:
            if (numbers := self._totals.unclear) and numbers[0] < stop:
                raise SourceError(
                    f"{name}: line {numbers[0]} is written like the file's subtotals, but is not the sum of "
                    "the rows above it",
                    ["Mend those rows or remove the subtotals, or give --footer load to store every line."],
                )
        elif self._doubted and (numbers := self._totals.subtotals) and numbers[0] < stop:
            raise SourceError(
                f"{name}: line {numbers[0]} looks like a subtotal, as it has the sum of the rows above it",
                ["Give --footer skip to pass over subtotals and totals, or --footer load to store them."],
            )

    def _shows_subtotal(self, window: bytes) -> bool:
        """Whether a line with a word such as Total is a sum in the window, or too great for a row."""
        lines = list(worded_lines(window, self.layout))
        if any(line.dwarfs_rows() for line in lines):
            return True
        if not any(line.may_be_total() for line in lines):
            return False
        from ybload.formats.delimited.reports.totals import totals_in

        # A window that starts or ends between quotes cannot be split into rows.
        cut = self._can_add_up and self.layout.quote and window.count(self.layout.quote) % 2
        return bool(cut or totals_in(window, self.layout).subtotals)
