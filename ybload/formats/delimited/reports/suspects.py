"""Whether a line may be a total, judged by the few lines above it. Only then is the whole file added up."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate, chain, islice
from math import isclose

from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.reports.lines import (
    counts_on,
    fields_of,
    has_word,
    is_amount,
    is_label,
    is_odd,
    upward,
)
from ybload.formats.lines.blocks import Block

WINDOW_BYTES = 32 << 10
"""How much of the text above a line is looked at."""
ROUNDING = 0.02
"""A report rounds each amount by itself, so its total may be off by this share."""
_FEW, _MANY = 12, 64
"""How many rows must exceed an ordinary line, and one that stands out, before signs are taken to agree."""
SMALL_SUM = 20
"""In a long file, a few rows often add up to a whole number up to this."""
_LONGEST_FIELD = 200
"""A line with a longer text is a row."""
_LEVELS = (1, 2, 3)
"""With subtotals among them, the lines above a total add up to a multiple of it."""
_NOT_DIGITS = {mark: bytes(set(range(256)) - set(b"0123456789" + mark)) for mark in (b".", b",")}


class Suspect:
    """A line and the window of text above it, which is `whole` if it starts at the file's first row."""

    def __init__(self, line: bytes, above: bytes, layout: Layout, *, whole: bool) -> None:
        self._own, self._layout, self._whole = fields_of(line, layout), layout, whole
        self._above, self._lines = above, upward(above, len(above), layout)
        self._split: list[list[bytes]] = []

    def may_be_total(self) -> bool:
        """All the amounts of an ordinary line must be possible sums, and one of a line that stands out."""
        above = next(self._rows(), None)
        if not above or max(map(len, self._own)) > _LONGEST_FIELD:
            return False
        amounts = (at for at, field in enumerate(self._own) if is_amount(field) and field.strip(b"0., "))
        if self.stands_out():
            worded = any(map(has_word, self._own))
            return any(self._may_sum(at, _MANY, worded=worded) for at in amounts)
        found = False
        for at in amounts:
            if (own := self._own[at]) == above[at]:
                continue
            if counts_on(above[at], own) or not self._may_sum(at, _FEW, worded=False):
                return False
            found = True
        return found and any(map(is_label, self._own))

    def stands_out(self) -> bool:
        """Whether the line has a gap that the rows above lack, or a label unlike theirs."""
        for at, field in enumerate(self._own) if b"" in self._own else ():
            if not field and all(row[at] for row in islice(self._rows(), _FEW)):
                return True
        for at, field in enumerate(self._own):
            if is_label(field):
                return has_word(field) or is_odd(field, (row[at] for row in islice(self._rows(), _MANY)))
        return False

    def dwarfs_rows(self) -> bool:
        """Whether an amount is greater than all that the window's many rows have in its field together."""
        rows = list(self._rows())
        return len(rows) > _MANY and any(
            0 < sum(abs(_number(row[at], mark)) for row in rows) < abs(_number(field, mark))
            for at, field in enumerate(self._own)
            if is_amount(field)
            for mark in self._marks(at)[:1]
        )

    def _rows(self) -> Iterator[list[bytes]]:
        """The rows above, nearest first. Each is split once, and only if it is needed."""
        yield from self._split
        for _, line in self._lines:
            if len(row := fields_of(line, self._layout)) == len(self._own) and any(row):
                self._split.append(row)
                yield row

    def _marks(self, at: int) -> list[bytes]:
        """The decimal marks that the field may have, the likelier first."""
        near = b" ".join(row[at] for row in chain([self._own], islice(self._rows(), 3)))
        if b"," in near or (b"." in near and re.search(rb"\.\d{3}\b", near)):
            return [b",", b"."] if re.search(rb",\d\d?\b", near) else [b".", b","]
        return [b"."]

    def _may_sum(self, at: int, patience: int, *, worded: bool) -> bool:
        return any(self._may_sum_as(at, mark, patience, worded) for mark in self._marks(at))

    def _may_sum_as(self, at: int, mark: bytes, patience: int, worded: bool) -> bool:
        own, slack = _number(self._own[at], mark), ROUNDING if worded else 1e-12
        by_chance = abs(own) <= SMALL_SUM and own.is_integer() and not self._whole and b"" not in self._own

        def meets(values: list[float]) -> bool:
            sums = islice(accumulate(values), not worded, None)
            met = partial(isclose, own, abs_tol=0.11 * (worded and not own.is_integer()))
            return not by_chance and any(map(met, sums))

        def exceeds(values: list[float]) -> bool:
            return min(values) * max(values) >= 0 and sum(values) / (own or 1) > _LEVELS[-1]

        values = [_number(row[at], mark) for row in islice(self._rows(), patience)]
        if len(values) == patience and not exceeds(values):
            values = self._values(at, mark)
        if meets(values):
            return True
        if exceeds(values):
            return False
        if self._whole:
            return any(isclose(sum(values), own * level, rel_tol=slack) for level in _LEVELS)
        return patience == _MANY or abs(own) > max(map(abs, values), default=0)

    def _values(self, at: int, mark: bytes) -> list[float]:
        """A field's amounts in all the window, nearest first. Plain text is split in one go."""
        layout, text, width = self._layout, self._above, len(self._own)
        if mark == b"." and not (layout.quote and layout.quote in text):
            cells = text.replace(end := layout.line_ends[-1], layout.delimiter).split(layout.delimiter)
            if len(cells) == text.count(end) * width + 1:
                with suppress(ValueError):
                    return list(map(float, reversed(cells[at:-1:width])))
        return [_number(row[at], mark) for row in self._rows()]


def window_at(above: bytes, block: Block, stop: int) -> bytes:
    """The window that ends at `stop` in a block, given the one that ends at the block's start."""
    return (above + block[max(stop - WINDOW_BYTES, 0) : stop])[-WINDOW_BYTES:]


def whole_lines(window: bytes, layout: Layout) -> bytes:
    return window if len(window) < WINDOW_BYTES else window.partition(layout.line_ends[-1])[2]


def worded_lines(window: bytes, layout: Layout) -> Iterator[Suspect]:
    """Some lines of the window with a label like `North Total`. The window's top stands for the file's."""
    lower, end = window.lower(), layout.line_ends[-1]
    if b"total" in lower or b"summe" in lower:
        for found in islice(re.finditer(rb"total|summe", lower), _FEW):
            above, _, start = window[: found.start()].rpartition(end)
            line = start + window[found.start() :].partition(end)[0]
            if any(map(has_word, fields_of(line, layout))):
                yield Suspect(line, above, layout, whole=True)


def _number(field: bytes, mark: bytes) -> float:
    try:
        value = float(field.translate(None, _NOT_DIGITS[mark]).replace(b",", b"."))
    except ValueError:
        return 0.0
    return -value if b"-" in field or b"(" in field else value
