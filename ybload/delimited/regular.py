"""The quick way through a block: pyarrow's parser, wherever it is sure to agree with `split_rows`.

pyarrow takes only one-byte delimiters, ends a row at any CR, drops a byte-order mark from every block, and
forgives text after a closing quote and a quote that is never closed. Blocks that hold such things, or a
malformed row, are declined.
"""

from codecs import BOM_UTF8
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyarrow import csv

from ybload.convert.result import Mask
from ybload.delimited.layout import Layout
from ybload.delimited.positions import CR, LF, NOWHERE, Positions, find, holds, outside, view
from ybload.encode.buffers import offsets_of
from ybload.reader import Batch


def suits(layout: Layout) -> bool:
    return (
        len(layout.delimiter) == 1
        and layout.delimiter != b"\0"
        and layout.linesep in (b"", b"\n", b"\r\n")
        and not (layout.spare and layout.nullmarker)
        and not (layout.trim or layout.not_null or layout.emptymarker or layout.quoted_empty_is_null)
    )


def parse_regular(
    text: bytes, layout: Layout, lines: range, fields: Sequence[int], header: bytes = b""
) -> Batch | None:
    """The rows of a block that holds these lines, if it is regular. The layout must suit."""
    quotes = _regular_quotes(text, layout)
    if quotes is None or _irregular(text, layout) or (header and header in text):
        return None
    # With no line end after it, pyarrow takes a last empty field to be quoted if the one before is.
    ended = text if text.endswith(b"\n") else text + b"\n"
    names = [str(field) for field in range(layout.width + layout.spare)]
    wanted = [names[field] for field in fields] + names[layout.width :] or names[:1]
    try:
        table = csv.read_csv(
            pa.BufferReader(ended),
            # One block, as pyarrow loses a byte of a quoted CRLF that two of its own blocks share.
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(ended) + 1),
            csv.ParseOptions(
                delimiter=layout.delimiter.decode(),
                quote_char=layout.quote.decode() if len(quotes) else False,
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
        )
    except pa.ArrowInvalid:
        return None
    columns = [each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for each in table.columns]
    if layout.spare and any(offsets_of(each)[-1] for each in columns[len(fields) :]):
        return None
    numbers = np.arange(lines.start, lines.stop)
    if len(table) != len(lines):
        numbers = numbers[_starts_row(text, quotes, len(names) > 1)[: len(lines)]]
    return Batch(columns[: len(fields)], numbers) if len(numbers) == len(table) else None


def _irregular(text: bytes, layout: Layout) -> bool:
    data = view(text)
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
        or (bool(layout.escape) and not layout.doubles_quotes and layout.escape in text)
        or (layout.comments and b"#" in text and (text.startswith(b"#") or len(find(data, b"\n#")) > 0))
    )


def _regular_quotes(text: bytes, layout: Layout) -> Positions | None:
    """The quotes, if they open and close fields by turns. A doubled one counts as closing and opening."""
    if not layout.quote or layout.quote not in text:
        return NOWHERE
    data = view(text)
    quotes = find(data, layout.quote)
    borders = np.zeros(256, bool)
    borders[view(layout.delimiter + b"\r\n" + layout.quote * layout.doubles_quotes)] = True
    opens, closes = quotes[::2], quotes[1::2]
    if len(opens) != len(closes):
        return None
    before, after = opens[int(opens[0] == 0) :] - 1, closes[: len(closes) - (closes[-1] == len(text) - 1)] + 1
    return quotes if borders.take(data.take(before)).all() and borders.take(data.take(after)).all() else None


def _starts_row(text: bytes, quotes: Positions, skip_blank: bool) -> Mask:
    data = view(text)
    starts = np.append(0, find(data, b"\n") + 1)
    found = outside(starts - 1, quotes[::2], quotes[1::2])
    if skip_blank:
        found &= ~(holds(data, starts, b"\n") | holds(data, starts, b"\r\n"))
    return found
