"""First lines that can be read in two ways, and the messages that name an option for each reading."""

import re
import shlex
from collections.abc import Sequence

from ybload.errors import SourceError
from ybload.formats.delimited.header import (
    TITLE_LINES,
    could_be_names,
    looks_like_header,
    quotes_all,
    value_indexes,
)
from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.sample import Line, Sample
from ybload.sql import shown

_NAME = re.compile(r"(?!.*://)[^@{}]{1,200}")
"""What a header might call a field, unlike an address, JSON or a long text."""


def stored_header(name: str, header: Line | None, rows: Sequence[Line], *, knows_names: bool) -> str | None:
    """The error message if one of the first rows could be a header, else None."""
    if not rows:
        return None
    line = _words_above_values(rows, headed=bool(header))
    if header and knows_names:
        # The header names the columns, so only a line of units right below it is ambiguous.
        line = line if line is rows[0] and not _shares_words(line, rows[1]) else None
    elif not line:
        # A lone word above wider lines of words is as likely a title as a header.
        titled = header and header.used == 1 < rows[0].used and could_be_names(rows[0])
        line = rows[0] if titled or (knows_names and _could_be_either(rows[0], rows[1:])) else None
    if not line:
        return None
    keep = f"--num-header-lines {header.number} --parse-header-line" if header else "--num-header-lines 0"
    by_position = knows_names and not header
    skip = f"--num-header-lines {line.number} " + ("" if by_position else "--parse-header-line ")
    return (
        f"{name}: line {line.number} could be a header or a row: {line.excerpt}. Give {keep} if it is a row, "
        f"or {skip}if the rows start below it" + " and their fields are in the table's order" * by_position
    )


def _words_above_values(rows: Sequence[Line], *, headed: bool) -> Line | None:
    """The first line of words above numbers or dates, unless rows precede it or share its words."""
    for index, line in enumerate(rows[:TITLE_LINES]):
        below = rows[index + 1 :]
        if len(below) > 1 and not value_indexes(line) and looks_like_header(line, below):
            alike = sum(value_indexes(row) == value_indexes(below[0]) for row in rows[:index])
            return None if alike + headed > 1 or _recurs(line, rows) else line
    return None


def _recurs(line: Line, rows: Sequence[Line]) -> bool:
    """Whether a line with a number or a date has one of this line's words, in the same field."""
    pairs = (
        pair for row in rows if value_indexes(row) for pair in zip(line.fields, row.fields, strict=False)
    )
    return any(word == other and word[:1].isalpha() for word, other in pairs)


def _shares_words(line: Line, below: Line) -> bool:
    """Whether both lines have a word in the same field, as rows do. A line of units has none above words."""
    values = value_indexes(below)
    pairs = enumerate(zip(line.fields, below.fields, strict=False))
    return any(upper and lower and index not in values for index, (upper, lower) in pairs)


def _could_be_either(line: Line, below: Sequence[Line]) -> bool:
    """Whether a line could be names, and none of its fields recurs below, as it is or as a similar code."""
    if not (could_be_names(line) and all(map(_NAME.fullmatch, line.filled))):
        return False
    pairs = (pair for row in below for pair in zip(line.fields, row.fields, strict=False))
    return not any(name and _outline(name) == _outline(value) for name, value in pairs)


def _outline(field: str) -> str:
    """A code such as `AB17` as its pattern, and a word as it is."""
    pattern, numbers = re.subn(r"\d+", "9", field)
    return re.sub(r"[^\W\d]+", "a", pattern) if numbers and " " not in field else field


def lost_value(sample: Sample, start: int, header: Line | None, rows: Sequence[Line]) -> str | None:
    """The error message if a file of one field has a skipped line, even a blank one, that could be a row.

    `start` is where the text goes on after Excel's `sep=` line, or 0.
    """
    if not header:
        return excel_hint(sample.name, "give --num-header-lines 0") if start else None
    above = sample.text[start : header.stop].splitlines()[: header.number - 1 - bool(start)]
    comments = all(sample.layout.comments and line.startswith(b"#") for line in above)
    if comments or looks_like_header(header, rows):
        return None
    return row_above(sample.name, header, "a line above it could be a row")


def lone_dashes(name: str, header: Line, rule: Line) -> str:
    return (
        f"{name}: line {rule.number} could underline the header or be a row: {rule.excerpt}. Give "
        f"--parse-header-line with --num-header-lines {rule.number} to skip it, or with --num-header-lines "
        f"{header.number} to load it"
    )


def excel_hint(name: str, to_load: str) -> str:
    return (
        f"{name}: line 1 could be Excel's sep= line or a row. Give --num-header-lines 1 to skip it, "
        f"or {to_load} to load it"
    )


def row_above(name: str, header: Line, evidence: str) -> str:
    return (
        f"{name}: line {header.number} looks like a header, but {evidence}. Give --num-header-lines "
        f"{header.number} --parse-header-line to skip all above the header, or --num-header-lines 0 if the "
        "file has no header"
    )


def refuse_row_names(name: str, header: Line, rows: Sequence[Line], layout: Layout) -> None:
    """Refuse rows that start with a field that the header does not name, as R writes them."""
    width = len(header.fields)
    if not rows or header.used < width:
        return
    if any(len(row.fields) != width + 1 or not row.well_quoted for row in rows):
        return
    # R quotes the numbers that name its rows, and no other numbers.
    numbered = all(row.text.startswith(layout.quote) and row.fields[0].isdecimal() for row in rows)
    by_r = quotes_all(header, layout) and numbered
    if by_r and all(quotes_all(row, layout) for row in rows):
        by_r = not layout.remove_extra
    labelled = len({row.fields[0] for row in rows}) == len(rows) > 1 and any(row.fields[-1] for row in rows)
    if by_r or (labelled and width > 1 and not layout.remove_extra):
        names = ",".join(map(shown, header.fields))
        options = f"--num-header-lines {header.number} --field-defs"
        first, last = shlex.quote(f"row_names,{names}"), shlex.quote(f"{names},unnamed")
        raise SourceError(
            f"{name}: the rows have one field more than the header on line {header.number}",
            [
                f"If the first field has no name, like R's row names, give: {options} {first}",
                f"If the last field has no name, give: {options} {last}",
            ],
        )
