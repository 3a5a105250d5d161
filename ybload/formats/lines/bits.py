"""Masks over a block of text with a bit for each byte, so that one operation covers 64 bytes."""

import numpy as np
from numpy.typing import NDArray

from ybload.arrow.buffers import Bytes
from ybload.convert.result import Mask
from ybload.formats.lines.positions import COMPARE_BYTES, Positions

Bits = NDArray[np.uint64]
"""A bit for each byte of a block, lowest bit first. There is always a bit past the last byte."""


def packed(marked: Mask) -> Bits:
    words = np.zeros(len(marked) // 64 + 1, "<u8")
    words.view(np.uint8)[: -(-len(marked) // 8)] = np.packbits(marked, bitorder="little")
    return words


def unpacked(bits: Bits, count: int) -> Mask:
    return np.unpackbits(bits.view(np.uint8), count=count, bitorder="little").view(np.bool_)


def at(bits: Bits, positions: Positions) -> Mask:
    """Whether the bytes at these positions are marked."""
    found: Mask = bits.view(np.uint8).take(positions >> 3) >> (positions & 7).astype(np.uint8) & 1 != 0
    return found


def of_bytes(data: Bytes, *groups: bytes) -> list[Bits]:
    """For each group, which of the bytes are among its own. The data is read from memory only once."""
    masks = [np.zeros(len(data) // 64 + 1, "<u8") for _ in groups]
    for start in range(0, len(data), COMPARE_BYTES):
        part = data[start : start + COMPARE_BYTES]
        for mask, group in zip(masks, groups, strict=True):
            found = part == group[0]
            for byte in group[1:]:
                found |= part == byte
            eights = np.packbits(found, bitorder="little")
            mask.view(np.uint8)[start // 8 : start // 8 + len(eights)] = eights
    return masks


def after(bits: Bits) -> Bits:
    """The bytes that come right after a marked one."""
    moved: Bits = bits << np.uint64(1)
    moved[1:] |= bits[:-1] >> 63
    return moved


def odd_so_far(bits: Bits) -> Bits:
    """A running XOR: a byte is marked if the number of marks up to and including it is odd."""
    words: Bits = bits ^ (bits << np.uint64(1))
    for shift in (2, 4, 8, 16, 32):
        words ^= words << shift
    words[1:] ^= -np.bitwise_xor.accumulate(words[:-1] >> 63)
    return words


def positions(bits: Bits) -> Positions:
    """Where the marked bytes are. This is twice as fast as `np.flatnonzero` if no eight have two marks."""
    eights = bits.view(np.uint8)
    places = np.flatnonzero(eights != 0)
    found = eights.take(places)
    below = found - np.uint8(1)
    if (found & below).any():
        return np.flatnonzero(unpacked(bits, 64 * len(bits)))
    places <<= 3
    places += np.bitwise_count(below)
    return places
