"""Fetching a table in blocks of rows, a column at a time.

libpq hands over one COPY row for each call, and those calls cost Python a third of what the server spends.
So the server joins each column's values for some pages into one field, which also costs it less than
sending them one by one. A block is the `ctid` of each row, and then for each column its values and the
`ctid` of each NULL.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ybload.arrow.buffers import Bytes, offsets_for, windows
from ybload.errors import DatabaseError
from ybload.sql import literal, quote
from ybload.unloader.decode import PADDING_BYTES, Cells, Decoder, Packing, columns_of
from ybload.unloader.query import Part, Query

PAGES = 16
"""Pages in a block. It stays in the server's cache, and takes only 32 MB even if compressed 250 to 1."""
_MAX_COLUMNS = 800
"""Each column takes two of the 1,664 entries that a select list may have."""
_TID_BYTES = 6
_PAGE_BYTES = "pg_catalog.current_setting('block_size')::int"
# Any other plan would read the whole table for each block, or keep blocks that are never asked for again.
_PLAN = "SET LOCAL enable_seqscan = off; SET LOCAL enable_tidscan = on; SET LOCAL enable_memoize = off"

_AS_ONE_TEXT = Packing("", end=b"\x10")
"""Text that is joined before it is made binary spares the server a buffer for each value.

Text cannot hold NUL, so U+0010 ends each value instead, and a value might hold that too.
"""


class EndMarkInText(Exception):
    """A text value holds U+0010, so the values of its block cannot be told apart."""


def with_joined_text(decoder: Decoder) -> Decoder:
    """Give a text decoder the quicker packing, with which `columns_in` may raise EndMarkInText."""
    is_text = decoder.packing and decoder.packing.send in ("textsend", "varcharsend")
    return replace(decoder, packing=_AS_ONE_TEXT) if is_text else decoder


def can_fetch(query: Query, decoders: Sequence[Decoder]) -> bool:
    """Whether the rows can be fetched in blocks, rather than one by one."""
    return (
        query.has_compact_pages and len(decoders) <= _MAX_COLUMNS and all(each.packing for each in decoders)
    )


def copy_statement(query: Query, part: Part, decoders: Sequence[Decoder]) -> str:
    """Return a COPY that sends one row for each block of the part's pages."""
    results = [_joined("tidsend", "ctid")]
    for name, decoder in zip(query.names, decoders, strict=True):
        assert decoder.packing
        column = f"unloaded.{quote(name)}"
        # IS NULL would also be true of a row of NULLs.
        nulls = f"{_joined('tidsend', 'ctid')} FILTER (WHERE {column} IS NOT DISTINCT FROM NULL)"
        results += [_joined(decoder.packing.send, decoder.select.format(column), decoder.packing.end), nulls]
    # Measured after the statement has taken its snapshot, the table has every page with a visible row.
    size = f"pg_catalog.pg_relation_size({literal(query.table)}) / {_PAGE_BYTES}"
    stop = size if part.stop is None else part.stop
    after = f"start + {PAGES}" if part.stop is None else f"least(start + {PAGES}, {stop})"
    low, high = (f"pg_catalog.format('(%s,0)', {page})::pg_catalog.tid" for page in ("start", after))
    starts = f"SELECT pg_catalog.generate_series({part.start}::int8, {stop} - 1, {PAGES}) AS start"
    return (
        f"{_PLAN}; COPY (SELECT block.* FROM (SELECT {low} AS low, {high} AS high FROM ({starts}) starts "
        f"OFFSET 0) pages, LATERAL (SELECT {', '.join(results)} FROM ONLY {query.table} unloaded "
        "WHERE ctid >= pages.low AND ctid < pages.high) block) TO STDOUT (FORMAT binary)"
    )


def _joined(send: str, value: str, end: bytes = b"") -> str:
    """SQL that joins a block's values in their binary form, each followed by `end`."""
    if not send:
        mark = f"pg_catalog.chr({ord(end)})"
        return f"pg_catalog.textsend(pg_catalog.string_agg({value}, {mark}) || {mark})"
    mark = f"{literal(chr(92) + 'x' + end.hex())}::pg_catalog.bytea" if end else "NULL"
    return f"pg_catalog.string_agg(pg_catalog.{send}({value}), {mark})" + f" || {mark}" * bool(end)


def columns_in(data: bytearray, ends: list[int], decoders: Sequence[Decoder]) -> Iterator[Cells]:
    """Split a chunk of blocks into its columns."""
    fields = iter(list(columns_of(data, ends, 1 + 2 * len(decoders))))
    rows = _row_ids(next(fields))
    if (rows[1:] <= rows[:-1]).any():
        raise DatabaseError("The server did not read the table's pages in order, as PostgreSQL does")
    for decoder, values, nulls in zip(decoders, fields, fields, strict=True):
        assert decoder.packing
        joined = _padded(values)
        sizes = _sizes(joined[:-PADDING_BYTES], decoder.packing)
        absent = _row_ids(nulls) if nulls.lengths.max(initial=0) > 0 else rows[:0]
        if len(sizes) + len(absent) != len(rows):
            if decoder.packing == _AS_ONE_TEXT:
                raise EndMarkInText
            raise DatabaseError("The server sent a block whose columns differ in length")
        lengths = sizes - len(decoder.packing.end)
        if len(absent):
            valid = np.ones(len(rows), np.bool_)
            valid[np.searchsorted(rows, absent)] = False
            sizes, present = np.zeros(len(rows), np.int64), sizes
            sizes[valid] = present
            lengths = np.where(valid, sizes - len(decoder.packing.end), -1)
        yield Cells(
            joined, offsets_for(sizes)[:-1], lengths, adjacent=not (decoder.packing.end or len(absent))
        )


def _padded(blocks: Cells) -> Bytes:
    """One field of all the blocks, end to end."""
    ranges = zip(blocks.starts.tolist(), blocks.lengths.tolist(), strict=True)
    parts = [blocks.data[start : start + length] for start, length in ranges if length > 0]
    return np.concatenate([*parts, np.zeros(PADDING_BYTES, np.uint8)])


def _row_ids(blocks: Cells) -> NDArray[np.uint64]:
    joined = _padded(blocks)
    words = windows(joined, ">u8")[: len(joined) - PADDING_BYTES : _TID_BYTES]
    return np.asarray(words >> np.uint64(16), np.uint64)


def _sizes(joined: Bytes, packing: Packing) -> NDArray[np.int64]:
    """The bytes that each value takes, with its end mark."""
    if not packing.end:
        return np.full(len(joined) // packing.width, packing.width, np.int64)
    word = f"u{len(packing.end)}"
    marks = np.flatnonzero(joined.view(word) == np.frombuffer(packing.end, word)[0])
    return np.diff(marks, prepend=-1) * len(packing.end)
