"""How many of a stripe's rows can be decoded at once, wherever the long values lie.

pyarrow reads a stripe in batches of one length. The row index tells the bytes of each group of rows, usually
10,000, so the length is chosen for the densest group.
"""

import zlib
from collections.abc import Sequence

import pyarrow as pa

from ybload.formats.columnar.batches import rows_per_batch
from ybload.formats.columnar.files import FileError
from ybload.formats.columnar.varint import read_varint
from ybload.formats.orc.protobuf import last, message, messages
from ybload.formats.orc.tail import Stripe, Tail, column_size

# Field numbers and constants of orc_proto.proto.
_STREAMS, _KIND, _COLUMN, _LENGTH = 1, 1, 2, 3
_ROW_INDEX = 6
_ENTRIES, _STATISTICS = 1, 2
_NONE, _ZLIB, _SNAPPY, _LZ4, _ZSTD = 0, 1, 2, 4, 5

SAFE_BYTES = 32 << 20
"""The most of one field that a batch may hold."""
_DENSE_ROWS = 8
"""The batch length where one group of rows is over SAFE_BYTES, since a few of its rows may hold it all."""
_UNINDEXED_ROWS = 128


def safe_rows(file: pa.NativeFile, tail: Tail, stripe: Stripe, fields: Sequence[int]) -> int:
    """The longest safe batch of a stripe, for these fields of strings or nested values."""
    indexes = _row_indexes(file, tail, stripe, {column for field in fields for column in tail.columns[field]})
    groups = -(-stripe.rows // tail.stride) if tail.stride else 0
    if not indexes or any(len(sizes) != groups for sizes in indexes.values()):
        return _UNINDEXED_ROWS
    rows = stripe.rows
    for field in fields:
        columns = [indexes[column] for column in tail.columns[field] if column in indexes]
        sizes = list(map(sum, zip(*columns, strict=True)))
        densest = max(sizes, default=0)
        if densest > SAFE_BYTES:
            group_rows = min(tail.stride, stripe.rows - sizes.index(densest) * tail.stride)
            rows = min(rows, _DENSE_ROWS, rows_per_batch(group_rows, densest))
        elif sum(sizes) > SAFE_BYTES:
            rows = min(rows, tail.stride * (SAFE_BYTES // densest))
    return rows


def _row_indexes(file: pa.NativeFile, tail: Tail, stripe: Stripe, columns: set[int]) -> dict[int, list[int]]:
    """For each of these columns that has a row index, the decoded bytes of each group of rows."""
    if not stripe.index_length or tail.codec not in (_NONE, _ZLIB, _SNAPPY, _LZ4, _ZSTD):
        return {}
    footer = file.read_at(stripe.footer_length, stripe.stop - stripe.footer_length)
    stored = file.read_at(stripe.index_length, stripe.start)
    indexes, at = {}, 0
    for stream in messages(message(_decompressed(footer, tail.codec)), _STREAMS):
        if at >= len(stored):
            break
        column, length = last(stream, _COLUMN, 0), last(stream, _LENGTH, 0)
        if last(stream, _KIND, 0) == _ROW_INDEX and column in columns:
            entries = messages(message(_decompressed(stored[at : at + length], tail.codec)), _ENTRIES)
            indexes[column] = [column_size(message(last(entry, _STATISTICS, b""))) for entry in entries]
        at += length
    return indexes


def _decompressed(stored: bytes, codec: int) -> bytes:
    """A stream is a series of blocks, each after 3 bytes with its length and whether it is compressed."""
    if codec == _NONE:
        return stored
    blocks, at = [], 0
    while at < len(stored):
        length, uncompressed = divmod(int.from_bytes(stored[at : at + 3], "little"), 2)
        block, at = stored[at + 3 : at + 3 + length], at + 3 + length
        try:
            blocks.append(block if uncompressed else _decompressed_block(block, codec))
        except (zlib.error, IndexError):
            raise FileError("it is damaged: a stripe's index cannot be decompressed") from None
    return b"".join(blocks)


def _decompressed_block(block: bytes, codec: int) -> bytes:
    if codec == _ZLIB:
        return zlib.decompress(block, -zlib.MAX_WBITS)
    if codec == _ZSTD:
        return bytes(pa.CompressedInputStream(pa.BufferReader(block), "zstd").read())
    if codec == _SNAPPY:
        return bytes(pa.decompress(block, read_varint(block, 0)[0] % 2**32, "snappy"))
    return bytes(pa.decompress(block, _lz4_size(block), "lz4_raw"))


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
