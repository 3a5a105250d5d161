"""The Parquet types whose meaning pyarrow leaves out: INT96, INTERVAL, ENUM and Spark's legacy calendar."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ybload.columnar.calendar import FromJulian
from ybload.columnar.leaves import Doubts, Mend
from ybload.convert.combine import among
from ybload.encode.buffers import bitmap, numbers_of, split, valid_of

_VERSION = b"org.apache.spark.version"
_LEGACY = b"org.apache.spark.legacyDateTime"
_LEGACY_INT96 = b"org.apache.spark.legacyINT96"
_ZONE = b"org.apache.spark.timeZone"
SPARK_KEYS = (_VERSION, _LEGACY, _LEGACY_INT96, _ZONE)

_UTC_NAMES = (b"UTC", b"GMT", b"Z", b"Etc/UTC", b"Etc/GMT", b"+00:00")
_JULIAN_DAY_ZERO = -2_440_588 * 86_400 * 10**6
"""In microseconds since 1970: the first moment that INT96 can hold."""


def mend_for(column: Any, kind: pa.DataType, keys: Mapping[bytes, bytes], calendar: str) -> Mend | None:
    """What must be done to a stored column that pyarrow reads as `kind`."""
    if column.converted_type == "INTERVAL":
        return _interval
    if column.converted_type == "ENUM":
        return _label
    forced = calendar == "julian"
    from_julian = FromJulian(forced, in_utc=keys.get(_ZONE) in _UTC_NAMES)
    if column.physical_type == "INT96":
        return _Int96(from_julian if _is_julian(keys, calendar, _LEGACY_INT96, (3, 1)) else None)
    if not _is_julian(keys, calendar, _LEGACY, (3, 0)):
        return None
    if pa.types.is_date(kind):
        return FromJulian(forced)
    # Spark's zoneless timestamps came after its change of calendar, and ignore the legacy mode.
    return from_julian if pa.types.is_timestamp(kind) and (kind.tz or forced) else None


def _is_julian(keys: Mapping[bytes, bytes], calendar: str, marker: bytes, changed: tuple[int, int]) -> bool:
    """Spark wrote Julian dates before the version that `changed` it, and since then leaves a `marker`."""
    if calendar != "auto":
        return calendar == "julian"
    version = tuple(int(part) for part in keys.get(_VERSION, b"")[:16].split(b".")[:2] if part.isdigit())
    return marker in keys or (len(version) == 2 and version < changed)


@dataclass(frozen=True)
class _Int96:
    from_julian: FromJulian | None

    def __call__(self, array: pa.Array) -> tuple[pa.Array, Doubts]:
        array = array.view(pa.timestamp("us", "UTC"))
        ticks = numbers_of(array, np.int64)
        doubts: Doubts = []
        # Spark overflows when it writes a year past 287,000, which pyarrow then reads as one far back.
        if ticks.min(initial=0) < _JULIAN_DAY_ZERO:
            wrapped = among(ticks < _JULIAN_DAY_ZERO, valid_of(array))
            doubts.append((wrapped, "an INT96 timestamp that overflowed when it was written"))
        if self.from_julian:
            array, more = self.from_julian(array)
            doubts += more
        return array, doubts


def _label(array: pa.Array) -> tuple[pa.Array, Doubts]:
    return array.view(pa.string()), []


def _interval(array: pa.Array) -> tuple[pa.Array, Doubts]:
    """Months, days and milliseconds, each an unsigned 32-bit number."""
    valid = valid_of(array)
    parts = split(array.fill_null(bytes(12)))[1].view("<u4").reshape(-1, 3)
    values = np.empty(len(array), "i4,i4,i8")
    values["f0"], values["f1"], values["f2"] = parts[:, 0], parts[:, 1], parts[:, 2] * np.int64(10**6)
    buffers = [bitmap(valid), pa.py_buffer(values.view(np.uint8))]
    too_long = (values["f0"] < 0) | (values["f1"] < 0)
    result = pa.Array.from_buffers(pa.month_day_nano_interval(), len(array), buffers)
    return result, [(too_long, "an interval of more than 2,147,483,647 months or days")]
