"""Cutting text into blocks of whole rows. One thread does it for all, so it looks at little of each."""

from collections.abc import Iterator

import numpy as np

from ybload.errors import SourceError
from ybload.formats.delimited.content import Text
from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.positions import Block
from ybload.formats.delimited.scan import Scan, count_line_ends

MAX_ROW_BYTES = 128 << 20
BACKSLASH_HINT = (
    "Where backslashes escape delimiters and line ends too, as in MySQL's and Redshift's files, give "
    "--format text --quote-char '\"'; where only quotes, as in Spark's, --escape-char '\\'"
)
_WINDOW_BYTES = 2048
"""Enough text before the last quote to hold the start of its field, nearly always."""


class Blocks:
    """The text from a row's start on, as blocks with the lines that each holds."""

    def __init__(self, name: str, layout: Layout, size: int) -> None:
        self._name, self._layout, self._size = name, layout, size

    def cut(self, text: Text, offset: int, line: int) -> Iterator[tuple[Block, range]]:
        held = bytearray()
        while offset and not text.ended:
            text.extend(held, min(offset, self._size))
            skipped = min(offset, len(held))
            del held[:skipped]
            offset -= skipped
        while True:
            # Reading as much again as is held keeps the time linear in the length of a row.
            text.extend(held, max(self._size, min(len(held) + 1, MAX_ROW_BYTES + 1 - len(held))))
            stop = len(held) if text.ended else _last_row_stop(held, self._layout)
            if stop:
                block, held = held, held[stop:]
                del block[stop:]
                unended = not block.endswith(_line_ends(self._layout))
                lines = range(line, line + count_line_ends(block, self._layout) + unended)
                yield block, lines
                line = lines.stop
            elif len(held) > MAX_ROW_BYTES:
                raise too_long(self._name, line, self._layout)
            if text.ended:
                break


def too_long(name: str, line: int, layout: Layout) -> SourceError:
    causes = "a quote that is never closed, or for " if layout.quote else ""
    return SourceError(
        f"{name}: the row that starts on line {line} is longer than the limit of {MAX_ROW_BYTES >> 20} MiB. "
        f"Look there for {causes}a row separator that --linesep should name"
    )


def unclosed(name: str, line: int) -> SourceError:
    return SourceError(
        f"{name}: the quote that opens a field on line {line} is not closed, so the rows after it cannot be "
        "told apart. Close it, or give --quote-char off if quotes are data here",
        [BACKSLASH_HINT],
    )


def _line_ends(layout: Layout) -> tuple[bytes, ...]:
    if layout.linesep:
        return (layout.linesep,)
    return (b"\n", b"\r") if layout.bare_cr else (b"\n",)


def _last_row_stop(text: Block, layout: Layout) -> int:
    """Where the last whole row stops, or one near it; 0 if there is none."""
    if not any(end in text for end in _line_ends(layout)):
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
    """The last row stop up to `end`, from the lines around the last quote where they tell."""
    if start := text.rfind(b"\n", 0, max(quote - _WINDOW_BYTES, 0)) + 1:
        # They start either outside quotes or inside. A row stop that both readings share is a true one.
        window = text[start:end]
        outside, inside = Scan(window, layout).finished, Scan(layout.quote + b"\n" + window, layout).finished
        if layout.quotes_anywhere and layout.doubles_quotes and not layout.comments:
            # Where every quote opens or closes, the readings never meet, but counting tells the true one.
            shared = inside - 2 if text.count(layout.quote, 0, start) % 2 else outside
        else:
            shared = np.intersect1d(outside, inside - 2, assume_unique=True)
        if len(shared):
            return start + int(shared[-1])
    return int(Scan(text[:end], layout).finished.max(initial=0))
