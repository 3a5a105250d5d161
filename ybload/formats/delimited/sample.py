"""The first rows of a source, from which its delimiter and header are sniffed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ybload.errors import SourceError
from ybload.formats.delimited.layout import MAX_FIELDS, Layout
from ybload.formats.delimited.row_ends import DelimitedCutter, unclosed
from ybload.formats.delimited.scan import Scan, count_line_ends
from ybload.formats.delimited.split import Rows
from ybload.formats.delimited.values import values_at
from ybload.formats.lines.blocks import MAX_ROW_BYTES
from ybload.formats.lines.content import FIRST_BYTES, Content
from ybload.formats.lines.magic import refuse_other_format

DELIMITERS = (b",", b";", b"|", b"\t")
SAMPLE_ROWS = 16
"""Room for a title, a header and enough rows to judge them by."""
_ENOUGH_BYTES = 1 << 20
"""A sample this long needs only one row."""
_JUDGED_BYTES = 1024
"""How much of a field is looked at: far more than a column's name can have."""


@dataclass(frozen=True)
class Line:
    """One of the first rows that is not blank or a comment."""

    number: int
    text: bytes
    stop: int
    """Where the next row starts."""
    fields: list[str]
    """Without the blanks around them, and empty for NULL. Only for judging, never for loading."""
    well_quoted: bool
    """False if text follows a closing quote."""
    raw_fields: list[bytes]
    """The fields with their blanks."""

    @property
    def excerpt(self) -> str:
        return self.text[:100].decode(errors="replace") + "..." * (len(self.text) > 100)

    @cached_property
    def filled(self) -> list[str]:
        return [field for field in self.fields if field]

    @cached_property
    def used(self) -> int:
        """The number of fields, less the empty ones at the end."""
        return next((count for count in range(len(self.fields), 0, -1) if self.fields[count - 1]), 0)


class Sample:
    """The start of a source's text. `ended` says that it is all of it."""

    def __init__(self, name: str, text: bytes, layout: Layout, skipped: int, *, ended: bool) -> None:
        self.name, self.text, self.ended = name, text, ended
        self._skipped, self._wanted = skipped, skipped + SAMPLE_ROWS
        self._scanned: tuple[Layout, Rows] | None = None
        if b"\0" not in layout.delimiter + layout.linesep:
            refuse_other_format(name, text)
        self.has_byte_order_mark = False
        self.layout = replace(layout, bare_cr=True) if self._has_bare_cr(layout) else layout

    @classmethod
    def growing(cls, content: Content, layout: Layout, skipped: int) -> Iterator["Sample"]:
        """Ever longer samples, the last of which holds `skipped` lines and enough rows after them."""
        held = bytearray()
        with content.open(peek=True) as text:
            while True:
                text.extend(held, max(min(3 * len(held), MAX_ROW_BYTES + 1 - len(held)), FIRST_BYTES))
                sample = cls(content.source.name, bytes(held), layout, skipped, ended=text.ended)
                sample.has_byte_order_mark = text.has_byte_order_mark
                yield sample
                if sample.ended or sample._is_enough():
                    return

    def _rows(self, layout: Layout) -> Rows:
        if not self._scanned or self._scanned[0] != layout:
            self._scanned = layout, Rows(Scan(self.text, layout))
        return self._scanned[1]

    def lines(self, layout: Layout) -> list[Line]:
        rows = self._rows(layout)
        scan = rows.scan
        count = len(scan.starts) if self.ended else len(scan.finished)
        if self.ended and len(scan.closes) and scan.closes[-1] > len(self.text):
            count -= 1
        kept = (~(rows.blank() | rows.comments))[:count].nonzero()[0]
        kept = kept[max(len(kept[: self._wanted]) - 2 * SAMPLE_ROWS, 0) : self._wanted]
        if not len(kept):
            return []
        counts, starts, ends = rows.counts[kept], scan.starts[kept], scan.ends[kept]
        if counts.max() > MAX_FIELDS:
            raise SourceError(f"{self.name} has a line with more than the limit of {MAX_FIELDS:,} fields")
        firsts = rows.first[kept].tolist()
        inner = np.concatenate(
            [scan.delimiters[first : first + n - 1] for first, n in zip(firsts, counts.tolist(), strict=True)]
        )
        values = values_at(
            scan,
            np.sort(np.concatenate((starts, inner + len(layout.delimiter)))),
            np.sort(np.concatenate((inner, ends))),
        )
        texts = [value or b"" for value in values.view("binary").to_pylist()]
        fields = [text.strip()[:_JUDGED_BYTES].decode(errors="replace").strip() for text in texts]
        stops = np.append(scan.finished, len(self.text))[kept]
        columns = (scan.lines(starts) + 1, starts, ends, stops, counts.cumsum(), counts, ~rows.overrun[kept])
        lines = []
        for number, start, end, stop, last, count, well_quoted in np.column_stack(columns).tolist():
            own = slice(last - count, last)
            lines.append(Line(number, self.text[start:end], stop, fields[own], bool(well_quoted), texts[own]))
        return lines

    def after(self, rows: int, layout: Layout) -> int:
        """Where the text goes on after so many rows, blank or not."""
        if not rows:
            return 0
        stops = self._rows(layout).scan.finished
        return int(stops[rows - 1]) if rows <= len(stops) else len(self.text)

    def refuse_runaway_quote(self, layout: Layout, stop: int) -> None:
        """Refuse an open quote in the skipped lines, which would take rows with it."""
        skipped = self.text[:stop]
        if layout.quote and layout.quote in skipped:
            line = Scan(skipped, layout).runaway_quote()
            if line is not None:
                raise unclosed(self.name, line + 1)

    def _has_bare_cr(self, layout: Layout) -> bool:
        """Whether CR alone ends lines. The first row's end decides, as it does for COPY."""
        if layout.linesep or self.text.count(b"\r") == self.text.count(b"\r\n"):
            return False
        layout = replace(layout, delimiter=self._likely_delimiter(layout), bare_cr=True)
        ends = Scan(self.text, layout).ends
        return bool(re.compile(rb"\r(?!\r?\n)").match(self.text, ends[0]))

    def _likely_delimiter(self, layout: Layout) -> bytes:
        return layout.delimiter or max(DELIMITERS, key=self.text[:FIRST_BYTES].count)

    def _is_enough(self) -> bool:
        layout, plenty = self.layout, len(self.text) >= _ENOUGH_BYTES
        layout = replace(layout, delimiter=self._likely_delimiter(layout))
        wanted, whole = self._skipped + 1 if plenty else self._wanted, 0
        if count_line_ends(self.text, layout) >= wanted:
            rows = self._rows(layout)
            passed = rows.comments if plenty else rows.comments | rows.blank()
            whole = len(rows.scan.finished) - int(passed[: len(rows.scan.finished)].sum())
        if whole < wanted and len(self.text) > MAX_ROW_BYTES:
            raise DelimitedCutter(self.name, layout).too_long(whole + 1)
        return whole >= wanted
