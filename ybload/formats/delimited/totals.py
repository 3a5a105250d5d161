"""Whether a last row sums up the rows above it, or is one of them, as the company named Total is."""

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
    """Whether a row named Total has a sum, count or averages, or a label or gap where others have none."""
    filled = [index for index, value in enumerate(row) if _is_filled(value)[0]]
    label, gaps = filled[0], set(range(len(row))) - set(filled)
    fields = [index for index in filled if matches(row[index], r"^[^:]*\d[^:]*$")[0]]
    if not fields:
        return True
    own = np.array([_amounts(row[index]) for index in fields])[..., 0]
    count, has_words, varies = 0, False, False
    whole, since_subtotal = np.zeros((2, len(fields), 2))
    for columns in batches:
        count += len(columns[label])
        has_words = has_words or bool(matches(columns[label], r"[A-Za-z]").any())
        gaps = {index for index in gaps if _is_filled(columns[index]).all()}
        subtotals = matches(columns[label], "(?i)total")
        amounts = np.array([_amounts(columns[index]) for index in fields])
        varies = varies or bool((amounts != own[..., None]).any())
        whole += amounts[..., ~subtotals].sum(axis=-1)
        if subtotals.any():
            amounts = amounts[..., subtotals.nonzero()[0][-1] + 1 :]
            since_subtotal[:] = 0
        since_subtotal += amounts.sum(axis=-1)
    if varies and np.isclose(own, whole / count, rtol=0, atol=_slack(own)).any(axis=1).all():
        return True
    summed = np.isclose(own, [whole, since_subtotal], rtol=_ROUNDING) & (own != 0)
    return bool(
        gaps or not has_words or summed.any() or (own == count).any() or not (own.any() or whole.any())
    )


def is_exact_sum(row: Sequence[pa.Array], batches: Iterable[Sequence[pa.Array]], *, labelled: bool) -> bool:
    """Whether all a row's amounts are sums of the rows above, or one is and the row has a gap they lack."""
    filled = [index for index, value in enumerate(row) if _is_filled(value)[0]]
    fields, gaps = filled[labelled:], set(range(len(row))) - set(filled)
    sums, terms = np.zeros((2, len(fields), 2))
    for columns in batches:
        gaps = {index for index in gaps if _is_filled(columns[index]).all()}
        if not (fields and (labelled or 0 in gaps)):
            return False
        amounts = np.array([_amounts(columns[index]) for index in fields])
        sums += amounts.sum(axis=-1)
        terms += np.count_nonzero(amounts, axis=-1)
    own = np.array([_amounts(row[index]) for index in fields]).reshape(-1, 2)
    equal = np.isclose(own, sums, rtol=1e-12, atol=_slack(own))
    return bool((equal & (terms > 1)).any() and (gaps or equal.any(axis=1).all()))


def _slack(amounts: NDArray[np.float64]) -> NDArray[np.float64]:
    """How far rounding may have moved each amount: by its last decimal place, if it has one."""
    places = sum(np.round(amounts, place) != amounts for place in range(6))
    return np.where(places, 10.0**-places, 1e-9)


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
