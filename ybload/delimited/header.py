"""Which of a file's first lines, if any, is its header."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from ybload.delimited.lead import Line

TITLE_LINES = 10
"""A header is looked for in this many lines."""
_VALUE = re.compile(r"[-+(]?[$€£]?[.,]?\d[\d\s.,:/TZeE+-]*[%)]?|(?i:true|false|[0-9a-f]{8}-[0-9a-f-]{27})")
_NO_VALUE = re.compile(r"(?i)nan|n/?a|null|none|[-+]?inf(?:inity)?|\\N|\W*")
_YEAR = re.compile(r"(?:19|20)\d\d")


class Names:
    """The names by which a header is recognised: more loosely than fields are matched with columns.

    A header that says `Order ID` for `order_id` is then reported as a mismatch, and not loaded as a row.
    """

    def __init__(self, *lists: Iterable[str], others: Iterable[str] = ()) -> None:
        self._lists = [frozenset(map(_loose, names)) for names in lists]
        self._all = frozenset(map(_loose, others)).union(*self._lists)

    def count_in(self, line: Line) -> int:
        return len(self._all.intersection(map(_loose, line.filled)))

    def header_among(self, lines: Sequence[Line]) -> Line | None:
        """The first line that names most of the columns, else one that holds little but their names."""
        lines = [line for line in lines if line.sound]
        named = [(line, set(map(_loose, line.filled)) & self._all) for line in lines[:TITLE_LINES]]
        for line, found in named:
            if any(2 * len(found & names) > len(names) for names in self._lists):
                return line if line is lines[0] or not _holds_values(line) else None
        for line, found in named:
            if 2 * len(found) > len(line.filled) and len(line.fields) >= usual_width(lines) - 1:
                return line if line is lines[0] or len(found) > 1 else None
        return None


@lru_cache(maxsize=4096)
def _loose(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold() or name


def misplaces(header: Line, columns: Sequence[str]) -> bool:
    """Whether the header has a column's name where another column would get the field."""
    names = list(map(_loose, columns))
    return any(
        field in names and field != name
        for field, name in zip(map(_loose, header.fields), names, strict=False)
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
    return len(line.filled) < header.used and not _holds_values(line)


def first_full(lines: Sequence[Line]) -> int:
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


def could_be_names(line: Line) -> bool:
    """Distinct words, with no gap but a first one, which is how pandas and R head their row labels."""
    names = line.fields[: line.used]
    whole = bool(names) and all(names[1:]) and len(set(names)) == len(names)
    return whole and line.sound and not _holds_values(line)


def stands_out(line: Line, below: Sequence[Line]) -> bool:
    """Whether the line has words, or years, where those below have numbers or dates, and has none itself."""
    if any(_VALUE.fullmatch(field) and not _YEAR.fullmatch(field) for field in line.filled):
        return False
    years = 0
    for index, name in enumerate(line.fields):
        fields = [each.fields[index] for each in below if index < len(each.fields)]
        fields = [field for field in fields if not _NO_VALUE.fullmatch(field)]
        if _YEAR.fullmatch(name):
            years += bool(fields) and not any(map(_YEAR.fullmatch, fields))
        elif not _NO_VALUE.fullmatch(name) and 4 * sum(
            bool(_VALUE.fullmatch(each)) for each in fields
        ) > 3 * len(fields):
            return True
    return years > 1


def _holds_values(line: Line) -> bool:
    return any(map(_VALUE.fullmatch, line.filled))
