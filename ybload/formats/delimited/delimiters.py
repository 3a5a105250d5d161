"""Which delimiter a file has: the one given, the one that Excel's `sep=` line names, or the one that fits."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ybload.errors import SourceError
from ybload.formats.delimited.ambiguity import excel_hint
from ybload.formats.delimited.dialect import shown
from ybload.formats.delimited.header import Names, first_wide_line, is_titled, usual_width
from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.sample import DELIMITERS, Line, Sample

_EXCEL_HINT = re.compile(rb'(?i)"?sep=([^\r\n"\\])"?[,;]*(?:\r\n?|\n)')


@dataclass
class DelimiterChoice:
    sample: Sample
    names: Names | None
    widths: Sequence[int]
    """The numbers of fields that a file with no header may have."""
    skipped: int
    headerless: bool
    decimal_comma: bool
    start: int = 0
    """Where the text goes on after a `sep=` line."""
    notes: Sequence[str] = ()

    def choose(self) -> tuple[Layout, list[Line]]:
        """The layout with its delimiter, and the first lines as it splits them."""
        layout, lines = self._best()
        self._refuse_hive(lines)
        return layout, lines

    def _best(self) -> tuple[Layout, list[Line]]:
        sample, given = self.sample, self.sample.layout
        delimiters = [given.delimiter]
        if hint := self._excel_hint():
            self.start, delimiters = hint.end(), [given.delimiter or hint[1]]
            self.notes = [f"Line 1 is skipped: it says that the delimiter is {shown(hint[1])}"]
        elif not given.delimiter:
            taken = given.quote + given.escape + given.linesep + b"".join(given.nullmarkers)
            others = [mark for mark in DELIMITERS if mark in sample.text and mark not in taken]
            first = b";" if self.decimal_comma and given.format == "csv" else given.usual_delimiter
            usual = [] if first in taken else [first]
            delimiters = list(dict.fromkeys(usual + others)) or [b"\t"]
        readings = []
        for delimiter in delimiters:
            layout = replace(given, delimiter=delimiter)
            readings.append((layout, [line for line in sample.lines(layout) if line.stop > self.start]))
        if len(readings) == 1:
            return readings[0]
        scores = [self._fit(lines, index == 0) for index, (_, lines) in enumerate(readings)]
        best = [reading for reading, score in zip(readings, scores, strict=True) if score == max(scores)]
        usual_wins = given.format == "text" and best[0][0].delimiter == given.usual_delimiter
        if len(best) > 1 and any(max(scores)) and not usual_wins:
            found = " and ".join(shown(layout.delimiter) for layout, _ in best)
            raise SourceError(f"{sample.name} fits the delimiters {found} alike; choose one with --delimiter")
        return best[0]

    def _excel_hint(self) -> re.Match[bytes] | None:
        """A first line such as `sep=;`, unless there is no header and the line fits as a row."""
        sample = self.sample
        hint = _EXCEL_HINT.match(sample.text)
        if not (hint and hint[1].isascii()):
            return None
        if self.headerless:
            lone = self.widths == [1] if self.widths else hint[1] not in sample.text[hint.end() :]
            if lone or sample.layout.delimiter not in (b"", hint[1]):
                return None
            if hint[0].count(hint[1]) + 1 in self.widths:
                raise SourceError(excel_hint(sample.name, "put sep= in quotes"))
        return hint

    def _refuse_hive(self, lines: list[Line]) -> None:
        """Hive's delimiter is not chosen unasked, as Hive's NULLs and quotes differ too."""
        if self.sample.layout.delimiter or not lines or 1 in self.widths:
            return
        if any(len(line.fields) == 1 for line in lines) and all(b"\x01" in line.text for line in lines):
            raise SourceError(
                f"{self.sample.name} seems to have Hive's delimiter; give --format text --delimiter 0x01 "
                "--escape-char off (without --escape-char if the Hive table is ESCAPED BY a backslash)"
            )

    def _fit(self, lines: list[Line], usual: bool) -> tuple[float, ...]:
        """How well a delimiter splits these lines: by the header, by the table, then by the lines alone."""
        header = self.names.header_among(lines) if self.names else None
        if self.names and header and (header.used > 1 or usual):
            return (self.names.count_in(header), header.used > 1, 0)
        rows = [line for line in lines if line.number > self.skipped] or lines
        # Any delimiter that its values happen to lack would fit a file of one field.
        if self.widths == [1] or not rows:
            return (0, usual, 0)
        width = usual_width(rows)
        if not self.widths and len(lines[0].fields) == 1 and not is_titled(lines, first_wide_line(lines)):
            return (0, 0, 0)
        well_quoted = [line for line in rows if line.well_quoted and len(line.fields) > 1]
        exact = sum(len(line.fields) in self.widths for line in well_quoted)
        fitting = sum(
            any(line.used <= count <= len(line.fields) for count in self.widths) for line in well_quoted
        )
        even = sum(len(line.fields) == width for line in well_quoted)
        if exact or fitting:
            return (0, fitting / len(rows), exact / len(rows))
        return (0, 0, (even + len(well_quoted)) / len(rows))
