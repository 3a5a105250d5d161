"""JSON values as byte ranges of a block of text. A number never becomes a float, so it keeps its digits."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import Bytes, binary, cut, windows
from ybload.arrow.layouts import MAX_NUMERAL_DIGITS, MAX_NUMERAL_SCALE, numerals
from ybload.convert.plain_numbers import PlainNumbers
from ybload.convert.result import Mask
from ybload.convert.text.columns import matches
from ybload.formats.lines.positions import NOWHERE, Positions, holds

NULL, BOOLEAN, NUMBER, STRING, OBJECT, ARRAY = (1 << bit for bit in range(6))
"""The kinds of value. Each is a bit, so that an integer is a set of kinds."""
NESTED = OBJECT | ARRAY
KIND_NAMES = {
    BOOLEAN: "boolean", NUMBER: "number", STRING: "string", OBJECT: "object", ARRAY: "array", NULL: "null",
}  # fmt: skip

_KIND_OF_FIRST_BYTE = np.full(256, NUMBER, np.uint8)
_KIND_OF_FIRST_BYTE[list(b'ntf"{[')] = NULL, BOOLEAN, BOOLEAN, STRING, OBJECT, ARRAY
_NUMBER = r"^-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?$"


class Values:
    """Values in ascending ranges of `data`, none of them empty, each with the index of its line."""

    def __init__(self, data: Bytes, lines: Positions, starts: Positions, ends: Positions) -> None:
        self.data, self.lines, self.starts, self.ends = data, lines, starts, ends
        self._firsts = data.take(starts)
        self.kinds, self.all_kinds = _kinds(self._firsts)
        self._numbers: tuple[PlainNumbers, Mask] | None = None
        self._unquoted: pa.Array | None = None

    def only(self, kinds: int) -> "Values":
        if not self.all_kinds & ~kinds:
            return self
        which = np.flatnonzero(self.kinds & kinds)
        return Values(self.data, self.lines[which], self.starts[which], self.ends[which])

    def json(self) -> pa.Array:
        """Each value as it is written."""
        return cut(self.data, self.starts, self.ends) if self.all_kinds & STRING else self.unquoted

    @property
    def unquoted(self) -> pa.Array:
        """Each value as it is written, less the quotes around a string."""
        # In Python 3.11, `cached_property` would let only one thread at a time in here.
        if self._unquoted is None:
            starts, ends = self.starts, self.ends
            if self.all_kinds & STRING:
                quoted = 1 if self.all_kinds == STRING else self.kinds == STRING
                starts, ends = starts + quoted, ends - quoted
            self._unquoted = _cut(self.data, starts, ends)
        return self._unquoted

    def misspelt_lines(self) -> Positions:
        """The lines of the values that are neither quoted nor nested, yet are no number or literal."""
        found = [NOWHERE]
        if self.all_kinds & (NULL | BOOLEAN):
            words = self.only(NULL | BOOLEAN)
            known, lengths = np.zeros(len(words.starts), np.bool_), words.ends - words.starts
            for word in (b"null", b"true", b"false"):
                known |= (lengths == len(word)) & holds(self.data, words.starts, word)
            found.append(words.lines[~known])
        if self.all_kinds & NUMBER and len(others := np.flatnonzero(self._plain_numbers()[1])):
            texts = cut(self.data, self.starts[others], self.ends[others])
            found.append(self.lines[others[~matches(texts, _NUMBER)]])
        return np.concatenate(found)

    def as_numerals(self) -> pa.Array | None:
        """The values as `numerals`, if all are null or numbers of one scale that would be written alike."""
        if self.all_kinds & ~NULL != NUMBER:
            return None
        found, others = self._plain_numbers()
        if others.any() or not isinstance(found.scale, int) or found.scale > MAX_NUMERAL_SCALE:
            return None
        values = found.unscaled()[0].view(np.int64)
        if found.digit_count.max() > MAX_NUMERAL_DIGITS:
            return None
        if found.negative.any():
            if (found.negative & (values == 0)).any():
                return None
            values *= 1 - 2 * found.negative.view(np.int8)
        return numerals(values, found.scale, found.plain if self.all_kinds & NULL else None)

    def _plain_numbers(self) -> tuple[PlainNumbers, Mask]:
        """What the values hold, and which start as numbers but are not plain ones as JSON allows them."""
        if self._numbers is None:
            firsts = self._firsts
            found = PlainNumbers(self.data, self.starts, self.ends, firsts == ord("-"))
            if found.negative.any():
                firsts = self.data.take(self.starts + found.negative)
            whole = found.digit_count - found.scale
            sound = found.plain & ((whole == 1) | ((whole > 1) & (firsts != ord("0"))))
            if np.any(bare_point := found.point == 1):
                sound &= np.logical_not(bare_point)
            self._numbers = found, ~sound & (self.kinds == NUMBER)
        return self._numbers


@dataclass
class Objects:
    """The lines of a block, split into the values of each key. Lines are counted from 0."""

    bounds: Positions
    """Where each line starts, and where the last one stops."""
    valid: Mask
    """Which lines hold an object. The others are blank, or in `errors`."""
    values: dict[str, Values]
    """By key, in order of first appearance."""
    escaped: bool
    """False if the block has no backslash."""
    errors: dict[int, str] = field(default_factory=dict)
    """Why lines cannot be loaded. Some hold an object even so, such as one with a repeated key."""
    inner_repeats: Callable[[], dict[int, str]] = dict
    """Finds the keys that an inner object holds twice, by their position in the text."""


def _cut(data: Bytes, starts: Positions, ends: Positions) -> pa.Array:
    """Values of one length, such as dates, are copied in half the time that `cut` takes."""
    lengths = ends - starts
    if len(lengths) and (length := int(lengths[0])) and (lengths == length).all():
        offsets = np.arange(0, length * len(starts) + 1, length, dtype=np.int32)
        return binary(offsets, windows(data, f"V{length}")[starts].view(np.uint8))
    return cut(data, starts, ends)


def _kinds(firsts: Bytes) -> tuple[Bytes, int]:
    """The kind of each value that starts with one of these bytes, and the set of them all."""
    # Looking up the range of the bytes is several times faster than looking up each.
    possible = set(_KIND_OF_FIRST_BYTE[firsts.min(initial=255) : int(firsts.max(initial=0)) + 1].tolist())
    if len(possible) == 1:
        return np.full(len(firsts), kind := possible.pop(), np.uint8), kind
    kinds = _KIND_OF_FIRST_BYTE.take(firsts)
    return kinds, int(np.bitwise_or.reduce(kinds))
