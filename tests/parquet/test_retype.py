import pickle
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.formats.columnar.reading import batches, opened, values, written
from ybload.parquet import reader

LARGEST = Decimal("9" * 14 + ".9999")


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(reader, "MIN_RETYPE_ROWS", 1)


@pytest.mark.parametrize("as_integer", [False, True])
def test_quicker_types_hold_the_same_values(tmp_path, as_integer):
    table = {
        "short": pa.array([Decimal("-9.9"), None, Decimal("0.1")], pa.decimal128(2, 1)),
        "long": pa.array([-LARGEST, LARGEST, None], pa.decimal128(18, 4)),
        "wide": pa.array([LARGEST * 10, None, None], pa.decimal128(19, 4)),
        "view": pa.array(["longer than twelve bytes", "", None], pa.string_view()),
        "span": pa.array([1, 2, None], pa.duration("s")),
        "nested": pa.array([[LARGEST], None, []], pa.list_(pa.decimal128(18, 4))),
    }
    found = opened(written(tmp_path / "x", table, store_decimal_as_integer=as_integer))
    kinds = [column.type for column in table.values()]
    assert found.schema.types == [pa.decimal64(2, 1), pa.decimal64(18, 4), kinds[2], pa.string(), *kinds[4:]]
    for copy in (found, pickle.loads(pickle.dumps(found))):
        assert [column.type for batch in batches(copy) for column in batch.columns] == found.schema.types
        assert values(copy) == [column.to_pylist() for column in table.values()]


def test_the_footer_s_other_keys_still_count(tmp_path):
    keys = {"org.apache.spark.version": "2.4.6", "pandas": '{"index_columns": ["n"]}'}
    found = opened(written(tmp_path / "x", {"n": [LARGEST], "day": [date(1001, 1, 7)]}, keys))
    assert (found.schema[0].type, found.index_fields) == (pa.decimal64(18, 4), {"n"})
    assert values(found) == [[LARGEST], [date(1001, 1, 1)]]


def test_a_schema_too_deep_to_store_is_read_all_the_same(tmp_path):
    kind = pa.int8()
    for _ in range(100):
        kind = pa.map_(pa.int8(), kind)
    found = opened(written(tmp_path / "x", {"n": [LARGEST], "deep": pa.nulls(1, kind)}, {}))
    assert values(found) == [[LARGEST], [None]]
