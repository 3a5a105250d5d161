"""Parsing a block with pyarrow's faster parser, wherever it is sure to agree with `split_rows`.

pyarrow ends a row at any CR, drops a byte-order mark from every block, reads escapes its own way, and
forgives text after a closing quote and a quote that is never closed. Blocks that hold such things, or a
malformed row, are declined. So are very long ones, which `Scan` takes in less memory.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ybload.arrow.buffers import Bytes, binary, offsets_of, only, split, valid_of
from ybload.convert.result import Mask
from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.values import empty_as_null, without_escapes
from ybload.formats.lines import bits
from ybload.formats.lines.blocks import Block
from ybload.formats.lines.positions import CR, LF, LONG_BYTES, NOWHERE, Positions, find, holds, outside, view
from ybload.formats.reader import Batch

_STAND_IN = b"\x1f"
"""Takes the place of a delimiter of several bytes."""
_POOL = pa.mimalloc_memory_pool() if "mimalloc" in pa.supported_memory_backends() else None
"""pyarrow reserves a whole block for each column, and then shrinks it. That scatters the columns over
malloc's heap, which costs lineitem up to 100 MB."""


def supports(layout: Layout) -> bool:
    return (
        layout.linesep in (b"", b"\n", b"\r\n")
        and not re.search(b"[\0\r\n]", layout.delimiter)
        and _STAND_IN not in layout.quote + layout.escape + b"".join(layout.nullmarkers)
        and not any(text and (layout.spare or text[:1] == layout.quote) for text in layout.nullmarkers)
        and not (layout.trim or layout.not_null or layout.emptymarker or layout.quoted_empty_is_null)
    )


def parse(text: Block, layout: Layout, lines: range, fields: Sequence[int]) -> Batch | None:
    """The rows of a block in a supported layout, or None if the block is declined."""
    if len(text) > LONG_BYTES or _is_declined(text, layout):
        return None
    escaped = layout.escapes_anywhere and layout.escape in text
    delimiter = layout.delimiter
    if len(delimiter) > 1:
        delimiter = _STAND_IN
        whole = binary(np.array([0, len(text)]), text)
        text = pc.replace_substring(whole, layout.delimiter, _STAND_IN)[0].as_py()
    # With no line end after it, pyarrow takes a last empty field to be quoted if the one before is.
    ended = text if text.endswith(b"\n") else text + b"\n"
    quoted = bool(layout.quote) and layout.quote in text
    if quoted and not _quotes_are_paired(ended, layout, delimiter):
        return None
    names = [str(field) for field in range(layout.width + layout.spare)]
    wanted = [names[field] for field in fields] + names[layout.width :] or names[:1]
    try:
        table = csv.read_csv(
            pa.BufferReader(ended),
            # One block, as pyarrow loses a byte of a quoted CRLF that two of its own blocks share.
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(ended) + 1),
            csv.ParseOptions(
                delimiter=delimiter.decode(),
                quote_char=layout.quote.decode() if quoted else False,
                newlines_in_values=True,
                ignore_empty_lines=len(names) > 1,
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(wanted, pa.string()),
                include_columns=wanted,
                null_values=layout.null_texts,
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
            memory_pool=_POOL,
        )
    except pa.ArrowInvalid:
        return None
    columns = [array.chunk(0) if array.num_chunks == 1 else array.combine_chunks() for array in table.columns]
    if layout.spare and any(offsets_of(column)[-1] for column in columns[len(fields) :]):
        return None
    columns = columns[: len(fields)]
    if quoted and delimiter != layout.delimiter:
        columns = [_with_delimiters(column, layout.delimiter) for column in columns]
    if escaped:
        columns = [_unescaped(column, layout) for column in columns]
    if quoted and layout.never_empty:
        columns = [
            empty_as_null(column, field, layout) for column, field in zip(columns, fields, strict=True)
        ]
    numbers = np.arange(lines.start, lines.stop)
    if len(table) != len(lines):
        quotes = find(view(text), layout.quote) if quoted else NOWHERE
        numbers = numbers[_starts_row(text, quotes, len(names) > 1)[: len(lines)]]
    return Batch(columns, numbers) if len(numbers) == len(table) else None


def may_hold_padding(text: Block, layout: Layout, batch: Batch) -> bool:
    """Whether a parsed block may have a row of only delimiters. A column with no NULL rules it out."""
    if b"" in layout.null_texts and not all(column.null_count for column in batch.columns):
        return False
    bare = layout.delimiter * (layout.width + layout.spare - 1)
    return text.startswith(bare) or b"\n" + bare in text


def _with_delimiters(column: pa.Array, delimiter: bytes) -> pa.Array:
    if not (split(column)[1] == _STAND_IN[0]).any():
        return column
    return pc.replace_substring(column.view(pa.binary()), _STAND_IN, delimiter).view(pa.string())


def _unescaped(column: pa.Array, layout: Layout) -> pa.Array:
    values = column.view(pa.binary())
    plain = without_escapes(values, layout)
    return column if plain is values else only(plain, valid_of(column)).view(pa.string())


def _is_declined(text: Block, layout: Layout) -> bool:
    data = view(text)
    if layout.escape and not layout.doubles_quotes and layout.escape in text:
        after = data.take(find(data, layout.escape) + 1, mode="clip")
        if layout.quote or _among(after, layout.delimiter[:1] + b"\r\n.").any():
            return True
    if b"\r" in text or layout.linesep == b"\r\n":
        returns, feeds = data == CR, data == LF
        pairs = np.count_nonzero(returns[:-1] & feeds[1:])
        if pairs != np.count_nonzero(returns) or layout.linesep == b"\n":
            return True
        if layout.linesep and pairs != np.count_nonzero(feeds):
            return True
    return (
        text.startswith(BOM_UTF8)
        or b"\0" in text
        or (len(layout.delimiter) > 1 and _STAND_IN in text)
        or (layout.comments and b"#" in text and (text.startswith(b"#") or len(find(data, b"\n#")) > 0))
    )


def _quotes_are_paired(text: Block, layout: Layout, delimiter: bytes) -> bool:
    """Whether the quotes open and close fields by turns. A doubled one counts as closing and opening."""
    quotes, borders = bits.of_bytes(view(text), layout.quote, delimiter + b"\n" + b"\r" * (b"\r" in text))
    if layout.doubles_quotes:
        borders |= quotes
    inside = bits.odd_so_far(quotes)
    stray = (quotes & inside & bits.after(~borders)) | (bits.after(quotes & ~inside) & ~borders)
    never_closed = inside[-1] >> 63
    return not (never_closed or stray.any())


def _among(data: Bytes, wanted: bytes) -> Mask:
    return np.isin(data, view(wanted), kind="sort")  # For a few bytes, this compares and does not sort.


def _starts_row(text: Block, quotes: Positions, skip_blank: bool) -> Mask:
    data = view(text)
    starts = np.append(0, find(data, b"\n") + 1)
    found = outside(starts - 1, quotes[::2], quotes[1::2])
    if skip_blank:
        found &= ~(holds(data, starts, b"\n") | holds(data, starts, b"\r\n"))
    return found
