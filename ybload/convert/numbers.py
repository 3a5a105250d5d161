"""Integer and floating-point columns."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import types

from ybload.arrow.buffers import decimal_words, lengths_of, numbers_of, replace_rows, valid_of
from ybload.arrow.layouts import is_bytes
from ybload.convert import digits
from ybload.convert.column_type import ColumnType
from ybload.convert.combine import among, redone
from ybload.convert.plain_numbers import POWERS, PlainNumbers
from ybload.convert.result import Converted, Mask, faults_where
from ybload.convert.text.columns import matches, trimmed
from ybload.convert.text.from_bytes import texts_of
from ybload.convert.to_text import to_text

INTEGERS: dict[str, Any] = {"int2": np.int16, "int4": np.int32, "int8": np.int64}
FLOATS: dict[str, Any] = {"float4": np.float32, "float8": np.float64}
UNDERFLOW = "too close to zero for "
_EXACT_DIGITS = 15
"""A float64 holds every whole number of this many digits."""
_SPREADSHEET_ROUNDED = r"^\d\.\d{4,5}E\+1[1-8]$"
"""How Excel saves an id or a card number of 12 digits or more."""
_NOT_WHOLE = "not a whole number, as {} needs"


def to_integer(array: pa.Array, column: ColumnType) -> Converted:
    kind, valid = array.type, valid_of(array)
    if is_bytes(kind):
        found = PlainNumbers.of(array)
        magnitudes, done = found.unscaled()
        if np.any(found.scale):
            magnitudes, fractions = np.divmod(magnitudes, POWERS.take(found.scale, mode="clip"))
            done = done & (fractions == 0)
            magnitudes *= done
        quick = _signed(magnitudes, found.negative, valid, column)
        return digits.reparsed(quick, ~done, array, _parsed_integer, column)
    if types.is_decimal(kind):
        words = decimal_words(array)
        if words.shape[1] > 1 or not 0 <= kind.scale <= 18:
            return to_integer(to_text(array), column)
        values = words[:, 0] // 10**kind.scale
        return _narrowed(values, values * 10**kind.scale == words[:, 0], valid, column)
    values = numbers_of(array)
    if types.is_integer(kind):
        return _narrowed(values, None, valid, column)
    with np.errstate(invalid="ignore"):
        values = values.astype(np.float64, copy=False)
        return _narrowed(values, np.floor(values) == values, valid, column)


def _narrowed(values: NDArray[Any], whole: Mask | None, valid: Mask | None, column: ColumnType) -> Converted:
    dtype = INTEGERS[column.kind]
    faults = [] if whole is None else faults_where(~whole, _NOT_WHOLE.format(column.sql), valid)
    if not np.can_cast(values.dtype, dtype):
        least = int(np.iinfo(dtype).min)
        outside = among((values < least) | (values >= -least), whole)
        faults += faults_where(outside, f"out of range for {column.sql}", valid)
    return Converted(values.astype(dtype, copy=False), valid, faults)


def _signed(
    magnitudes: NDArray[np.uint64], negative: Mask, valid: Mask | None, column: ColumnType
) -> Converted:
    dtype = INTEGERS[column.kind]
    values, outside = magnitudes.astype(dtype), magnitudes > np.iinfo(dtype).max
    if negative.any():
        values *= 1 - 2 * negative.view(np.int8)
        outside &= ~(negative & (magnitudes == -int(np.iinfo(dtype).min)))
    return Converted(values, valid, faults_where(outside, f"out of range for {column.sql}", valid))


def _parsed_integer(text: pa.Array, column: ColumnType) -> Converted:
    finite, negative, figures, exponent = digits.parse(text)
    significant = pc.ascii_rtrim(figures, characters="0")
    zeros = exponent + lengths_of(figures) - lengths_of(significant)
    nonzero = lengths_of(figures) > 0
    fractional = nonzero & (zeros < 0)
    huge = nonzero & ~fractional & (lengths_of(significant) + zeros >= len(POWERS))
    usable = nonzero & ~fractional & ~huge
    magnitudes = digits.cast_rows(significant, usable, np.uint64) * usable
    magnitudes *= POWERS.take(zeros, mode="clip")
    magnitudes[huge] = np.iinfo(np.uint64).max
    converted = _signed(magnitudes, negative, None, column)
    faults = digits.not_numbers(text, ~finite, column.sql)
    faults += faults_where(fractional, _NOT_WHOLE.format(column.sql))
    if (padded := usable & (zeros > 5)).any():
        reason = "was rounded by a spreadsheet, so its last digits are lost (export the cells as text)"
        faults += faults_where(padded & matches(text, _SPREADSHEET_ROUNDED), reason)
    return Converted(converted.values, None, [*faults, *converted.faults])


def whole_float_text(array: pa.Array) -> pa.Array:
    """Floats as text for an integer column. A large one gets all its digits, not made-up zeros."""
    values = numbers_of(array)
    with np.errstate(invalid="ignore"):
        magnitudes = np.abs(values).astype(np.float64)
    large = (magnitudes >= 2.0 ** np.finfo(values.dtype).nmant) & (magnitudes < 2.0**64)
    rows = np.flatnonzero(among(large, valid_of(array)))
    return replace_rows(to_text(array), rows, texts_of(*(b"%d" % value for value in values[rows])))


def to_float(array: pa.Array, column: ColumnType) -> Converted:
    kind, dtype, valid = array.type, FLOATS[column.kind], valid_of(array)
    if is_bytes(kind):
        found = PlainNumbers.of(array)
        quick = Converted(_plain_floats(array, found, dtype), valid)
        return digits.reparsed(quick, ~found.plain, array, _parsed_float, column)
    if types.is_integer(kind) or kind == pa.from_numpy_dtype(dtype):
        return Converted(numbers_of(array).astype(dtype, copy=False), valid)
    if kind == pa.float64():
        doubles, inexact = numbers_of(array), np.zeros(len(array), np.bool_)
    elif types.is_decimal(kind) and 0 <= kind.scale <= 22 and (words := decimal_words(array)).shape[1] == 1:
        # Dividing two exact doubles rounds once.
        doubles, inexact = words[:, 0] / 10.0**kind.scale, (words[:, 0] > 2**53) | (words[:, 0] < -(2**53))
    else:
        return to_float(to_text(array), column)
    if dtype is np.float32:
        with np.errstate(all="ignore"):
            singles = doubles.astype(np.float32)
            magnitudes = np.abs(singles)
            # A double halfway between two reals cannot tell on which side of it its own digits lie.
            inexact |= doubles.view(np.uint64).astype(np.uint32) << np.uint32(3) == 2**31
            inexact |= (magnitudes <= np.finfo(dtype).smallest_normal) & (doubles != 0) | (
                magnitudes == np.inf
            )
        doubles = singles
    return redone(Converted(doubles, valid), inexact, array, lambda rest: to_float(to_text(rest), column))


def _plain_floats(text: pa.Array, found: PlainNumbers, dtype: Any) -> NDArray[Any]:
    """The plain rows, which have too few digits to leave the range of a real."""
    if dtype is not np.float64 or found.digit_count.max() > _EXACT_DIGITS:
        return digits.cast_rows(text, found.plain, dtype)
    # Dividing two exact doubles rounds once.
    values: NDArray[Any] = found.unscaled()[0].view(np.int64) / POWERS.take(found.scale, mode="clip")
    return values * (1 - 2 * found.negative.view(np.int8)) if found.negative.any() else values


def _parsed_float(text: pa.Array, column: ColumnType) -> Converted:
    dtype = FLOATS[column.kind]
    text = trimmed(text)
    good = finite = matches(text, f"^{digits.FINITE}$")
    if not finite.all():
        good = finite | matches(text, r"^[+-]?(?i:nan|inf|infinity)$")
    values = digits.cast_rows(text, good, dtype)
    faults = digits.not_numbers(text, ~good, column.sql)
    faults += faults_where(finite & np.isinf(values), f"out of range for {column.sql}")
    if (zero := finite & (values == 0)).any():
        faults += faults_where(zero & matches(text, "^[^eE]*[1-9]"), UNDERFLOW + column.sql)
    return Converted(values, None, faults)
