"""Arrow's dates, times and timestamps, which are counts of ticks."""

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import ticks_of, valid_of
from ybload.arrow.layouts import infinite
from ybload.arrow.time_units import (
    DAY_MICROS,
    DAY_SECONDS,
    DAYS_1970_TO_2000,
    FIRST_DAY,
    SECOND_MICROS,
    TICKS_PER_SECOND,
)
from ybload.convert.result import Converted, Mask, faults_where
from ybload.convert.temporal.moments import END_DAYS, Moments
from ybload.convert.temporal.posix_zones import Ints


def microseconds(array: pa.Array, least: int, most: int, origin: int = 0) -> tuple[Ints, Mask]:
    """Floored microseconds since `origin`, a whole second, and the rows not from `least` to `most`."""
    ticks, per_second = ticks_of(array).astype(np.int64, copy=False), TICKS_PER_SECOND[array.type.unit]
    if per_second > SECOND_MICROS:
        ticks = ticks // (per_second // SECOND_MICROS)
    scale = max(SECOND_MICROS // per_second, 1)
    outside = (ticks < -(-least // scale)) | (ticks > most // scale)
    ticks = ticks - origin // scale
    return (ticks if scale == 1 else ticks * scale), outside


def same_kind(array: pa.Array, kind: str) -> Converted | None:
    """The fast path for a field of the column's own kind, unless some value is extreme."""
    if kind == "date":
        days = ticks_of(array)
        values, outside = days - np.int32(DAYS_1970_TO_2000), (days < FIRST_DAY) | (days >= END_DAYS[kind])
    else:
        most = min(END_DAYS[kind] * DAY_MICROS, 2**63 - 1) - 1
        values, outside = microseconds(array, FIRST_DAY * DAY_MICROS, most, DAYS_1970_TO_2000 * DAY_MICROS)
    return None if outside.any() else Converted(values, valid_of(array))


def moments_of(array: pa.Array) -> Moments:
    count, valid, kind = len(array), valid_of(array), array.type
    if pa.types.is_time(kind) or pa.types.is_duration(kind):
        clock, outside = microseconds(array, 0, DAY_MICROS)
        faults = faults_where(outside, "no such time of day", valid)
        return Moments(count, valid, clock=clock, dated=False, faults=faults)
    ticks = ticks_of(array).astype(np.int64, copy=False)
    if pa.types.is_date(kind):
        days = ticks // (DAY_SECONDS * 1000) if kind == pa.date64() else ticks
        return Moments(count, valid, days, infinite=infinite(array))
    per_second = TICKS_PER_SECOND[kind.unit]
    days = ticks // (DAY_SECONDS * per_second)
    rest = ticks - days * (DAY_SECONDS * per_second)
    if per_second > SECOND_MICROS:
        clock = rest // (per_second // SECOND_MICROS)
    else:
        clock = rest * (SECOND_MICROS // per_second)
    return Moments(count, valid, days, clock, zoned=bool(kind.tz), infinite=infinite(array))
