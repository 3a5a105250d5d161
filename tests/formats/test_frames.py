import io
import random
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ybload
from ybload.formats.frames import arrow_reader
from ybload.formats.python_objects import ObjectColumn

FRAME = pd.DataFrame({"id": [1, 2, 3], "name": ["a", None, "c"], "x": [0.5, np.nan, 2]})


def created(db, source, table="t", **options):
    ybload.load(source, table, dbname=db.uri, create_table=True, **options)
    return [row for (row,) in db.rows(f"SELECT to_jsonb(t) FROM {table} t ORDER BY t")]


@pytest.mark.parametrize(
    "frame",
    [FRAME, FRAME.set_index("id"), FRAME.set_index(["id", "name"]), FRAME.iloc[[2, 0, 1]], FRAME.iloc[:0]],
)
def test_a_pandas_frame_loads_as_its_parquet_file_does(db, frame):
    frame.to_parquet("frame.parquet")
    expected = created(db, "frame.parquet", "file")
    assert len(expected) == len(frame)
    assert created(db, frame, "whole") == expected
    assert created(db, [frame.iloc[:1], frame.iloc[1:]], "parts") == expected


def test_a_column_of_mixed_objects_is_named(db):
    with pytest.raises(ybload.SourceError, match="column odd"):
        created(db, pd.DataFrame({"odd": [1, "a"]}))


def test_a_number_among_durations_has_no_unit_unless_it_is_zero(db):
    with pytest.raises(ybload.SourceError, match=r"column odd.*5, which has no unit"):
        created(db, pd.DataFrame({"odd": [timedelta(hours=1), 5]}))
    frame = pd.DataFrame({"odd": [timedelta(hours=1), 0, None]})
    assert [row["odd"] for row in created(db, frame)] == ["00:00:00", "01:00:00", None]


EAST = timezone(timedelta(hours=3))
NOON = datetime(2020, 1, 1, 12)


@pytest.mark.parametrize(
    ("kind", "values", "stored"),
    [
        ("timestamp", [NOON.date(), NOON], [NOON.replace(hour=0), NOON]),
        (
            "timestamptz",
            [NOON, NOON.replace(tzinfo=UTC)],
            [NOON.replace(tzinfo=EAST), NOON.replace(tzinfo=UTC)],
        ),
        (
            "timestamptz",
            [NOON.replace(tzinfo=UTC), NOON],
            [NOON.replace(tzinfo=UTC), NOON.replace(tzinfo=EAST)],
        ),
        ("text", [NOON.date(), 5], ["2020-01-01", "5"]),
        ("text", [NOON, 5], ["2020-01-01T12:00:00", "5"]),
        ("bytea", ["a", b"\xff"], [b"a", b"\xff"]),
        ("timetz", [time(1, tzinfo=EAST)], None),
        ("jsonb", [{"x": 1}, {"y": {"é": [1, None]}}, {}], None),
        ("jsonb", [[{"x": 1}, {"y": True}]], None),
        ("text", [{"x": 1}, {"x": 0.5}], ['{"x": 1}', '{"x": 0.5}']),
        (
            "text",
            [{"x": Decimal("1.50")}, {"y": np.array([1, np.nan])}],
            ['{"x": 1.50}', '{"y": [1.0, null]}'],
        ),
    ],
)
def test_python_objects_keep_their_values(db, kind, values, stored):
    db.run(f"CREATE TABLE t (id int, a {kind})")
    frame = pd.DataFrame({"a": pd.Series([*values, None, np.nan], dtype=object)}).rename_axis("id")
    for source in (frame, [frame]):
        ybload.load(source, "t", dbname=db.uri, time_zone="Europe/Moscow", truncate_before_insert=True)
        assert [a for (a,) in db.rows("SELECT a FROM t ORDER BY id")] == [*(stored or values), None, None]


def test_objects_are_converted_in_slices_to_the_type_of_the_whole_column(db, monkeypatch):
    monkeypatch.setattr("ybload.formats.columnar.batches.BATCH_BYTES", 500)
    db.run("CREATE TABLE t (id int CHECK (id <> 77), price numeric, day timestamp, doc jsonb, tags int[])")
    rows = [(Decimal(id), NOON.date(), {"a": id}, [id]) for id in range(99)]
    rows.append((Decimal("-1234.567"), NOON, {"b": "x"}, None))
    frame = pd.DataFrame(rows, columns=["price", "day", "doc", "tags"]).rename_axis("id")
    before = frame.copy()
    assert len(list(arrow_reader(frame).units([0]))) > 5
    expected = [
        (id, price, pd.Timestamp(day), *rest) for id, (price, day, *rest) in enumerate(rows) if id != 77
    ]
    for source in (frame, [frame]):
        result = ybload.load(source, "t", dbname=db.uri, max_bad_rows=1, truncate_before_insert=True)
        assert (db.rows("TABLE t ORDER BY id"), result.bad_rows) == (expected, 1)
    pd.testing.assert_frame_equal(frame, before)


def test_decimals_get_the_type_that_arrow_gives_them():
    pick = random.Random(1).randint
    for _ in range(200):
        values = [Decimal(pick(-1, 1) * 7 ** pick(0, 30)).scaleb(pick(-20, 9)) for _ in range(pick(1, 4))]
        values = np.array([*values, None])
        column = ObjectColumn("a", values, flatten=False)
        assert column.convert(slice(None)).to_pylist() == list(values)
        assert column.type == pa.array(values).type


def test_dicts_that_differ_can_be_flattened(db):
    frame = pd.DataFrame({"a": [{"x": 1}, {"x": 1.5, "y": "b"}]})
    assert created(db, frame, flatten=True) == [{"a_x": 1, "a_y": None}, {"a_x": 1.5, "a_y": "b"}]


def test_python_objects_in_polars_are_refused(db):
    frame = pl.DataFrame({"odd": pl.Series([object()], dtype=pl.Object)})
    for source in (frame, frame.lazy(), [frame], [frame.lazy()]):
        with pytest.raises(ybload.SourceError, match=r"Column odd .* holds Python objects"):
            created(db, source)


def test_polars_frames(db):
    frame = pl.DataFrame(
        {
            "n": [1, 2],
            "s": ["a long string, not inline", None],
            "d": [date(2024, 1, 2), None],
            "l": [["x"], []],
        }
    ).with_columns(c=pl.col("s").cast(pl.Categorical))
    expected = created(db, frame)
    assert expected[0] == {"n": 1, "s": frame["s"][0], "d": "2024-01-02", "l": ["x"], "c": frame["s"][0]}
    assert created(db, frame.lazy(), "lazy") == expected
    assert created(db, frame.iter_slices(1), "slices") == expected
    assert created(db, frame.lazy().filter(pl.col("n") > 5), "nothing") == []


def test_a_lazy_frame_that_fails_loads_nothing(db):
    db.run("CREATE TABLE t (a int)")
    with pytest.raises(ybload.SourceError):
        ybload.load(pl.LazyFrame({"a": ["1", "x"]}).cast(pl.Int32), "t", dbname=db.uri)
    assert db.rows("TABLE t") == []


def test_chunks_whose_types_drift(db):
    db.run("CREATE TABLE t (n int, day date, x numeric)")
    text = "n,day,x\n1,,1\n2,,2\n,2024-01-02,2.5\n4,,3\n"
    ybload.load(pd.read_csv(io.StringIO(text), chunksize=2), "t", dbname=db.uri)
    assert db.rows("TABLE t") == [(1, None, 1), (2, None, 2), (None, date(2024, 1, 2), 2.5), (4, None, 3)]
    made = created(db, pd.read_csv(io.StringIO(text), chunksize=2), "made")
    assert made[-1] == {"n": None, "day": "2024-01-02", "x": 2.5}


def test_frames_are_matched_by_name_and_a_bad_row_is_found(db):
    db.run("CREATE TABLE t (a int CHECK (a < 5), b text DEFAULT 'none')")
    frames = [
        pa.table({"a": [1], "b": ["x"]}),
        pa.record_batch({"b": ["y", "z"], "a": [2, 9]}),
        pl.DataFrame({"a": [3]}),
    ]
    result = ybload.load(frames, "t", dbname=db.uri, max_bad_rows=1)
    assert db.rows("TABLE t ORDER BY a") == [(1, "x"), (2, "y"), (3, "none")]
    assert "frames from row 2" in Path(result.bad_row_file).read_text()


def test_an_empty_iterable_loads_nothing_and_empties_nothing(db):
    db.run("CREATE TABLE t AS SELECT 1 AS a")
    assert ybload.load(iter([]), "t", dbname=db.uri).rows_read == 0
    for options in ({"truncate_before_insert": True}, {"sync": True}):
        with pytest.raises(ybload.YbloadError, match="--allow-empty"):
            ybload.load(iter([]), "t", dbname=db.uri, **options)
        assert db.rows("TABLE t") == [(1,)]
    ybload.load(iter([]), "t", dbname=db.uri, truncate_before_insert=True, allow_empty=True)
    assert db.rows("TABLE t") == []


def test_a_generator_that_raises_loads_nothing(db):
    def frames():
        yield FRAME
        raise KeyError("gone")

    with pytest.raises(ybload.SourceError, match="gone") as caught:
        created(db, frames())
    assert isinstance(caught.value.__cause__, KeyError)
    assert db.value("SELECT to_regclass('t')") is None


def test_a_generator_may_reuse_its_buffer_and_never_end(db):
    def batches(buffer):
        for number in count():
            buffer[:] = number
            yield pa.record_batch({"a": buffer})

    assert created(db, batches(np.zeros(2, np.int64)), limit=5) == [{"a": a} for a in (0, 0, 1, 1, 2)]


def test_a_cursor_that_is_bound_to_its_thread(db):
    with closing(sqlite3.connect(":memory:")) as lite:
        chunks = pd.read_sql("SELECT 1 AS a UNION SELECT 2", lite, chunksize=1)
        assert created(db, chunks) == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize("source", [[FRAME, "a.csv"], ["a.csv", FRAME], [{"a": 1}], b"a.csv", 5])
def test_what_is_no_source(source):
    with pytest.raises(ybload.UsageError):
        ybload.load(source, "t")
