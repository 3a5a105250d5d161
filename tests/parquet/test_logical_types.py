from datetime import UTC, date, datetime
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest

from tests.formats.columnar.reading import faults, opened, patch, values, written
from tests.support.loading import load, try_load

VERSION = "org.apache.spark.version"
LEGACY = {VERSION: "3.2.0", "org.apache.spark.legacyDateTime": ""}
HIVE = "writer.date.proleptic"
IN_UTC = {"org.apache.spark.timeZone": "UTC"}
STORED, MEANT = datetime(1001, 1, 7, 1, 2, 3, tzinfo=UTC), datetime(1001, 1, 1, 1, 2, 3, tzinfo=UTC)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.parquet"


def test_int96_is_utc_and_reaches_every_year(path):
    times = [datetime(9999, 12, 31, 23, 59, 59, 999999, UTC), datetime(1, 1, 1, tzinfo=UTC), None]
    table = {"a": times, "b": [[moment] for moment in times]}
    found = opened(written(path, table, {}, use_deprecated_int96_timestamps=True))
    assert found.schema[0].type == pa.timestamp("us", "UTC")
    assert (values(found), faults(found)) == (list(table.values()), {})


@pytest.mark.parametrize("dictionary", [True, False])
@pytest.mark.parametrize("day", [-1, -5, -24_000_000, -105_862_232, -(2**31), 110_000_000, 2**31 - 1])
def test_int96_before_julian_day_zero_or_overflowed_stays_a_bad_row(db, path, day, dictionary):
    options = {"use_deprecated_int96_timestamps": True, "compression": "none", "use_dictionary": dictionary}
    written(path, {"a": pa.array([None, 0, 86_400 * 10**6], pa.timestamp("us"))}, {}, **options)
    patch(path, (2_440_588).to_bytes(4, "little"), day.to_bytes(4, "little", signed=True))
    assert "before 4714 BC, or overflowed" in faults(opened(path))[2, 0]
    db.run("CREATE TABLE t (a timestamptz)")
    run = load(db, path, max_bad_rows=1, bad_row_file="rows.bad")
    assert run.bad == [2] and try_load(db, "rows.bad").error
    assert db.rows("SELECT a FROM t ORDER BY a") == [(datetime(1970, 1, 2, tzinfo=UTC),), (None,)]


def test_int96_on_julian_day_zero_is_exact(db, path):
    options = {"use_deprecated_int96_timestamps": True, "compression": "none"}
    written(path, {"a": pa.array([1], pa.timestamp("us"))}, {}, **options)
    patch(path, (2_440_588).to_bytes(4, "little"), bytes(4))
    load(db, path, create_table=True)
    assert db.rows("SELECT a = '4714-11-24 00:00:00.000001+00 BC' FROM t") == [(True,)]


def test_int96_beside_a_field_that_is_retyped(path):
    times = [datetime(2024, 3, 14, 1, 2, 3, 456789, UTC), None] * 10_000
    table = {"a": times, "b": pa.array(["x"] * len(times), pa.string_view()), "c": [{"t": times[0]}] * 20_000}
    found = opened(written(path, table, use_deprecated_int96_timestamps=True))
    assert values(found, [0, 2]) == [times, table["c"]]


def annotate(path, name, converted_type):
    """Put a converted type, which pyarrow cannot write, in the place of a field's id of 1."""
    patch(path, name + b"\x55\x02", name + bytes([0x25, 2 * converted_type]))


def numbered(name, kind):
    return pa.field(name, kind, metadata={"PARQUET:field_id": "1"})


def test_intervals(path):
    stored = [np.array(parts, "<u4").tobytes() for parts in ([14, 3, 2**32 - 1], [2**31, 0, 0])]
    kind = pa.struct([("n", pa.int8()), numbered("span", pa.binary(12))])
    column = pa.array([[{"span": stored[0]}, {"span": None}], None, [{"span": stored[1]}]], pa.list_(kind))
    annotate(written(path, {"a": column}, {}), b"span", 21)
    found = opened(path)
    span = pa.MonthDayNano([14, 3, (2**32 - 1) * 10**6])
    assert found.schema[0].type.value_type.field("span").type == pa.month_day_nano_interval()
    assert values(found)[0][:2] == [[{"n": None, "span": span}, {"n": None, "span": None}], None]
    assert list(faults(found)) == [(3, 0)]


@pytest.mark.parametrize("copies", [1, 3000])
def test_enums_are_text(path, copies):
    table = pa.table([[b"sad", None] * copies], pa.schema([numbered("mood", pa.binary())]))
    annotate(written(path, table, {}), b"mood", 4)
    assert values(opened(path)) == [["sad", None] * copies]


def test_types_that_only_parquet_s_own_annotations_tell(path):
    table = {
        "u": pa.array([UUID(int=1).bytes], pa.uuid()),
        "j": pa.array(["{}"], pa.json_()),
        "h": pa.array(np.array([1.5], np.float16)),
        "n": pa.array([2**64 - 1], pa.uint64()),
    }
    found = opened(written(path, table, {}))
    assert found.schema.types == [column.type for column in table.values()]
    assert values(found) == [[UUID(int=1)], ["{}"], [1.5], [2**64 - 1]]


@pytest.mark.parametrize(
    ("keys", "calendar", "moved"),
    [
        ({VERSION: "2.4.6"}, "auto", True),
        (LEGACY, "auto", True),
        ({VERSION: "3.0.0"}, "auto", False),
        ({VERSION: "10.0.0"}, "auto", False),
        ({VERSION: "unknown"}, "auto", False),
        ({}, "auto", False),
        ({HIVE: "false"}, "auto", True),
        ({HIVE: "true"}, "auto", False),
        ({HIVE: "false"}, "gregorian", False),
        ({}, "julian", True),
        (LEGACY, "gregorian", False),
    ],
)
def test_which_files_have_julian_dates(path, keys, calendar, moved):
    found = opened(written(path, {"a": [STORED.date(), date(1582, 10, 15)]}, keys), calendar=calendar)
    assert values(found) == [[(MEANT if moved else STORED).date(), date(1582, 10, 15)]]


@pytest.mark.parametrize(
    ("keys", "int96", "moved"),
    [
        (LEGACY, False, True),
        (LEGACY, True, False),
        ({HIVE: "false"}, True, False),
        ({HIVE: "false"}, False, False),
        ({VERSION: "3.0.1"}, False, False),
        ({VERSION: "3.0.1"}, True, True),
        ({VERSION: "3.2.0", "org.apache.spark.legacyINT96": ""}, True, True),
    ],
)
def test_which_timestamps_are_julian(path, keys, int96, moved):
    found = opened(written(path, {"a": [STORED]}, keys | IN_UTC, use_deprecated_int96_timestamps=int96))
    assert (values(found), faults(found)) == ([[MEANT if moved else STORED]], {})


def test_old_timestamps_from_an_unknown_zone_need_the_option(path):
    times = [STORED, None, datetime(1899, 12, 31, tzinfo=UTC), datetime(1900, 1, 1, tzinfo=UTC)]
    written(path, {"n": range(4), "a": times}, LEGACY)
    found = faults(opened(path), [1, 0])
    assert list(found) == [(1, 0), (3, 0)] and "--calendar" in found[1, 0]
    forced = opened(path, calendar="julian")
    assert (values(forced, [1]), faults(forced)) == ([[MEANT, *times[1:]]], {})


def test_zoneless_timestamps_ignore_the_legacy_mode(path):
    zoneless = STORED.replace(tzinfo=None)
    assert values(opened(written(path, {"a": [zoneless]}, LEGACY))) == [[zoneless]]


def test_dates_inside_nested_values(path):
    def rows(day):
        return [[("k", {"s": "x", "d": [day, None]}), ("l", None)], None, []]

    kind = pa.map_(pa.string(), pa.struct([("s", pa.string()), ("d", pa.list_(pa.date32()))]))
    found = opened(written(path, {"a": pa.array(rows(STORED.date()), kind)}, LEGACY))
    assert values(found) == [rows(MEANT.date())]


def test_a_spark_that_wrote_no_version_is_julian(path):
    keys = {"org.apache.spark.sql.parquet.row.metadata": "{}"}
    written(path, {"day": [date(1001, 1, 7)]}, keys)
    assert values(opened(path)) == [[date(1001, 1, 7)]]
    path.write_bytes(path.read_bytes().replace(b"parquet-cpp-arrow", b"parquet-mr       "))
    assert values(opened(path)) == [[date(1001, 1, 1)]]
