"""Offsets from UTC in any zone that PostgreSQL's TimeZone setting can name, for any year.

Arrow's zone kernels stop following daylight saving after 2037 and know no POSIX forms, and `zoneinfo`
takes one value at a time, so the transitions are read here and searched with numpy.
"""

import re
import struct
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ybload.arrow.time_units import CYCLE_DAYS, CYCLE_YEARS, DAY_SECONDS
from ybload.convert.temporal.posix_zones import Ints, first_days, posix_rule
from ybload.errors import UsageError

_NEVER = np.iinfo(np.int64).max
_LOCAL_NAMES = ("localtime", "posixrules")
"""Files among the zones whose meaning differs from machine to machine."""
_HEADER = struct.Struct(">20x6i")
_LOCAL_TYPE = np.dtype([("offset", ">i4"), ("daylight", "u1"), ("name", "u1")])


@dataclass(frozen=True)
class Zone:
    """A zone's transitions. Times are seconds since 1970, and offsets are seconds east of UTC."""

    changes: Ints
    offsets: Ints
    """The offset before each change, and then the one after the last."""
    repeats_from: int | None = None
    """Where a cycle of the calendar starts whose changes recur for ever."""
    repeats_back: bool = False
    abbreviations: dict[str, int] = field(default_factory=dict)

    def offset_at(self, instants: Any) -> Any:
        if not len(self.changes):
            return self.offsets[0]
        return self.offsets.take(self._passed(self._folded(instants)))

    def offset_of_local(self, times: Any) -> Any:
        """As in PostgreSQL, a skipped time gets the offset before the change, a repeated one that after."""
        if not len(self.changes):
            return self.offsets[0]
        times = self._folded(times)
        coming = self._passed(times - DAY_SECONDS)
        local_changes = np.append(self.changes + self.offsets[1:], _NEVER)
        return self.offsets.take(coming + (times >= local_changes.take(coming)))

    def _folded(self, times: Any) -> Any:
        if self.repeats_from is None:
            return times
        cycles = (times - self.repeats_from) // (CYCLE_DAYS * DAY_SECONDS)
        return times - (cycles if self.repeats_back else np.maximum(cycles, 0)) * (CYCLE_DAYS * DAY_SECONDS)

    def _passed(self, times: Any) -> NDArray[np.intp]:
        # A batch seldom spans more than a few of the thousand changes.
        first, last = np.searchsorted(self.changes, [np.min(times), np.max(times)], "right")
        passed: NDArray[np.intp] = first + np.searchsorted(self.changes[first:last], times, "right")
        return passed


def check_zone(name: str) -> None:
    """Refuse a `--time-zone` that is unknown, or that the server would read as its opposite."""
    if re.fullmatch(r"\s*[+-]?[\d:.]+", name):
        raise UsageError(
            f"--time-zone {name} could be east or west of Greenwich: "
            "give a name such as Asia/Kolkata, or a POSIX form such as '<+0530>-05:30'"
        )
    find_zone(name)


@lru_cache(maxsize=64)
def find_zone(name: str) -> Zone:
    if zone := named_zone(name):
        return zone
    if rule := posix_rule(name):
        start = Zone(np.empty(0, np.int64), np.array([rule.standard]))
        return replace(_continued(start, name), repeats_back=True)
    raise UsageError(f"Unknown time zone {name!r}: give --time-zone a name such as UTC or Europe/Paris")


@lru_cache(maxsize=1024)
def named_zone(name: str) -> Zone | None:
    """A zone of the IANA database, in any case. The system's copy comes first, as it does for the server."""
    names = name.lower().split("/")
    if names[-1] in _LOCAL_NAMES or names[0] == "right":
        return None
    if names in (["utc"], ["etc", "utc"]):
        return Zone(np.empty(0, np.int64), np.zeros(1, np.int64))
    import zoneinfo

    import tzdata  # type: ignore[import-untyped]

    for root in (*zoneinfo.TZPATH, f"{tzdata.__path__[0]}/zoneinfo"):
        path: Path | None = Path(root)
        for wanted in names:
            entries = path.iterdir() if path and path.is_dir() else ()
            path = next((entry for entry in entries if entry.name.lower() == wanted), None)
        if path and path.is_file() and (data := path.read_bytes()).startswith(b"TZif"):
            return _read(data)
    return None


def _read(data: bytes) -> Zone:
    """A TZif file (RFC 8536), whose first block only repeats the second in 32 bits."""
    universal, standard, leaps, count, kinds, letters = _HEADER.unpack_from(data)
    place = _HEADER.size + universal + standard + leaps * 8 + count * 5 + kinds * 6 + letters
    *_, count, kinds, letters = _HEADER.unpack_from(data, place)
    place += _HEADER.size
    changes = np.frombuffer(data, ">i8", count, place).astype(np.int64)
    chosen = np.append(0, np.frombuffer(data, np.uint8, count, place + count * 8))
    types = np.frombuffer(data, _LOCAL_TYPE, kinds, place + count * 9)[chosen]
    names = data[place + count * 9 + kinds * 6 :][:letters].decode().lower()
    abbreviations = {names[start:].partition("\0")[0]: offset for offset, _, start in types.tolist()}
    zone = Zone(changes, types["offset"].astype(np.int64), abbreviations=abbreviations)
    return _continued(zone, data.split(b"\n")[-2].decode())


def _continued(zone: Zone, text: str) -> Zone:
    """The zone with a POSIX rule's changes after its own, for one whole cycle of the calendar."""
    rule = posix_rule(text)
    if not rule or not rule.switches:
        return zone
    last = int(zone.changes[-1]) if len(zone.changes) else 0
    year = int(np.datetime64(last, "s").astype("M8[Y]").astype(int)) + 1970
    changes, offsets = rule.changes(np.arange(year, year + CYCLE_YEARS + 4))
    if not len(changes):
        return replace(zone, offsets=np.append(zone.offsets[:-1], rule.daylight))
    return replace(
        zone,
        changes=np.append(zone.changes, changes[changes > last]),
        offsets=np.append(zone.offsets, offsets[changes > last]),
        repeats_from=int(first_days(np.array(year + 2), 1)) * DAY_SECONDS,
    )
