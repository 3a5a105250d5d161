"""A Delta table gives its live rows, under today's schema."""

import datetime as dt
import random
import re
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import Field, WriterProperties

from tests.lake.delta_tables import (
    MAPPED,
    VECTORS,
    actions,
    alter,
    append,
    commit,
    commits,
    delete_by_vector,
    file_path,
    library_rows,
    live_files,
    opened,
    require,
)
from tests.support.loading import load, refusal


def loaded(db, source="d", **options):
    db.run("DROP TABLE IF EXISTS t")
    load(db, source, create_table=True, **options)
    return [row for (row,) in db.rows("SELECT to_jsonb(t) FROM t ORDER BY id")]


@pytest.mark.parametrize("seed", range(3))
def test_random_changes_give_what_the_library_reads(db, seed):
    chance, ids, mapped = random.Random(seed), iter(range(10_000)), seed % 2
    options = {"partition_by": ["part"] if seed % 4 < 2 else None}

    def add_rows(**more):
        fields = opened("d").schema().fields if Path("d").exists() else []
        names = [field.name for field in fields] or ["id", "part", "text", "point"]
        rows = [
            [id, chance.choice(["a b", "x/y%", None]), f"v{id}", {"x": id, "tags": [{"k": id}] * (id % 3)}]
            + [id] * (len(names) - 4)
            for id, _ in zip(ids, range(chance.randint(8, 20)), strict=False)
        ]
        schema = pa.schema(opened("d").schema().to_arrow()) if fields else None
        append(
            "d",
            pa.Table.from_pylist([dict(zip(names, row, strict=True)) for row in rows], schema),
            **options,
            **more,
        )

    def mark_deleted():
        for add in live_files("d")[:2]:
            rows = pq.read_metadata(file_path("d", add)).num_rows
            delete_by_vector("d", add, chance.sample(range(rows), chance.randint(1, max(1, rows // 2))))

    def rename():
        alter("d", lambda fields: list(fields.values())[2].update(name=f"text{next(ids)}"))

    changes = [
        add_rows,
        add_rows,
        mark_deleted,
        lambda: opened("d").delete(f"id % 7 = {chance.randrange(7)}"),
        lambda: opened("d").update({"part": "'moved'"}, predicate=f"id % 5 = {chance.randrange(5)}"),
        lambda: opened("d").optimize.compact(),
        lambda: opened("d").alter.add_columns(Field(f"added{next(ids)}", "long")),
        lambda: opened("d").create_checkpoint(),
        *[rename] * mapped,
    ]
    add_rows(configuration=VECTORS | (MAPPED if mapped else {}))
    for step, change in enumerate([*chance.sample(changes, len(changes)), add_rows, mark_deleted]):
        change()
        if step % 3 == 0 or change is mark_deleted:
            assert loaded(db) == sorted(library_rows("d"), key=lambda row: row["id"])


def test_partition_values_are_typed_and_come_from_the_log(db):
    moment = dt.datetime(2024, 2, 29, 1, 2, 3, 456, dt.UTC)
    values = {
        "s": "007/%20 é",
        "n": -7,
        "day": moment.date(),
        "at": moment,
        "wall": moment.replace(tzinfo=None),
        "price": Decimal("1.50"),
        "flag": True,
        "raw": b"\x00\xff",
    }
    rows = {"id": [1, 2]} | {name: [value, None] for name, value in values.items()}
    append("zone=eu/d", rows, partition_by=list(values), configuration=MAPPED)
    load(db, "zone=eu/d", create_table=True)
    assert db.rows("TABLE t ORDER BY id") == [(1, *values.values(), "eu"), (2, *[None] * len(values), "eu")]


@pytest.mark.parametrize("mode", ["name", "id"])
def test_renames_at_every_depth_and_a_name_that_is_used_again(db, mode):
    kind = pa.struct([("x", pa.int64()), ("pairs", pa.map_(pa.string(), pa.struct([("old", pa.int64())])))])
    point = pa.array([{"x": 1, "pairs": [("k", {"old": 2})]}, None], kind)
    columns = {"id": [1, 2], "a": ["a", "a"], "b": ["b", "b"], "gone": [9, 9], "point": point}
    append("d", columns, configuration={"delta.columnMapping.mode": mode})

    def mapped(number):
        return {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{number}"}

    def change(fields):
        fields["a"]["name"], fields["b"]["name"] = "b", "a"
        fields["gone"]["metadata"] = mapped(50)
        members = fields["point"]["type"]["fields"]
        members[0]["name"] = "y"
        members[1]["type"]["valueType"]["fields"][0]["name"] = "new"
        members.insert(0, {"name": "x", "type": "string", "nullable": True, "metadata": mapped(51)})

    alter("d", change, **{"delta.columnMapping.maxColumnId": "51"})
    same = {"a": "b", "b": "a", "gone": None}
    assert loaded(db) == [
        {"id": 1, **same, "point": {"x": None, "y": 1, "pairs": {"k": {"new": 2}}}},
        {"id": 2, **same, "point": None},
    ]


def test_widened_types(db):
    columns = {
        "id": pa.array([1], pa.int16()),
        "real": pa.array([0.1], pa.float32()),
        "price": pa.array([Decimal("1.5")], pa.decimal128(3, 1)),
        "count": pa.array([7], pa.int32()),
        "day": [dt.date(2024, 2, 29)],
        "list": pa.array([[1, None]], pa.list_(pa.int32())),
    }
    append("d", columns)
    require("d", "typeWidening", "timestampNtz")
    wider = {
        "id": "long",
        "real": "double",
        "price": "decimal(9,3)",
        "count": "decimal(12,2)",
        "day": "timestamp_ntz",
    }

    def change(fields):
        fields["list"]["type"]["elementType"] = "long"
        for name, kind in wider.items():
            fields[name]["type"] = kind

    alter("d", change)
    load(db, "d", create_table=True)
    assert db.rows("SELECT t::text, pg_typeof(id)::text, pg_typeof(list)::text FROM t") == [
        ('(1,0.10000000149011612,1.500,7.00,"2024-02-29 00:00:00","{1,NULL}")', "bigint", "bigint[]")
    ]


def test_a_variant_is_json(db):
    kind = pa.struct([pa.field(name, pa.binary(), nullable=False) for name in ("metadata", "value")])
    marked = pa.field("v", kind, metadata={"ARROW:extension:name": "arrow.parquet.variant"})
    rows = {"id": [1], "v": [{"metadata": b"\1\0\0", "value": b"\x0c\x2a"}]}
    append("d", pa.table(rows, pa.schema([("id", pa.int64()), marked])))
    require("d", "variantType")
    alter("d", lambda fields: fields["v"].update(type="variant", metadata={}))
    assert loaded(db) == [{"id": 1, "v": 42}]


def test_files_as_spark_writes_them(db):
    """Its timestamps are INT96, and a field keeps the case that the writing query gave it."""
    moment = dt.datetime(2024, 1, 1, 12, tzinfo=dt.UTC)
    append("d", {"id": [1], "at": [moment]})
    pq.write_table(
        pa.table({"ID": [2], "at": [moment]}),
        "d/s.parquet",
        use_deprecated_int96_timestamps=True,
        store_schema=False,
    )
    add = live_files("d")[0] | {
        "path": "s.parquet",
        "size": Path("d/s.parquet").stat().st_size,
        "stats": None,
    }
    commit("d", {"add": add})
    load(db, "d", create_table=True, time_zone="Asia/Tokyo")
    assert db.rows("TABLE t ORDER BY id") == [(1, moment), (2, moment)]


def test_a_file_of_another_type_than_the_table_is_refused(db):
    append("d", {"id": [1], "a": ["x"]})
    commit("d", {"add": live_files("d")[0] | {"stats": None}})
    alter("d", lambda fields: fields["a"].update(type="date"))
    db.run("CREATE TABLE t (id int, a text)")
    assert "the file holds string where the table has date32" in refusal(db, "d")


def test_bad_rows_keep_their_numbers_in_the_file_past_deleted_rows(db):
    numbers = [str(number) if number not in (2, 11, 29) else "x" for number in range(30)]
    path = append(
        "d é#?%41", {"n": numbers, "part": ["a b%"] * 30}, partition_by=["part"], configuration=VECTORS
    )
    delete_by_vector(path, live_files(path)[0], [0, 2, 9, 10])
    db.run("CREATE TABLE t (part text, n int CHECK (n <> 20))")
    run = load(db, path, max_bad_rows=5)
    assert (run.numbers, sorted(run.bad)) == ((26, 23, 0, 0, 3, 0), [12, 21, 30])
    bad = Path(run.result.bad_row_file)
    bad.write_text(re.sub(r"\bx\b", "100", bad.read_text()))
    db.run("ALTER TABLE t DROP CONSTRAINT t_n_check")
    load(db, bad)
    assert db.rows("SELECT part, count(*) FROM t GROUP BY 1") == [("a b%", 26)]


def test_deleted_rows_across_row_groups_and_connections(db):
    rows = {"id": range(60_000), "text": ["x" * 300] * 60_000}
    append("d", rows, configuration=VECTORS, writer_properties=WriterProperties(max_row_group_size=7_001))
    deleted = {*range(3, 60_000, 37), *range(7_000, 7_100), 59_999}
    delete_by_vector("d", live_files("d")[0], deleted)
    db.run("CREATE TABLE t (id int, text text)")
    assert load(db, "d", connections=2).connections == [2]
    assert {id for (id,) in db.rows("SELECT id FROM t")} == set(range(60_000)) - deleted


def test_only_partition_fields_are_loaded(db):
    append("d", {"id": [1, 2, 3], "part": [5, 5, 5]}, partition_by=["part"], configuration=VECTORS)
    delete_by_vector("d", live_files("d")[0], [1])
    db.run("CREATE TABLE t (part int)")
    load(db, "d")
    assert db.rows("TABLE t") == [(5,), (5,)]


def test_the_newest_row_of_a_key_wins_an_upsert(db):
    for version in range(5):
        append("d", {"id": [1], "version": [version]})
    db.run("CREATE TABLE t (id int PRIMARY KEY, version int)")
    load(db, "d", write_op="upsert")
    assert db.rows("TABLE t") == [(1, 4)]


def test_a_file_outside_the_table_as_in_a_shallow_clone(db):
    append("other", {"id": [1, 2]})
    append("d", {"id": [3]}, configuration=VECTORS)
    add = live_files("other")[0]
    add["path"] = file_path("other", add).as_uri()
    commit("d", {"add": add})
    assert loaded(db) == [{"id": 1}, {"id": 2}, {"id": 3}]


def _truncate(path):
    path.write_bytes(path.read_bytes()[:-30])


DAMAGE = {
    "cut commit": (lambda: _truncate(commits("d")[-1]), "Cannot read the Delta Lake table"),
    "empty commit": (lambda: commits("d")[1].write_text(""), "Delta Lake table"),
    "lost commit": (lambda: commits("d")[1].unlink(), "Cannot read the Delta Lake table"),
    "lost start": (lambda: commits("d")[0].unlink(), "Cannot read the Delta Lake table"),
    "no commit": (lambda: [path.unlink() for path in commits("d")], "Cannot read the Delta Lake table"),
    "lost file": (lambda: file_path("d", actions("d", "add")[1]).unlink(), "is missing"),
    "cut file": (lambda: _truncate(file_path("d", actions("d", "add")[1])), "is damaged"),
    "row past the end": (lambda: delete_by_vector("d", live_files("d")[0], [5]), "Delta Lake table"),
    "wrong count": (
        lambda: delete_by_vector("d", live_files("d")[0], [0], cardinality=2),
        "Delta Lake table",
    ),
    "lost vector": (
        lambda: delete_by_vector(
            "d", live_files("d")[0], [0], storageType="u", pathOrInlineDv="0" * 20, offset=1
        ),
        "Cannot read the Delta Lake table",
    ),
    "new feature": (lambda: require("d", "timeMachine"), "timeMachine"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_fails_clearly_and_changes_nothing(db, damage):
    for id in range(3):
        append("d", {"id": [id, id]}, configuration=VECTORS)
    cause, expected = DAMAGE[damage]
    cause()
    db.run("CREATE TABLE t (id int); INSERT INTO t VALUES (7)")
    message = refusal(db, "d", truncate_before_insert=True)
    print(message)
    assert expected in message
    assert db.rows("TABLE t") == [(7,)]


def test_a_variant_that_only_the_table_marks_is_json(db):
    kind = pa.struct([pa.field(name, pa.binary(), nullable=False) for name in ("metadata", "value")])
    good, damaged = ({"metadata": b"\1\0\0", "value": value} for value in (b"\x0c\x2a", b"\x0c"))
    inner = pa.struct({"n": pa.int64(), "list": pa.list_(kind)})
    columns = {
        "id": [1, 2, 3, 4],
        "v": pa.array([damaged, good, damaged, None], kind),
        "s": pa.array([None, {"n": 7, "list": [good, None]}, None, None], inner),
    }
    append("d", columns, configuration=VECTORS)
    require("d", "variantType", "deletionVectors")

    def change(fields):
        fields["v"]["type"] = fields["s"]["type"]["fields"][1]["type"]["elementType"] = "variant"

    alter("d", change)
    delete_by_vector("d", live_files("d")[0], [0])
    assert load(db, "d", create_table=True, max_bad_rows=1).bad == [3]
    assert db.rows("SELECT * FROM t ORDER BY id") == [(2, 42, {"n": 7, "list": [42, None]}), (4, None, None)]


def test_where_tests_a_field_and_not_the_directory_above_the_table_that_it_hides(db):
    db.run("CREATE TABLE t (id int, day bigint)")
    load(db, append("day=9/d", {"id": [1, 2], "day": [1, 2]}), where="day = 1")
    assert db.rows("SELECT * FROM t") == [(1, 1)]


def test_where_tells_the_partitions_of_both_zeros_apart(db):
    append("d", {"id": [1, 2], "x": [0.0, -0.0]}, partition_by=["x"])
    load(db, "d", where="x::text = '0'", create_table=True)
    assert db.rows("SELECT id FROM t") == [(1,)]
