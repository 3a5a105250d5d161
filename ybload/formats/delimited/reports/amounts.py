"""The amounts of a report's rows as numbers, whichever marks and currency they are written with."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ybload.arrow.buffers import lengths_of, split
from ybload.convert.digits import cast_rows
from ybload.convert.result import Mask
from ybload.convert.text.columns import matches
from ybload.formats.delimited import fast_path
from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.reports.lines import AMOUNT, DOTTED_DATE
from ybload.formats.delimited.reports.suspects import ROUNDING
from ybload.formats.delimited.scan import Scan
from ybload.formats.delimited.split import Rows, split_rows
from ybload.formats.lines.blocks import Block
from ybload.formats.reader import Batch

Floats = NDArray[np.float64]
_LARGEST = 1e15
"""Above this, a float cannot tell whether a sum is exact."""


def batches_of(blocks: Iterable[tuple[Block, range]], layout: Layout) -> Iterator[Batch]:
    """All the fields of the sound rows. What is wrong with other lines is for the load itself to report."""
    layout, fields = replace(layout, header=b""), range(layout.width)
    for block, lines in blocks:
        batch = fast_path.parse(block, layout, lines, fields) if fast_path.supports(layout) else None
        if not batch:
            if (scan := Scan(block, layout)).runaway_quote() is not None:
                return
            batch = split_rows(Rows(scan), lines.start, fields)
        if len(batch.numbers):
            yield batch


def is_filled(column: pa.Array) -> Mask:
    return lengths_of(column) > 0


def amounts_of(column: pa.Array) -> Floats:
    """Each value as read with a decimal point, and with a decimal comma. Zero where that makes no amount."""
    offsets, data = split(column)
    readings = np.zeros((len(column), 2))
    if not len(data):
        return readings
    if not (data.take(offsets[1:] - 4, mode="clip") == ord(".")).any():
        with suppress(pa.ArrowInvalid):
            plain = cast_rows(column, filled := is_filled(column), np.float64)
            return readings + np.where(filled & (abs(plain) < _LARGEST), plain, 0)[:, None]
    text = column.view(pa.binary())
    if not (found := matches(text, AMOUNT.decode())).any():
        return readings
    found &= ~matches(text, DOTTED_DATE.decode())
    for reading, mark in enumerate(".,"):
        digits = pc.replace_substring(pc.replace_substring_regex(text, rf"[^\d{mark}]", ""), mark, ".")
        valid = found & matches(digits, r"^(?:\d{1,15}(?:\.\d*)?|\.\d+)$")
        readings[:, reading] = np.where(valid, cast_rows(digits, valid, np.float64), 0)
    return np.where(matches(text, r"[-(]")[:, None], -readings, readings)


def last_place(amounts: Floats) -> Floats:
    """How far rounding may have moved each amount: by its last decimal place, if it has one."""
    places = sum(np.round(amounts, place) != amounts for place in range(6))
    return np.where(places, 10.0**-places, 1e-9)


def sums_up(row: Sequence[pa.Array], batches: Iterable[Batch], line: int) -> bool:
    """Whether the row named Total on this line has rough sums, a count, averages or a gap of its own."""
    filled = [index for index, value in enumerate(row) if is_filled(value)[0]]
    label, gaps = filled[0], set(range(len(row))) - set(filled)
    fields = [index for index in filled if matches(row[index], r"^[^:]*\d[^:]*$")[0]]
    if not fields:
        return True
    own = np.array([amounts_of(row[index])[0] for index in fields])
    count, has_words, varies, whole = 0, False, False, np.zeros_like(own)
    for batch in batches:
        columns = [column[: batch.numbers.searchsorted(line)] for column in batch.columns]
        kept = np.any([is_filled(column) for column in columns], axis=0)
        count += int(kept.sum())
        has_words = has_words or bool(matches(columns[label], r"[A-Za-z]").any())
        gaps = {index for index in gaps if is_filled(columns[index])[kept].all()}
        amounts = np.array([amounts_of(columns[index])[kept] for index in fields])
        varies = varies or bool((amounts != own[:, None]).any())
        whole += amounts.sum(axis=1)
    if varies and np.isclose(own, whole / count, rtol=0, atol=last_place(own)).any(axis=1).all():
        return True
    summed = np.isclose(own, whole, rtol=ROUNDING) & (own != 0)
    return bool(
        gaps or not has_words or summed.any() or (own == count).any() or not (own.any() or whole.any())
    )
