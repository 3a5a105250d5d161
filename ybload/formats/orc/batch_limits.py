"""How many of a stripe's rows can be decoded at once, wherever the long values lie.

pyarrow reads a stripe in batches of one length. The row index tells the bytes of each group of rows, usually
10,000, so the length is chosen for the densest group.
"""

from collections.abc import Sequence

import pyarrow as pa

from ybload.formats.columnar.batches import rows_per_batch
from ybload.formats.orc.compression import decompressed
from ybload.formats.orc.protobuf import last, message, messages
from ybload.formats.orc.tail import Stripe, Tail, column_size

# Field numbers and constants of orc_proto.proto.
_STREAMS, _KIND, _COLUMN, _LENGTH = 1, 1, 2, 3
_ROW_INDEX = 6
_ENTRIES, _STATISTICS = 1, 2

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
    if not stripe.index_length:
        return {}
    footer = file.read_at(stripe.footer_length, stripe.stop - stripe.footer_length)
    stored = file.read_at(stripe.index_length, stripe.start)
    indexes, at = {}, 0
    for stream in messages(message(decompressed(footer, tail.codec)), _STREAMS):
        if at >= len(stored):
            break
        column, length = last(stream, _COLUMN, 0), last(stream, _LENGTH, 0)
        if last(stream, _KIND, 0) == _ROW_INDEX and column in columns:
            entries = messages(message(decompressed(stored[at : at + length], tail.codec)), _ENTRIES)
            indexes[column] = [column_size(message(last(entry, _STATISTICS, b""))) for entry in entries]
        at += length
    return indexes
