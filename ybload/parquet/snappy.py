"""Decompressing a Snappy page a piece at a time, which no library offers for the raw format.

A page is its length and then elements, each a literal or a copy of earlier output. Any run of whole elements
is a valid page too, once the output that its copies reach back to is put before it as one more literal.
"""

from collections.abc import Iterator

import pyarrow as pa

from ybload.formats.columnar.varint import read_varint

_PIECE_BYTES = 256 << 10
"""Stored bytes, which grow 22 times at most."""
_WINDOW_BYTES = 1 << 16
"""How far back a copy with an offset of two bytes reaches. The usual writers make no longer ones."""
_LITERAL_OF_FOUR = b"\xfc"
"""The tag of a literal whose length, less one, is in the next four bytes."""


class FarCopy(Exception):
    """A page copies from further back than the window, and must be decompressed whole."""


def _element(tag: int) -> tuple[int, int]:
    """An element's stored and decoded bytes. A literal whose length follows its tag has none."""
    kind, length = tag & 3, (tag >> 2) + 1
    if kind == 0:
        return (1 + length, length) if length <= 60 else (0, 0)
    return (2, 4 + (tag >> 2 & 7)) if kind == 1 else (2 * kind - 1, length)


_STORED, _DECODED = zip(*map(_element, range(256)), strict=True)


def decompressed(file: pa.NativeFile, start: int, stop: int) -> Iterator[bytes]:
    """The content of the page between these offsets. Raises FarCopy, also if the page is damaged."""
    at, window = start + read_varint(file.read_at(5, start), 0)[1], b""
    while at < stop:
        data = file.read_at(_PIECE_BYTES + 4, at)
        stored, size = _whole_elements(data, min(len(data), _PIECE_BYTES, stop - at))
        if not 0 < stored <= stop - at:
            raise FarCopy
        elements = data[:stored] + file.read_at(max(stored - len(data), 0), at + len(data))
        before = _LITERAL_OF_FOUR + (len(window) - 1).to_bytes(4, "little") + window if window else b""
        size += len(window)
        # The length is a varint, which may have more bytes than it needs.
        length = bytes(size >> shift & 0x7F | 0x80 * (shift < 28) for shift in range(0, 35, 7))
        try:
            piece = pa.decompress(length + before + elements, size, "snappy", asbytes=True)
        except OSError:
            raise FarCopy from None
        yield piece[len(window) :]
        at, window = at + stored, piece[-_WINDOW_BYTES:]


def _whole_elements(data: bytes, limit: int) -> tuple[int, int]:
    """The stored and decoded bytes of the elements that start before `limit`."""
    at = size = 0
    while at < limit:
        if stored := _STORED[tag := data[at]]:
            at += stored
            size += _DECODED[tag]
        else:
            head = (tag >> 2) - 58
            length = int.from_bytes(data[at + 1 : at + head], "little") + 1
            at += head + length
            size += length
    return at, size
