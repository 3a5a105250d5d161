"""What `cat` leaves where it has joined files: a byte-order mark, or the lines around a report's header."""

from codecs import BOM_UTF8
from itertools import islice

import numpy as np

from ybload.errors import SourceError
from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.reports.footer import Blocks, Footer
from ybload.formats.delimited.reports.lines import Kind, fields_of, filled, is_amount, kind_of, upward
from ybload.formats.delimited.reports.suspects import WINDOW_BYTES, Suspect
from ybload.formats.delimited.scan import Scan
from ybload.formats.delimited.split import REPEATS_HEADER, Rows, split_rows
from ybload.formats.lines.blocks import Block
from ybload.formats.lines.content import TextStream
from ybload.formats.lines.positions import Positions, holds
from ybload.formats.reader import Batch

_FRAME_LINES = 16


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


def with_frames_whole(blocks: Blocks, text: TextStream, layout: Layout) -> Blocks:
    """The blocks, of which none ends between a header and the title above it or the dashes below."""
    held: tuple[Block, range] | None = None
    for block, lines in blocks:
        if held and isinstance(block, Footer):
            yield held
        elif held:
            block, lines = held[0] + block, range(held[1].start, lines.stop)
        held = None
        if text.ended or isinstance(block, Footer) or layout.escapes_anywhere:
            yield block, lines
            continue
        cut, count = len(block), 0
        for start, line in islice(upward(block, len(block), layout), _FRAME_LINES):
            framing = line.strip().endswith(layout.header.strip()) or _may_frame(line, layout)
            if (
                not framing
                or (layout.quote and line.count(layout.quote) % 2)
                or (layout.bare_cr and b"\n" in line)
            ):
                break
            cut, count = start, count + 1
        if count:
            held = block[cut:], lines[-count:]
            block, lines = block[:cut], lines[:-count]
        if block:
            yield block, lines
    if held:
        yield held


def _may_frame(line: bytes, layout: Layout) -> bool:
    return kind_of(line, layout) is not Kind.ROW or _is_title(line, layout)


def _is_title(line: bytes, layout: Layout) -> bool:
    """Whether the line starts with words, and fills at most half the fields or has no amount and a gap."""
    parts = [field for field in fields_of(line, layout) if field.strip()]
    if not parts or is_amount(parts[0]) or len(parts) >= layout.width:
        return False
    return 2 * len(parts) <= layout.width or not any(map(is_amount, parts))


def refuse_joined_reports(name: str, scan: Scan, first_line: int, batch: Batch, top: bytes) -> None:
    """Raise if the header repeats, and lines that a report has around it would pass for rows.

    `top` is the text above the file's first row, if that has more than the header.
    """
    layout = scan.layout
    if not (numbers := [bad.number for bad in batch.malformed if bad.reason.startswith(REPEATS_HEADER)]):
        return
    rows = Rows(Scan(top, layout)) if top else None
    framed = rows and len(split_rows(rows, 1, [], rows.padding()).numbers)
    firsts = scan.lines(scan.starts) + first_line
    stored = np.isin(firsts, batch.numbers)

    def text(row: int) -> bytes:
        return bytes(scan.text[scan.starts[row] : scan.ends[row]])

    def has_frame(header: int) -> bool:
        below = header + 1
        if stored[below : below + 1].any() and kind_of(text(below), layout) is Kind.RULE:
            return True
        for row in reversed(range(max(header - _FRAME_LINES, 0), header)):
            line = text(row)
            if stored[row] and filled(line, layout):
                if _is_title(line, layout) or (layout.footer and kind_of(line, layout) is Kind.SUMMARY):
                    return True
                if kind_of(line, layout) in (Kind.ROW, Kind.AMOUNTS):
                    start = scan.starts[row]
                    window = bytes(scan.text[max(start - WINDOW_BYTES, 0) : start])
                    suspect = Suspect(line, window, layout, whole=True)
                    sums = suspect.stands_out() and (suspect.may_be_total() or suspect.dwarfs_rows())
                    return layout.footer and sums
        return False

    for number in numbers:
        if framed or has_frame(int(firsts.searchsorted(number))):
            raise SourceError(
                f"{name}: line {number} repeats the header of a report, whose title, dashes or total could "
                "be stored as rows",
                ["Name each of the files that were joined as a source of its own."],
            )
