import time

import numpy as np
import pyarrow as pa
import pytest

from tests.convert.harness import rules, stored
from ybload.convert.result import Unconvertible
from ybload.convert.temporal.zones import check_zone, find_zone
from ybload.errors import UsageError

# Zones whose history is the same in every recent edition and build of the IANA database.
NAMED = [
    "UTC", "America/New_York", "europe/LONDON", "Europe/Dublin", "Australia/Lord_Howe", "Pacific/Apia",
    "Asia/Kolkata", "America/Nuuk", "America/St_Johns", "Antarctica/Troll", "Asia/Jerusalem", "Etc/GMT+5",
]  # fmt: skip
POSIX = [
    "UTC+3", "<+05>-05", "<-03:30>+03:30", "+05:30", "abc-100", "ABC5DEF", "CET-1CEST,M3.5.0,M10.5.0/3",
    "<+12>-12<+13>,M9.5.0,M4.1.0/3", "AAA3BBB1:30,J60/-1,300/26:15", "AAA5BBB,0/0,J365/25",
    "AAA5BBB,0/0,J365/26",
]  # fmt: skip
YEAR = 31_556_952


def probes(zone):
    """Times around each change, also centuries away, and others all over PostgreSQL's range."""
    random = np.random.default_rng(1)
    changes = find_zone(zone).changes
    changes = np.concatenate(
        [changes[:250], changes[-6:], changes[-6:] + 4000 * YEAR, changes[:6] - 800 * YEAR]
    )
    offsets = np.unique(np.append(find_zone(zone).offsets, 0))
    near = (changes[:, None, None] + offsets[:, None] + np.array([-1, 0])).ravel()
    spread = [random.integers(-6000 * YEAR, years * YEAR, 300) for years in (1000, 290_000)]
    return np.concatenate([near, *spread])


@pytest.mark.parametrize("zone", NAMED + POSIX)
def test_offsets_are_the_servers(module_db, zone):
    module_db.run("SELECT set_config('TimeZone', %s, false)", [zone])
    times = probes(zone)
    expected = module_db.rows(
        """
        SELECT extract(timezone FROM instant)::int, extract(epoch FROM instant - at::text::timestamptz)::int
        FROM unnest(%s::bigint[]) AS n,
            LATERAL (SELECT date '1970-01-01' + (n / 86400)::int + n %% 86400 * interval '1s') AS a (at),
            LATERAL (SELECT at AT TIME ZONE interval '0') AS b (instant)
        """,
        [times.tolist()],
    )
    for name in (zone, module_db.value("SHOW TimeZone")):
        found = np.broadcast_arrays(
            find_zone(name).offset_at(times), find_zone(name).offset_of_local(times), times
        )
        np.testing.assert_array_equal(np.transpose(found[:2]), expected)


@pytest.mark.parametrize("name", ["Europe/Paris", "europe/paris", "UTC", "UTC+3", "<+0530>-05:30", "EST5EDT"])
def test_usable_zones_pass_the_check_and_the_server(module_db, name):
    check_zone(name)
    assert module_db.value("SELECT set_config('TimeZone', %s, true)", [name])


@pytest.mark.parametrize(
    "name",
    [
        "",
        "Mars/Olympus",
        "Europe",
        "../zoneinfo/UTC",
        "zone.tab",
        "localtime",
        "right/UTC",
        "UTC+168",
        "a\0b",
    ],
)
def test_unknown_zones_are_refused(name):
    with pytest.raises(UsageError, match="Unknown time zone"):
        check_zone(name)


@pytest.mark.parametrize("name", ["+05:30", "-8", "5.5"])
def test_a_bare_offset_is_refused_because_its_sign_has_two_readings(name):
    with pytest.raises(UsageError, match="east or west"):
        check_zone(name)


def test_an_unknown_database_zone_matters_only_when_it_is_needed(module_db):
    how = rules("localtime")
    assert stored(module_db, pa.array(["2016-08-13", "x"]), "date", how)[0] == "2016-08-13"
    with pytest.raises(UsageError, match="--time-zone"):
        stored(module_db, pa.array(["2016-08-13"]), "timestamptz", how)
    with pytest.raises(Unconvertible, match="--time-zone"):
        stored(module_db, pa.array([0], pa.timestamp("s")), "timestamptz", how)


def test_the_clients_zone_does_not_matter(module_db):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        found = stored(module_db, pa.array([0], pa.timestamp("s", "UTC")), "timestamp", rules("America/Lima"))
    time.tzset()
    assert found == ["1969-12-31 19:00:00"]
