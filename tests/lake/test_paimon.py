"""Paimon tables, against the library's own reading."""

import datetime as dt
import json
import random
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.support.loading import load, refusal
from tests.support.paimon import Paimon
from tests.support.stores import gs, s3  # noqa: F401
from ybload.lake.paimon.library import LibraryTable

KINDS = {
    "append": "(id int, op string, city string) PARTITIONED BY (city)",
    "vectors": "(id int, op string, city string) WITH ('deletion-vectors.enabled' = 'true')",
    "keyed": "(id int, op string, city string, PRIMARY KEY (id)) "
    "WITH ('bucket' = '2', 'rowkind.field' = 'op')",
}
CITIES = ["'Oslo'", "'a/b=c, of some length'", "NULL"]


def loaded(db, source, **options):
    db.run("DROP TABLE IF EXISTS t")
    load(db, source, create_table=True, **options)
    return [row for (row,) in db.rows("SELECT to_jsonb(t) FROM t ORDER BY id")]


def change_at_random(table, kind, chance, step, extra):
    action = (
        chance.choice(["append", "append", "delete", "update", "compact", "schema"]) if step else "append"
    )
    live = [row["id"] for row in table.rows()]
    some = chance.sample(live, min(2, len(live)))

    # The library's own UPDATE and DELETE fail on a partition that is NULL.
    cities = CITIES[:2] if kind == "append" else CITIES

    def insert(ids, op="+I"):
        rows = [
            [str(n), f"'{op}'", chance.choice(cities), *(str(chance.randrange(99)) for _ in extra)]
            for n in ids
        ]
        table.sql("INSERT INTO sales VALUES " + ", ".join(f"({', '.join(row)})" for row in rows))

    if action == "append" or not some:
        insert(range(step * 10, step * 10 + 6))
    elif action == "compact":
        table.sql("INSERT OVERWRITE sales SELECT * FROM sales")
    elif action == "schema":
        if not extra:
            extra.append("c")
            table.sql("ALTER TABLE sales ADD COLUMN c int")
        elif (choice := chance.randrange(3)) == 0:
            table.sql(f"ALTER TABLE sales ALTER COLUMN {extra[0]} TYPE bigint")
        else:
            # The name that has just been freed comes back as another column.
            freed = extra.pop(0)
            if choice == 1:
                extra.insert(0, f"c{step}")
            change = f"RENAME COLUMN {freed} TO c{step}" if choice == 1 else f"DROP COLUMN {freed}"
            table.sql(f"ALTER TABLE sales {change}")
            table.sql(f"ALTER TABLE sales ADD COLUMN {freed} int")
            extra.append(freed)
        insert([step * 10])
    elif kind == "keyed":
        insert(some, "-D" if action == "delete" else "+U")
    else:
        statement = "DELETE FROM sales" if action == "delete" else "UPDATE sales SET op = '+U'"
        table.sql(f"{statement} WHERE id IN ({', '.join(map(str, some))})")


@pytest.mark.parametrize("kind", KINDS)
def test_random_changes_give_the_rows_that_the_library_reads(db, kind):
    chance, table, extra, states = random.Random(f"{kind}0"), Paimon(KINDS[kind]), [], {}
    for step in range(14):
        change_at_random(table, kind, chance, step, extra)
        states.setdefault(table.newest_snapshot(), table.rows())
        if step % 7 == 6:
            assert loaded(db, table.root) == table.rows()
    old = chance.choice(list(states))
    assert loaded(db, table.root, snapshot=old) == states[old]
    assert "has no snapshot 99" in refusal(db, table.root, snapshot=99)


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ("'merge-engine' = 'partial-update'", [1, 5]),
        ("'merge-engine' = 'aggregation', 'fields.v.aggregate-function' = 'sum'", [1, 7]),
        ("'deletion-vectors.enabled' = 'true'", [None, 5]),
        ("'file.format' = 'avro'", [None, 5]),
    ],
)
def test_keys_are_merged_as_the_table_says(db, options, values):
    definition = f"(id int, v int, PRIMARY KEY (id)) WITH ('bucket' = '1', {options})"
    table = Paimon(definition, "(1, 1), (2, 2)", "(1, NULL), (2, 5)")
    assert [row["v"] for row in loaded(db, table.root)] == values
    assert "must be merged" in refusal(db, next(table.root.glob("bucket-0/*")))


def test_rows_that_the_library_would_leave_out_are_refused(db):
    table = Paimon("(id int, PRIMARY KEY (id)) WITH ('bucket' = '1', 'merge-engine' = 'first-row')", "(1)")
    assert "merge-engine = first-row" in refusal(db, table.root, create_table=True)


def test_both_readers_give_the_same_values(db):
    values = {
        "tinyint": "-1",
        "float": "0.5",
        "boolean": "true",
        "decimal(30, 2)": "-1.25",
        "bytea": "X'00ff'",
        "date": "DATE '1500-01-01'",
        "timestamp(0)": "TIMESTAMP '2020-01-02 03:04:05'",
        "timestamp(6)": "TIMESTAMP '1969-01-02 03:04:05.000006'",
        "timestamp(3) with time zone": "TIMESTAMP '2020-01-02 03:04:05.006'",
        "array<int>": "[1, NULL]",
        "struct<x int, y string>": "named_struct('x', 1, 'y', 'a')",
    }
    columns = ", ".join(f"c{number} {kind}" for number, kind in enumerate(values))
    rows = [f"({number}, {', '.join(values.values())})" for number in (1, 2, 2)]
    table = Paimon(f"(id int, {columns}, PRIMARY KEY (id)) WITH ('bucket' = '1')", *rows)
    plain, merged = loaded(db, table.root)
    assert plain | {"id": 2} == merged
    assert db.rows("SELECT * FROM t ORDER BY id") == [tuple(row.values()) for row in table.rows()]


def test_partition_values_come_from_the_metadata(db):
    definition = "(id int, day date, city string, n bigint) PARTITIONED BY (day, city, n)"
    table = Paimon(definition, "(1, DATE '1969-01-02', 'Tromsø/Nord', -5), (2, NULL, '', NULL)")
    # The files of a table that was migrated from Hive are like these. Their sizes must stay.
    for path in table.root.rglob("*.parquet"):
        size, rows = path.stat().st_size, pq.ParquetFile(path).read(["id"])
        pq.write_table(rows, path)
        content = path.read_bytes()
        footer = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
        path.write_bytes(content[:footer] + bytes(size - len(content)) + content[footer:])
    expected = [(1, dt.date(1969, 1, 2), "Tromsø/Nord", -5), (2, None, "", None)]
    loaded(db, table.root)
    assert db.rows("SELECT * FROM t ORDER BY id") == expected
    table.sql("ALTER TABLE sales RENAME COLUMN id TO key")
    load(db, table.root, "renamed", create_table=True)
    assert db.rows("SELECT * FROM renamed ORDER BY key") == expected


@pytest.mark.parametrize("kind", KINDS)
def test_skip_loaded_takes_appends_and_nothing_else(db, kind):
    table = Paimon(KINDS[kind], "(1, '+I', 'Oslo'), (2, '+I', 'Oslo')")
    loaded(db, table.root, skip_loaded=True)
    table.sql("INSERT INTO sales VALUES (3, '+I', 'Oslo')")
    assert load(db, table.root, skip_loaded=True).result.rows_loaded == 1
    table.sql(
        "INSERT INTO sales VALUES (1, '-D', NULL)" if kind == "keyed" else "DELETE FROM sales WHERE id = 1"
    )
    assert "--sync" in refusal(db, table.root, skip_loaded=True)
    assert db.value("SELECT count(*) FROM t") == 3
    load(db, table.root, sync=True, key_field_names="id")
    assert db.rows("SELECT id FROM t ORDER BY id") == [(2,), (3,)]


def test_a_merged_row_that_the_server_refuses_is_a_bad_row(db):
    table = Paimon(KINDS["keyed"], *["(1, '+I', 'a'), (2, '+I', 'b'), (3, '+I', 'c')"] * 2)
    db.run("CREATE TABLE t (id int CHECK (id <> 2), op text, city text)")
    assert load(db, table.root, max_bad_rows=1).result.bad_rows == 1
    assert db.rows("SELECT id FROM t ORDER BY id") == [(1,), (3,)]


def test_damage_fails_and_leaves_the_table_unchanged(db):
    table = Paimon(KINDS["keyed"], "(1, '+I', 'a')", "(1, '+U', 'b')")
    before = loaded(db, table.root)
    snapshot = table.root / "snapshot/snapshot-2"
    lists = [
        table.root / "manifest" / json.loads(snapshot.read_text())[f"{n}ManifestList"]
        for n in ("base", "delta")
    ]
    manifests = [path for path in table.root.glob("manifest/*") if "list" not in path.name]
    for path in (
        snapshot,
        table.root / "schema/schema-0",
        *lists,
        *manifests,
        *table.root.rglob("*.parquet"),
    ):
        whole = path.read_bytes()
        header = whole[: whole.find(whole[-16:]) + 16] if path.parent.name == "manifest" else b"{}"
        for content in (header, whole[:-20]):
            path.write_bytes(content)
            assert "Paimon" in refusal(db, table.root, truncate_before_insert=True), path
        if path.suffix == ".parquet":
            path.unlink()
            assert path.name in refusal(db, table.root, truncate_before_insert=True)
        path.write_bytes(whole)
    assert [row for (row,) in db.rows("SELECT to_jsonb(t) FROM t")] == before


def test_a_moved_table_and_one_with_no_snapshot(db):
    table = Paimon(KINDS["vectors"])
    assert loaded(db, table.root) == []
    table.sql("INSERT INTO sales VALUES (1, '+I', 'a'), (2, '+I', 'b')")
    table.sql("DELETE FROM sales WHERE id = 1")
    assert loaded(db, shutil.move(table.root, "moved %20#")) == [{"id": 2, "op": "+I", "city": "b"}]


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_table_in_a_store(db, request, scheme):
    store = request.getfixturevalue(scheme)
    table = Paimon(KINDS["keyed"], "(1, '+I', 'a'), (2, '+I', 'b')", "(1, '+U', 'c')", "(7, '+I', 'd')")
    for path in filter(Path.is_file, table.root.rglob("*")):
        store.put(f"my sales/{path.relative_to(table.root)}", path.read_bytes())
    assert loaded(db, store.uri("my sales/"), **store.options) == table.rows()


def test_a_directory_whose_name_java_would_write_in_halves(db, monkeypatch, tmp_path):
    (directory := tmp_path / "é\U0001f30a").mkdir()
    monkeypatch.chdir(directory)
    load(db, Paimon("(id int)", "(1)").root, create_table=True)
    assert db.rows("TABLE t") == [(1,)]


def test_updates_that_are_stored_as_columns_of_their_own(db):
    features = ("deletion-vectors", "row-tracking", "data-evolution")
    options = ", ".join(f"'{feature}.enabled' = 'true'" for feature in features)
    table = Paimon(f"(id int, v string) WITH ({options})")
    table.sql("INSERT INTO sales (id, v) VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    table.sql("DELETE FROM sales WHERE id = 2")
    table.sql("UPDATE sales SET v = 'new' WHERE id = 1")
    assert loaded(db, table.root) == [{"id": 1, "v": "new"}, {"id": 3, "v": "c"}]


def test_what_cannot_be_applied_is_refused_by_name(db):
    table = Paimon("(id int, v bytea)", "(1, NULL)")
    path = table.root / "schema/schema-0"
    schema = json.loads(path.read_text())
    path.write_text(json.dumps(schema | {"options": {"scan.fallback-branch": "live"}}))
    assert "sets scan.fallback-branch" in refusal(db, table.root, create_table=True)
    schema["fields"][1]["type"] = "BLOB"
    path.write_text(json.dumps(schema))
    assert "Paimon's type BLOB" in refusal(db, table.root, create_table=True)


def test_a_commit_during_the_load_is_not_seen(db, monkeypatch):
    table = Paimon(KINDS["keyed"], "(1, '+I', 'a')", "(1, '+U', 'b')")
    read = LibraryTable.read

    def commit_and_read(*arguments):
        table.sql("INSERT INTO sales VALUES (1, '+U', 'c'), (2, '+I', 'd')")
        return read(*arguments)

    monkeypatch.setattr(LibraryTable, "read", commit_and_read)
    assert loaded(db, table.root) == [{"id": 1, "op": "+U", "city": "b"}]
    assert len(table.rows()) == 2


@pytest.mark.parametrize("keyed", ["", ", PRIMARY KEY (id)"])
def test_a_variant_loads_as_json(db, keyed):
    table = Paimon(f"(id int{keyed})" + " WITH ('bucket' = '1')" * bool(keyed), "(1)")
    table.sql("ALTER TABLE sales ADD COLUMN v variant")
    for number, text in ((2, '{"a": [1, 2.5]}'), (3, '"x"')):
        table.sql(f"INSERT INTO sales SELECT {number}, parse_json('{text}')")
    assert [row["v"] for row in loaded(db, table.root)] == [None, {"a": [1, 2.5]}, "x"]
    assert db.value("SELECT pg_typeof(v)::text FROM t LIMIT 1") == "jsonb"
