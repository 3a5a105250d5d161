"""`numeric` columns.

The binary form is four 16-bit words (the count of groups, the weight of the first, the sign, the digits to
show after the point) and then groups of four digits. The server strips zero groups at both ends and rounds
to the column's scale, so the client has only to foresee overflow.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ybload.arrow import buffers
from ybload.arrow.layouts import is_bytes
from ybload.convert import digits
from ybload.convert.column_type import ColumnType
from ybload.convert.copy_rows import record
from ybload.convert.plain_numbers import POWERS, PlainNumbers
from ybload.convert.result import Converted, Mask, faults_where
from ybload.convert.text.columns import TYPMOD_BIAS, matches, trimmed
from ybload.convert.text.from_bytes import strings_of, texts_of
from ybload.convert.to_text import to_text

_NEGATIVE, _NAN, _INFINITY, _MINUS_INFINITY = 0x4000, 0xC000, 0xD000, 0xF000
_MAX_WHOLE_DIGITS, _MAX_SCALE, _MAX_EXPONENT = 131_072, 16_383, 2**30 - 1
_GROUP = 10_000
_MIXED_SCALE_DIGITS = 15
"""Where rows differ in scale, each must have room in its word to fill its last group with zeros."""


def _declared(column: ColumnType) -> tuple[int, int] | None:
    """The precision, and the scale, which is signed and has 11 bits."""
    packed = column.typmod - TYPMOD_BIAS
    return (packed >> 16, ((packed & 0x7FF) ^ 1024) - 1024) if packed >= 0 else None


def to_numeric(array: pa.Array, column: ColumnType) -> Converted:
    kind, declared = array.type, _declared(column)
    missed = np.zeros(len(array), np.bool_)
    scale: Any = 0
    if is_bytes(kind):
        found = PlainNumbers.of(array)
        magnitudes, done = found.unscaled()
        scale = found.scale if done.any() else 0
        if not isinstance(scale, int):
            done = done & (found.digit_count <= _MIXED_SCALE_DIGITS)
            magnitudes, scale = magnitudes * done, scale * done
        words, negative, missed = [magnitudes], found.negative, ~done
    elif pa.types.is_floating(kind):
        if kind != pa.float64() or not declared or not 0 <= declared[1] <= 15:
            return to_numeric(to_text(array), column)
        # Prices and the like: if so few digits give the float back, they are its shortest text.
        scale, values = declared[1], buffers.numbers_of(array)
        with np.errstate(all="ignore"):
            scaled = np.rint(values * 10.0**scale)
            missed = ~((scaled / 10.0**scale == values) & (np.abs(scaled) < 1e15))
            words, negative = _magnitude((scaled.astype(np.int64) * ~missed)[:, None])
    elif kind == pa.uint64():
        words, negative = [buffers.numbers_of(array)], missed
    elif pa.types.is_integer(kind):
        words, negative = _magnitude(buffers.numbers_of(array).astype(np.int64, copy=False)[:, None])
    elif 0 <= kind.scale <= 76:
        scale = kind.scale
        words, negative = _magnitude(buffers.decimal_words(array))
    else:
        return to_numeric(to_text(array), column)
    valid = buffers.valid_of(array)
    if valid is not None:
        words = [word * valid for word in words]
    if declared:
        missed = _near_overflow(words, scale, *declared) | missed
    quick = Converted(_packed(words, negative, scale), valid)
    return digits.reparsed(quick, missed, array, _parsed, column)


def _magnitude(signed: NDArray[np.int64]) -> tuple[list[NDArray[np.uint64]], Mask]:
    """Rows of two's complement words as unsigned words, lowest first, and signs."""
    negative = signed[:, -1] < 0
    if signed.shape[1] == 1:
        return [np.abs(signed[:, 0]).view(np.uint64)], negative
    words, carry, flip = [], negative, signed[:, -1] >> 63
    for word in signed.T:
        words.append(((word ^ flip) + carry).view(np.uint64))
        carry = carry & (words[-1] == 0)
    return words, negative


def _near_overflow(words: list[NDArray[np.uint64]], scale: Any, precision: int, kept: int) -> Any:
    """The rows that may overflow, estimated in floats. `_parsed` checks them exactly."""
    margin = 1 - 0.5 * 10.0**-precision - 1e-12
    least = scale if isinstance(scale, int) else int(scale.min())
    if len(words) == 1 and int(words[0].max(initial=0)) < margin * 10.0 ** min(precision - kept + least, 300):
        return False
    limit = margin * 10.0 ** np.clip(precision - kept + scale, -300, 300)
    return sum(word * 2.0 ** (64 * place) for place, word in enumerate(words)) >= limit


def _packed(words: list[NDArray[np.uint64]], negative: Mask, scale: Any) -> NDArray[np.void]:
    """Encode the values as binary numerics, all with as many digit groups as the largest needs."""
    count, short = len(negative), -scale % 4
    if isinstance(scale, np.ndarray):
        groups = _groups([words[0] * POWERS.take(short)], _GROUP)
    else:
        groups = _groups(words, _GROUP // 10**short)
        if short:
            groups[0] *= 10**short
    weight = len(groups) - 1 - (scale + short) // 4
    while len(groups) > 1 and not groups[0].any():
        del groups[0]
    sign = negative * np.int16(_NEGATIVE) if negative.any() else 0
    header = (len(groups), weight, sign, scale)
    return record([_int16(word) for word in (*header, *reversed(groups))], count)


def _int16(word: Any) -> Any:
    return word.to_bytes(2, signed=True) if isinstance(word, int) else word.astype(np.int16)


def _groups(words: list[NDArray[np.uint64]], first: int) -> list[NDArray[Any]]:
    """Digit groups, lowest first. The lowest is the remainder by `first`."""
    groups = []
    divisor = first
    if len(words) > 1:
        # Long division in 32-bit limbs, two groups at a time, until one word is left.
        limbs = [half for word in reversed(words) for half in (word >> 32, word & 0xFFFFFFFF)]
        while len(limbs) > 2:
            if not limbs[0].any():
                del limbs[0]
                continue
            rest: Any = np.uint64(0)
            for place, limb in enumerate(limbs):
                rest = rest << 32 | limb
                limbs[place] = rest // (divisor * _GROUP)
                rest -= limbs[place] * (divisor * _GROUP)
            rest = rest.astype(np.uint32)
            high = rest // divisor
            groups += [rest - high * divisor, high]
            divisor = _GROUP
        words = [(limbs[0] << 32 | limbs[1]).view(np.uint64)]
    value: NDArray[Any] = words[0]
    top = int(value.max(initial=0))
    while top >= divisor:
        if top < 2**32:  # Division is four times as fast in 32 bits.
            value = value.astype(np.uint32, copy=False)
        high = value // divisor
        groups.append(value - high * divisor)
        value, top, divisor = high, top // divisor, _GROUP
    return [*groups, value.astype(np.uint32)]


def _parsed(text: pa.Array, column: ColumnType) -> Converted:
    finite, negative, figures, exponent = digits.parse(text)
    sign = negative * np.uint16(_NEGATIVE)
    known = finite.copy()
    if not finite.all():
        names = trimmed(text)
        for pattern, code in ("nan", _NAN), (r"\+?inf(inity)?", _INFINITY), ("-inf(inity)?", _MINUS_INFINITY):
            named = matches(names, f"^(?i:{pattern})$")
            sign[named] = code
            known |= named
    zero = buffers.lengths_of(figures) == 0
    whole = buffers.lengths_of(figures) + exponent
    outside = np.abs(exponent) >= _MAX_EXPONENT
    if declared := _declared(column):
        precision, scale = declared
        rounds_up = buffers.mask_of(pc.greater_equal(figures, strings_of(["9" * precision + "5"])[0]))
        outside |= (~zero & (whole + rounds_up > precision - scale)) | (sign >= _INFINITY)
        zero |= whole < -scale
        figures = pc.binary_slice(figures.view(pa.binary()), start=0, stop=precision + 1)
    else:
        outside |= (~zero & (whole > _MAX_WHOLE_DIGITS)) | (-exponent > _MAX_SCALE)
    used = ~zero & ~outside
    whole *= used
    zeros = texts_of(b"", b"0", b"00", b"000")
    before, after = -whole % 4, (whole - buffers.lengths_of(figures)) % 4 * used
    figures = buffers.only(figures.view(pa.binary()), used)
    padded = buffers.join([buffers.take(zeros, before), figures, buffers.take(zeros, after)])
    offsets, data = buffers.split(padded)
    pairs = (data - np.uint8(ord("0"))).view("<u2")
    pairs = (pairs & 0xFF) * 10 + (pairs >> 8)
    groups = (pairs[::2] * 100 + pairs[1::2]).astype(">u2")
    header = (np.diff(offsets) // 4, (whole + before) // 4 - 1, sign, np.clip(-exponent, 0, _MAX_SCALE))
    head = buffers.as_binary(record([word.astype(np.uint16) for word in header], len(text)))
    faults = digits.not_numbers(text, ~known, column.sql)
    faults += faults_where(outside, f"out of range for {column.sql}")
    return Converted(buffers.join([head, buffers.binary(offsets // 2, groups)]), None, faults)
