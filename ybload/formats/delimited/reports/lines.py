"""What single lines of a report look like. Plain Python judges a few lines quicker than arrays would."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import lru_cache

from ybload.formats.delimited.layout import Layout
from ybload.formats.lines.blocks import Block

WORD = rb"(?i)\b(?:sub-?)?total[es]?\b|\bsum\b|summe\b|^(?:all|overall|gesamt|\*+) ?:?$"
"""A label with this may be a total's, or a name. It only adds to the evidence of the amounts."""
_SYMBOLS = rb"(?:[-+($% ]|\xc2.|\xe2..|\xef\xbf.)*"
_DIGITS = rb"[.,]?\d(?:[\d.,' ]|\xc2\xa0|\xe2\x80.)*"
AMOUNT = rb"^(?:[A-Z]{3} |R\$)?" + _SYMBOLS + _DIGITS + rb"[-)$% ]*(?:[A-Za-z]{1,3}|[\x80-\xff]{2,3})?$"
"""A number with any marks, sign and currency. Both patterns suit Python and Arrow alike."""
DOTTED_DATE = rb"^\d+\.\d\d?\.\d"
_AMOUNT, _DOTTED_DATE, _WORD = map(re.compile, (AMOUNT, DOTTED_DATE, WORD))
_TOTAL = re.compile(
    r"(?i)(?:(?:grand |sub-? ?)?total(?:s|e| g[eé]n[eé]ral)?|totaal|summe|gesamt(?:summe|ergebnis)?"
    r"|overall result|итого|合计|合計|总计) ?:?"
)
"""These labels need no exact sum, so they also find the totals of rounded amounts and of times."""
_AVERAGE, _RULE = re.compile(r"(?i)(?:average|avg|mean|median) ?:?"), re.compile(r"[-=_]{3,}")
_FIGURE = re.compile(r"[\W\d]*+(?:[A-Z]{3}[\W\d]*)?")
_ROW_COUNT = re.compile(
    r"\(\d+ rows?(?: affected)?\)|\(\d+ row\(s\) affected\)|\d+ rows? selected\.|Completion time: \d{4}-\S+"
)
_CLASSES = re.sub(rb"[a-z\x80-\xff]", b"a", re.sub(rb"[A-Z]", b"A", re.sub(rb"\d", b"9", bytes(range(256)))))
_REPEATS, _LETTER = re.compile(rb"(.)\1+"), re.compile(rb"[A-Za-z\x80-\xff*]")
LONGEST_LABEL = 80
_FEW_SHAPES = 16


class Kind(Enum):
    EMPTY = auto()
    RULE = auto()
    """Only dashes or the like."""
    SUMMARY = auto()
    """A label such as Total before amounts, or a count of the rows."""
    NOTE = auto()
    """An average, or words in the first field alone."""
    AMOUNTS = auto()
    """Only amounts, after an empty first field or a label that rows have too."""
    ROW = auto()


def kind_of(line: bytes, layout: Layout) -> Kind:
    if line[:1].isdigit() and layout.delimiter in line:
        return Kind.ROW
    if not (parts := filled(line, layout)):
        return Kind.EMPTY
    first = parts[0][:100].decode(errors="replace")
    if _RULE.fullmatch(first) and all(_RULE.fullmatch(part.decode(errors="replace")) for part in parts):
        return Kind.RULE
    if _are_figures(parts[1:]) if _TOTAL.fullmatch(first) else not parts[1:] and _ROW_COUNT.fullmatch(first):
        return Kind.SUMMARY
    if line.removeprefix(layout.quote * 2).startswith(layout.delimiter):
        return Kind.AMOUNTS if _are_figures(parts) or has_word(parts[0]) else Kind.ROW
    if not first[0].isalpha():
        return Kind.ROW
    if (_AVERAGE.fullmatch(first) and _are_figures(parts[1:])) or _is_remark(line, parts, layout):
        return Kind.NOTE
    return Kind.AMOUNTS if has_word(parts[0]) and _are_figures(parts[1:]) else Kind.ROW


def _are_figures(parts: list[bytes]) -> bool:
    texts = (part[:100].decode(errors="replace") for part in parts)
    return all(map(_FIGURE.fullmatch, texts)) and bool(re.search(rb"\d", b"".join(parts)))


def _is_remark(line: bytes, parts: list[bytes], layout: Layout) -> bool:
    if layout.width <= 2:
        return False
    if layout.quote and line.startswith(layout.quote) and line.count(layout.quote) == 2:
        rest = line.rpartition(layout.quote)[2]
        if not filled(rest, layout):
            parts, line = [b" ".join(parts)], rest
    return len(parts) == 1 and (b" " in parts[0] or layout.delimiter not in line)


def filled(line: bytes, layout: Layout) -> list[bytes]:
    """Roughly the fields that hold something. A quoted amount may be cut at its commas."""
    if layout.comments and line.startswith(b"#"):
        return []
    around = b" \t\r" + layout.quote
    return [bare for part in line.split(layout.delimiter) if (bare := part.strip(around))]


def fields_of(line: bytes, layout: Layout) -> list[bytes]:
    """The fields of a row that is one line, without any quotes."""
    if not (layout.quote and layout.quote in line):
        return line.rstrip(b"\r").split(layout.delimiter)
    parts = line.rstrip(b"\r").split(layout.quote)
    parts[::2] = [part.replace(layout.delimiter, b"\0") for part in parts[::2]]
    return b"".join(parts).split(b"\0")


def upward(text: Block, stop: int, layout: Layout) -> Iterator[tuple[int, bytes]]:
    """The lines before `stop`, last first, each with its start and without its end."""
    end = layout.line_ends[-1]
    while stop:
        last = stop - len(end) * text.endswith(end, 0, stop)
        before = text.rfind(end, 0, last)
        stop = before + len(end) if before >= 0 else 0
        yield stop, bytes(text[stop:last])


def has_word(label: bytes) -> bool:
    return len(label) <= LONGEST_LABEL and bool(_WORD.search(label.strip()))


def is_amount(field: bytes) -> bool:
    return bool(_AMOUNT.match(field)) and not _DOTTED_DATE.match(field)


def counts_on(above: bytes, field: bytes) -> bool:
    """Whether the field is the next id. Nearly every file has one, and that settles it at once."""
    return (
        field.isdigit() and above.isdigit() and len(field + above) < 40 and 3 < int(field) == int(above) + 1
    )


def is_label(field: bytes) -> bool:
    return bool(_LETTER.search(field)) and not is_amount(field)


def is_odd(label: bytes, others: Iterable[bytes]) -> bool:
    """Whether the others have only a few runs of capitals, small letters and digits, and none has this one's.

    Among free text and random keys, every label is unlike the rest.
    """
    own, shapes = _runs(label[:LONGEST_LABEL].translate(_CLASSES)), set()
    for other in others:
        shapes.add(shape := _runs(other[:LONGEST_LABEL].translate(_CLASSES)))
        if shape == own or len(shapes) > _FEW_SHAPES:
            return False
    return True


@lru_cache(maxsize=256)
def _runs(classes: bytes) -> bytes:
    return _REPEATS.sub(rb"\1", classes)
