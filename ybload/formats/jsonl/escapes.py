"""The backslash escapes of JSON strings: checking them in a block of text, and decoding them in values."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ybload.arrow.buffers import Bytes, binary, offsets_for, split
from ybload.convert.result import Mask
from ybload.formats.lines.blocks import Block
from ybload.formats.lines.positions import NOWHERE, Positions, find, unescaped, view

QUOTE = ord('"')

_MEANING = np.zeros(256, np.uint8)
_MEANING[list(b'"\\/bfnrtu')] = list(b'"\\/\b\f\n\r\tu')
_NOT_HEX = 1 << 16
_HEX = np.full(256, _NOT_HEX, np.int32)
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
_UTF8_LEADS = np.array([0, 0, 0xC0, 0xE0, 0xF0], np.int32)
_UNIT_BYTES = len(r"\u0000")


class Escapes:
    """A block of text, with what its escapes change about reading it."""

    def __init__(self, text: Block) -> None:
        self.data = data = view(text)
        """The text, with the escape of U+FFFD in place of each lone surrogate."""
        self.masked = data
        """The text without its escaped quotes, so that each quote that is left opens or closes a string."""
        self.invalid = self.lone = NOWHERE
        """Where the unknown escapes start, and the surrogates that lack their other half."""
        self.any = b"\\" in text
        if not self.any:
            return
        starts = _starts(data)
        letters = data.take(starts + 1, mode="clip")
        units = starts[letters == ord("u")]
        codes = _codes(data, units)
        self.invalid = np.concatenate([starts[_MEANING[letters] == 0], units[codes >= _NOT_HEX]])
        pairs = _pairs(units, codes)
        self.lone = units[(codes >> 11 == 0xD800 >> 11) & ~pairs & ~np.roll(pairs, 1)]
        if len(self.lone):
            self.data = data.copy()
            self.data[self.lone[:, None] + np.arange(2, _UNIT_BYTES)] = list(b"fffd")
        if len(quotes := starts[letters == QUOTE]):
            self.masked = data.copy()
            self.masked[quotes + 1] = ord("_")


def decoded(texts: pa.Array) -> pa.Array:
    """The contents of JSON strings as UTF-8. Their escapes must be valid, with no lone surrogate."""
    offsets, data = split(texts)
    if not len(starts := _starts(data)):
        return texts
    letters, plain, kept = data[starts + 1], data.copy(), np.ones(len(data), np.bool_)
    plain[starts], kept[starts + 1] = _MEANING[letters], False
    dropped = np.ones(len(starts), np.int64)
    if len(units := starts[letters == ord("u")]):
        codes = _codes(data, units)
        firsts = np.flatnonzero(_pairs(units, codes))
        codes[firsts] = 0x10000 + ((codes[firsts] & 0x3FF) << 10 | codes[firsts + 1] & 0x3FF)
        sizes = np.searchsorted([0, 0x80, 0x800, 0x10000], codes, "right")
        sizes[firsts + 1] = 0
        for index in range(_UNIT_BYTES):
            kept[units + index] = index < sizes
        for index in range(sizes.max()):
            bits = codes >> 6 * np.maximum(sizes - 1 - index, 0)
            plain[units + index] = 0x80 | bits & 0x3F if index else _UTF8_LEADS[sizes] | bits
        dropped[letters == ord("u")] = _UNIT_BYTES - sizes
    return binary(offsets - offsets_for(dropped)[starts.searchsorted(offsets)], plain[kept])


def _starts(data: Bytes) -> Positions:
    backslashes = find(data, b"\\")
    return unescaped(backslashes) if len(backslashes) else backslashes


def _codes(data: Bytes, units: Positions) -> NDArray[np.int32]:
    """The UTF-16 unit of each escape, or at least `_NOT_HEX` if it lacks its four digits."""
    codes = np.zeros(len(units), np.int32)
    for index in range(2, _UNIT_BYTES):
        codes = codes << 4 | _HEX[data.take(units + index, mode="clip")]
    return codes


def _pairs(units: Positions, codes: NDArray[np.int32]) -> Mask:
    """Which escapes are the first half of a surrogate pair, with the second half right after them."""
    firsts: Mask = codes >> 10 == 0xD800 >> 10
    firsts[:-1] &= (codes[1:] >> 10 == 0xDC00 >> 10) & (np.diff(units) == _UNIT_BYTES)
    firsts[-1:] = False
    return firsts
