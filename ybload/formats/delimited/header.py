"""Which of a file's first lines, if any, is its header."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.sample import Line
from ybload.names import are_placeholders, name_key, snake_case

TITLE_LINES = 10
"""How many lines are searched for a header, unless it names most of the columns."""
_VALUE = re.compile(r"[-+(]?[$€£]?[.,]?\d[\d\s.,:/TZeE+-]*[%)]?|(?i:true|false|[0-9a-f]{8}-[0-9a-f-]{27})")
_NO_VALUE = re.compile(r"(?i)nan|n/?a|null|none|[-+]?inf(?:inity)?|\\N|[^\w$€£¥%]*")
_PLAIN_WORDS = re.compile(rb"[\w\x80-\xff][^\r\n\\]*+")
_YEAR = re.compile(r"(?:19|20)\d\d")


class Names:
    """The names by which a header is recognised, under the rule that matches fields with columns."""

    def __init__(self, *lists: Sequence[str], others: Iterable[str] = (), snake: bool = False) -> None:
        self._snake = snake
        self._lists = [self._keys(names) for names in lists]
        self._all = self._keys(others).union(*self._lists)

    def count_in(self, line: Line) -> int:
        """How many of the names the line has. Hive puts a table's name before each, as in `sales.id`."""
        return len(self._all & self._keys([*line.filled, *(name.rpartition(".")[2] for name in line.filled)]))

    def header_among(self, lines: Sequence[Line]) -> Line | None:
        """The first line that names most of the columns, else one that holds little but their names."""
        lines = [line for line in lines if line.well_quoted]
        if lines and are_placeholders(lines[0].fields) and not value_indexes(lines[0]):
            return lines[0]
        named = [(line, self._keys(line.filled) & self._all) for line in lines]
        for line, found in named:
            if any(2 * len(found & names) > len(names) for names in self._lists):
                return line if line is lines[0] or not value_indexes(line) else None
        for line, found in named[:TITLE_LINES]:
            if 2 * len(found) > len(line.filled) and len(line.fields) >= usual_width(lines) - 1:
                return line if line is lines[0] or len(found) > 1 else None
        return None

    def _keys(self, names: Iterable[str]) -> set[str]:
        return set(map(name_key, map(snake_case, names) if self._snake else names))


def misplaces(header: Line, columns: Sequence[str]) -> bool:
    """Whether the header has a column's name where another column would get the field."""
    names = list(map(name_key, columns))
    return any(
        field in names and field != name
        for field, name in zip(map(name_key, header.fields), names, strict=False)
    )


def quotes_all(line: Line, layout: Layout) -> bool:
    return bool(layout.quote) and line.text.count(layout.quote) >= 2 * len(line.fields)


def quotes_only_names(header: Line, rows: Sequence[Line], layout: Layout) -> bool:
    """Whether the header quotes every name, and no row quotes more than it must."""
    return quotes_all(header, layout) and not any(quotes_needlessly(row.text, layout) for row in rows)


def quotes_needlessly(line: bytes, layout: Layout) -> bool:
    """Whether the line quotes plain words, which COPY and ybunload do in no row."""
    return layout.quote in line and any(
        field[:1] == field[-1:] == layout.quote
        and field.count(layout.quote) == 2
        and _PLAIN_WORDS.fullmatch(field[1:-1])
        for field in line.split(layout.delimiter)
    )


def usual_width(lines: Sequence[Line]) -> int:
    """The commonest number of fields; of equals, the greatest."""
    counts = Counter(len(line.fields) for line in lines)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def is_title(line: Line, header: Line) -> bool:
    """Whether a line above the header is plainly not a row."""
    if line.text.startswith(b"#") or not line.filled:
        return True
    if _VALUE.fullmatch(line.filled[0]) and len(line.fields) > 1:
        return False
    if len(line.fields) < header.used or 2 * len(line.filled) <= header.used:
        return True
    return len(line.filled) < header.used and not value_indexes(line)


def first_wide_line(lines: Sequence[Line]) -> int:
    """The index of the first line that is about as wide as the rest, and so is no title."""
    width = usual_width(lines)
    used = max((line.used for line in lines if len(line.fields) == width), default=0)
    for index, line in enumerate(lines[:TITLE_LINES]):
        if line.used >= used and not line.text.startswith(b"# "):
            below = lines[index + 1 : index + 2]
            # A line that names groups of fields has gaps.
            if all(line.fields[1 : line.used]) or not (below and could_be_names(below[0])):
                return index
    return 0


def is_titled(lines: Sequence[Line], top: int) -> bool:
    """Whether the line at `top` is a header below a title, by the look of the lines alone."""
    above, header, below = lines[:top], lines[top], lines[top + 1 :]
    if not all(is_title(line, header) for line in above):
        return False
    if looks_like_header(header, below):
        return True
    if not (
        above and could_be_names(header) and all(len(line.fields) == len(header.fields) for line in below)
    ):
        return False
    # With only words, more evidence is needed: `name` above `Smith, J` is a header above a row.
    gap = not above[-1].filled or header.number > above[-1].number + 1
    lone = all(len(line.filled) < 2 for line in above)
    short = all(len(line.filled) < 2 or len(line.fields) < header.used for line in above)
    return (gap and short) or (lone and header.used > 2)


def could_be_names(line: Line) -> bool:
    """Whether the fields are distinct words. The first may be empty, as above pandas' and R's row labels."""
    names = line.fields[: line.used]
    whole = bool(names) and all(names[1:]) and len(set(names)) == len(names)
    return whole and line.well_quoted and not value_indexes(line)


def looks_like_header(line: Line, below: Sequence[Line]) -> bool:
    """Whether the line has words, or years, where those below have numbers or dates, and has none itself."""
    if _is_numbering(line, below):
        return True
    if any(_VALUE.fullmatch(field) and not _YEAR.fullmatch(field) for field in line.filled):
        return False
    years = 0
    for index, name in enumerate(line.fields):
        fields = [row.fields[index] for row in below if index < len(row.fields)]
        fields = [field for field in fields if not _NO_VALUE.fullmatch(field)]
        values = sum(bool(_VALUE.fullmatch(field)) for field in fields)
        if _YEAR.fullmatch(name):
            years += bool(fields) and not any(map(_YEAR.fullmatch, fields))
        elif not _NO_VALUE.fullmatch(name) and 4 * values > 3 * len(fields):
            return True
    return years > 1


def _is_numbering(line: Line, below: Sequence[Line]) -> bool:
    """Whether the line is pandas' header 0, 1, 2 for unnamed columns, above its row labels or words."""
    if not (below and _counts_fields(line)):
        return False
    if not line.fields[0]:
        return all(row.fields[0] for row in below)
    columns = zip(*(row.fields for row in below), strict=False)
    return any(not any(_VALUE.fullmatch(f) or _NO_VALUE.fullmatch(f) for f in fields) for fields in columns)


def may_be_numbering(line: Line, below: Sequence[Line]) -> bool:
    """Whether 0, 1, 2 above numbers may be pandas' header. It is a row if the first field counts on."""
    if not (below and _counts_fields(line) and len(line.filled) > 1 and line.fields[0]):
        return False
    step = below[0].fields[0]
    steps = (str(int(step) * n) for n in range(1, len(below) + 1)) if step.isdecimal() else ()
    return list(steps) != [row.fields[0] for row in below]


def _counts_fields(line: Line) -> bool:
    names = line.fields[not line.fields[0] :]
    return bool(names) and all(name == str(n) for n, name in enumerate(names))


def underlines(line: Line, header: Line, layout: Layout) -> bool:
    """Whether the line is the dashes that sqlcmd, SQL*Plus and Markdown put below the names."""
    if layout.format != "csv" or quotes_only_names(header, [line], layout):
        return False
    if len(line.filled) != len(header.filled) or any(field.strip("-") for field in line.filled):
        return False
    widths = zip(map(len, line.filled), map(len, header.filled), strict=True)
    return max(map(len, line.filled), default=0) > 1 and all(own >= min(name, 3) for own, name in widths)


def value_indexes(line: Line) -> list[int]:
    """Which fields hold a number, a date or the like."""
    return [index for index, field in enumerate(line.fields) if _VALUE.fullmatch(field)]
