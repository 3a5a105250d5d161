"""The text of dates, times and intervals, as PostgreSQL writes them, over all that Arrow can hold."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ybload.arrow.buffers import arrow_of, numbers_of, only, split, ticks_of, valid_of
from ybload.arrow.layouts import infinite
from ybload.arrow.time_units import CYCLE_DAYS, CYCLE_YEARS, DAY_SECONDS, TICKS_PER_SECOND
from ybload.convert.text.from_bytes import cast_text, concat, either, rtrimmed, spliced, zero_padded

_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896
"""0001-01-01 and 9999-12-31, between which Arrow's text is PostgreSQL's."""


def date_text(array: pa.Array) -> pa.Array:
    days = _ticks(array) // (DAY_SECONDS * 1000) if pa.types.is_date64(array.type) else _ticks(array)
    days, cycles = _in_range(days, 1)
    return _finished(array, cast_text(arrow_of(days.astype(np.int32)).view(pa.date32())), cycles)


def timestamp_text(array: pa.Array, iso: bool = False) -> pa.Array:
    """Timestamps. With `iso`, a T precedes the time and the offset has minutes."""
    ticks, unit = _coarsened(_ticks(array), array.type.unit)
    ticks, cycles = _in_range(ticks, DAY_SECONDS * TICKS_PER_SECOND[unit])
    texts = _trimmed(cast_text(arrow_of(ticks).view(pa.timestamp(unit))), unit)
    if iso:
        offsets, data = split(texts)
        data[offsets[:-1] + len("1970-01-01")] = ord("T")  # The buffer is new, and ours alone.
    if array.type.tz:
        texts = concat(texts, b"+00:00" if iso else b"+00")
    return _finished(array, texts, cycles)


def clock_text(array: pa.Array) -> pa.Array:
    """Times of day and durations."""
    return only(_clocks(_ticks(array), array.type.unit), valid_of(array))


def interval_text(array: pa.Array) -> pa.Array:
    """Intervals without their zero fields, as in `3 days 00:00:01`."""
    nothing = np.zeros(len(array), np.int64)
    if array.type.byte_width == 16:
        fields = numbers_of(array, "i4,i4,i8")
        months, days, nanoseconds = fields["f0"], fields["f1"], fields["f2"]
    elif array.type.byte_width == 8:
        fields = numbers_of(array, "i4,i4")
        months, days, nanoseconds = nothing, fields["f0"], fields["f1"].astype(np.int64) * 10**6
    else:
        months, days, nanoseconds = numbers_of(array, "i4"), nothing, nothing
    # Under IntervalStyle sql_standard, a leading minus spreads to the fields that have no sign of their own.
    texts = concat(
        _counted(months, b" mon"),
        either((months < 0) & (days > 0), b"+", b""),
        _counted(days, b" day"),
        either(((months < 0) | (days < 0)) & (nanoseconds > 0), b"+", b""),
        either((nanoseconds != 0) | ((months == 0) & (days == 0)), _clocks(nanoseconds, "ns"), b""),
    )
    return only(rtrimmed(texts, " "), valid_of(array))


def _counted(counts: NDArray[Any], noun: bytes) -> pa.Array:
    return either(counts == 0, b"", concat(cast_text(counts), either(counts == 1, noun + b" ", noun + b"s ")))


def _ticks(array: pa.Array) -> NDArray[np.int64]:
    """The ticks, with zero for NULL so that a hidden value cannot force the slow path."""
    ticks = ticks_of(array).astype(np.int64, copy=False)
    return ticks * valid if (valid := valid_of(array)) is not None else ticks


def _coarsened(ticks: NDArray[Any], unit: str) -> tuple[NDArray[Any], str]:
    """Whole seconds as seconds, which have no fraction to write and trim."""
    seconds = ticks // TICKS_PER_SECOND[unit]
    return (seconds, "s") if (seconds * TICKS_PER_SECOND[unit] == ticks).all() else (ticks, unit)


def _trimmed(texts: pa.Array, unit: str) -> pa.Array:
    return texts if unit == "s" else rtrimmed(rtrimmed(texts, "0"), ".")


def _in_range(ticks: NDArray[Any], per_day: int) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """If Arrow cannot write some tick, move all by whole cycles to just after 1970, and count the cycles."""
    if int(ticks.min(initial=0)) >= _FIRST_DAY * per_day and int(ticks.max(initial=0)) < _LAST_DAY * per_day:
        return ticks, None
    cycles, moved = np.divmod(ticks, CYCLE_DAYS * per_day)
    return moved, cycles


def _finished(array: pa.Array, texts: pa.Array, cycles: NDArray[Any] | None) -> pa.Array:
    if cycles is not None:
        texts = _true_years(texts, cycles)
        if np.any(signs := infinite(array)):
            texts = either(signs == 0, texts, either(signs > 0, b"infinity", b"-infinity"))
    return only(texts, valid_of(array))


def _true_years(texts: pa.Array, cycles: NDArray[Any]) -> pa.Array:
    years = numbers_of(pc.binary_slice(texts, start=0, stop=4).cast(pa.int64())) + cycles * CYCLE_YEARS
    digits = zero_padded(cast_text(np.where(years < 1, 1 - years, years)), 4)
    return concat(digits, spliced(texts, 0, 4, ""), either(years < 1, b" BC", b""))


def _clocks(ticks: NDArray[Any], unit: str) -> pa.Array:
    """`[-]HH:MM:SS[.F]`, with as many hours as it takes."""
    ticks, unit = _coarsened(ticks, unit)
    per_hour = 3600 * TICKS_PER_SECOND[unit]
    if ticks.min(initial=0) >= 0 and ticks.max(initial=0) < 24 * per_hour:
        kind = pa.time32(unit) if unit in ("s", "ms") else pa.time64(unit)
        return _trimmed(cast_text(arrow_of(ticks.astype(f"i{kind.byte_width}")).view(kind)), unit)
    hours, rest = np.divmod(np.abs(ticks).view(np.uint64), per_hour)  # Unsigned, for the least int64.
    minutes_on = spliced(_clocks(rest.view(np.int64), unit), 0, 2, "")
    return concat(either(ticks < 0, b"-", b""), zero_padded(cast_text(hours), 2), minutes_on)
