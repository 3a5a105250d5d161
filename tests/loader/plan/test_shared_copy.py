import random
import re

import pytest

from tests.support.loading import load, parquet, refusal, role


@pytest.mark.parametrize("write_op", ["insert", "upsert"])
def test_a_column_that_a_file_lacks_is_filled_as_if_the_file_came_alone(db, write_op):
    db.run("CREATE DOMAIN known AS int CHECK (VALUE IS NOT NULL)")
    db.run("CREATE TABLE t (id int PRIMARY KEY, a text, b int CHECK (b > 0), c int DEFAULT 7, d known)")
    db.run("INSERT INTO t VALUES (0, 'old', 1, 1, 1)")
    parquet("in/0.parquet", {"id": [1], "a": ["x"], "c": [2], "d": [2]})
    parquet("in/1.parquet", {"d": [3, 3], "c": [3, 3], "b": [-1, 3], "id": [2, 3]})
    parquet("in/2.parquet", {"id": [4], "b": [4], "d": [4]})
    parquet("in/3.parquet", {"id": [0], "b": [5], "c": [5]} | ({"d": [1]} if write_op == "insert" else {}))
    run = load(db, "in", write_op=write_op, max_bad_rows=-1)
    assert run.result.bad_rows == (2 if write_op == "insert" else 1)
    assert db.rows("SELECT * FROM t ORDER BY id") == [
        (0, "old", 1, 1, 1) if write_op == "insert" else (0, "old", 5, 5, 1),
        (1, "x", None, 2, 2),
        (3, None, 3, 3, 3),
        (4, None, 4, 7, 4),
    ]


DEFAULTS = {
    "text DEFAULT ''": "x",
    "varchar(9) DEFAULT 'it''s é\\'": "x",
    "char(3) DEFAULT 'a'": "x",
    "int DEFAULT -1": 5,
    "int DEFAULT 2.5": 5,
    "numeric(5, 1) NOT NULL DEFAULT 1.25": 5,
    "real DEFAULT 0.1": 5,
    "bool DEFAULT true": False,
    "timestamptz DEFAULT '2020-01-02 03:04+05'": "2021-01-01",
    "jsonb DEFAULT '{}'": "1",
    "int[] DEFAULT '{1,NULL}'": [5],
    "mood DEFAULT 'sad'": "ok",
}


@pytest.mark.parametrize("extra", [{}, {"int DEFAULT 1 + 1": 5}, {"positive": 5}])
def test_a_source_that_lacks_a_column_gets_what_an_insert_would(db, extra):
    columns = DEFAULTS | extra
    db.run("CREATE TYPE mood AS ENUM ('ok', 'sad'); CREATE DOMAIN positive int CHECK (VALUE > 0)")
    db.run(f"CREATE TABLE t (id int, {', '.join(f'c{n} {sql}' for n, sql in enumerate(columns))})")
    db.run("INSERT INTO t (id) VALUES (0)")
    parquet("in/a.parquet", {"id": [1]} | {f"c{n}": [value] for n, value in enumerate(columns.values())})
    parquet("in/b.parquet", {"id": [0, 0]})
    load(db, "in")
    assert db.rows("SELECT count(*), count(DISTINCT t::text) FROM t WHERE id = 0") == [(3, 1)]


def test_sources_with_different_fields_delete_by_their_keys(db):
    db.run("CREATE TABLE t (a text, id text PRIMARY KEY, n int); INSERT INTO t (id) VALUES ('1'), ('2')")
    parquet("in/a.parquet", {"id": ["1", "3"], "a": ["x", "y"], "op": ["D", "U"]})
    parquet("in/b.parquet", {"id": ["2", "4"], "n": [1, 2], "op": ["D", "U"]})
    load(db, "in", write_op="upsert", delete_when="op = 'D'")
    assert db.rows("SELECT * FROM t ORDER BY id") == [("y", "3", None), (None, "4", 2)]


def test_a_default_is_read_in_the_loads_time_zone(db):
    db.run("CREATE TABLE t (id int, at timestamptz DEFAULT date '2020-01-01')")
    parquet("in/a.parquet", {"id": [1], "at": ["2020-01-01 00:00"]})
    parquet("in/b.parquet", {"id": [2]})
    load(db, "in", time_zone="Asia/Tokyo")
    assert db.rows("SELECT at = '2020-01-01 00:00+09' FROM t") == [(True,), (True,)]


@pytest.mark.parametrize(
    "options",
    [{}, {"set": ["a = id * 2"]}, {"write_op": "upsert"}, {"write_op": "upsert", "delete_when": "id = 7"}],
)
def test_a_shared_staging_table_gives_what_a_copy_for_each_schema_does(db, monkeypatch, options):
    db.run("CREATE DOMAIN known AS int CHECK (VALUE IS NOT NULL); CREATE DOMAIN low AS int CHECK (VALUE < 9)")
    db.run("""CREATE TABLE t (id int PRIMARY KEY, a int, b int CHECK (b > 0), c low, d int DEFAULT 1 + 1,
        doc jsonb, span interval, k known DEFAULT 1)""")
    chance = random.Random(2)
    values = {"b": range(9), "c": range(10), "d": [5, None], "doc": "1234567{", "span": ["1 day"] * 7 + ["x"]}
    for n in range(12):
        given = {name: chance.choices(values[name], k=4) for name in chance.sample(sorted(values), 2)}
        given |= {"k": [2, 2, 2, None]} if n % 3 else {}
        parquet(f"in/{n:02}.parquet", {"id": chance.choices(range(40), k=4)} | given)

    def outcome():
        db.run("TRUNCATE t")
        run = load(db, "in", max_bad_rows=-1, **options)
        with open(run.events[-1]["bad_row_file"]) as file:
            reasons = sorted(re.findall("(?m)^#error:.*\n#reason:.*", file.read()))
        return run.numbers, reasons, db.rows("SELECT * FROM t ORDER BY id")

    monkeypatch.setattr("ybload.loader.write.raw_stage.MAX_RUNS", 7)
    by_server = outcome()
    monkeypatch.setattr("ybload.loader.write.raw_stage.search_of", lambda *_, **__: None)
    by_client = outcome()
    monkeypatch.setattr("ybload.loader.prepare.share_copy", lambda *_: None)
    assert by_server == by_client == outcome()


def test_a_role_that_may_not_name_a_columns_type_loads_several_schemas(db):
    db.run("CREATE SCHEMA hidden; CREATE TYPE hidden.mood AS ENUM ('ok')")
    db.run("CREATE TABLE t (id int, mood hidden.mood, n int DEFAULT 1 + 1)")
    for n, given in enumerate([{"mood": ["ok"]}, {"n": [5]}] * 2):
        parquet(f"in/{n}.parquet", {"id": [n]} | given)
    load(db, "in", username=role(db, "INSERT ON t"))
    assert db.rows("SELECT count(mood), sum(n) FROM t") == [(2, 14)]


@pytest.fixture(params=[0, 9], ids=["distant", "near"])
def known(db, monkeypatch, request):
    """Two schemas and a refused row, on either kind of link. One schema lacks a column that needs a value."""
    monkeypatch.setattr("ybload.postgres.session.DISTANT_SECONDS", request.param)
    db.run("""CREATE DOMAIN known int CHECK (VALUE IS NOT NULL); CREATE DOMAIN low int CHECK (VALUE < 9);
        CREATE TABLE t (id int PRIMARY KEY, n low, items low[], k known)""")
    parquet("in/0.parquet", {"id": [1, 2, 3], "n": [1, 9, 1]})
    parquet("in/1.parquet", {"id": [4], "k": [1]})


@pytest.mark.usefixtures("known")
@pytest.mark.parametrize(
    ("source", "options"),
    [("in", {}), ("in/0.parquet", {}), ("in", {"sync": True}), ("in", {"sync": True, "set": ["n = 1"]})],
)
def test_a_source_must_fill_a_column_whose_domain_refuses_null(db, source, options):
    assert "k, whose domain known does not take NULL" in refusal(db, source, max_bad_rows=-1, **options)


@pytest.mark.usefixtures("known")
def test_a_large_upsert_into_an_empty_table_stores_no_null_that_a_domain_refuses(db, monkeypatch):
    monkeypatch.setattr("ybload.loader.write.direct.is_large", lambda _: True)
    assert "1 bad row" in refusal(db, parquet("a.parquet", {"id": [1]}), write_op="upsert")


@pytest.mark.usefixtures("known")
@pytest.mark.parametrize("grant", ["INSERT", "INSERT (id, n, items)"])
@pytest.mark.parametrize("other", [None, {"id": [5], "items": [[9]]}])
def test_a_trigger_may_fill_a_column_whose_domain_refuses_null(db, grant, other):
    db.run("""CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.k = 7; RETURN NEW; END';
        CREATE TRIGGER fill BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION fill()""")
    sources = ["in/0.parquet", *([parquet("other.parquet", other)] if other else [])]
    load(db, sources, max_bad_rows=-1, username=role(db, f"{grant} ON t"))
    assert db.rows("SELECT id, k FROM t") == [(1, 7), (3, 7)]


@pytest.mark.usefixtures("known")
@pytest.mark.parametrize("staged", [False, True])
def test_an_update_keeps_a_column_whose_domain_refuses_null(db, monkeypatch, staged):
    if not staged:
        monkeypatch.setattr("ybload.loader.prepare.share_copy", lambda *_: None)
    db.run("INSERT INTO t (id, k) SELECT generate_series(1, 4), 5")
    assert load(db, "in", write_op="update", max_bad_rows=-1).bad == [2]
    assert db.rows("SELECT n, k FROM t ORDER BY id") == [(1, 5), (None, 5), (1, 5), (None, 1)]
