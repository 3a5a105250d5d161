"""Iceberg tables: schemas, partitions and deletes, against pyiceberg's own reading."""

import datetime as dt
import io
import json
import random
import struct
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.orc
import pytest
from pyiceberg import types
from pyiceberg.manifest import FileFormat
from pyiceberg.transforms import BucketTransform

from tests.support import iceberg
from tests.support.iceberg import append, data_files, new_table, root_of
from tests.support.loading import load, parquet, refusal
from ybload.lake.iceberg.planner import Planner

SALES = pa.schema({"id": pa.int32(), "city": pa.string()})
CITIES = ["Oslo", "a/b=c %41", "", None]


def sales(*batches):
    table = new_table(SALES)
    for ids in batches:
        append(table, [{"id": number, "city": "Oslo"} for number in ids])
    return table


def loaded(db, table, **options):
    db.run("DROP TABLE IF EXISTS t")
    load(db, root_of(table), create_table=True, **options)
    return [row for (row,) in db.rows("SELECT to_jsonb(t) FROM t ORDER BY id")]


def ids_in(db):
    return [number for (number,) in db.rows("SELECT id FROM t ORDER BY id")]


def change_at_random(table, chance, step):
    names = table.schema().column_names
    extra = [name for name in names if name not in ("id", "city")]
    action = chance.choice(
        ["append", "delete", "update", "compact", "positions", "vectors", "schema", "spec"]
    )
    files = data_files(table) if table.current_snapshot() else []
    if action == "append" or not files:
        values = [{"id": step * 10 + number, "city": chance.choice(CITIES)} for number in range(8)]
        append(table, [row | {name: chance.randrange(99) for name in extra} for row in values])
    elif action == "delete":
        table.delete(f"id = {chance.choice(table.scan().to_arrow()['id'].to_pylist() or [0])}")
    elif action == "update":
        rows = [row | {"city": "Rome"} for row in table.scan().to_arrow().to_pylist()[:1]]
        for row in rows:
            table.overwrite(pa.Table.from_pylist([row], table.schema().as_arrow()), f"id = {row['id']}")
    elif action == "compact":
        table.overwrite(table.scan().to_arrow())
    elif action in ("positions", "vectors"):
        first = chance.choice(files)
        peers = [file for file in files if (file.spec_id, file.partition) == (first.spec_id, first.partition)]
        delete = iceberg.delete_positions if action == "positions" else iceberg.delete_by_vectors
        delete(table, {file: [chance.randrange(file.record_count)] for file in peers})
    elif action == "spec" and not table.spec().fields:
        table.update_spec().add_identity("city").add_field("id", BucketTransform(2)).commit()
    else:
        for name in extra[:1]:
            with table.update_schema() as update:
                update.rename_column(name, f"c{step}") if chance.random() < 0.5 else update.delete_column(
                    name
                )
        with table.update_schema() as update:
            # The name that has just been freed comes back as another column.
            update.add_column(extra[0] if extra else "c", types.IntegerType())
            update.update_column("id", types.LongType())


@pytest.mark.parametrize("seed", range(2))
def test_random_changes_give_the_rows_that_pyiceberg_reads(db, seed):
    chance, table = random.Random(seed), new_table(SALES)
    for step in range(14):
        change_at_random(table, chance, step)
        if step % 7 == 6:
            assert loaded(db, table) == table.scan().to_arrow().sort_by("id").to_pylist()
    old = chance.choice(table.snapshots()).snapshot_id
    assert loaded(db, table, snapshot=old) == table.scan(snapshot_id=old).to_arrow().sort_by("id").to_pylist()


def test_nested_fields_go_by_id(db):
    point = pa.struct({"x": pa.int32(), "y": pa.int32(), "z": pa.float32()})
    kinds = {"id": pa.int32(), "one": point, "many": pa.list_(point), "named": pa.map_(pa.string(), point)}
    table, old = new_table(pa.schema(kinds)), {"x": 1, "y": 2, "z": 0.5}
    append(table, [{"id": 1, "one": old, "many": [old, None], "named": [("a", old)]}])
    append(table, [{"id": 2, "one": None, "many": [], "named": []}])
    for parent in (("one",), ("many", "element"), ("named", "value")):
        table.update_schema().delete_column((*parent, "y")).commit()
        table.update_schema().rename_column((*parent, "x"), "y").commit()
        with table.update_schema() as update:
            update.add_column((*parent, "x"), types.StringType())
            update.update_column((*parent, "z"), types.DoubleType())
    new = {"y": 1, "z": 0.5, "x": None}
    assert loaded(db, table) == [
        {"id": 1, "one": new, "many": [new, None], "named": {"a": new}},
        {"id": 2, "one": None, "many": [], "named": {}},
    ]


def test_imported_files_go_by_the_name_mapping(db):
    table = new_table(pa.schema({"id": pa.int32(), "a": pa.string(), "s": pa.struct({"x": pa.int64()})}))
    path = parquet("year=2020/old.parquet", {"s": [{"x": 7}], "a": ["kept"], "id": pa.array([1], pa.int32())})
    table.add_files([str(path)])
    table.update_schema().rename_column("a", "b").rename_column("s.x", "y").commit()
    assert loaded(db, table) == [{"id": 1, "b": "kept", "s": {"y": 7}}]
    iceberg.edit_metadata(table, lambda metadata: metadata["properties"].clear())
    assert "name mapping" in refusal(db, root_of(table))


VALUES = [
    (types.StringType(), "a/b", "a/b"),
    (types.BooleanType(), False, False),
    (types.LongType(), 2**40, 2**40),
    (types.DoubleType(), 0.1, 0.1),
    (types.DecimalType(9, 2), "-1.50", Decimal("-1.50")),
    (types.DateType(), "1969-12-31", dt.date(1969, 12, 31)),
    (types.TimeType(), "01:02:03.000004", dt.time(1, 2, 3, 4)),
    (types.TimestampType(), "2020-01-02T03:04:05", dt.datetime(2020, 1, 2, 3, 4, 5)),
    (types.TimestamptzType(), "2020-01-02T03:04:05+00:00", dt.datetime(2020, 1, 2, 3, 4, 5, tzinfo=dt.UTC)),
    (types.UUIDType(), str(uuid.UUID(int=5)), uuid.UUID(int=5)),
    (types.BinaryType(), "00ff", b"\0\xff"),
    (types.FixedType(2), "00ff", b"\0\xff"),
]


def with_every_type(table):
    with table.update_schema() as update:
        for number, (kind, _, _) in enumerate(VALUES):
            update.add_column(f"c{number}", kind)
    row = {
        f"c{n}": value.bytes if isinstance(value, uuid.UUID) else value
        for n, (*_, value) in enumerate(VALUES)
    }
    return row, tuple(value for *_, value in VALUES)


def test_an_initial_default_fills_only_the_older_files(db):
    table = sales([1])
    row, expected = with_every_type(table)
    append(table, [{"id": 2}, {"id": 3} | row])

    def add_defaults(metadata):
        metadata |= {"format-version": 3, "next-row-id": 3}
        for field, (_, text, _) in zip(metadata["schemas"][-1]["fields"][2:], VALUES, strict=True):
            field["initial-default"] = text

    iceberg.edit_metadata(table, add_defaults)
    loaded(db, table)
    rows = [row[2:] for row in db.rows("SELECT * FROM t ORDER BY id")]
    assert rows == [expected, (None,) * len(VALUES), expected]


def test_a_default_inside_a_struct_is_refused_by_name(db):
    table = new_table(pa.schema({"id": pa.int32(), "s": pa.struct({"x": pa.int32()})}))
    append(table, [{"id": 1, "s": {"x": 1}}])
    member = {"id": 9, "name": "y", "type": "int", "required": False, "initial-default": 5}
    iceberg.edit_metadata(
        table, lambda metadata: metadata["schemas"][0]["fields"][1]["type"]["fields"].append(member)
    )
    assert '"y" has an Iceberg initial default' in refusal(db, root_of(table), create_table=True)


def test_partition_values_come_from_the_metadata_where_a_file_lacks_them(db):
    table = sales()
    row, expected = with_every_type(table)
    # pyiceberg cannot group rows by a UUID, and a double has its own test.
    del row["c9"], row["c3"]
    with table.update_spec() as update:
        for name in row:
            update.add_identity(name)
    append(table, [{"id": 1} | row])
    content = iceberg.parquet_bytes(iceberg.with_ids({"id": pa.array([2], pa.int32())}, [1]))
    iceberg.commit_file(table, content, 1, data_files(table)[0])
    loaded(db, table)
    expected = tuple(value if f"c{number}" in row else None for number, value in enumerate(expected))
    assert [row[2:] for row in db.rows("SELECT * FROM t")] == [expected] * 2


def test_a_double_is_never_taken_from_the_manifest_where_pyiceberg_rounds_it(db):
    table = new_table(pa.schema({"id": pa.int32(), "rate": pa.float64()}))
    table.update_spec().add_identity("rate").commit()
    append(table, [{"id": 1, "rate": 0.1}])
    assert loaded(db, table) == [{"id": 1, "rate": 0.1}]
    content = iceberg.parquet_bytes(iceberg.with_ids({"id": pa.array([2], pa.int32())}, [1]))
    iceberg.commit_file(table, content, 1, data_files(table)[0])
    assert 'the double "rate"' in refusal(db, root_of(table))


def test_where_rules_out_a_partition_unless_its_file_holds_other_values(db):
    table = new_table(SALES)
    table.update_spec().add_identity("city").commit()
    append(table, [{"id": 1, "city": "Oslo"}, {"id": 2, "city": "Rome"}])
    # pyiceberg puts this file in the partition Rome, since bounds leave NULL out.
    table.add_files(
        [str(parquet("mixed.parquet", {"id": pa.array([3, 4], pa.int32()), "city": ["Rome", None]}))]
    )
    (rome,) = root_of(table).glob("data/city=Rome/*")
    rome.write_bytes(bytes(rome.stat().st_size))
    db.run("CREATE TABLE t (id int, city text)")
    load(db, root_of(table), where="city IS DISTINCT FROM 'Rome'")
    assert db.rows("TABLE t ORDER BY id") == [(1, "Oslo"), (4, None)]


def test_partition_directories_are_not_fields(db):
    table = new_table(SALES)
    table.update_spec().add_field("id", BucketTransform(2), "shard").add_identity("city").commit()
    append(table, [{"id": 1, "city": "Oslo"}, {"id": 2, "city": None}, {"id": 3, "city": "null"}])
    table.update_schema().rename_column("city", "town").commit()
    assert loaded(db, table) == [
        {"id": 1, "town": "Oslo"},
        {"id": 2, "town": None},
        {"id": 3, "town": "null"},
    ]
    load(db, f"{root_of(table)}/data/*/city=Oslo", truncate_before_insert=True)
    assert db.rows("SELECT * FROM t") == [(1, "Oslo")]


def test_orc_data_files_go_by_id_and_avro_ones_are_refused(db):
    table, sink = sales([1]), io.BytesIO()
    fields = [field.with_metadata({"iceberg.id": str(number)}) for number, field in enumerate(SALES, 1)]
    pyarrow.orc.write_table(pa.table([[2], ["Rome"]], pa.schema(fields)), sink)
    iceberg.commit_file(table, sink.getvalue(), 1, data_files(table)[0], format=FileFormat.ORC)
    table.update_schema().rename_column("city", "town").commit()
    assert loaded(db, table) == [{"id": 1, "town": "Oslo"}, {"id": 2, "town": "Rome"}]
    iceberg.commit_file(table, b"Obj\x01", 1, data_files(table)[0], format=FileFormat.AVRO)
    assert "Avro data files" in refusal(db, root_of(table))


@pytest.mark.parametrize("delete", [iceberg.delete_positions, iceberg.delete_by_vectors])
def test_a_bad_row_keeps_its_number_in_the_file_after_deletes(db, delete):
    table = sales([1, 2, 3, 4, 5])
    location = delete(table, {data_files(table)[0]: [0, 2]})
    db.run("CREATE TABLE t (id int CHECK (id NOT IN (3, 4)), city text)")
    run = load(db, root_of(table), max_bad_rows=5)
    assert (ids_in(db), run.bad, run.result.rows_read) == ([2, 5], [4], 3)
    path = iceberg.local(location)
    path.write_bytes(path.read_bytes()[:12] + b"\xff" * 30 + path.read_bytes()[42:])
    assert f"delete file {path}" in refusal(db, root_of(table))
    path.unlink()
    assert f"{path} is missing" in refusal(db, root_of(table))
    assert ids_in(db) == [2, 5]


@pytest.mark.parametrize("partitioned", [False, True])
def test_random_equality_deletes_remove_the_older_rows_of_their_partition(db, partitioned):
    """pyiceberg cannot read such a table, so a list of rows stands in for it."""
    chance, live = random.Random(1), []
    table = new_table(SALES.append(pa.field("tag", pa.string())))
    if partitioned:
        table.update_spec().add_identity("city").commit()

    def new_row():
        return {
            "id": chance.randrange(3),
            "city": chance.choice("ab"),
            "tag": chance.choice(["", "1:", None]),
        }

    for step in range(6):
        live += (rows := [new_row() for _ in range(12)])
        append(table, rows)
        beside, names = chance.choice(data_files(table)), chance.choice([("tag",), ("id", "tag")])
        keys = pa.Table.from_pylist([new_row(), new_row()], table.schema().as_arrow()).select(names)
        iceberg.delete_equal(table, {name: keys[name] for name in names}, beside)
        live = [
            row
            for row in live
            if {name: row[name] for name in names} not in keys.to_pylist()
            or (partitioned and row["city"] != beside.partition[0])
        ]
        if step == 2:
            table.update_schema().update_column("id", types.LongType()).commit()
    assert live and sorted(map(str, loaded(db, table))) == sorted(
        str({name: row[name] for name in ("id", "tag", "city")}) for row in live
    )


def test_equality_deletes_on_keys_of_every_type(db):
    table = sales([1])
    row, _ = with_every_type(table)
    append(table, [{"id": 2}, {"id": 3} | row, {"id": 4} | row | {"c9": bytes(16)}, {"id": 5} | row])
    iceberg.delete_positions(table, {data_files(table)[1]: [3]})
    keys = pa.Table.from_pylist([row], table.schema().as_arrow())
    iceberg.delete_equal(table, {name: keys[name] for name in row}, data_files(table)[0])
    assert [row["id"] for row in loaded(db, table)] == [1, 2, 4]
    # The first file has no such field, which counts as NULL.
    iceberg.delete_equal(table, {"c0": pa.nulls(1, pa.string())}, data_files(table)[0])
    assert [row["id"] for row in loaded(db, table)] == [4]


def test_equality_deletes_that_cannot_be_applied_are_refused_by_name(db, monkeypatch):
    table = sales([1, 2])
    iceberg.delete_equal(table, {"city": ["Oslo", "Rome"]}, data_files(table)[0])
    table.update_schema().delete_column("city").commit()
    assert "equality deletes on a nested or dropped field" in refusal(db, root_of(table), create_table=True)
    monkeypatch.setattr("ybload.lake.iceberg.planner.MAX_KEYS", 1)
    assert "more than 1 equality deletes" in refusal(db, root_of(table), create_table=True)


CHANGES = {
    "delete": lambda table: table.delete("id = 1"),
    "whole file": lambda table: table.delete("id < 3"),
    "compaction": lambda table: table.overwrite(table.scan().to_arrow()),
    "positions": lambda table: iceberg.delete_positions(table, {data_files(table)[0]: [0]}),
    "equality": lambda table: iceberg.delete_equal(table, {"city": ["Oslo"]}, data_files(table)[0]),
}

LEFT = {"delete": [2, 3], "whole file": [3], "compaction": [1, 2, 3], "positions": [2, 3], "equality": [3]}


@pytest.mark.parametrize("change", CHANGES)
def test_skip_loaded_takes_appends_and_nothing_else(db, change):
    table = sales([1, 2, 9] if change == "positions" else [1, 2])
    if change == "positions":
        iceberg.delete_by_vectors(table, {data_files(table)[0]: [2]})
    loaded(db, table, skip_loaded=True)
    append(table, [{"id": 3}])
    assert load(db, root_of(table), skip_loaded=True).result.rows_loaded == 1
    CHANGES[change](table)
    assert "--sync" in refusal(db, root_of(table), skip_loaded=True)
    assert ids_in(db) == [1, 2, 3]
    load(db, root_of(table), sync=True)
    assert ids_in(db) == LEFT[change]


def test_a_commit_during_the_load_is_not_seen(db, monkeypatch):
    table, plan = sales([1, 2]), Planner.data_files

    def commit_and_plan(*arguments):
        table.delete("id = 1")
        append(table, [{"id": 3}])
        return plan(*arguments)

    monkeypatch.setattr(Planner, "data_files", commit_and_plan)
    assert [row["id"] for row in loaded(db, table)] == [1, 2]


POINT = struct.pack("<BIdd", 1, 1, 1, 2)


def with_type(table, kind):
    """Give the last field a type that pyiceberg cannot write."""

    def edit(metadata):
        metadata["schemas"][-1]["fields"][-1]["type"] = kind
        metadata |= {"format-version": 3, "next-row-id": 0}

    iceberg.edit_metadata(table, edit)
    return root_of(table)


@pytest.mark.parametrize(
    ("kind", "srid"), [("geometry", 4326), ("geometry('srid:3857')", 3857), ("geography('EPSG:4269')", 4269)]
)
def test_geometry_has_the_srid_of_its_type_in_the_table(postgis_db, kind, srid):
    table = sales([1])
    with table.update_schema() as update:
        update.add_column("g", types.BinaryType())
    append(table, [{"id": 2, "g": POINT}])
    loaded_from = with_type(table, kind)
    postgis_db.run("DROP TABLE IF EXISTS t")
    load(postgis_db, loaded_from, create_table=True)
    rows = postgis_db.rows("SELECT ST_AsEWKT(g), pg_typeof(g)::text FROM t ORDER BY id")
    name = kind.partition("(")[0]
    assert rows == [(None, name), (f"SRID={srid};POINT(1 2)", name)]


def test_a_file_in_another_coordinate_system_than_its_table_is_refused(db):
    table = new_table(pa.schema({"g": pa.binary()}))
    append(table, [{"g": POINT}])
    geo = json.dumps({"columns": {"g": {"encoding": "WKB", "crs": "EPSG:3857"}}})
    rows = iceberg.with_ids({"g": [POINT]}, [1]).replace_schema_metadata({"geo": geo})
    iceberg.commit_file(table, iceberg.parquet_bytes(rows), 1, data_files(table)[0])
    assert "not the table's, SRID 4326" in refusal(db, with_type(table, "geometry"), create_table=True)
    load(db, with_type(table, "geometry('srid:3857')"), create_table=True)
    assert db.rows("SELECT g FROM t") == [(POINT,)] * 2
