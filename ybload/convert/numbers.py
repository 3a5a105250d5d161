"""Integer and floating-point columns."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ybload.arrow.buffers import lengths_of, numbers_of, only, replace_rows, valid_of
from ybload.arrow.layouts import is_bytes
from ybload.convert import digits
from ybload.convert.column_type import ColumnType
from ybload.convert.combine import among, redone
from ybload.convert.result import Converted, Mask, faults_where
from ybload.convert.text.columns import matches, trimmed
from ybload.convert.to_text import to_text

INTEGERS: dict[str, Any] = {"int2": np.int16, "int4": np.int32, "int8": np.int64}
FLOATS: dict[str, Any] = {"float4": np.float32, "float8": np.float64}
UNDERFLOW = "too close to zero for "


def numbers_in(array: pa.Array) -> NDArray[Any]:
    return numbers_of(array, array.type.to_pandas_dtype())


def decimal_words(array: pa.Array) -> NDArray[np.int64]:
    """Each unscaled value as a row of two's complement words, lowest first; one word if that holds all."""
    width = array.type.byte_width
    if width <= 8:
        return numbers_of(array, f"i{width}").astype(np.int64, copy=False)[:, None]
    words = numbers_of(array, np.dtype(f"V{width}")).view(np.int64).reshape(-1, width // 8)
    low = np.ascontiguousarray(words[:, 0])
    signs, valid = low >> 63, valid_of(array)
    for place in range(1, width // 8):
        if among(words[:, place] != signs, valid).any():
            return words
    return low[:, None]


def to_integer(array: pa.Array, column: ColumnType) -> Converted:
    kind, valid = array.type, valid_of(array)
    if is_bytes(kind):
        found = digits.scan(array)
        sizes, done = digits.unscaled(array, found)
        if found.scale is not None:
            sizes, fractions = np.divmod(sizes, digits.POWERS.take(found.scale, mode="clip"))
            done &= fractions == 0
        quick = _signed(sizes * done, found.negative, valid, column)
        return redone(
            quick, ~done, array, partial(digits.unless_junk, careful=_parsed_integer, column=column)
        )
    if pa.types.is_decimal(kind):
        words = decimal_words(array)
        if words.shape[1] > 1 or not 0 <= kind.scale <= 18:
            return to_integer(to_text(array), column)
        values = words[:, 0] // 10**kind.scale
        return _narrowed(values, values * 10**kind.scale == words[:, 0], valid, column)
    values = numbers_in(array)
    if pa.types.is_integer(kind):
        return _narrowed(values, None, valid, column)
    with np.errstate(invalid="ignore"):
        values = values.astype(np.float64, copy=False)
        return _narrowed(values, np.floor(values) == values, valid, column)


def _narrowed(values: NDArray[Any], whole: Mask | None, valid: Mask | None, column: ColumnType) -> Converted:
    dtype = INTEGERS[column.kind]
    faults = (
        [] if whole is None else faults_where(~whole, f"not a whole number, as {column.sql} needs", valid)
    )
    if not np.can_cast(values.dtype, dtype):
        least = int(np.iinfo(dtype).min)
        outside = among((values < least) | (values >= -least), whole)
        faults += faults_where(outside, f"out of range for {column.sql}", valid)
    return Converted(values.astype(dtype, copy=False), valid, faults)


def _signed(sizes: NDArray[np.uint64], negative: Mask, valid: Mask | None, column: ColumnType) -> Converted:
    dtype = INTEGERS[column.kind]
    values, outside = sizes.astype(dtype), sizes > np.iinfo(dtype).max
    if negative.any():
        values *= 1 - 2 * negative.view(np.int8)
        outside &= ~(negative & (sizes == -int(np.iinfo(dtype).min)))
    return Converted(values, valid, faults_where(outside, f"out of range for {column.sql}", valid))


def _parsed_integer(text: pa.Array, column: ColumnType) -> Converted:
    finite, negative, figures, exponent = digits.parse(text)
    significant = pc.ascii_rtrim(figures, characters="0")
    zeros = exponent + lengths_of(figures) - lengths_of(significant)
    nonzero = lengths_of(figures) > 0
    broken = nonzero & (zeros < 0)
    huge = nonzero & ~broken & (lengths_of(significant) + zeros >= len(digits.POWERS))
    usable = nonzero & ~broken & ~huge
    sizes = numbers_of(only(significant, usable).cast(pa.uint64()), np.uint64) * usable
    sizes *= digits.POWERS.take(zeros, mode="clip")
    sizes[huge] = np.iinfo(np.uint64).max
    converted = _signed(sizes, negative, None, column)
    faults = digits.not_numbers(text, ~finite, column.sql)
    faults += faults_where(broken, f"not a whole number, as {column.sql} needs")
    return Converted(converted.values, None, [*faults, *converted.faults])


def whole_float_text(array: pa.Array) -> pa.Array:
    """A large float's shortest text ends in made-up zeros, which an integer column would keep."""
    values = numbers_in(array)
    with np.errstate(invalid="ignore"):
        sizes = np.abs(values).astype(np.float64)
    large = (sizes >= 2.0 ** np.finfo(values.dtype).nmant) & (sizes < 2.0**64)
    rows = np.flatnonzero(among(large, valid_of(array)))
    return replace_rows(to_text(array), rows, pa.array([b"%d" % each for each in values[rows]], pa.binary()))


def to_float(array: pa.Array, column: ColumnType) -> Converted:
    kind, dtype, valid = array.type, FLOATS[column.kind], valid_of(array)
    if is_bytes(kind):
        found = digits.scan(array)
        done = found.plain & (found.length <= 30)  # Too few digits to leave the range of a real.
        quick = Converted(numbers_of(only(array, done).cast(pa.from_numpy_dtype(dtype)), dtype), valid)
        return redone(quick, ~done, array, partial(digits.unless_junk, careful=_parsed_float, column=column))
    if pa.types.is_integer(kind) or kind == pa.from_numpy_dtype(dtype):
        return Converted(numbers_in(array).astype(dtype, copy=False), valid)
    if kind == pa.float64():
        doubles, doubtful = numbers_in(array), np.zeros(len(array), np.bool_)
    elif (
        pa.types.is_decimal(kind) and 0 <= kind.scale <= 22 and (words := decimal_words(array)).shape[1] == 1
    ):
        # Dividing two exact doubles rounds once.
        doubles, doubtful = words[:, 0] / 10.0**kind.scale, (words[:, 0] > 2**53) | (words[:, 0] < -(2**53))
    else:
        return to_float(to_text(array), column)
    if dtype is np.float32:
        with np.errstate(all="ignore"):
            singles = doubles.astype(np.float32)
            sizes = np.abs(singles)
            # A double halfway between two reals cannot tell on which side of it its own digits lie.
            doubtful |= doubles.view(np.uint64).astype(np.uint32) << np.uint32(3) == 2**31
            doubtful |= (sizes <= np.finfo(dtype).smallest_normal) & (doubles != 0) | (sizes == np.inf)
        doubles = singles
    return redone(Converted(doubles, valid), doubtful, array, lambda rest: to_float(to_text(rest), column))


def _parsed_float(text: pa.Array, column: ColumnType) -> Converted:
    dtype = FLOATS[column.kind]
    text = trimmed(text).view(pa.binary())
    good = finite = matches(text, f"^{digits.FINITE}$")
    if not finite.all():
        good = finite | matches(text, r"^[+-]?(?i:nan|inf|infinity)$")
    values = numbers_of(only(text, good).cast(pa.from_numpy_dtype(dtype)), dtype)
    faults = digits.not_numbers(text, ~good, column.sql)
    faults += faults_where(finite & np.isinf(values), f"out of range for {column.sql}")
    if (zero := finite & (values == 0)).any():
        faults += faults_where(zero & matches(text, "^[^eE]*[1-9]"), UNDERFLOW + column.sql)
    return Converted(values, None, faults)
