"""Plain numbers in text, like -12.50, read eight characters at a time.

The end of each number is fetched as 64-bit words, with a digit's value in each byte. A few operations on
those words then check all its characters, find its point, and add up its digits.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ybload.arrow import buffers
from ybload.arrow.buffers import Bytes
from ybload.convert.combine import among
from ybload.convert.result import Mask

POWERS = 10 ** np.arange(20, dtype=np.uint64)
_MAX_CHARACTERS = 32
_ZEROS, _POINT = np.uint64(0x3030303030303030), ord(".") ^ ord("0")
_PLACES = np.arange(1, _MAX_CHARACTERS + 1, dtype=np.uint8).view("<u8")
"""Multipliers that find the point. For a word with a 1 in one byte, the product's top byte is that
byte's place from the number's end."""
_NEIGHBOURS = [(8, 10, 0x00FF00FF00FF00FF), (16, 100, 0x0000FFFF0000FFFF), (32, 10_000, 0xFFFFFFFF)]
"""For each round of joining neighbouring digit groups: their bits, their base, and where the sums are."""


class PlainNumbers:
    """The numbers in ascending ranges of `data`. The attributes mean nothing where `plain` is False."""

    plain: Mask
    """Whether the row is digits, with at most a leading minus and one point, in up to 32 characters."""
    digit_count: NDArray[Any]
    point: Any = 0
    """The point's place, counted from 1 at the end, or 0 for none. One integer if all rows agree."""

    def __init__(
        self, data: Bytes, starts: NDArray[Any], ends: NDArray[Any], negative: Mask, valid: Mask | None = None
    ) -> None:
        """`negative` says which ranges start with a minus."""
        self.negative = negative
        lengths = ends - starts
        self._lengths = self.digit_count = lengths - self.negative if self.negative.any() else lengths
        self._longest = int(self._lengths.max(initial=1))
        self._words = _digit_words(data, ends, self._lengths, min(self._longest, _MAX_CHARACTERS))
        self.plain = among(self._lengths > 0, valid)
        if self._longest > _MAX_CHARACTERS:
            self.plain &= self._lengths <= _MAX_CHARACTERS
        if self._words.view(np.uint8).max(initial=0) > 9:
            self._find_points()

    @classmethod
    def of(cls, text: pa.Array) -> "PlainNumbers":
        offsets, data = buffers.split(text)
        offsets = offsets.astype(np.intp)
        starts, minuses = offsets[:-1], data == ord("-")
        negative = minuses.take(starts, mode="clip") if minuses.any() else np.zeros(len(text), np.bool_)
        return cls(data, starts, offsets[1:], negative, buffers.valid_of(text))

    @property
    def scale(self) -> Any:
        """The number of digits after the point."""
        return self.point - (self.point > 0)

    def _find_points(self) -> None:
        """Turn each point into a zero. A row with two, or with any other character, is not plain."""
        characters = self._words.view(np.uint8)
        found = characters == _POINT
        characters ^= found.view(np.uint8) * np.uint8(_POINT)
        if characters.max() > 9:
            self.plain &= ~(characters > 9).view("<u8").any(axis=0)
        points = found.view("<u8")
        first = self.plain.argmax()
        if not among((points != points[:, first, None]).any(axis=0), self.plain).any():
            points = points[:, first, None]
        counts = np.bitwise_count(points).sum(axis=0, dtype=np.uint8)
        places = (points * _PLACES[len(points) - 1 :: -1, None] >> 56).sum(axis=0).view(np.int64)
        self.digit_count = self._lengths - counts
        self.plain &= self.digit_count > 0
        if counts.max() > 1:
            self.plain &= counts < 2
        self.point = int(places[0]) if len(places) == 1 else places

    def unscaled(self) -> tuple[NDArray[np.uint64], Mask]:
        """Each plain row's digits as one integer, without point or sign, and the rows that are short enough.

        The other rows are zero.
        """
        done = self.plain if self._longest < len(POWERS) else self.plain & (self._lengths < len(POWERS))
        words = self._words[-3:].copy()
        for bits, base, sums in _NEIGHBOURS:
            words *= np.uint64(1 + (base << bits))
            words >>= np.uint64(bits)
            words &= np.uint64(sums)
        values: NDArray[np.uint64] = words[0]
        for word in words[1:]:
            values *= POWERS[8]
            values += word
        if not isinstance(self.point, int) or self.point:
            # The point counted as a zero, which made the digits before it ten times too much.
            unit = POWERS.take(self.point, mode="clip")
            values -= values // unit * (unit // np.uint64(10) * np.uint64(9))
        return (values if done.all() else values * done), done


def _digit_words(data: Bytes, ends: NDArray[Any], lengths: NDArray[Any], width: int) -> NDArray[np.uint64]:
    """The last `width` or more characters, a row for each word. What comes before a number is cleared."""
    count = -(-width // 8)
    fetched = _tails(data, ends, 8 * count).view("<u8").reshape(-1, count)
    words: NDArray[np.uint64] = np.bitwise_xor(fetched.T, _ZEROS, order="C")
    bits = lengths << 3
    for index, word in enumerate(words):
        spare = 64 * (count - index) - bits
        # Where numpy shifts by 64 bits or more, it gives zero.
        shift = (np.maximum(spare, 0) if count > 1 else spare).view(np.uint64)
        word >>= shift
        word <<= shift
    return words


def _tails(data: Bytes, ends: NDArray[Any], size: int) -> NDArray[np.void]:
    """The `size` bytes before each of these ascending positions, with zeros for those before the data."""
    early = int(ends.searchsorted(size))
    tails: NDArray[np.void] = buffers.windows(data, f"V{size}")[ends[early:] - size]
    if not early:
        return tails
    head = np.concatenate([np.zeros(size, np.uint8), data[:size]])
    return np.concatenate([buffers.windows(head, f"V{size}")[ends[:early]], tails])
