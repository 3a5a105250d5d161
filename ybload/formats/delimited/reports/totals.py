"""Finding the lines whose amounts are the sums of rows above them, against long odds.

The odds grow with the number of rows and the digits of the sum. A label or a gap that sets the line apart
from the rows multiplies them, and an amount that is no sum divides them.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from math import factorial, prod
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ybload.convert.result import Mask
from ybload.convert.text.columns import matches
from ybload.formats.delimited.reports.amounts import Floats, amounts_of, last_place
from ybload.formats.delimited.reports.lines import WORD, has_word, is_label, shape
from ybload.formats.reader import Batch

_ENOUGH, _ODD, _MISS = 1000, 30, 10
"""The odds that settle it, and the factors for a trait that rows lack and for an amount that is no sum."""
_NEARBY = 64
"""How many rows above a line show what rows look like."""
_NO_NAME = re.compile(rb"(?i)\b(?:sub|grand)[- ]?total|^sum\b|summe\b|^gesamt\b")
Row = list[bytes]


class Form(NamedTuple):
    """What the subtotals of one level have in common."""

    gaps: tuple[bool, ...]
    wording: bytes
    """The label with a `+` for the group's name, as in `+total`. Empty if it has no known word."""


class Match(NamedTuple):
    line: int
    form: Form
    odds: float
    tries: int
    """Where signs differ, a running sum wanders, and any of this many rows might have met it."""
    ends: bool
    """Whether the evidence is enough for a line that no row follows."""


class Totals(NamedTuple):
    """Line numbers."""

    subtotals: list[int]
    unclear: list[int]
    """The lines that are written like the subtotals, but are no sums."""
    ends: frozenset[int]
    """The lines that are totals if no row follows them."""


def find_totals(batches: Iterable[Batch], width: int, *, unlabelled: bool) -> Totals:
    """`unlabelled` says that a total may lack a label. COPY writes the rows of ROLLUP like that."""
    search = _Search(width, unlabelled)
    for batch in batches:
        search.add(batch)
    return search.result()


class _Search:
    """Running sums have three layers: the amounts, their absolute values, and how many are not zero."""

    def __init__(self, width: int, unlabelled: bool) -> None:
        self._unlabelled = unlabelled
        self._matches: list[Match] = []
        self._missed: Counter[Form] = Counter()
        self._first_missed: dict[Form, int] = {}
        self._last_line = 0
        zero: Floats = np.zeros((3, width, 2))
        self._carried = self._after_word = self._left_out = zero
        """The sums of all lines so far, of those up to the last with a word, and of the totals."""
        self._starts = [zero]
        """The sums of the rows, less the totals, at each place where a group may have begun."""
        self._columns, self._amounts = [pa.nulls(0, pa.string())] * width, zero[:0]
        """The batch, after the last rows of the one before."""
        self._totals: set[int] = set()
        """Which of those rows are totals."""

    def add(self, batch: Batch) -> None:
        own = np.stack([amounts_of(column) for column in batch.columns], axis=1)
        worded = np.any([matches(column, WORD.decode()) for column in batch.columns], axis=0)
        moves = np.stack([own, abs(own), own != 0], axis=1)
        kept = self._take(batch, own)
        running = moves.cumsum(axis=0)
        running = np.concatenate([[self._carried], running + self._carried])
        # A line with a word such as Total starts a new run even if it is no sum, as after a bad row.
        runs = np.maximum.accumulate(np.append(0, np.where(worded, np.arange(1, len(own) + 1), 0)))
        after_word = np.where(runs[:, None, None, None], running[runs], self._after_word)
        self._carried, self._after_word = running[-1], after_word[-1]
        slack = 1e-9 + 1e-13 * running[:-1, 1]
        slack[worded] += last_place(own[worded])
        at, size = 0, _NEARBY
        while at < len(own):
            rows = slice(at, min(at + size, len(own)))
            bases = [self._starts[-1] + self._left_out, after_word[rows], self._left_out, self._starts[0]]
            hits = np.zeros(rows.stop - at, bool)
            for base in bases:
                hits |= _equal(own[rows], running[rows] - base, slack[rows]).any(axis=(1, 2))
            hits[0] |= kept + at - 1 in self._totals
            at, size = rows.stop, 4 * size
            for row in ((hits | worded[rows]).nonzero()[0] + rows.start).tolist():
                sums = running[row], after_word[row], slack[row]
                if self._judge(row + kept, int(batch.numbers[row]), sums, hits[row - rows.start]):
                    self._left_out = self._left_out + moves[row]
                    at, size = row + 1, _NEARBY
                    break

    def _take(self, batch: Batch, own: Floats) -> int:
        """Move on to the batch, and return how many earlier rows are kept before it."""
        dropped = max(len(self._amounts) - _NEARBY, 0)
        self._totals = {row - dropped for row in self._totals if row >= dropped}
        self._amounts = np.concatenate([self._amounts[dropped:], own])
        pairs = zip(self._columns, batch.columns, strict=True)
        self._columns = [pa.concat_arrays([old[dropped:], new]) for old, new in pairs]
        self._last_line = int(batch.numbers[own.any(axis=(1, 2))].max(initial=self._last_line))
        return len(self._amounts) - len(own)

    def _rows(self, start: int, stop: int) -> list[Row]:
        columns = (column[start:stop].view(pa.binary()).to_pylist() for column in self._columns)
        return [[(value or b"").strip() for value in row] for row in zip(*columns, strict=True)]

    def _judge(self, row: int, line: int, sums: tuple[Floats, Floats, Floats], hit: bool) -> bool:
        """Record a line that has a word or an amount like a total's. Return whether it is taken for one."""
        if not self._amounts[row].any():
            return False
        form = _form(self._rows(row, row + 1)[0])
        hopeless = self._missed[form] > len(self._matches) + _NEARBY
        if hit and not hopeless and self._match(row, line, form, *sums):
            self._totals.add(row)
            return True
        if form.wording:
            self._missed[form] += 1
            self._first_missed.setdefault(form, line)
        return False

    def _match(self, row: int, line: int, form: Form, raw: Floats, after_word: Floats, slack: Floats) -> bool:
        own, net = self._amounts[row], raw - self._left_out
        # The inner groups come first. An outer one ends only where an inner one has just ended.
        levels = range(len(self._starts)) if row - 1 in self._totals else [0, len(self._starts) - 1]
        runs = [(level, net - self._starts[level]) for level in reversed(levels[-4096:])]
        runs += [(len(self._starts) - 1, raw - after_word), (0, net), (-1, raw)]
        counts = _equal(own, np.array([run for _, run in runs]), slack).any(axis=2).sum(axis=1)
        if not counts.any():
            return False
        level, run = runs[counts.argmax()]
        start = max(row - _NEARBY, 0)
        above = [at for at in range(start, row) if at not in self._totals]
        *texts, text = self._rows(start, row + 1)
        nearby = [texts[at - start] for at in above if any(texts[at - start])]
        if not nearby or not (looks := self._looks(text, nearby, form)):
            return False
        odds, misses, terms, tries = _odds(own, run, slack, self._amounts[above], plain=looks == 1)
        odds *= looks / (_MISS if misses else 1)
        marked = not misses and (bool(form.wording) or looks >= _ODD * _ODD or self._has_gap(text, nearby))
        marked |= bool(form.wording) and terms > 1 and any(m.form == form for m in self._matches[-4:])
        if (odds < _ENOUGH and not marked) or (misses and looks == 1):
            return False
        if level < 0:
            # This is the sum of all lines, so those that seemed to be totals were rows.
            self._matches.clear()
        ends = odds >= _ENOUGH or (terms > 1 and (bool(form.wording) or not text[0]))
        self._matches.append(Match(line, form, odds, tries, ends))
        self._starts[max(level, 0) + 1 :] = [net]
        return True

    def _has_gap(self, text: Row, nearby: list[Row]) -> bool:
        return any(not field and all(row[at] for row in nearby) for at, field in enumerate(text))

    def _looks(self, text: Row, nearby: list[Row], form: Form) -> int:
        """The factor for how the line is written. Zero rules it out."""
        gap = _ODD if self._has_gap(text, nearby) else 1
        if form.wording:
            label = next(filter(has_word, text))
            group = re.sub(WORD, b"", label).strip(b" :-")
            return gap * (_ENOUGH if _NO_NAME.search(label) or (group and group in nearby[-1]) else _ODD)
        for at, label in enumerate(text):
            if is_label(label) and all(row[at] != label for row in nearby):
                return gap * (_ODD if shape(label) not in {shape(row[at]) for row in nearby} else 1)
        return gap if self._unlabelled and gap > 1 else 0

    def result(self) -> Totals:
        by_form = defaultdict(list)
        for match in self._matches:
            by_form[match.form].append(match)
        likely = {form: found for form, found in by_form.items() if len(found) >= self._missed[form]}
        proved = {
            form
            for form, found in likely.items()
            if prod(min(match.odds / match.tries, 1e9) for match in found[:20])
            >= (_ENOUGH if form.wording else _ENOUGH**2)
        }
        ends = frozenset(match.line for match in self._matches if match.ends)
        # A last total that leaves the other totals out bears them out.
        confirmed = proved or self._last_line in ends
        forms = [
            form for form in likely if form in proved or (confirmed and (form.wording or any(form.gaps)))
        ]
        forms = [form for form in forms if likely[form][0].line != self._last_line]
        return Totals(
            sorted(match.line for form in forms for match in likely[form]),
            sorted(self._first_missed[form] for form in forms if form in self._first_missed),
            ends,
        )


def _form(text: Row) -> Form:
    label = next(filter(has_word, text), b"").lower()
    found = re.search(WORD, label)
    wording = b"+" * bool(found.start()) + found[0] + b"+" * (found.end() < len(label)) if found else b""
    return Form(tuple(not field for field in text), wording)


def _equal(own: Floats, runs: Floats, slack: Floats) -> Mask:
    """For each run, field and reading, whether the amount is the run's sum."""
    found: Mask = (abs(own - runs[..., 0, :, :]) <= slack) & (own != 0) & (runs[..., 2, :, :] > 0)
    return found


def _odds(
    own: Floats, run: Floats, slack: Floats, above: Floats, *, plain: bool
) -> tuple[float, bool, int, int]:
    """The odds against the line's sums, whether an amount is no sum, the most terms of one, and the tries."""
    equal, odds, misses, most, tries = _equal(own, run, slack), 1.0, False, 0, 1
    for field, readings in enumerate(equal):
        if not readings.any():
            misses |= bool(own[field].any() and (own[field] != above[-1, field]).all())
            continue
        reading = readings.argmax()
        value, (total, size, terms) = abs(own[field, reading]), run[:, field, reading]
        values = abs(above[-int(terms) :, field, reading])
        # One row over again, ids that count 1, 2, 3, and amounts that double are sums by their nature.
        if terms < 2 or (value, terms) == (3, 2) or value in values or (plain and value == 2 * values[-1]):
            continue
        units = np.round(np.minimum(np.append(values, value) * 1e4, 1e18)).astype(np.int64)
        signed = size - abs(total) > slack[field, reading]
        odds *= units[-1] / (np.gcd.reduce(units) or 1) * (1 if signed else factorial(min(int(terms), 12)))
        odds, most, tries = min(odds, 1e30), max(most, int(terms)), max(tries, int(terms) * signed)
    return odds, misses, most, tries
