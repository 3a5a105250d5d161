import json
from pathlib import Path

import pyarrow as pa
import pytest

from tests.formats.columnar.reading import opened, values, written
from tests.support.loading import load, refusal
from ybload.parquet.footer import read_footer, with_trailer
from ybload.parquet.thrift import schema_elements, write_fields
from ybload.parquet.variant import SPARK_SCHEMA

ENCODED = {"metadata": b"\x01\x00\x00", "value": b"\x0c\x2a"}
SHREDDED = {"metadata": ENCODED["metadata"], "typed_value": 42}
LAYOUTS = {
    "top": ([ENCODED, None], b"v", 42),
    "shredded": ([SHREDDED, None], b"v", 42),
    "deep": ([[{"n": 1, "inner": ENCODED}, None], None], b"inner", [{"n": 1, "inner": 42}, None]),
    "named like its part": ([{"metadata": ENCODED}, None], None, {"metadata": 42}),
}


def as_variant(path, name):
    """Give a group the VARIANT annotation, which pyarrow cannot write."""
    with pa.OSFile(str(path)) as file:
        stored = read_footer(file)[1]
    end = next(end - 1 for element, end in schema_elements(stored) if element[4] == name)
    marked = stored[:end] + write_fields({10: {16: {}}}) + stored[end:]
    path.write_bytes(path.read_bytes()[: -8 - len(stored)] + with_trailer(marked))
    return path


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_variant_loads_as_json_at_any_depth(module_db, tmp_path, layout):
    rows, name, expected = LAYOUTS[layout]
    path = as_variant(written(tmp_path / "x.parquet", {"id": [1, 2], "v": rows}, {}), name or b"metadata")
    module_db.run("DROP TABLE IF EXISTS t, texts; CREATE TABLE texts (id int, v text)")
    load(module_db, path, create_table=True)
    assert module_db.rows("SELECT v, pg_typeof(v)::text FROM t ORDER BY id") == [
        (expected, "jsonb"),
        (None, "jsonb"),
    ]
    load(module_db, path, "texts", serialize_nested_as_json=True)
    assert json.loads(module_db.value("SELECT v FROM texts WHERE id = 1")) == expected


def test_a_struct_that_only_looks_like_a_variant_stays_a_struct(db, tmp_path):
    plain = written(tmp_path / "plain.parquet", {"v": [ENCODED]}, {})
    load(
        db,
        [plain, as_variant(written(tmp_path / "x.parquet", {"v": [ENCODED]}, {}), b"v")],
        create_table=True,
    )
    assert db.rows("TABLE t ORDER BY v") == [(42,), ({"metadata": "AQAA", "value": "DCo="},)]


@pytest.mark.parametrize("column", ["jsonb", "text"])
def test_a_damaged_value_stays_bad_and_its_neighbours_reload(db, tmp_path, column):
    rows = [ENCODED, {**ENCODED, "value": b"\x0c"}, {**ENCODED, "value": b'\x09"\n'}]
    path = as_variant(written(tmp_path / "x.parquet", {"id": [1, 2, 70000], "v": rows}, {}), b"v")
    db.run(f"CREATE TABLE t (id smallint, v {column})")
    assert load(db, path, max_bad_rows=9, bad_row_file="first.bad").bad == [2, 3]
    assert "a damaged VARIANT value" in Path("first.bad").read_text()
    db.run("ALTER TABLE t ALTER id TYPE int")
    assert load(db, "first.bad", max_bad_rows=9).result.bad_rows == 1
    assert db.rows("SELECT id, v::jsonb FROM t ORDER BY id") == [(1, 42), (70000, '"\n')]


@pytest.mark.parametrize(
    "group",
    [
        pa.array([{"value": b"\0"}]),
        pa.array([{"metadata": b"\x01\0\0", "other": 1}]),
        pa.array([SHREDDED], pa.struct({"metadata": pa.binary(), "typed_value": pa.uint32()})),
        pa.array([{**SHREDDED, "typed_value": [1]}]),
    ],
)
def test_a_layout_that_the_format_does_not_allow_is_refused(module_db, tmp_path, group):
    path = as_variant(written(tmp_path / "x.parquet", {"v": group}, {}), b"v")
    assert "VARIANT that is not laid out" in refusal(module_db, path, "new", create_table=True)


def test_a_variant_that_only_spark_s_schema_tells_of(tmp_path):
    kinds = {"a": {"type": "array", "elementType": "variant"}, "variant": {"type": "struct", "fields": []}}
    schema = json.dumps({"fields": [{"name": name, "type": kind} for name, kind in kinds.items()]})
    path = written(tmp_path / "x.parquet", {"a": [[ENCODED]], "variant": [ENCODED]}, {SPARK_SCHEMA: schema})
    assert values(opened(path)) == [[["42"]], [ENCODED]]


def test_a_variant_in_arrow_data(db):
    kind = pa.array([ENCODED]).type
    marked = pa.field("item", kind, metadata={"ARROW:extension:name": "arrow.parquet.variant"})
    load(db, pa.table({"v": pa.array([[ENCODED, None]], pa.list_(marked))}), create_table=True)
    assert db.value("TABLE t") == [42, None]
