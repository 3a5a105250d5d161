"""The lines that a report has below its rows: a total, a count of the rows, or a note after a gap."""

import re
from collections.abc import Iterator

from ybload.formats.delimited.layout import Layout
from ybload.formats.lines.blocks import Block

REASON = (
    "looks like a total or a note below the rows (--footer skip passes over it, and --footer load stores it)"
)
_TAIL_BYTES, _TAIL_LINES = 1 << 16, 16
_TOTAL = re.compile(
    r"(?i)(?:(?:grand |sub-? ?)?total(?:s|e| g[eé]n[eé]ral)?|totaal|summe|gesamt(?:summe|ergebnis)?"
    r"|overall result|итого|合计|合計|总计) ?:?"
)
_OTHER_LABEL = re.compile(r"(?i)(?:(?:grand )?totals?\b.*|.*\btotals?|sum|all|overall|gesamt|\*+) ?:?")
_AVERAGE, _RULE = re.compile(r"(?i)(?:average|avg|mean|median) ?:?"), re.compile(r"[-=_]{3,}")
_AMOUNT = re.compile(r"[\W\d]*+(?:[A-Z]{3}[\W\d]*)?")
_ROW_COUNT = re.compile(
    r"\(\d+ rows?(?: affected)?\)|\(\d+ row\(s\) affected\)|\d+ rows? selected\.|Completion time: \d{4}-\S+"
)


class Footer(bytes):
    """A file's last block, which holds only its footer and empty rows."""


def with_footer_apart(
    blocks: Iterator[tuple[Block, range]], layout: Layout, first_line: int
) -> Iterator[tuple[Block, range]]:
    """The blocks of a file whose rows start on `first_line`, of which the last may be a `Footer`."""
    end = layout.line_ends[-1]
    held: tuple[Block, range] | None = None
    for block, lines in blocks:
        if held:
            block, lines, held = held[0] + block, range(held[1].start, lines.stop), None
        start = _footer_start(block, layout)
        tail = bytes(block[start:])
        line = lines.stop - tail.count(end) - (not tail.endswith(end))
        if not tail or line <= first_line:
            yield block, lines
            continue
        if start:
            yield block[:start], range(lines.start, line)
        held = tail, range(line, lines.stop)
    if held:
        yield Footer(held[0]), held[1]


def is_empty(line: Block, layout: Layout) -> bool:
    return not _filled(line, layout)


def may_be_row(line: Block, layout: Layout) -> bool:
    """Whether a footer's line has a label that is also a name."""
    return [label.lower() for label in _filled(line, layout)[:1]] == ["total"]


def may_be_total(line: Block, layout: Layout) -> bool:
    """Whether a line holds amounts under a label that ordinary rows have too, or under none."""
    return _may_be_total(line, _filled(line, layout) or [""], layout)


def _may_be_total(line: Block, filled: list[str], layout: Layout) -> bool:
    first, *others = filled
    if _OTHER_LABEL.fullmatch(first):
        return _are_amounts(others) and not _is_summary(filled)
    return is_unlabelled(line, layout)


def is_unlabelled(line: Block, layout: Layout) -> bool:
    starts_empty = line.removeprefix(layout.quote * 2).startswith(layout.delimiter)
    return starts_empty and _are_amounts(_filled(line, layout))


def is_summary(line: Block, layout: Layout) -> bool:
    """Whether a line is a total or a count of rows."""
    return _is_summary(_filled(line, layout) or [""])


def is_rule(line: Block, layout: Layout) -> bool:
    """Whether a line holds only dashes or the like."""
    return _is_rule(_filled(line, layout))


def _is_rule(filled: list[str]) -> bool:
    return bool(filled) and all(map(_RULE.fullmatch, filled))


def _is_summary(filled: list[str]) -> bool:
    first, *others = filled
    if not (others and _TOTAL.fullmatch(first)):
        return not others and bool(_ROW_COUNT.fullmatch(first))
    return _are_amounts(others)


def _are_amounts(fields: list[str]) -> bool:
    return all(map(_AMOUNT.fullmatch, fields)) and any(map(str.isdigit, "".join(fields)))


def ends_in_summary(block: Block, layout: Layout) -> bool:
    """Whether the block's footer has a total that is as wide as a row."""
    lines = block[_footer_start(block, layout) :].split(layout.line_ends[-1])
    return any(
        is_summary(line, layout) and (layout.supply_missing or layout.delimiter in line) for line in lines
    )


def _footer_start(block: Block, layout: Layout) -> int:
    """Where the lines start that would be a footer, or the gap above one, if the file ended here."""
    end = layout.line_ends[-1]
    found = start = len(block)
    summed = doubtful = False
    for _ in range(_TAIL_LINES):
        stop, limit = start, max(start - _TAIL_BYTES, 0)
        before = block.rfind(end, limit, max(stop - 1, 0))
        start = before + len(end) if before >= 0 else 0
        if not stop or (before < 0 and limit):
            break
        line = block[start:stop].removesuffix(end)
        if (layout.quote and line.count(layout.quote) % 2) or (layout.bare_cr and b"\n" in line):
            break
        filled = _filled(line, layout)
        if filled and (_is_summary(filled) or (summed and _is_rule(filled))):
            found, summed = start, True
        elif doubtful and not summed:
            break
        elif not filled:
            found = start
        elif not _is_note(line, filled, layout):
            if summed or not _may_be_total(line, filled, layout):
                break
            # Only a total just above it makes this line part of a longer footer.
            found, doubtful = start, True
    return found


def _is_note(line: Block, filled: list[str], layout: Layout) -> bool:
    """Whether the line is a rule, an average, or words in the first field alone."""
    if _is_rule(filled) or (_AVERAGE.fullmatch(filled[0]) and _are_amounts(filled[1:])):
        return True
    if layout.width <= 2 or line.startswith(layout.delimiter) or not filled[0][0].isalpha():
        return False
    if layout.quote and line.startswith(layout.quote):
        rest = line.rpartition(layout.quote)[2] if line.count(layout.quote) == 2 else None
        if rest is not None and not _filled(rest, layout):
            filled, line = [" ".join(filled)], rest
    return len(filled) == 1 and (" " in filled[0] or layout.delimiter not in line)


def _filled(line: Block, layout: Layout) -> list[str]:
    """Roughly the fields that hold something. A quoted amount may be cut at its commas."""
    if layout.comments and line.startswith(b"#"):
        return []
    parts = (part.strip(b" \t\r" + layout.quote) for part in line.split(layout.delimiter))
    return [part[:100].decode(errors="replace") for part in parts if part]
