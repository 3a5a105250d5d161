import random

import pytest

from tests.support.loading import load, parquet, refusal
from ybload.loader.write import server_search

TABLES = """
    CREATE TABLE parents AS SELECT generate_series(0, 18) AS id;
    ALTER TABLE parents ADD PRIMARY KEY (id);
    CREATE TABLE t (id int PRIMARY KEY, parent int REFERENCES parents, n int CHECK (n > 0), doc jsonb)
"""


def outcome(db, source, **options):
    db.run("TRUNCATE t; INSERT INTO t VALUES (1, 1, 1)")
    run = load(db, source, max_bad_rows=-1, **options)
    with open(run.events[-1]["bad_row_file"]) as file:
        reasons = sorted(line for line in file if line.startswith("#error:"))
    return run.numbers, reasons, db.rows("SELECT * FROM t ORDER BY id")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"set": ["n = n - 1"]},
        {"write_op": "upsert"},
        {"write_op": "upsert", "delete_when": "n = 7"},
        {"write_op": "upsert", "delete_when": "n = 7", "set": ["n = n - 1"]},
    ],
)
def test_the_server_refuses_the_rows_that_the_client_would(db, monkeypatch, options):
    db.run(TABLES)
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
