"""Which delimiter a file has: the one given, the one that Excel's `sep=` line names, or the one that fits."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ybload.errors import SourceError
from ybload.formats.delimited import ambiguity as doubts
from ybload.formats.delimited.dialect import shown
from ybload.formats.delimited.header import Names, first_full, is_titled, usual_width
from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.sample import DELIMITERS, Line, Sample

_EXCEL_HINT = re.compile(rb'(?i)"?sep=([^\r\n"\\])"?[,;]*(?:\r\n?|\n)')


class DelimiterChoice:
    """`shapes` are the lists of fields that a file with no header may hold."""

    def __init__(
        self,
        lead: Sample,
        names: Names | None,
        shapes: Sequence[Sequence[str]],
        skipped: int | None,
        *,
        headerless: bool,
        decimal_comma: bool,
    ) -> None:
        self._lead, self._names, self._shapes, self._skipped = lead, names, shapes, skipped
        self._headerless, self._decimal_comma = headerless, decimal_comma
        self.start = 0
        """Where the text goes on after a `sep=` line."""
        self.notes: list[str] = []

    def choose(self) -> tuple[Layout, list[Line]]:
        """The layout with its delimiter, and the first lines as it splits them."""
        layout, lines = self._best()
        self._refuse_hive(lines)
        return layout, lines

    def _best(self) -> tuple[Layout, list[Line]]:
        lead, given = self._lead, self._lead.layout
        delimiters = [given.delimiter]
        if hint := self._excel_hint():
            self.start, delimiters = hint.end(), [given.delimiter or hint[1]]
            self.notes.append(f"Line 1 is skipped: it says that the delimiter is {shown(hint[1])}")
        elif not given.delimiter:
            taken = given.quote + given.escape + given.linesep + b"".join(given.nullmarkers)
            others = [each for each in DELIMITERS if each in lead.text and each not in taken]
            first = b";" if self._decimal_comma and given.format == "csv" else given.usual_delimiter
            usual = [] if first in taken else [first]
            delimiters = list(dict.fromkeys(usual + others)) or [b"\t"]
        layouts = [replace(given, delimiter=each) for each in delimiters]
        readings = [(each, [line for line in lead.lines(each) if line.stop > self.start]) for each in layouts]
        if len(readings) == 1:
            return readings[0]
        scores = [self._fit(lines, index == 0) for index, (_, lines) in enumerate(readings)]
        best = [reading for reading, score in zip(readings, scores, strict=True) if score == max(scores)]
        usual_wins = given.format == "text" and best[0][0].delimiter == given.usual_delimiter
        if len(best) > 1 and any(max(scores)) and not usual_wins:
            found = " and ".join(shown(layout.delimiter) for layout, _ in best)
            raise SourceError(f"{lead.name} fits the delimiters {found} alike; choose one with --delimiter")
        return best[0]

    def _excel_hint(self) -> re.Match[bytes] | None:
        """A first line such as `sep=;`, unless the options say that the rows start there and it is one."""
        lead = self._lead
        hint = _EXCEL_HINT.match(lead.text)
        if not (hint and hint[1].isascii()):
            return None
        if self._headerless:
            widths = [len(shape) for shape in self._shapes]
            lone = widths == [1] if widths else hint[1] not in lead.text[hint.end() :]
            if lone or lead.layout.delimiter not in (b"", hint[1]):
                return None
            if hint[0].count(hint[1]) + 1 in widths:
                raise SourceError(doubts.excel_hint(lead.name, "put sep= in quotes"))
        return hint

    def _refuse_hive(self, lines: list[Line]) -> None:
        """Its delimiter is not taken unasked, as its NULLs and quotes differ too."""
        if self._lead.layout.delimiter or not lines or any(len(shape) == 1 for shape in self._shapes):
            return
        if any(len(line.fields) == 1 for line in lines) and all(b"\x01" in line.text for line in lines):
            raise SourceError(
                f"{self._lead.name} seems to have Hive's delimiter; give --format text --delimiter 0x01"
            )

    def _fit(self, lines: list[Line], usual: bool) -> tuple[float, ...]:
        """How well a delimiter splits these lines: by the header, by the table, then by the lines alone."""
        header = self._names.header_among(lines) if self._names else None
        if self._names and header and (header.used > 1 or usual):
            return (self._names.count_in(header), header.used > 1, 0)
        rows = [line for line in lines if line.number > (self._skipped or 0)] or lines
        widths = [len(shape) for shape in self._shapes]
        # Any delimiter that its values happen to lack would fit a file of one field.
        if widths == [1] or not rows:
            return (0, usual, 0)
        width = usual_width(rows)
        if not self._shapes and len(lines[0].fields) == 1 and not is_titled(lines, first_full(lines)):
            return (0, 0, 0)
        sound = [line for line in rows if line.sound and len(line.fields) > 1]
        exact = sum(len(line.fields) in widths for line in sound)
        fitting = sum(any(line.used <= each <= len(line.fields) for each in widths) for line in sound)
        even = sum(len(line.fields) == width for line in sound)
        if exact or fitting:
            return (0, fitting / len(rows), exact / len(rows))
        return (0, 0, (even + len(sound)) / len(rows))
