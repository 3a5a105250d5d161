"""Each recipe in the manual works as it is written, and prints what the page shows."""

import json
import re
import shlex
import struct
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog

import ybload
from tests.lake import delta_tables
from tests.support import iceberg
from tests.support.loading import csv, parquet
from tests.support.manual import fenced, shell
from tests.support.programs import ROOT

SECTIONS = dict(re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", (ROOT / "docs/recipes.md").read_text()))
FILES = {"toml": "warehouse.toml", "yaml": ".pyiceberg.yaml", "csv": "changes/1.csv"}
# The page's .bad file has this time in its name.
STAMP = "20260130080000"


def follow(heading, db, between=None):
    """Act on each code block of a recipe in turn. `between[n]` is called before its nth command, from 0."""
    between, commands = dict(between or {}), 0
    for language, code in fenced(SECTIONS[heading]):
        if language == "sql":
            db.run(code)
        elif language in FILES:
            Path(FILES[language]).parent.mkdir(exist_ok=True)
            Path(FILES[language]).write_text(code.replace("/data/", f"{Path.cwd()}/"))
        elif language in ("sh", "python"):
            between.pop(commands, lambda: None)()
            commands += 1
            command = code if language == "sh" else f"python -c {shlex.quote(code)}"
            log = shell(command, db, PYICEBERG_HOME=str(Path.cwd())).log
        else:
            for line in code.splitlines():
                pattern = ".*".join(map(re.escape, line.split("..."))).replace(STAMP, r"[\d-]+")
                assert re.search(pattern, log), log
    assert commands and not between


def write_hour(day, hour, ids, kind="click"):
    parquet(f"lake/events/day={day}/hour={hour}/part-0.parquet", {"id": ids, "kind": [kind] * len(ids)})


@pytest.fixture
def lake():
    write_hour("2026-01-29", "23", range(100))
    write_hour("2026-01-30", "00", range(100, 200))
    write_hour("2026-01-30", "01", range(200, 300))


def test_an_hourly_lake(db):
    write_hour("2026-01-30", "06", range(100))
    write_hour("2026-01-30", "07", range(100, 200))
    follow("An hourly lake", db, {1: lambda: write_hour("2026-01-30", "08", range(200, 300))})
    assert db.rows("SELECT hour, count(*) FROM events GROUP BY 1 ORDER BY 1") == [
        (hour, 100) for hour in ("06", "07", "08")
    ]


def test_a_restated_day(db, lake):
    ybload.load("lake/events", "events", dbname=db.uri, create_table=True, key_field_names="id")
    write_hour("2026-01-30", "01", range(200, 290), "view")
    follow("A restated day", db)
    assert db.rows("SELECT kind, count(*) FROM events GROUP BY 1 ORDER BY 1") == [
        ("click", 200),
        ("view", 90),
    ]


def test_a_delta_or_iceberg_table(db):
    delta_tables.opened(delta_tables.append("lake/sales", {"id": [1, 2, 3]})).delete("id = 2")
    catalog = SqlCatalog("prod", uri="sqlite:///catalog.db", warehouse=f"file://{Path.cwd()}/lake")
    catalog.create_namespace("shop")
    iceberg.append(catalog.create_table("shop.returns", pa.schema({"id": pa.int64()})), [{"id": 3}])
    follow("A Delta or Iceberg table", db)
    assert (db.rows("TABLE sales ORDER BY id"), db.rows("TABLE returns")) == ([(1,), (3,)], [(3,)])


def test_change_files(db):
    follow("Change files", db)
    assert db.rows("SELECT id, status FROM orders") == [(1, "paid")]


def test_a_full_export_before_the_change_files(db):
    db.run("CREATE TABLE orders (id bigint PRIMARY KEY, status text, seq int)")
    options = {"dbname": db.uri, "write_op": "upsert", "version_field": "seq", "skip_loaded": True}
    export = parquet("changes/LOAD1.parquet", {"id": [1, 2], "status": ["new"] * 2, "seq": [0, 0]})
    csv("Op,id,status,seq\nD,2,,1\n", "changes/1.csv")
    ybload.load(export, "orders", **options)
    ybload.load("changes/", "orders", delete_when="\"Op\" = 'D'", **options)
    assert db.rows("TABLE orders") == [(1, "new", 0)]


def test_a_warehouse_refresh(db):
    parquet("export/customers/1.parquet", {"id": [1, 2], "name": ["Ann", "Bo"]})
    parquet("export/orders/1.parquet", {"id": [1, 2, 3], "customer_id": [1, 2, 2]})
    follow("A warehouse refresh", db)
    parquet("export/customers/1.parquet", {"id": [3], "name": ["Cy"]})
    parquet("export/orders/1.parquet", {"id": [2], "customer_id": [3]})
    ybload.run_job("warehouse.toml", dbname=db.uri)
    assert (db.rows("TABLE customers"), db.rows("TABLE orders")) == ([(3, "Cy")], [(2, 3)])


def test_a_sample_for_development(db, lake):
    follow("A sample for development", db)
    assert db.value("SELECT array_agg(id ORDER BY id) FROM events_sample") == list(range(100, 300, 10))


def test_a_sample_of_files_that_store_their_partition_field(db, ybload):
    for day in (1, 2):
        parquet(f"lake/day={day}/a.parquet", {"id": [day], "day": [day]})
    log = ybload("-t", "t", "--create-table", "--where", "day > 1", "lake").log
    assert "A partition field of --where is also stored in the files" in log
    assert db.rows("TABLE t") == [(2, 2)]


def test_embeddings(vector_db):
    vectors = pa.array([[n + 0.5] * 384 for n in range(100)], pa.list_(pa.float32()))
    parquet("embeddings.parquet", {"id": range(100), "body": ["text"] * 100, "embedding": vectors})
    follow("Embeddings", vector_db)
    assert vector_db.value("SELECT embedding::real[] FROM documents WHERE id = 7") == [7.5] * 384


def test_geoparquet(postgis_db):
    geo = {"columns": {"geometry": {"encoding": "WKB", "geometry_types": ["Point"]}}}
    places = pa.table({"geometry": [struct.pack("<BIdd", 1, 1, 13.4, 52.5)]})
    pq.write_table(places.replace_schema_metadata({"geo": json.dumps(geo)}), "places.parquet")
    follow("GeoParquet", postgis_db)
    assert postgis_db.value("SELECT ST_AsEWKT(geometry) FROM places") == "SRID=4326;POINT(13.4 52.5)"


def test_a_task_in_an_orchestrator(db, lake):
    db.run("CREATE TABLE events (id int PRIMARY KEY, kind text, day date, hour int)")
    follow("A task in an orchestrator", db)
    assert db.rows("SELECT day::text, count(*) FROM events GROUP BY 1") == [("2026-01-30", 200)]


def test_the_morning_after_a_failure(db):
    db.run("CREATE TABLE payments (id int PRIMARY KEY, amount numeric(10,2))")
    Path("incoming").mkdir()
    csv("id,amount\n1,9.50\n2,ten\n3,4.00\n", "incoming/payments.csv")
    with pytest.raises(ybload.TooManyBadRows):
        ybload.load("incoming/", "payments", dbname=db.uri, skip_loaded=True)

    def fix_the_row():
        bad = Path(db.value("SELECT bad_row_file FROM ybload.loads WHERE state = 'succeeded'"))
        Path(f"payments.csv.{STAMP}.bad").write_text(bad.read_text().replace("\tten", "\t10"))

    follow("The morning after a failure", db, {3: fix_the_row})
    assert db.rows("SELECT id, amount::float FROM payments ORDER BY id") == [(1, 9.5), (2, 10), (3, 4)]
