"""Finding the lines whose amounts are the sums of rows above them, against long odds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from math import inf, prod
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ybload.arrow.buffers import lengths_of, mask_of, split
from ybload.convert.text.columns import matches
from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.reports.amounts import Floats, amounts_of, batches_of, last_place
from ybload.formats.delimited.reports.lines import (
    LONGEST_LABEL,
    WORD,
    counts_on,
    has_word,
    is_amount,
    is_label,
)
from ybload.formats.delimited.reports.odds import (
    ENOUGH,
    MISS,
    ODD,
    Form,
    Row,
    are_sums,
    form_of,
    has_gap,
    odds_of_looks,
    odds_of_sums,
)
from ybload.formats.delimited.reports.suspects import SMALL_SUM
from ybload.formats.delimited.scan import count_line_ends
from ybload.formats.reader import Batch

_NEARBY = 64
"""How many rows above a line show what rows look like."""
_INNER_GROUPS = 1000


class Match(NamedTuple):
    line: int
    form: Form
    odds: float
    tries: int
    """Where signs differ, a running sum wanders, and any of this many rows might have met it."""
    ends: bool
    """Whether the evidence is enough for a line that no row follows."""
    inner: bool
    """Whether it sums only the rows since an earlier match."""
    entry: bool
    """Whether it is written like a ledger's entry: with no word such as Total, and two texts of its own."""


class Totals(NamedTuple):
    """Line numbers."""

    subtotals: list[int]
    unclear: list[int]
    """The lines that are written like the subtotals, but are no sums."""
    ends: frozenset[int]
    """The lines that are totals if no row follows them."""
    sums: frozenset[int]
    """Those, and the lines that are totals if a header follows them."""


def find_totals(batches: Callable[[], Iterable[Batch]], width: int, *, unlabelled: bool) -> Totals:
    """`unlabelled` says that a total may lack a label. COPY writes the rows of ROLLUP like that."""
    search = _Search(width, unlabelled)
    totals = search.run(batches())
    if not totals.subtotals and (label := search.recurring_label()):
        # Sums that each could be chance are none if every line with their label has one.
        again = _Search(width, unlabelled, label).run(batches())
        if again.subtotals[1:] and not again.unclear:
            return again
    return totals


def totals_in(text: bytes, layout: Layout, *, unlabelled: bool = False) -> Totals:
    """The totals among a few lines, numbered from 1."""
    lines = range(1, count_line_ends(text, layout) + 1 + (not text.endswith(layout.line_ends)))
    blocks = [(text, lines)] if text else []
    return find_totals(lambda: batches_of(blocks, layout), layout.width, unlabelled=unlabelled)


class _Search:
    """Running sums have three layers: the amounts, their absolute values, and how many are not zero."""

    def __init__(self, width: int, unlabelled: bool, label: bytes = b"") -> None:
        """`label` counts as a word such as Total."""
        self._unlabelled, self._label = unlabelled, label
        self._weak: dict[bytes, int] = {}
        """The labels of the first lines whose sums prove too little, with their line numbers."""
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

    def run(self, batches: Iterable[Batch]) -> Totals:
        for batch in batches:
            self._add(batch)
        return self._result()

    def recurring_label(self) -> bytes | None:
        """The label of a weak sum further up, if one of the last two lines with amounts has it too."""
        last = np.flatnonzero(self._amounts.any(axis=(1, 2)))[-2:].tolist()
        labels = (field for row in last for field in self._rows(row, row + 1)[0])
        return next((label for label in labels if self._weak.get(label, inf) < self._last_line - 1), None)

    def _add(self, batch: Batch) -> None:
        own = np.stack([amounts_of(column) for column in batch.columns], axis=1)
        worded = np.zeros(len(own), bool)
        for column in batch.columns:
            if split(column)[1].max(initial=0) > ord("9") or ord("*") in split(column)[1]:
                worded |= matches(column, WORD.decode()) & (lengths_of(column) <= LONGEST_LABEL)
                if self._label:
                    worded |= mask_of(pc.starts_with(column.view(pa.binary()), pattern=self._label))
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
                hits |= are_sums(own[rows], running[rows] - base, slack[rows]).any(axis=(1, 2))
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
        form = form_of(self._rows(row, row + 1)[0], self._label)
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
        last = len(self._starts) - 1
        runs = [(last, net - self._starts[last]), (last, raw - after_word), (0, net), (-1, raw)]
        if row - 1 in self._totals and (form.wording or (abs(own) >= abs(self._amounts[row - 1])).all()):
            # An outer group ends only where an inner one has just ended.
            runs[:0] = [(level, net - self._starts[level]) for level in range(last, 0, -1)[:_INNER_GROUPS]]
        counts = are_sums(own, np.array([run for _, run in runs]), slack).any(axis=2).sum(axis=1)
        if not counts.any():
            return False
        level, run = runs[counts.argmax()]
        start = max(row - _NEARBY, 0)
        above = [at for at in range(start, row) if at not in self._totals]
        *texts, text = self._rows(start, row + 1)
        nearby = [texts[at - start] for at in above if any(texts[at - start])]
        if not nearby or not (looks := odds_of_looks(text, nearby, form, unlabelled=self._unlabelled)):
            return False
        worded = any(map(has_word, text))
        if not worded and counts_on(nearby[-1][0], text[0]):
            return False
        odds, misses, terms, tries = odds_of_sums(own, run, slack, self._amounts[above], plain=looks == 1)
        odds *= looks / (MISS if misses else 1)
        marked = not misses and (bool(form.wording) or looks >= ODD * ODD or has_gap(text, nearby))
        marked |= bool(form.wording) and terms > 1 and any(m.form == form for m in self._matches[-4:])
        if (odds < ENOUGH and not marked) or (misses and looks == 1):
            if terms > 1 and not misses and abs(own).max() > SMALL_SUM and len(self._weak) < _NEARBY:
                for label in filter(is_label, set(text).difference(*nearby)):
                    self._weak.setdefault(label, line)
            return False
        if level < 0:
            # This is the sum of all lines, so those that seemed to be totals were rows.
            self._matches.clear()
        ends = odds >= ENOUGH or (terms > 1 and (bool(form.wording) or not text[0]))
        news = [
            field
            for field, upper in zip(text, nearby[-1], strict=True)
            if field.strip(b"-.") and field != upper
        ]
        entry = not worded and sum(not is_amount(field) for field in news) > 1
        self._matches.append(Match(line, form, odds, tries, ends, level > 0, entry))
        self._starts[max(level, 0) + 1 :] = [net]
        return True

    def _result(self) -> Totals:
        by_form = defaultdict(list)
        for match in self._matches:
            by_form[match.form].append(match)
        likely = {form: found for form, found in by_form.items() if len(found) >= self._missed[form]}
        entries = {match.form for match in self._matches if match.entry}
        ends = frozenset(m.line for m in self._matches if m.ends and not (m.inner and m.form in entries))
        # A last total that leaves the other totals out bears them out.
        borne_out = self._last_line in ends
        # Without one, a payout or a journal's credit is a sum by its nature, and a lone sum may be chance.
        proved = {
            form
            for form, found in likely.items()
            if (borne_out or (form not in entries and (form.wording or found[1:])))
            and prod(min(match.odds / match.tries, 1e9) for match in found[:20])
            >= (ENOUGH if form.wording else ENOUGH**2)
        }
        confirmed = proved or borne_out
        forms = [
            form for form in likely if form in proved or (confirmed and (form.wording or any(form.gaps)))
        ]
        forms = [form for form in forms if likely[form][0].line != self._last_line]
        return Totals(
            sorted(match.line for form in forms for match in likely[form]),
            sorted(self._first_missed[form] for form in forms if form in self._first_missed),
            ends,
            frozenset(match.line for match in self._matches if match.form not in entries) | ends,
        )
