import json

import pyarrow as pa
import pytest

from tests.formats.columnar.reading import opened, written
from tests.support.loading import load, refusal
from ybload.parquet.footer import read_footer, with_trailer
from ybload.parquet.thrift import schema_elements, write_fields
from ybload.parquet.variant import SPARK_SCHEMA, variant_groups

ENCODED = {"metadata": b"\x01\x00\x00", "value": b"\x0c\x2a"}
LAYOUTS = {
    "top": ({"id": [1], "v": [ENCODED]}, b"v", ("v",)),
    "shredded": ({"id": [1], "v": [{**ENCODED, "typed_value": 42}]}, b"v", ("v",)),
    "deep": ({"id": [1], "v": [[{"n": 1, "inner": ENCODED}]]}, b"inner", ("v", "list", "element", "inner")),
}


def stored_footer(path):
    with pa.OSFile(str(path)) as file:
        return read_footer(file)[1]


def as_variant(path, name):
    """Give a group the VARIANT annotation, which pyarrow cannot write."""
    stored = stored_footer(path)
    (end,) = (end - 1 for element, end in schema_elements(stored) if element[4] == name)
    marked = stored[:end] + write_fields({10: {16: {}}}) + stored[end:]
    path.write_bytes(path.read_bytes()[: -8 - len(stored)] + with_trailer(marked))
    return path


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_variant_is_refused_where_it_would_be_loaded(db, tmp_path, layout):
    table, name, place = LAYOUTS[layout]
    plain = written(tmp_path / "plain.parquet", table, {})
    path = as_variant(written(tmp_path / "x.parquet", table, {}), name)
    assert variant_groups(stored_footer(path), "(Variant", {}) == {1: [place]}
    db.run("CREATE TABLE t (id int, v jsonb); CREATE TABLE ids (id int)")
    assert "VARIANT" in refusal(db, [plain, path])
    assert "VARIANT" in refusal(db, path, "ids", set=["id=length(v::text)"])
    assert "VARIANT" in refusal(db, path, "new", create_table=True)
    assert db.rows("SELECT count(*), to_regclass('new') FROM t") == [(0, None)]
    load(db, path, "ids")
    load(db, path, ignore_unsupported_types=True)
    assert (db.rows("TABLE ids"), db.rows("TABLE t")) == ([(1,)], [(1, None)])


def test_a_variant_that_only_spark_s_schema_tells_of(tmp_path):
    kinds = {"a": {"type": "array", "elementType": "variant"}, "variant": {"type": "struct", "fields": []}}
    schema = json.dumps({"fields": [{"name": name, "type": kind} for name, kind in kinds.items()]})
    path = written(tmp_path / "x.parquet", {"a": [[ENCODED]], "variant": [ENCODED]}, {SPARK_SCHEMA: schema})
    assert list(opened(path).unreadable) == [0]


def test_a_variant_in_arrow_data(db):
    kind = pa.array([ENCODED]).type
    marked = pa.field("item", kind, metadata={"ARROW:extension:name": "arrow.parquet.variant"})
    assert "VARIANT" in refusal(
        db, pa.table({"v": pa.array([[ENCODED]], pa.list_(marked))}), create_table=True
    )
