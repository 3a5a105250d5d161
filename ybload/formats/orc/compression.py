"""Decompressing an ORC file's footer and row indexes, which pyarrow reads but does not hand out."""

import zlib
from itertools import islice

import pyarrow as pa

from ybload.formats.columnar.files import FileError
from ybload.formats.columnar.varint import read_varint

# CompressionKind of orc_proto.proto.
_NONE, _ZLIB, _SNAPPY, _LZO, _LZ4, _ZSTD = range(6)
_LZO_END = 1 << 14
"""A far match at just this distance ends the data."""


def decompressed(stored: bytes, codec: int) -> bytes:
    """Decompress a stream. It is a series of blocks, each after 3 bytes with its length and a flag."""
    if codec == _NONE:
        return stored
    blocks, at = [], 0
    while at < len(stored):
        length, uncompressed = divmod(int.from_bytes(stored[at : at + 3], "little"), 2)
        block, at = stored[at + 3 : at + 3 + length], at + 3 + length
        try:
            blocks.append(block if uncompressed else _decompressed_block(block, codec))
        except (zlib.error, IndexError, StopIteration):
            raise FileError("it is damaged: its metadata cannot be decompressed") from None
    return b"".join(blocks)


def _decompressed_block(block: bytes, codec: int) -> bytes:
    if codec == _ZLIB:
        return zlib.decompress(block, -zlib.MAX_WBITS)
    if codec == _ZSTD:
        return bytes(pa.CompressedInputStream(pa.BufferReader(block), "zstd").read())
    if codec == _SNAPPY:
        return bytes(pa.decompress(block, read_varint(block, 0)[0] % 2**32, "snappy"))
    if codec == _LZ4:
        return bytes(pa.decompress(block, _lz4_size(block), "lz4_raw"))
    if codec == _LZO:
        return _from_lzo(block)
    raise FileError(f"its compression, number {codec}, is not supported")


def _lz4_size(block: bytes) -> int:
    """pyarrow must be told a block's size, which only the lengths of its literals and matches tell."""

    def length(first: int, at: int) -> tuple[int, int]:
        more = 255 if first == 15 else 0
        while more == 255:
            more = block[at]
            first, at = first + more, at + 1
        return first, at

    size = at = 0
    while True:
        token = block[at]
        literals, at = length(token >> 4, at + 1)
        if at + literals >= len(block):
            return size + literals
        matched, at = length(token & 15, at + literals + 2)
        size += literals + matched + 4


def _from_lzo(block: bytes) -> bytes:
    """Decode LZO1X, which pyarrow does not offer as a codec.

    An instruction copies a match from the output, and then up to 3 literals. What one under 16 means depends
    on the number of literals before it: after none, it is a longer run of literals.
    """
    rest, out = iter(block), bytearray()

    def length(bits: int, most: int) -> int:
        """Bits that are all zero mean that the following bytes hold the length."""
        if bits:
            return bits
        while not (byte := next(rest)):
            most += 255
        return most + byte

    literals = next(rest) - 17 if block[0] > 17 else 0
    while True:
        out.extend(islice(rest, literals))
        code = next(rest)
        if code < 16 and not literals:
            literals = length(code, 15) + 3
            continue
        if code < 16:
            size, nearest = (2, 1) if literals < 4 else (3, 2049)
            distance = nearest + (code >> 2) + (next(rest) << 2)
        elif code >= 64:
            size, distance = (code >> 5) + 1, 1 + (code >> 2 & 7) + (next(rest) << 3)
        else:
            far = code < 32
            size = 2 + (length(code & 7, 7) if far else length(code & 31, 31))
            nearest = _LZO_END + ((code & 8) << 11) if far else 1
            code = next(rest) | next(rest) << 8
            distance = nearest + (code >> 2)
            if far and distance == _LZO_END:
                return bytes(out)
        for _ in range(size):
            out.append(out[-distance])
        literals = code & 3
