import subprocess
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import ybload
from tests.support.loading import load, parquet, refusal, role, stream
from tests.support.programs import wait_for
from ybload.loader.write import table_setup as table_setup

REPLACE = {"truncate_before_insert": True}


@pytest.fixture(autouse=True)
def _rebuild_whatever_the_size(monkeypatch):
    monkeypatch.setattr(table_setup, "REBUILD_BYTES", 0)


def dump(db):
    done = subprocess.run(
        [db.server.bin / "pg_dump", "-s", db.uri], capture_output=True, text=True, check=True
    )
    return [line for line in done.stdout.splitlines() if not line.startswith("\\")]


def test_the_catalog_is_as_before(db):
    db.run("""SET allow_in_place_tablespaces = on""")
    db.run(f"CREATE TABLESPACE space_{db.name} LOCATION ''")
    db.run(f"""CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL, b text, r int4range,
          CONSTRAINT "Late b" UNIQUE (b) INCLUDE (a) WITH (fillfactor = 70) DEFERRABLE INITIALLY DEFERRED,
          EXCLUDE USING gist (r WITH &&));
        CREATE UNIQUE INDEX ident ON t (a) TABLESPACE space_{db.name};
        CREATE INDEX part ON t (lower(b) text_pattern_ops DESC) WHERE a > 0;
        CREATE INDEX tuned ON t ((a + 1)); ALTER INDEX tuned ALTER 1 SET STATISTICS 500;
        COMMENT ON INDEX part IS 'it''s \\ partial'; COMMENT ON CONSTRAINT "Late b" ON t IS 'late';
        ALTER TABLE t CLUSTER ON ident, REPLICA IDENTITY USING INDEX ident;
        CREATE VIEW v AS SELECT id, b FROM t GROUP BY id; GRANT SELECT (a) ON t TO PUBLIC;
        INSERT INTO t VALUES (9, 9, 'old')""")
    before = dump(db)
    run = load(db, pa.table({"id": [1, 2], "a": [1, 2], "b": ["x", "y"]}), **REPLACE)
    assert run.told("indexes") == ["Building 3 index(es)"]
    assert dump(db) == before
    assert sorted(db.rows("TABLE v")) == [(1, "x"), (2, "y")]
    assert db.value("SELECT count(*) FROM pg_stats WHERE tablename = 't'") == 4


@pytest.mark.parametrize("make", [pa.table, stream])
def test_duplicates_become_bad_rows_though_the_index_comes_last(db, make):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v int2); CREATE INDEX ON t (v)")
    run = load(db, make({"id": [1, 2, 1, 3], "v": [1, 2**20, 3, 4]}), max_bad_rows=2, **REPLACE)
    assert (run.bad, db.rows("TABLE t")) == ([2, 3], [(1, 1), (3, 4)])


def test_the_old_rows_survive_every_failure(db):
    db.run("CREATE TABLE t (a int PRIMARY KEY); INSERT INTO t VALUES (0)")
    good, empty = (
        parquet("good.parquet", {"a": [1]}),
        parquet("empty.parquet", {"a": pa.array([], pa.int8())}),
    )
    refusal(db, [good, "missing.parquet"], **REPLACE)
    refusal(db, [good, parquet("again.parquet", {"a": [1]})], **REPLACE)
    refusal(db, good, after_sql="SELECT 1 / 0", **REPLACE)
    assert "--before-sql failed" in refusal(db, good, before_sql="COMMIT", **REPLACE)
    assert "--allow-empty" in refusal(db, empty, **REPLACE)
    assert "TRUNCATE on t" in refusal(db, good, username=role(db, "INSERT ON t"), **REPLACE)
    load(db, "missing.parquet", ignore_missing_path=True, **REPLACE)
    assert db.rows("TABLE t") == [(0,)]
    load(db, empty, allow_empty=True, **REPLACE)
    assert db.rows("TABLE t") == []


def test_a_role_that_does_not_own_the_table_keeps_its_indexes(db):
    db.run("CREATE TABLE t (a int PRIMARY KEY); INSERT INTO t VALUES (0)")
    load(db, pa.table({"a": [1]}), username=role(db, "INSERT, TRUNCATE ON t"), **REPLACE)
    assert db.rows("TABLE t") == [(1,)]


def test_a_referenced_table_is_not_replaced(db):
    db.run("CREATE TABLE t (a int PRIMARY KEY); CREATE TABLE child (a int REFERENCES t)")
    assert "cannot replace t" in refusal(db, pa.table({"a": [1]}), **REPLACE)


def test_sql_before_and_after_is_part_of_the_load(db):
    data = pa.table({"a": [2]})
    load(
        db,
        data,
        before_sql="CREATE TABLE t (a int8); INSERT INTO t VALUES (1)",
        after_sql="UPDATE t SET a = -a",
    )
    load(db, data, before_sql=["DELETE FROM t WHERE a = -1", "ALTER TABLE t ALTER a TYPE float8"])
    assert db.rows("TABLE t") == [(-2.0,), (2.0,)]


def columns_of(db):
    return db.rows(
        "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute "
        "WHERE attrelid = 't'::regclass AND attnum > 0 ORDER BY attnum"
    )


def test_a_table_is_created_from_the_union_of_the_files(db):
    parquet("d/day=2024-01-01/k=04/1.parquet", {"a": pa.array([1], pa.int16()), "tags": [["x"]]})
    parquet("d/day=2024-01-02/k=05/2.parquet", {"a": [2**40], "nest": [{"x": 1}]})
    load(db, "d", create_table=True)
    expected = {"a": "bigint", "tags": "text[]", "day": "date", "k": "text", "nest": "jsonb"}
    assert dict(columns_of(db)) == expected
    assert db.rows("SELECT a, tags, k, nest FROM t") == [
        (1, ["x"], "04", None),
        (2**40, None, "05", {"x": 1}),
    ]
    assert db.value("SELECT reltuples FROM pg_class WHERE relname = 't'") == 2


def test_a_created_table_gets_declared_types_keys_and_computed_columns(db):
    options = {
        "field_defs": "id int primary key, price",
        "set": ["price = price * 1.5", "at = date '2020-01-01'"],
    }
    load(db, pa.table({"x": [1, 1], "y": [2, 3]}), create_table=True, write_op="upsert", **options)
    assert columns_of(db) == [("id", "integer"), ("price", "numeric"), ("at", "date")]
    assert db.rows("SELECT id, price::text FROM t") == [(1, "4.5")]
    assert db.value("SELECT count(*) FROM pg_index WHERE indrelid = 't'::regclass AND indisprimary") == 1


def test_a_failed_load_leaves_no_table(db):
    refusal(db, pa.table({"a": ["\0"]}), create_table=True)
    assert db.value("SELECT to_regclass('t')") is None


def test_an_empty_text_file_does_not_stop_a_table_being_created(db, tmp_path):
    (tmp_path / "1.csv").touch()
    (tmp_path / "2.csv").write_text("a,b\n1,x\n")
    load(db, "*.csv", create_table=True)
    assert db.rows("TABLE t") == [(1, "x")]


def test_two_loads_create_one_table_under_two_spellings(db):
    def create(name, **options):
        return ybload.load(pa.table({"a": [1]}), name, dbname=db.uri, create_table=True, **options)

    def waiting(count):
        wait_for(lambda: db.value("SELECT count(*) FROM pg_locks WHERE NOT granted") == count)

    with ThreadPoolExecutor() as pool:
        db.run("SELECT pg_advisory_lock(1)")
        first = pool.submit(create, "t", after_sql="SELECT pg_advisory_xact_lock(1)")
        waiting(1)
        second = pool.submit(create, "public.t")
        waiting(2)
        db.run("SELECT pg_advisory_unlock(1)")
    assert (first.result().rows_inserted, second.result().rows_inserted) == (1, 1)
    assert db.rows("TABLE t") == [(1,), (1,)]
