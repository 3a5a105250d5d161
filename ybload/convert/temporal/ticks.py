"""Arrow's dates, times and timestamps, which are counts of ticks."""

from typing import Any

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import numbers_of, valid_of
from ybload.arrow.layouts import infinite
from ybload.convert.result import Converted, Mask, faults_where
from ybload.convert.temporal.moments import DAY_MICROS, END_DAYS, EPOCH_DAY, FIRST_DAY, SECOND, Moments
from ybload.convert.temporal.posix_zones import DAY, Ints

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def microseconds(array: pa.Array, least: int, most: int, origin: int = 0) -> tuple[Ints, Mask]:
    """Floored microseconds since `origin`, a whole second, and the rows not from `least` to `most`."""
    ticks, per_second = _ticks(array).astype(np.int64, copy=False), _PER_SECOND[array.type.unit]
    if per_second > SECOND:
        ticks = ticks // (per_second // SECOND)
    scale = max(SECOND // per_second, 1)
    outside = (ticks < -(-least // scale)) | (ticks > most // scale)
    ticks = ticks - origin // scale
    return (ticks if scale == 1 else ticks * scale), outside


def same_kind(array: pa.Array, kind: str) -> Converted | None:
    """The short way for a field of the column's own kind, unless some value is extreme."""
    if kind == "date":
        days = _ticks(array)
        values, outside = days - np.int32(EPOCH_DAY), (days < FIRST_DAY) | (days >= END_DAYS[kind])
    else:
        most = min(END_DAYS[kind] * DAY_MICROS, 2**63 - 1) - 1
        values, outside = microseconds(array, FIRST_DAY * DAY_MICROS, most, EPOCH_DAY * DAY_MICROS)
    return None if outside.any() else Converted(values, valid_of(array))


def moments_of(array: pa.Array) -> Moments:
    count, valid, kind = len(array), valid_of(array), array.type
    if pa.types.is_time(kind) or pa.types.is_duration(kind):
        clock, outside = microseconds(array, 0, DAY_MICROS)
        faults = faults_where(outside, "no such time of day", valid)
        return Moments(count, valid, clock=clock, dated=False, faults=faults)
    ticks = _ticks(array).astype(np.int64, copy=False)
    if pa.types.is_date(kind):
        days = ticks // (DAY * 1000) if kind == pa.date64() else ticks
        return Moments(count, valid, days, infinite=infinite(array))
    per_second = _PER_SECOND[kind.unit]
    days = ticks // (DAY * per_second)
    rest = ticks - days * (DAY * per_second)
    clock = rest // (per_second // SECOND) if per_second > SECOND else rest * (SECOND // per_second)
    return Moments(count, valid, days, clock, zoned=bool(kind.tz), infinite=infinite(array))


def _ticks(array: pa.Array) -> Any:
    return numbers_of(array, f"i{array.type.byte_width}")
