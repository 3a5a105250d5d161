"""The Parquet types whose meaning pyarrow leaves out: INT96, INTERVAL, ENUM and the Julian calendar."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow.parquet import FileMetaData

from ybload.arrow.buffers import arrow_of, bitmap, split, valid_of
from ybload.arrow.time_units import DAY_MICROS, JULIAN_DAY_OF_1970
from ybload.convert.combine import among
from ybload.convert.text.from_bytes import texts_of
from ybload.formats.columnar.calendar import FromJulian
from ybload.formats.columnar.fixups import Fixup, RowErrors
from ybload.parquet.variant import SPARK_SCHEMA

_VERSION = b"org.apache.spark.version"
_LEGACY = b"org.apache.spark.legacyDateTime"
_LEGACY_INT96 = b"org.apache.spark.legacyINT96"
_ZONE = b"org.apache.spark.timeZone"
_HIVE_PROLEPTIC = b"writer.date.proleptic"
CALENDAR_KEYS = (_VERSION, _LEGACY, _LEGACY_INT96, _ZONE, _HIVE_PROLEPTIC)

_UTC_NAMES = (b"UTC", b"GMT", b"Z", b"Etc/UTC", b"Etc/GMT", b"+00:00")
_MAX_DAYS = 2**63 // DAY_MICROS - 2
"""The most days before or after 1970: what 64 bits of microseconds hold, with room for the time of day."""


def footer_keys(footer: FileMetaData) -> Mapping[bytes, bytes]:
    """Return the footer's keys, with a version for the Sparks up to 2.4.5, which wrote only their schema."""
    keys: dict[bytes, bytes] = footer.metadata or {}
    # Other writers copy Spark's schema along with the rows, but they do not use Java's library.
    if SPARK_SCHEMA in keys and _VERSION not in keys and footer.created_by.startswith("parquet-mr"):
        return keys | {_VERSION: b"2.4"}
    return keys


def fixup_for(column: Any, kind: pa.DataType, keys: Mapping[bytes, bytes], calendar: str) -> Fixup | None:
    """Return the fixup, if any, for a stored column that pyarrow reads as `kind`."""
    if column.converted_type == "INTERVAL":
        return _interval
    if column.converted_type == "ENUM":
        return _enum_as_text
    forced = calendar == "julian"
    from_julian = FromJulian(forced, in_utc=keys.get(_ZONE) in _UTC_NAMES)
    if column.physical_type == "INT96":
        return _Int96(from_julian if _is_julian(keys, calendar, _LEGACY_INT96, (3, 1)) else None)
    # Hive's key applies only to dates.
    if pa.types.is_date(kind) and calendar == "auto" and keys.get(_HIVE_PROLEPTIC) == b"false":
        return FromJulian(forced=False)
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
    """The fixup for INT96 values read as bytes: the nanoseconds into a day, then its Julian day number."""

    from_julian: FromJulian | None

    def __call__(self, array: pa.Array) -> tuple[pa.Array, RowErrors]:
        if not len(array):
            return pa.nulls(0, pa.timestamp("us", "UTC")), []
        stored, valid = _records(array, "<i8,<i4"), valid_of(array)
        days, ticks = stored["f1"].astype(np.int64), stored["f0"] // 1000
        days -= JULIAN_DAY_OF_1970
        if valid is not None:
            days *= valid
        errors: RowErrors = []
        odd_time = not 0 <= ticks.min(initial=0) <= ticks.max(initial=0) < DAY_MICROS
        if odd_time or days.min(initial=0) < -JULIAN_DAY_OF_1970 or days.max(initial=0) > _MAX_DAYS:
            carried, ticks = np.divmod(ticks if valid is None else ticks * valid, DAY_MICROS)
            days += carried
            # An overflow becomes a date so early that it is still a bad row when its `.bad` file is loaded.
            days[abs(days) > _MAX_DAYS] = -_MAX_DAYS
            reason = "an INT96 timestamp that is before 4714 BC, or overflowed when it was written"
            errors.append((days < -JULIAN_DAY_OF_1970, reason))
        array = arrow_of(days * DAY_MICROS + ticks, valid).view(pa.timestamp("us", "UTC"))
        if self.from_julian:
            array, more = self.from_julian(array)
            errors += more
        return array, errors


def _records(array: pa.Array, dtype: str) -> NDArray[Any]:
    """The values of a binary array that has 12 bytes in each, with anything for a NULL."""
    data = split(array)[1]
    return (data if len(data) == 12 * len(array) else split(array.fill_null(texts_of(bytes(12))[0]))[1]).view(
        dtype
    )


def _enum_as_text(array: pa.Array) -> tuple[pa.Array, RowErrors]:
    return array.view(pa.string()), []


def _interval(array: pa.Array) -> tuple[pa.Array, RowErrors]:
    """The fixup for INTERVAL: months, days and milliseconds, each an unsigned 32-bit number."""
    valid = valid_of(array)
    parts = _records(array, "<u4").reshape(-1, 3)
    values = np.empty(len(array), "i4,i4,i8")
    values["f0"], values["f1"], values["f2"] = parts[:, 0], parts[:, 1], parts[:, 2] * np.int64(10**6)
    buffers = [bitmap(valid), pa.py_buffer(values.view(np.uint8))]
    too_long = among((values["f0"] < 0) | (values["f1"] < 0), valid)
    result = pa.Array.from_buffers(pa.month_day_nano_interval(), len(array), buffers)
    return result, [(too_long, "an interval of more than 2,147,483,647 months or days")]
