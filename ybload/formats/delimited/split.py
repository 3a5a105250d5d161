"""Splitting any block of rows into fields, in any dialect and with any number of malformed rows."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from ybload.convert.result import Mask
from ybload.formats.delimited.dialect import shown
from ybload.formats.delimited.layout import MAX_FIELDS, Layout
from ybload.formats.delimited.repeats import PROBED_FIELDS, HeaderNames, MovedHeader
from ybload.formats.delimited.row_ends import BACKSLASH_HINT
from ybload.formats.delimited.scan import Scan
from ybload.formats.delimited.values import empty_as_null, values_at
from ybload.formats.lines.positions import NOWHERE, Blanks, Positions, equal_to, gaps, holds
from ybload.formats.reader import Batch, Malformed

_OVERRUN = (
    "has text after a closing quote (double a quote inside quotes; give --trim-white if blanks follow "
    "quotes, or --quote-char off if quotes are data)"
)
_LONG_COMMENT = "is a comment that ends in an escape, which joins the next line to it"
REPEATS_HEADER = (
    "repeats the header (if it is a row, --parse-header-line false with a --num-header-lines that skips the "
    "header loads it, and takes all fields by position)"
)


class Rows:
    """The rows of a scan, each with the range of its delimiters."""

    def __init__(self, scan: Scan) -> None:
        self.scan = scan
        self.first = scan.delimiters.searchsorted(scan.starts)
        """The index of each row's first delimiter."""
        self.counts = gaps(self.first, len(scan.delimiters)) + 1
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

    def padding(self) -> Mask:
        """The rows of nothing but delimiters, which is how a spreadsheet saves an empty row."""
        scan = self.scan
        content = scan.ends - scan.starts - (self.counts - 1) * len(scan.layout.delimiter)
        if scan.blanks:
            content -= scan.blanks.count(scan.starts, scan.ends)
        bare: Mask = (content == 0) & ((self.counts > 1) | (scan.layout.width + scan.layout.spare == 1))
        return bare

    def equal_to(self, text: bytes) -> Positions:
        return equal_to(self.scan.data, self.scan.starts, self.scan.ends - self.scan.starts, text)


class _FieldBounds:
    """Where the fields of the chosen rows start and end."""

    def __init__(self, rows: Rows, chosen: Positions) -> None:
        scan = rows.scan
        self._starts, self._ends = scan.starts[chosen], scan.ends[chosen]
        self._first, self._counts = rows.first[chosen], rows.counts[chosen]
        self._fewest = self._counts.min(initial=MAX_FIELDS)
        self.most = self._counts.max(initial=0)
        self._delimiters, self._size = scan.delimiters, len(scan.layout.delimiter)
        self._latest = (-1, self._starts)

    def of(self, field: int) -> tuple[Positions, Positions, Mask | None]:
        """A field's starts and ends, and which rows have it: None if all do."""
        starts = np.minimum(self._end_of(field - 1) + self._size, self._ends) if field else self._starts
        return starts, self._end_of(field), self._counts > field if self._fewest <= field else None

    def _end_of(self, field: int) -> Positions:
        if self._latest[0] != field:
            if self._fewest > field + 1:
                ends = self._delimiters.take(self._first + field)
            else:
                ends, inner = self._ends.copy(), self._counts > field + 1
                ends[inner] = self._delimiters[self._first[inner] + field]
            self._latest = (field, ends)
        return self._latest[1]


def split_rows(rows: Rows, first_line: int, fields: Sequence[int], padding: Mask | None = None) -> Batch:
    """Split rows into a batch, with the malformed ones set apart. No quote may be left open."""
    scan, layout = rows.scan, rows.scan.layout
    numbers = scan.lines(scan.starts) + first_line
    # In a file of one field, a blank line is how COPY writes NULL or an empty string.
    skipped = rows.comments | (rows.blank() if layout.width + layout.spare != 1 else False)
    if padding is not None:
        skipped |= padding
    if layout.format == "text" and layout.escape:
        skipped[rows.equal_to(layout.escape + b".")] = True
    reasons = dict.fromkeys((rows.overrun & ~skipped).nonzero()[0].tolist(), _OVERRUN)
    if layout.header:
        reasons |= dict.fromkeys(_headers(rows, (~skipped).nonzero()[0], numbers), REPEATS_HEADER)
    if layout.comments and layout.escapes_anywhere:
        joined = rows.comments & (scan.lines(scan.ends) + first_line > numbers)
        reasons |= dict.fromkeys(joined.nonzero()[0].tolist(), _LONG_COMMENT)
    miscounted = (_miscounted(rows, layout) & ~skipped).nonzero()[0]
    counts = rows.counts[miscounted].tolist()
    explained = {count: _count_reason(count, layout) for count in set(counts)}
    reasons = dict(zip(miscounted.tolist(), map(explained.__getitem__, counts), strict=True)) | reasons
    bad = sorted(reasons)
    found = zip(bad, numbers[bad].tolist(), scan.starts[bad].tolist(), scan.ends[bad].tolist(), strict=True)
    text = bytes(scan.text) if bad else b""
    malformed = [
        _malformed(number, text, start, end, reasons[row], layout) for row, number, start, end in found
    ]
    skipped[bad] = True
    good = (~skipped).nonzero()[0]
    bounds = _FieldBounds(rows, good)
    absent = pa.nulls(len(good), pa.string())
    columns = [_column(scan, bounds, field) if field < bounds.most else absent for field in fields]
    return Batch(columns, numbers[good], malformed, padding=NOWHERE if padding is None else numbers[padding])


@lru_cache(maxsize=8)
def header_names(layout: Layout) -> HeaderNames:
    return HeaderNames(_fields_of(Rows(Scan(layout.header, layout)), 0))


def _headers(rows: Rows, chosen: Positions, numbers: Positions) -> Iterator[int]:
    """Those of the chosen rows that repeat the header."""
    layout = rows.scan.layout
    names, bounds = header_names(layout), _FieldBounds(rows, chosen)
    probed = [_column(rows.scan, bounds, field) for field in range(min(layout.width, PROBED_FIELDS))]
    for row in chosen[names.suspects(probed)].tolist():
        if (
            layout.quoted_header
            and layout.quote not in rows.scan.text[rows.scan.starts[row] : rows.scan.ends[row]]
        ):
            continue
        try:
            if names.repeated_by(_fields_of(rows, row)):
                yield row
        except MovedHeader as moved:
            raise MovedHeader(f"line {numbers[row]} {moved}") from None


def _fields_of(rows: Rows, row: int) -> list[bytes | None]:
    scan = rows.scan
    inner = scan.delimiters[rows.first[row] :][: rows.counts[row] - 1]
    starts = np.append(scan.starts[row], inner + len(scan.layout.delimiter))
    fields: list[bytes | None] = (
        values_at(scan, starts, np.append(inner, scan.ends[row])).view(pa.binary()).to_pylist()
    )
    return fields


def _malformed(number: int, text: bytes, start: int, end: int, reason: str, layout: Layout) -> Malformed:
    line, continues = text[start:end], text.endswith((b"\\\n", b"\\\r\n"), 0, start)
    if (continues or b"\\" in line) and not layout.escapes_anywhere:
        reason = f"{reason}. {BACKSLASH_HINT}"
    return Malformed(number, line, reason)


def _column(scan: Scan, bounds: _FieldBounds, field: int) -> pa.Array:
    starts, ends, present = bounds.of(field)
    column = values_at(scan, starts, ends, nullable=field not in scan.layout.not_null, present=present)
    return empty_as_null(column, field, scan.layout) if len(scan.opens) else column


def _miscounted(rows: Rows, layout: Layout) -> Mask:
    expected = layout.width + layout.spare
    too_many = rows.counts > expected
    if layout.spare and len(longer := (rows.counts > layout.width).nonzero()[0]):
        bounds = _FieldBounds(rows, longer)
        for field in range(layout.width, expected):
            starts, ends, _ = bounds.of(field)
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
    remedy = "if it is the last ones that are missing, --on-missing-field SUPPLYNULL fills them"
    if count > expected:
        remedy = "quote a value that holds the delimiter; if it is the last ones that are surplus, "
        remedy += "--on-extra-field REMOVE drops them"
    if 1 in (count, expected):
        remedy = f"the --delimiter is {shown(layout.delimiter)}; {remedy}"
    return f"has {count} field{'s' * (count > 1)} instead of {expected} ({remedy})"
