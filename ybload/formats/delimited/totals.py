"""Whether a last row named Total sums up the rows above it, or is one of them, as the company is."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ybload.arrow.buffers import lengths_of
from ybload.convert.digits import cast_rows
from ybload.convert.text.columns import matches

_ROUNDING = 0.02
"""A report rounds each amount by itself, so its total may be off by this share."""


def sums_up(row: Sequence[pa.Array], batches: Iterable[Sequence[pa.Array]]) -> bool:
    """Whether the row has a sum or count of the rows above, or a label or a gap where they have none."""
    filled = [index for index, value in enumerate(row) if _is_filled(value)[0]]
    label, gaps = filled[0], set(range(len(row))) - set(filled)
    fields = [index for index in filled if matches(row[index], r"^[^:]*\d[^:]*$")[0]]
    if not fields:
        return True
    count, has_words = 0, False
    whole, since_subtotal = np.zeros((2, len(fields), 2))
    for columns in batches:
        count += len(columns[label])
        has_words = has_words or bool(matches(columns[label], r"[A-Za-z]").any())
        gaps = {index for index in gaps if _is_filled(columns[index]).all()}
        subtotals = matches(columns[label], "(?i)total")
        amounts = np.array([_amounts(columns[index]) for index in fields])
        whole += amounts[..., ~subtotals].sum(axis=-1)
        if subtotals.any():
            amounts = amounts[..., subtotals.nonzero()[0][-1] + 1 :]
            since_subtotal[:] = 0
        since_subtotal += amounts.sum(axis=-1)
    own = np.array([_amounts(row[index]) for index in fields])[..., 0]
    summed = np.isclose(own, [whole, since_subtotal], rtol=_ROUNDING) & (own != 0)
    return bool(
        gaps or not has_words or summed.any() or (own == count).any() or not (own.any() or whole.any())
    )


def _is_filled(column: pa.Array) -> NDArray[np.bool_]:
    return lengths_of(column) > 0


def _amounts(column: pa.Array) -> NDArray[np.float64]:
    """The values as read with a decimal point, and with a decimal comma. Zero where that makes no number."""
    text, readings = column.view(pa.binary()), []
    for mark in ".,":
        digits = pc.replace_substring(pc.replace_substring_regex(text, rf"[^\d{mark}]", ""), mark, ".")
        valid = matches(digits, r"^(?:\d{1,30}\.?\d*|\.\d+)$")
        readings.append(np.where(valid, cast_rows(digits, valid, np.float64), 0))
    return np.asarray(np.where(matches(text, r"[-(]"), np.negative(readings), readings), np.float64)
