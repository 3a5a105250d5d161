"""Splitting a block whose lines differ from the first only in their values, none of which is nested.

Most programs write such lines. The end of each key shows where the first line's text between two values
must recur. If it does, and what lies between is a valid value, the line is a valid object.
"""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ybload.arrow.buffers import Bytes, windows
from ybload.formats.jsonl.escapes import QUOTE, Escapes
from ybload.formats.jsonl.scan import scan
from ybload.formats.jsonl.values import NESTED, NUMBER, STRING, Objects, Values
from ybload.formats.lines.blocks import Block
from ybload.formats.lines.positions import Positions, count, find, view
from ybload.options.load import ValueOptions

_KEY_END = b'":'
_MIN_LINES = 16
"""Fewer lines do not repay the steps for each key."""
_SCALAR = re.compile(rb'(":[ ]*+)(?:"(?:[^"\\]++|\\.)*+"|[-+.\w]++)')


class _Pattern(NamedTuple):
    """A line without its values."""

    keys: list[str]
    leads: list[bytes]
    """The text before each value."""
    tail: bytes


@lru_cache(maxsize=8)
def _pattern_of(line: bytes, options: ValueOptions) -> _Pattern | None:
    """`line` has a 0 for each scalar, so that the blocks of a file share one result."""
    escapes = Escapes(line)
    objects = scan(escapes, options)
    found = objects.values.values()
    if objects.errors or len(escapes.lone) or {values.all_kinds for values in found} != {NUMBER}:
        return None
    edges = [0, *(int(edge[0]) for values in found for edge in (values.starts, values.ends)), len(line)]
    *leads, tail = (line[start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True))
    if b'\\"' in line or any(lead.count(_KEY_END) != 1 for lead in leads):
        return None
    return _Pattern(list(objects.values), leads, tail)


def split(text: Block, escapes: Escapes, options: ValueOptions) -> Objects | None:
    """Split a block that ends in a line feed. None if a line differs from the first, or is malformed."""
    data, first_stop = escapes.masked, text.find(b"\n") + 1
    if first_stop > len(text) // _MIN_LINES or len(escapes.invalid) or len(escapes.lone):
        return None
    if not (pattern := _pattern_of(_SCALAR.sub(rb"\g<1>0", bytes(text[:first_stop])), options)):
        return None
    (keys, leads, tail), key_ends = pattern, _key_ends(data)
    rows, spare = divmod(len(key_ends), len(keys))
    if spare or not rows:
        return None
    lead_starts = np.ascontiguousarray(key_ends.reshape(rows, -1).T)
    lead_starts -= np.array([lead.index(_KEY_END) for lead in leads])[:, None]
    bounds = np.append(lead_starts[0], len(data))
    starts = lead_starts + np.array([len(lead) for lead in leads])[:, None]
    ends = [*lead_starts[1:], bounds[1:] - len(tail)]
    if bounds[0] or not all((start < end).all() for start, end in zip(starts, ends, strict=True)):
        return None
    texts = zip([*leads, tail], [*lead_starts, ends[-1]], strict=True)
    if not all(_recurs(escapes.data, *pair) for pair in texts):
        return None
    lines = np.arange(rows)
    found = {key: Values(escapes.data, lines, *own) for key, *own in zip(keys, starts, ends, strict=True)}
    if not _are_valid(list(found.values()), data, b"".join([*leads, tail]), rows):
        return None
    return Objects(bounds, np.ones(rows, np.bool_), found, escapes.any)


def _key_ends(data: Bytes) -> Positions:
    quotes = find(data[1:], b":")
    # A string that starts with a colon looks like the end of a key, but for what comes before it.
    before = data.take(quotes - 1)
    found = (data.take(quotes) == QUOTE) & (before != ord(":")) & (before != ord(" "))
    return quotes if found.all() else quotes[found]


def _recurs(data: Bytes, text: bytes, positions: Positions) -> bool:
    return windows(data, f"V{len(text)}")[positions].tobytes() == text * len(positions)


def _are_valid(columns: list[Values], data: Bytes, pattern: bytes, rows: int) -> bool:
    """Whether all the values are valid scalars. `pattern` is a line without its values."""
    quotes = pattern.count(QUOTE) * rows
    for values in columns:
        if values.all_kinds & NESTED or len(values.misspelt_lines()):
            return False
        if values.all_kinds & STRING:
            strings = values.only(STRING)
            lasts = strings.ends - 1
            if not ((data.take(lasts) == QUOTE) & (lasts > strings.starts)).all():
                return False
            quotes += 2 * len(lasts)
    # Any further quote or control character would be within a string.
    controls = np.count_nonzero(view(pattern) < ord(" ")) * rows
    return count(data, QUOTE) == quotes and np.count_nonzero(data < ord(" ")) == controls
