"""--flatten."""

import datetime
import random
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import orc

from tests.support.loading import load, parquet, refusal
from ybload.parquet import reader as parquet_reader


@pytest.fixture
def db(module_db):
    module_db.run("DROP TABLE IF EXISTS t")
    return module_db


INNER = pa.struct(
    [("tags", pa.list_(pa.string())), ("deep", pa.struct([("x", pa.int64()), ("y", pa.string())]))]
)
OUTER = pa.struct([pa.field("n", pa.int32(), nullable=False), ("in", INNER), ("day", pa.date32())])
PATHS = [("n",), ("in", "tags"), ("in", "deep", "x"), ("in", "deep", "y"), ("day",)]


def member(value, path):
    return member(value[path[0]], path[1:]) if path and value is not None else value


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", ["parquet", "orc", "memory"])
def test_any_choice_of_members_loads_and_is_null_under_a_null_struct(db, form, seed):
    rng = random.Random(seed)

    def maybe(value):
        return None if rng.random() < 0.25 else value

    def outer(k):
        inner = {"tags": maybe(["a"] * (k % 3)), "deep": maybe({"x": maybe(k), "y": maybe(str(k))})}
        return maybe({"n": k, "in": maybe(inner), "day": maybe(datetime.date(2020, 1, 1 + k % 28))})

    values = [outer(k) for k in range(60)]
    source = pa.table({"s": pa.array(values, OUTER), "k": range(60)})[3:]
    if form == "parquet":
        source = parquet("in.parquet", source, row_group_size=20)
    elif form == "orc":
        orc.write_table(source.take(list(range(57))), source := "in.orc")
    paths = rng.sample(PATHS, (1, 2, 5)[seed])
    names = ["k", *("_".join(("s", *path)) for path in paths)]
    load(db, source, flatten=True, create_table=True, columns=",".join(names))
    expected = [(k, *(member(values[k], path) for path in paths)) for k in range(3, 60)]
    assert db.rows("TABLE t ORDER BY k") == expected


def test_only_the_needed_leaves_of_parquet_are_decoded(db, monkeypatch):
    decode, leaves = parquet_reader.decode, []

    def watched(file, request, source):
        leaves.extend(leaf.index for leaf in request.leaves)
        return decode(file, request, source)

    monkeypatch.setattr(parquet_reader, "decode", watched)
    db.run("CREATE TABLE t (s_b_d int)")
    load(db, parquet("in.parquet", {"s": [{"a": 1, "b": {"c": 2, "d": 3}}]}), flatten=True)
    assert (db.rows("TABLE t"), leaves) == ([(3,)], [2])


def test_members_in_other_layouts(db):
    runs = pa.RunEndEncodedArray.from_arrays(pa.array([2], pa.int32()), [7])
    members = [pa.array(["a", "b"]).dictionary_encode(), runs, pa.nulls(2)]
    struct = pa.StructArray.from_arrays(members, ["d", "r", "n"], mask=pa.array([False, True]))
    load(db, pa.table({"s": struct}), flatten=True, create_table=True)
    assert db.rows("TABLE t") == [("a", 7, None), (None, None, None)]


def test_a_clash_is_named_and_renaming_settles_it(db):
    source = parquet("in.parquet", {"a": [{"b": 1, "c": 3}], "a_b": [2]})
    assert "a.b and a_b would both be a_b" in refusal(db, source, flatten=True, create_table=True)
    load(db, source, flatten=True, create_table=True, field_defs="x,y,z", columns="y,z")
    assert db.rows("TABLE t") == [(3, 2)]


def test_members_serve_sql_and_their_bad_rows_load_again(db):
    db.run("CREATE TABLE t (s_k int)")
    source = parquet("in.parquet", {"s": [{"k": k, "ok": k != "2"} for k in ("1", "2", "x")]})
    bad = Path(load(db, source, flatten=True, where="s_ok", max_bad_rows=1).result.bad_row_file)
    bad.write_text(bad.read_text().replace("\nx\t", "\n3\t"))
    load(db, bad, where="s_ok")
    assert db.rows("TABLE t ORDER BY 1") == [(1,), (3,)]
