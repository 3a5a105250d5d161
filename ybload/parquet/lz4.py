"""Decompressing an LZ4 page a piece at a time, which no library offers for the block format.

A page is a run of sequences, each a literal and then a copy of earlier output. The last has no copy. One
sequence may be as long as the page, so the page cannot be cut between them as a Snappy page can.
"""

from collections.abc import Callable, Generator, Iterator
from typing import IO

from ybload.formats.columnar.files import FileError
from ybload.parquet.pages import BAD_PAGE

_PIECE_BYTES = 1 << 20
_WINDOW_BYTES = 1 << 16
"""How far back a copy can reach."""
_SHORTEST_COPY = 4


def decompressed(page: IO[bytes]) -> Generator[bytes, None, None]:
    read, output, full = page.read, bytearray(), _WINDOW_BYTES + _PIECE_BYTES
    while token := read(1):
        length, copied = token[0] >> 4, token[0] & 15
        if length == 15:
            length += _further_length(read)
            while length > _PIECE_BYTES:
                output += read(_PIECE_BYTES)
                length -= _PIECE_BYTES
                yield from _take(output)
        if length:
            output += read(length)
        if len(distance := read(2)) < 2:
            break
        back = distance[0] | distance[1] << 8
        copied += _SHORTEST_COPY + (_further_length(read) if copied == 15 else 0)
        if not 0 < back <= len(output):
            raise FileError(BAD_PAGE)
        if copied < back:
            output += output[-back : copied - back]
        else:
            for left in range(copied, 0, -_PIECE_BYTES):
                length = min(left, _PIECE_BYTES)
                output += (output[-back:] * (length // back + 1))[:length]
                if len(output) > full:
                    yield from _take(output)
        if len(output) > full:
            yield from _take(output)
    yield bytes(output)


def _further_length(read: Callable[[int], bytes]) -> int:
    length = 0
    while (byte := read(1)) == b"\xff":
        length += 255
    if not byte:
        raise FileError(BAD_PAGE)
    return length + byte[0]


def _take(output: bytearray) -> Iterator[bytes]:
    """Remove and yield the output that no copy can reach."""
    if piece := bytes(output[:-_WINDOW_BYTES]):
        del output[:-_WINDOW_BYTES]
        yield piece
