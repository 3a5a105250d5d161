import random
import re
import struct

import pyarrow as pa
import pytest

from tests.support.loading import load, parquet, refusal
from ybload.loader.write import pipelined_search, server_search

TABLES = """
    CREATE TABLE parents AS SELECT generate_series(0, 18) AS id;
    ALTER TABLE parents ADD PRIMARY KEY (id);
    CREATE TABLE t (id int PRIMARY KEY, parent int REFERENCES parents, n int CHECK (n > 0), doc jsonb)
"""


def outcome(db, source, **options):
    db.run("TRUNCATE t; INSERT INTO t OVERRIDING SYSTEM VALUE VALUES (1, 1, 1)")
    run = load(db, source, max_bad_rows=-1, **options)
    with open(run.events[-1]["bad_row_file"]) as file:
        reasons = sorted(re.findall("(?m)^#error:.*\n#reason:.*", file.read()))
    return run.numbers, reasons, db.rows("SELECT * FROM t ORDER BY id")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"set": ["n = n - 1"]},
        {"write_op": "upsert"},
        {"write_op": "upsert", "delete_when": "n = 7"},
        {"write_op": "upsert", "delete_when": "n = 7", "set": ["n = n - 1"]},
        {"write_op": "upsert", "key_field_names": "id", "change": "DROP CONSTRAINT t_pkey"},
        {"write_op": "upsert", "delete_when": "n = 7", "change": "ADD UNIQUE (n, parent) DEFERRABLE"},
    ],
)
def test_the_server_refuses_the_rows_that_the_client_would(db, monkeypatch, options):
    db.run(TABLES)
    options = dict(options)
    if change := options.pop("change", None):
        db.run(f"ALTER TABLE t {change}")
    monkeypatch.setattr(server_search, "MAX_REFUSALS", 7)
    chance = random.Random(1)
    for count, bad_json in ((150, False), (40, True)):
        columns = {
            "id": chance.choices(range(count if "write_op" in options else 900), k=count),
            "parent": chance.choices(range(20), k=count),
            "n": chance.choices(range(20), k=count),
            "doc": ["{" if bad_json and row % 9 == 8 else "1" for row in range(count)],
        }
        source = parquet(f"{count}.parquet", columns)
        with monkeypatch.context() as patch:
            patch.setattr("ybload.postgres.session.DISTANT_SECONDS", float("inf"))
            for module in ("raw_stage", "merge"):
                patch.setattr(f"ybload.loader.write.{module}.search_of", lambda *_, **__: None)
            expected = outcome(db, source, **options)
        monkeypatch.setattr("ybload.postgres.session.DISTANT_SECONDS", 0)
        assert len(expected[1]) > 1
        assert outcome(db, source, **options) == expected
        with monkeypatch.context() as patch:
            patch.setattr(server_search, "_LOOP", "not PL/pgSQL")
            patch.setattr(pipelined_search, "_MIN_WINDOW", 16)
            patch.setattr(pipelined_search, "_DENSE_GAP", 4)
            assert outcome(db, source, **options) == expected


def test_an_error_that_any_row_would_meet_still_fails_the_load(db, monkeypatch):
    monkeypatch.setattr("ybload.postgres.session.DISTANT_SECONDS", 0)
    db.run("CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY (MAXVALUE 5), n int CHECK (n > 0))")
    source = parquet("a.parquet", {"n": range(20)})
    assert "maximum value of sequence" in refusal(db, source, max_bad_rows=-1)
    assert db.value("SELECT count(*) FROM t") == 0


def test_a_table_too_wide_to_stage_is_searched_by_the_client(db, monkeypatch):
    monkeypatch.setattr("ybload.postgres.session.DISTANT_SECONDS", 0)
    names = [f"c{number}" for number in range(1600)]
    db.run(f"CREATE TABLE t ({' int2, '.join(names)} int2 CHECK (c0 > 0))")
    assert load(db, parquet("a.parquet", dict.fromkeys(names, (1, 0))), max_bad_rows=1).bad == [2]


def test_a_trigger_that_refuses_every_statement_refuses_each_row_once(db):
    db.run("""CREATE TABLE t (id int PRIMARY KEY, n int);
        CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE $$closed$$; END';
        CREATE TRIGGER g BEFORE INSERT ON t EXECUTE FUNCTION f()""")
    source = parquet("a.parquet", {"id": [1, 1, 2], "n": [1, 2, 3]})
    assert "All 3 row(s) are bad" in refusal(db, source, write_op="upsert", max_bad_rows=-1)


def both_ways(db, monkeypatch, source, **options):
    outcomes = []
    for seconds in (float("inf"), 0):
        monkeypatch.setattr("ybload.postgres.session.DISTANT_SECONDS", seconds)
        outcomes.append(outcome(db, source, **options))
    assert outcomes[0] == outcomes[1]
    return outcomes[0]


def test_rows_sent_as_parameters_are_stored_and_refused_as_by_copy(db, monkeypatch):
    db.run("""CREATE DOMAIN low AS int CHECK (VALUE < 9);
        CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY UNIQUE, a int, b numeric(4, 1), items low[],
            name varchar(4), doc jsonb, twice int GENERATED ALWAYS AS (2 * a) STORED)""")
    chance, count = random.Random(3), 3000
    columns = {
        "id": [5 if n == 2900 else n + 2 for n in range(count)],
        "b": chance.choices([1.5, None], k=count),
        "items": [[n % 9, 9 if n in (0, 1, 40, 2500, 2999) else None] for n in range(count)],
        "name": chance.choices(["", "é'\\", None], k=count),
        "doc": ["{" if n == 700 else '{"a": 1}' for n in range(count)],
    }
    assert len(both_ways(db, monkeypatch, parquet("a.parquet", columns))[1]) == 7


def test_a_geometry_that_the_server_cannot_read_is_refused_alike_from_afar(postgis_db, monkeypatch):
    postgis_db.run("CREATE TABLE shapes (id int, shape geometry)")
    rings = [struct.pack("<BIII8d", 1, 3, 1, 4, 0, 0, 1, 0, 1, 1, 0, end) for end in (0, 1, 0)]
    shapes = pa.table(
        [[1, 2, 3], rings],
        pa.schema(
            [
                ("id", pa.int64()),
                pa.field("shape", pa.binary(), metadata={"ARROW:extension:name": "geoarrow.wkb"}),
            ]
        ),
    )
    monkeypatch.setattr("ybload.postgres.session.DISTANT_SECONDS", 0)
    assert load(postgis_db, parquet("a.parquet", shapes), "shapes", max_bad_rows=1).bad == [2]
