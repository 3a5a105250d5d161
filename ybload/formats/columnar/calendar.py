"""Dates and times that a Java program counted in the Julian calendar before 15 October 1582.

Such a writer stored the day that the Julian calendar calls 1001-01-01. Arrow and PostgreSQL call that day
1001-01-07, so it is moved to the day that has its name.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import bitmap, numbers_of, valid_of
from ybload.arrow.time_units import DAY_SECONDS, TICKS_PER_SECOND
from ybload.formats.columnar.fixups import RowErrors

_REFORM = -141_427
"""1582-10-15, in days since 1970."""
_STANDARD_TIME = -25_567
"""1900-01-01. Before it, Java's old and new classes give a zone different offsets."""
_JULIAN_MARCH = -719_470
"""1 March of the Julian year 0. Counted from there, a leap day is the last day of its year."""
_CENTURY_DAYS = 36_525

_NO_SUCH_DAY = (
    "29 February of a year in which only the Julian calendar has one; "
    "--calendar julian, or loading the .bad file, stores 1 March"
)
_UNKNOWN_OFFSET = (
    "before 1900 in Spark's legacy calendar, where the exact time depends on the writer's zone; "
    "--calendar julian, or loading the .bad file, stores what Spark shows in UTC, "
    "and --calendar gregorian the value as it is"
)


@dataclass(frozen=True)
class FromJulian:
    """The fixup for dates and timestamps. It also moves those it rejects: their `.bad` file may be loaded."""

    forced: bool
    """The user chose this calendar, so no value is rejected."""
    in_utc: bool = True
    """Whether the writer is known to have counted days in UTC."""

    def __call__(self, array: pa.Array) -> tuple[pa.Array, RowErrors]:
        kind = array.type
        unit = getattr(kind, "unit", "ms")
        per_day = 1 if pa.types.is_date32(kind) else DAY_SECONDS * TICKS_PER_SECOND[unit]
        ticks = numbers_of(array, f"i{kind.byte_width}")
        if int(ticks.min(initial=0)) >= _STANDARD_TIME * per_day:
            return array, []
        valid = valid_of(array)
        days = ticks.astype(np.int64) // per_day
        if valid is not None:
            days *= valid
        moves = days < _REFORM
        centuries, day = np.divmod(days - _JULIAN_MARCH, _CENTURY_DAYS)
        errors: RowErrors = []
        if not self.forced:
            missing = moves & (day == _CENTURY_DAYS - 1) & (centuries % 4 != 3)
            errors = [(missing, _NO_SUCH_DAY) if self.in_utc else (days < _STANDARD_TIME, _UNKNOWN_OFFSET)]
        moved = (ticks - (centuries - centuries // 4 - 2) * moves * per_day).astype(ticks.dtype)
        return pa.Array.from_buffers(kind, len(array), [bitmap(valid), pa.py_buffer(moved)]), errors
