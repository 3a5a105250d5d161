"""Splitting a block whose lines differ from the first only in their values, none of which is nested.

Most programs write such lines. The end of each key shows where the first line's text between two values
must recur. If it does, and what lies between is a valid value, the line is a valid object.
"""

import numpy as np

from ybload.arrow.buffers import Bytes, windows
from ybload.formats.jsonl.escapes import QUOTE, Escapes
from ybload.formats.jsonl.values import NESTED, STRING, Objects, Values
from ybload.formats.lines.positions import Positions, count, find, view

_KEY_END = b'":'
MIN_LINES = 16
"""Fewer lines do not repay the steps for each key."""


def split_like(first: Objects, escapes: Escapes) -> Objects | None:
    """Split a block by the pattern of its first line. None if any line is different or malformed."""
    data, keys = escapes.masked, list(first.values)
    if first.errors or not keys or len(escapes.invalid) or len(escapes.lone):
        return None
    if any(values.all_kinds & NESTED for values in first.values.values()):
        return None
    edges = [0, *(int(edge[0]) for own in first.values.values() for edge in (own.starts, own.ends))]
    edges.append(int(first.bounds[1]))
    *leads, tail = (data[start:stop].tobytes() for start, stop in zip(edges[::2], edges[1::2], strict=True))
    key_ends = find(data, _KEY_END)
    # A string that starts with a colon looks like the end of a key, but for what comes before it.
    before = data.take(key_ends - 1)
    if (strings := (before == ord(":")) | (before == ord(" "))).any():
        key_ends = key_ends[~strings]
    rows, spare = divmod(len(key_ends), len(keys))
    if spare or not rows or any(lead.count(_KEY_END) != 1 for lead in leads):
        return None
    lead_starts = np.ascontiguousarray(key_ends.reshape(rows, -1).T)
    lead_starts -= np.array([lead.index(_KEY_END) for lead in leads])[:, None]
    bounds = np.append(lead_starts[0], len(data))
    starts = lead_starts + np.array([len(lead) for lead in leads])[:, None]
    ends = [*lead_starts[1:], bounds[1:] - len(tail)]
    if bounds[0] or not all((start < end).all() for start, end in zip(starts, ends, strict=True)):
        return None
    if not all(_recurs(data, *pair) for pair in zip([*leads, tail], [*lead_starts, ends[-1]], strict=True)):
        return None
    lines = np.arange(rows)
    found = {key: Values(escapes.data, lines, *own) for key, *own in zip(keys, starts, ends, strict=True)}
    if not _are_valid(list(found.values()), data, b"".join([*leads, tail]), rows):
        return None
    return Objects(bounds, np.ones(rows, np.bool_), found, escapes.any)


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
