"""Where the rows of delimited text end, found from as little of a block as possible."""

from dataclasses import dataclass

import numpy as np

from ybload.errors import SourceError
from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.scan import Scan, count_line_ends
from ybload.formats.lines.blocks import MAX_ROW_BYTES, Block, BlockCutter

BACKSLASH_HINT = (
    "Where backslashes escape delimiters and line ends too, as in MySQL's and Redshift's files, give "
    '--format text --quote-char \'"\' (and --null-if-empty both if "" is NULL); '
    "where only quotes, as in Spark's, --escape-char '\\'"
)
_LOOKBACK_BYTES = 2048
"""Enough text before the last quote to hold the start of its field, nearly always."""


def unclosed(name: str, line: int) -> SourceError:
    return SourceError(
        f"{name}: the quote that opens a field on line {line} is not closed, so the rows after it cannot be "
        "told apart. Close it, or give --quote-char off if quotes are data here",
        [BACKSLASH_HINT],
    )


@dataclass(frozen=True)
class DelimitedCutter(BlockCutter):
    name: str
    layout: Layout

    def count_lines(self, block: Block) -> int:
        return count_line_ends(block, self.layout) + (not block.endswith(self.layout.line_ends))

    def too_long(self, line: int) -> SourceError:
        causes = "a quote that is never closed, or for " if self.layout.quote else ""
        return SourceError(
            f"{self.name}: the row that starts on line {line} is longer than the limit of "
            f"{MAX_ROW_BYTES >> 20} MiB. Look there for {causes}a row separator that --linesep should name"
        )

    def last_row_stop(self, text: Block) -> int:
        layout = self.layout
        if not any(end in text for end in layout.line_ends):
            return 0
        if not (layout.linesep or layout.bare_cr):
            stop = text.rfind(b"\n") + 1
            quote = text.rfind(layout.quote, 0, stop) if layout.quote else -1
            escaped = text.endswith((layout.escape + b"\n", layout.escape + b"\r\n"), 0, stop)
            if quote < 0 and not (layout.escapes_anywhere and escaped):
                return stop
            if not layout.escapes_anywhere:
                # After the line of the last quote, either every line ends a row or none does.
                end = text.index(b"\n", quote) + 1
                found = _stop_before(text, quote, end, layout)
                return stop if found == end else found
        stops = Scan(text, layout).finished
        # A CR at the very end may be half of a CRLF.
        return int(stops[stops < len(text)].max(initial=0))


def _stop_before(text: Block, quote: int, end: int, layout: Layout) -> int:
    """The last row stop up to `end`, found if possible from the lines around the last quote alone."""
    if start := text.rfind(b"\n", 0, max(quote - _LOOKBACK_BYTES, 0)) + 1:
        # These lines start outside quotes or inside. A row stop that both readings share is a true one.
        nearby = text[start:end]
        outside, inside = Scan(nearby, layout).finished, Scan(layout.quote + b"\n" + nearby, layout).finished
        if layout.quotes_anywhere and layout.doubles_quotes and not layout.comments:
            # Where every quote opens or closes, the readings never meet, but counting tells the true one.
            shared = inside - 2 if text.count(layout.quote, 0, start) % 2 else outside
        else:
            shared = np.intersect1d(outside, inside - 2, assume_unique=True)
        if len(shared):
            return start + int(shared[-1])
    return int(Scan(text[:end], layout).finished.max(initial=0))
