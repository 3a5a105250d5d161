"""Splitting a block whose lines differ from the first only in their values, none of which is nested.

Most programs write such lines. The end of each key shows where the first line's text between two values
must recur. If it does, and what lies between is a valid value, the line is a valid object.
"""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ybload.arrow import buffers
from ybload.arrow.buffers import Bytes, windows
from ybload.formats.jsonl.escapes import QUOTE, Escapes
from ybload.formats.jsonl.scan import scan
from ybload.formats.jsonl.values import NESTED, NUMBER, STRING, Objects, Values
from ybload.formats.lines import bits
from ybload.formats.lines.blocks import Block
from ybload.formats.lines.positions import LF, Positions, count
from ybload.options.load import ValueOptions

_KEY_END = b'":'
_MIN_LINES = 16
"""Fewer lines do not repay the steps for each key."""
_PROBED_LINES = 64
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
    keys, leads, tail = pattern
    # Where lines often lack a key, the first few show it.
    probe = data[: text.rfind(b"\n", 0, _PROBED_LINES * first_stop) + 1]
    if len(_key_colons(probe, leads)) != len(keys) * count(probe, LF):
        return None
    colons, places = _key_colons(data, leads), [lead.index(_KEY_END) + 1 for lead in leads]
    if not len(colons) or len(colons) % len(keys) or colons[0] != places[0]:
        return None
    lead_starts = np.subtract(colons.reshape(-1, len(keys)).T, np.array(places)[:, None], order="C")
    bounds = np.append(lead_starts[0], len(data))
    lines, found, tail_starts = np.arange(len(bounds) - 1), {}, bounds[1:] - len(tail)
    # All the work on one key is done at once, while its part of each line is in the cache.
    for key, lead, firsts, ends in zip(
        keys, leads, lead_starts, [*lead_starts[1:], tail_starts], strict=True
    ):
        if not ((starts := firsts + len(lead)) < ends).all():
            return None
        found[key] = Values(escapes.data, lines, starts, ends)
        if not (_recurs(escapes.data, lead, firsts) and _are_valid(found[key], data)):
            return None
    if not _recurs(escapes.data, tail, tail_starts):
        return None
    return Objects(bounds, np.ones(len(lines), np.bool_), found, escapes.any)


def _key_colons(data: Bytes, leads: list[bytes]) -> Positions:
    """The colons that seem to end a key."""
    spaced = any(lead.endswith(b" ") for lead in leads)
    quotes, colons, *spaces = bits.of_bytes(data, b'"', b":", *[b" "] * spaced)
    # A string that starts with a colon looks like the end of a key, but for what comes before it.
    quotes &= ~bits.after(colons | spaces[0] if spaced else colons)
    return bits.positions(colons & bits.after(quotes))


def _recurs(data: Bytes, text: bytes, positions: Positions) -> bool:
    return windows(data, f"V{len(text)}")[positions].tobytes() == text * len(positions)


def _are_valid(values: Values, masked: Bytes) -> bool:
    """Whether all the values are valid scalars. `masked` is their text without its escaped quotes."""
    if values.all_kinds & NESTED or len(values.misspelt_lines()):
        return False
    if not values.all_kinds & STRING:
        return True
    strings = values.only(STRING)
    lasts = strings.ends - 1
    if not ((masked.take(lasts) == QUOTE) & (lasts > strings.starts)).all():
        return False
    contents = buffers.split(values.unquoted)[1]
    if masked is not values.data and (contents == QUOTE).any():
        contents = buffers.split(buffers.cut(masked, strings.starts + 1, lasts))[1]
    return bool(contents.min(initial=255) >= ord(" ") and not (contents == QUOTE).any())
