"""What `cat` leaves where it has joined files: a byte-order mark, or the lines around a report's header."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from itertools import dropwhile, islice

import numpy as np

from ybload.errors import SourceError
from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.repeats import MovedHeader
from ybload.formats.delimited.reports.footer import Blocks, Footer, FooterSearch
from ybload.formats.delimited.reports.lines import Kind, fields_of, filled, is_amount, kind_of, upward
from ybload.formats.delimited.reports.suspects import WINDOW_BYTES, Suspect, whole_lines, window_at
from ybload.formats.delimited.scan import Scan, count_line_ends, line_ends
from ybload.formats.delimited.split import REPEATS_HEADER, Rows, split_rows
from ybload.formats.lines.blocks import Block
from ybload.formats.lines.positions import NOWHERE, Positions, holds, view
from ybload.formats.reader import Batch

_FRAME_LINES, _NEARBY = 16, 64


def without_marks(text: Block, layout: Layout, first_line: int) -> tuple[bytes, Positions]:
    """The text without the U+FEFFs that start rows, and the lines on which no quote follows one."""
    scan = Scan(text, layout)
    marks = scan.starts[holds(scan.data, scan.starts, BOM_UTF8)]
    bare = marks[~holds(scan.data, marks + len(BOM_UTF8), layout.quote)] if layout.quote else marks
    kept = np.delete(scan.data[: len(text)], marks[:, None] + np.arange(len(BOM_UTF8)))
    return kept.tobytes(), scan.lines(bare) + first_line


def refuse_marks(name: str, marked: Positions, batch: Batch) -> None:
    """Raise if one of the lines that lost a U+FEFF is a row."""
    if len(rows := np.intersect1d(marked, batch.numbers)):
        raise SourceError(
            f"{name}: line {rows[0]} starts with U+FEFF, which could be the byte-order mark of a joined file "
            "or part of the value",
            ["Give --row-bom drop if files were joined, as by cat, or --row-bom keep to store it."],
        )


class Continued(bytes):
    """A block with the text just above it, so that a header is judged alike wherever blocks end."""

    above: bytes
    skipped: Sequence[int]
    """The lines of the file that are skipped as subtotals."""


def with_text_above(blocks: Blocks, above: bytes, search: FooterSearch | None) -> Blocks:
    for block, lines in blocks:
        if not isinstance(block, Footer):
            block = Continued(block)
            block.above, block.skipped = above, search.skipped if search else ()
        yield block, lines
        above = window_at(above, block, len(block))


def _is_title(line: bytes, layout: Layout) -> bool:
    """Whether the line starts with words, and fills at most half the fields or has no amount and a gap."""
    parts = [field for field in fields_of(line, layout) if field.strip()]
    if not parts or is_amount(parts[0]) or len(parts) >= layout.width:
        return False
    return 2 * len(parts) <= layout.width or not any(map(is_amount, parts))


def refuse_joined_reports(
    name: str, block: Continued, lines: range, layout: Layout, batch: Batch, top: bytes
) -> None:
    """Raise if the header repeats, and lines that a report has around it would pass for rows.

    `top` is the text above the file's first row, if that has more than the header.
    """
    numbers = [bad.number for bad in batch.malformed if bad.reason.startswith(REPEATS_HEADER)]
    if block.above and _starts_with_rule(block, 0, layout):
        _, last = next(upward(block.above, len(block.above), layout))
        if any(bad.reason.startswith(REPEATS_HEADER) for bad in _split(last, layout).malformed):
            raise _joined(name, lines.start - 1)
    if not numbers:
        return
    if len(_split(top, layout).numbers):
        raise _joined(name, numbers[0])
    starts = [0, *line_ends(view(block), layout)[1].tolist(), len(block)]
    for number in numbers:
        at = number - lines.start
        window = whole_lines(window_at(block.above, block, starts[at]), layout)
        if _starts_with_rule(block, starts[at + 1], layout) or _ends_in_frame(
            window, number, block.skipped, layout
        ):
            raise _joined(name, number)


def _joined(name: str, number: int) -> SourceError:
    return SourceError(
        f"{name}: line {number} repeats the header of a report, whose title, dashes or total could be stored "
        "as rows",
        ["Name each of the files that were joined as a source of its own."],
    )


def _split(text: bytes, layout: Layout) -> Batch:
    rows = Rows(Scan(text, layout))
    try:
        return split_rows(rows, 1, [], rows.padding())
    except MovedHeader:
        return Batch([], NOWHERE)  # The block that has this line fails the load.


def _starts_with_rule(text: bytes, start: int, layout: Layout) -> bool:
    line = text[start : start + WINDOW_BYTES].partition(layout.line_ends[-1])[0]
    return kind_of(line, layout) is Kind.RULE and bool(len(_split(line, layout).numbers))


def _ends_in_frame(window: bytes, header: int, skipped: Sequence[int], layout: Layout) -> bool:
    """Whether the text above the header on this line ends in a title or a total that would be stored."""
    for up, (start, marked) in enumerate(islice(upward(window, len(window), layout), _FRAME_LINES), 1):
        line = marked.removeprefix(BOM_UTF8)
        if header - up in skipped or (layout.quote and line.count(layout.quote) % 2):
            break
        if not filled(line, layout) or not len(_split(line, layout).numbers):
            continue
        kind, above = kind_of(line, layout), window[:start].rpartition(layout.header)[2]
        if _is_title(line, layout) and not _has_sparse_rows(above, layout):
            return True
        if kind is Kind.SUMMARY and layout.footer:
            return True
        if kind in (Kind.ROW, Kind.AMOUNTS):
            return layout.footer and _is_total(line, above, layout)
    return False


def _has_sparse_rows(text: bytes, layout: Layout) -> bool:
    """Whether a line like a title stands among the rows, so that one below them need be no title."""
    lines = (line for _, line in islice(upward(text, len(text), layout), _NEARBY) if filled(line, layout))
    rows = dropwhile(lambda line: kind_of(line, layout) is not Kind.ROW or _is_title(line, layout), lines)
    return any(_is_title(line, layout) and len(fields_of(line, layout)) == layout.width for line in rows)


def _is_total(line: bytes, above: bytes, layout: Layout) -> bool:
    from ybload.formats.delimited.reports.totals import totals_in

    suspect, number = Suspect(line, above, layout, whole=True), count_line_ends(above, layout) + 1
    if suspect.stands_out() and suspect.dwarfs_rows():
        return True
    return suspect.may_be_total() and number in totals_in(above + line, layout, unlabelled=True).sums
