"""Turning the byte ranges of fields into values: quotes, escapes and NULL markers."""

import re

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import (
    Bytes,
    arrow_of,
    binary,
    lengths_of,
    offsets_for,
    only,
    replace_rows,
    split,
    valid_of,
)
from ybload.convert.result import Mask
from ybload.convert.text.from_bytes import texts_of
from ybload.formats.delimited.dialect import CONTROLS
from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.scan import Scan
from ybload.formats.lines.blocks import Block
from ybload.formats.lines.positions import Positions, equal_to, find, holds, slices, unescaped

_IN_NUMERIC_ESCAPES = b"x0123456789abcdefABCDEF"
_CONTROL_OF = np.frombuffer(bytes.maketrans(b"".join(CONTROLS), b"".join(CONTROLS.values())), np.uint8)


def values_at(
    scan: Scan, starts: Positions, ends: Positions, *, nullable: bool = True, present: Mask | None = None
) -> pa.Array:
    """The fields in these ascending ranges, as strings. Those that are not `present` are NULL."""
    layout = scan.layout
    if scan.blanks:
        starts = np.minimum(scan.blanks.forward(starts), ends)
        ends = np.maximum(scan.blanks.back(ends), starts)
    lengths = ends - starts
    quoted = np.zeros(len(starts), bool)
    if len(scan.opens):
        quoted = (scan.data.take(starts, mode="clip") == layout.quote[0]) & (lengths > 1)
    null = np.zeros(len(starts), bool) if present is None else ~present
    if nullable:
        for text in layout.null_texts:
            null[equal_to(scan.data, starts, lengths, text)] = True
        if layout.quoted_empty_is_null:
            null |= quoted & (lengths == 2)
    bounds = np.empty(2 * len(starts) + 1, np.int32)
    content: Block | Bytes = scan.text
    if layout.quotes_anywhere and len(scan.opens):
        content, dropped = scan.unquoted
        bounds[:-1:2], bounds[1::2] = starts - dropped.searchsorted(starts), ends - dropped.searchsorted(ends)
    else:
        bounds[:-1:2], bounds[1::2] = starts + quoted, ends - quoted
    bounds[-1] = len(content)
    empty = null.nonzero()[0]
    if layout.emptymarker:
        empty = np.append(empty, equal_to(scan.data, starts, lengths, layout.emptymarker))
    bounds[2 * empty + 1] = bounds[2 * empty]
    # Every other element of this array is a field, and the rest is what lies between.
    values = binary(bounds, content).take(arrow_of(np.arange(0, len(bounds) - 1, 2, dtype=np.int32)))
    if layout.escapes_anywhere and scan.masked is not scan.data:
        values = without_escapes(values, layout)
    elif layout.escape and content is scan.text and quoted.any():
        values = without_escapes(values, layout, quoted)
    return (only(values, ~null) if null.any() else values).view(pa.string())


def empty_as_null(column: pa.Array, field: int, layout: Layout) -> pa.Array:
    """Writers that quote every field have no other way to write NULL than `""`."""
    if field not in layout.never_empty:
        return column
    filled = lengths_of(column) > 0
    if len(column) - np.count_nonzero(filled) <= column.null_count and not layout.nullmarkers:
        return column
    valid = valid_of(column)
    return only(column, filled if valid is None else filled & valid)


def without_escapes(values: pa.Array, layout: Layout, quoted: Mask | None = None) -> pa.Array:
    """Binary values with their escapes read: only in the `quoted` ones, if those are given."""
    offsets, data = split(values)
    ranges = list(slices(data, layout.special_bytes + _IN_NUMERIC_ESCAPES * (layout.format == "text")))
    if len(ranges) == 1:
        return _read_escapes(values, layout, quoted)
    plain, lengths = bytearray(), np.zeros(len(values), np.int64)
    for start, stop in ranges:
        sliced = _read_escapes(binary(offsets.clip(start, stop) - start, data[start:stop]), layout, quoted)
        plain += split(sliced)[1].data
        lengths += lengths_of(sliced)
    return binary(offsets_for(lengths), plain)


def _read_escapes(values: pa.Array, layout: Layout, quoted: Mask | None) -> pa.Array:
    offsets, data = split(values)
    escapes = find(data, layout.escape)
    if not len(escapes):
        return values
    if quoted is not None:
        escapes = escapes[quoted[offsets.searchsorted(escapes, "right") - 1]]
    escapes = unescaped(escapes)
    escapes = escapes[escapes < len(data) - 1]
    rows = offsets.searchsorted(escapes, "right") - 1
    if layout.format == "text" and quoted is None:
        return _as_copy_reads(values, layout, escapes, rows)
    marks = [layout.quote] if quoted is not None else [layout.delimiter, layout.linesep or b"\n"]
    if quoted is None and not layout.linesep:
        marks.append(b"\r")
    effective = np.zeros(len(escapes), bool)
    for mark in (layout.escape, *marks):
        effective |= holds(data, escapes + 1, mark) & (escapes + len(mark) < offsets[rows + 1])
    return _without(offsets, data, escapes[effective])


def _as_copy_reads(values: pa.Array, layout: Layout, escapes: Positions, rows: Positions) -> pa.Array:
    offsets, data = split(values)
    escaped = data[escapes + 1]
    data = data.copy()
    data[escapes + 1] = _CONTROL_OF[escaped]
    result = _without(offsets, data, escapes)
    # COPY reads bytes that are written in octal or hexadecimal, but never writes them.
    numeric = (escaped == ord("x")) | ((escaped >= ord("0")) & (escaped <= ord("7")))
    if not numeric.any():
        return result
    rows = np.unique(rows[numeric])
    pattern = re.compile(re.escape(layout.escape) + rb"(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|(.))", re.DOTALL)
    redone = [pattern.sub(_byte_of, value) for value in values.take(arrow_of(rows)).to_pylist()]
    return replace_rows(result, rows, texts_of(*redone))


def _byte_of(found: re.Match[bytes]) -> bytes:
    octal, hexadecimal, other = found.groups()
    if other:
        return CONTROLS.get(other, other)
    return bytes([int(octal, 8) & 0xFF if octal else int(hexadecimal, 16)])


def _without(offsets: Positions, data: Bytes, positions: Positions) -> pa.Array:
    return binary(offsets - positions.searchsorted(offsets), np.delete(data, positions))
