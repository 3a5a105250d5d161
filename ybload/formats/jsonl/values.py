"""JSON values as byte ranges of a block of text. A number is never parsed here, so it keeps its digits."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import Bytes, binary, cut, split, windows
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
        self.kinds: Bytes = _KIND_OF_FIRST_BYTE.take(data.take(starts))
        self.all_kinds = int(np.bitwise_or.reduce(self.kinds))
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
        if self.all_kinds & NUMBER and not _are_plain_numbers((numbers := self.only(NUMBER)).unquoted):
            found.append(numbers.lines[~matches(numbers.unquoted, _NUMBER)])
        return np.concatenate(found)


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


def _are_plain_numbers(texts: pa.Array) -> bool:
    """Whether all are valid and have no exponent. This takes a quarter of the time of `_NUMBER`."""
    offsets, data = split(texts)
    starts, ends = offsets[:-1].astype(np.intp), offsets[1:].astype(np.intp)
    digits = data - np.uint8(ord("0")) < 10
    negative = data.take(starts) == ord("-")
    points = np.flatnonzero(data == ord("."))
    if np.count_nonzero(digits) + np.count_nonzero(negative) + len(points) != len(data):
        return False
    firsts = starts + negative
    if not (digits.take(ends - 1).all() and digits.take(firsts).all()):
        return False
    zeros = np.flatnonzero(data.take(firsts) == ord("0"))
    seconds = firsts[zeros] + 1
    if digits.take(seconds[seconds < ends[zeros]]).any():
        return False
    if len(points) == len(starts):
        return bool(((starts < points) & (points < ends)).all())
    return bool(np.diff(ends.searchsorted(points, "right")).all())
