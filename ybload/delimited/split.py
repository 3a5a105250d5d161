"""Splitting any block of rows into fields, in any dialect and with any number of malformed rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ybload.convert.result import Mask
from ybload.delimited.dialect import shown
from ybload.delimited.layout import Layout
from ybload.delimited.positions import Blanks, Positions, holds
from ybload.delimited.scan import Scan
from ybload.delimited.values import values_at
from ybload.reader import Batch, Malformed

_OVERRUN = (
    "has text after a closing quote (double a quote inside quotes, or see --escape-char, --trim-white and "
    "--quote-char off)"
)
_LONG_COMMENT = "is a comment that ends in an escape, which joins the next line to it"
_HEADER = "repeats the header (--parse-header-line would load it as a row)"


class Rows:
    """The rows of a scan, each with the range of its delimiters."""

    def __init__(self, scan: Scan) -> None:
        self.scan = scan
        self.first = scan.delimiters.searchsorted(scan.starts)
        """The index of each row's first delimiter."""
        self.counts = np.diff(self.first, append=len(scan.delimiters)) + 1
        self.overrun = np.zeros(len(scan.starts), bool)
        self.overrun[scan.starts.searchsorted(scan.opens[scan.overrun], "right") - 1] = True
        self.comments = holds(scan.data, scan.starts, b"#") & scan.layout.comments

    def blank(self) -> Mask:
        scan = self.scan
        single: Mask = self.counts == 1
        if not (single & (scan.starts < scan.ends)).any():
            return single
        blanks = scan.blanks or Blanks(scan.masked, scan.layout.blanks)
        single &= blanks.forward(scan.starts) >= scan.ends
        return single

    def spelling(self, text: bytes) -> Positions:
        rows = np.flatnonzero(self.scan.ends - self.scan.starts == len(text))
        return rows[holds(self.scan.data, self.scan.starts[rows], text)] if len(rows) else rows

    def spans(self, rows: Positions, field: int) -> tuple[Positions, Positions, Mask | None]:
        """Where a field starts and ends in these rows, and which have it unless all do."""
        scan, counts, after = self.scan, self.counts[rows], self.first[rows] + field
        size = len(scan.layout.delimiter)
        if counts.min() > field + 1:
            starts = scan.delimiters[after - 1] + size if field else scan.starts[rows]
            return starts, scan.delimiters[after], None
        present, inner = counts > field, counts > field + 1
        starts, ends = (scan.ends if field else scan.starts)[rows], scan.ends[rows]
        if field:
            starts[present] = scan.delimiters[after[present] - 1] + size
        ends[inner] = scan.delimiters[after[inner]]
        return starts, ends, present


def split_rows(scan: Scan, first_line: int, fields: Sequence[int], header: bytes = b"") -> Batch:
    """The scan must have no runaway quote. A row that is spelled like `header` is malformed."""
    layout, rows = scan.layout, Rows(scan)
    numbers = scan.lines(scan.starts) + first_line
    # In a file of one field, a blank line is how COPY writes NULL or an empty string.
    skipped = rows.comments | (rows.blank() if layout.width + layout.spare > 1 else False)
    if layout.format == "text" and layout.escape:
        skipped[rows.spelling(layout.escape + b".")] = True
    reasons = dict.fromkeys((rows.overrun & ~skipped).nonzero()[0].tolist(), _OVERRUN)
    if header:
        reasons |= dict.fromkeys(rows.spelling(header).tolist(), _HEADER)
    if layout.comments and layout.escapes_anywhere:
        joined = rows.comments & (scan.lines(scan.ends) + first_line > numbers)
        reasons |= dict.fromkeys(joined.nonzero()[0].tolist(), _LONG_COMMENT)
    miscounted = (_miscounted(rows, layout) & ~skipped).nonzero()[0]
    counts = rows.counts[miscounted].tolist()
    explained = {count: _count_reason(count, layout) for count in set(counts)}
    reasons = dict(zip(miscounted.tolist(), map(explained.__getitem__, counts), strict=True)) | reasons
    bad = sorted(reasons)
    places = zip(bad, numbers[bad].tolist(), scan.starts[bad].tolist(), scan.ends[bad].tolist(), strict=True)
    malformed = [Malformed(number, scan.text[start:end], reasons[row]) for row, number, start, end in places]
    skipped[bad] = True
    good = (~skipped).nonzero()[0]
    return Batch([_column(rows, good, field) for field in fields], numbers[good], malformed)


def _column(rows: Rows, good: Positions, field: int) -> pa.Array:
    if not len(good):
        return pa.array([], pa.string())
    starts, ends, present = rows.spans(good, field)
    return values_at(
        rows.scan, starts, ends, nullable=field not in rows.scan.layout.not_null, present=present
    )


def _miscounted(rows: Rows, layout: Layout) -> Mask:
    expected = layout.width + layout.spare
    too_many = rows.counts > expected
    if layout.spare and len(longer := (rows.counts > layout.width).nonzero()[0]):
        for field in range(layout.width, expected):
            starts, ends, _ = rows.spans(longer, field)
            too_many[longer] |= _filled(rows.scan, starts, ends)
    too_few = rows.counts < (layout.width if layout.remove_extra else expected)
    wrong: Mask = (too_many & (not layout.remove_extra)) | (too_few & (not layout.supply_missing))
    return wrong


def _filled(scan: Scan, starts: Positions, ends: Positions) -> Mask:
    if scan.blanks:
        starts = scan.blanks.forward(starts)
    empty_quotes = (ends - starts == 2) & holds(scan.data, starts, scan.layout.quote * 2)
    filled: Mask = (starts < ends) & ~(empty_quotes & bool(scan.layout.quote))
    return filled


def _count_reason(count: int, layout: Layout) -> str:
    expected = layout.width + layout.spare
    if count == expected:
        return "has text after the delimiter that ends other lines (--on-extra-field REMOVE would drop it)"
    remedy = "--on-missing-field SUPPLYNULL would fill the rest"
    if count > expected:
        remedy = "--on-extra-field REMOVE would drop the rest"
    if 1 in (count, expected):
        remedy = f"the --delimiter is {shown(layout.delimiter)}; {remedy}"
    return f"has {count} field{'s' * (count > 1)} instead of {expected} ({remedy})"
