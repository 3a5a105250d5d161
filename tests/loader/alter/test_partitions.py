import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import psycopg
import pytest

import ybload
from tests.support.loading import load, parquet, refusal, role, stream

DAILY = {"create_partitions": "day"}
OPERATIONS = [{}, {"write_op": "upsert"}, {"sync": True}]


def bounds(db, table="t"):
    return dict(
        db.rows(
            "SELECT relname, replace(pg_get_expr(relpartbound, oid), 'FOR VALUES ', '') FROM pg_class "
            "JOIN pg_inherits ON oid = inhrelid WHERE inhparent = %s::regclass",
            [table],
        )
    )


def days(*numbers, name="a.parquet"):
    return parquet(name, {"id": list(range(len(numbers))), "day": [date(2026, 1, n) for n in numbers]})


@pytest.fixture
def t(db):
    db.run("CREATE TABLE t (id int CHECK (id < 9), day date, PRIMARY KEY (id, day)) PARTITION BY RANGE (day)")
    return db


@pytest.mark.parametrize("options", OPERATIONS)
def test_partitions_are_made_under_a_reader(t, options):
    t.run("CREATE TABLE old PARTITION OF t FOR VALUES FROM (MINVALUE) TO ('2026-01-02')")
    with psycopg.connect(t.uri) as reader:
        reader.execute("TABLE t")
        run = load(t, days(1, 2, 2, 31), lock_timeout=1, connections=2, **DAILY, **options)
    assert bounds(t) == {
        "old": "FROM (MINVALUE) TO ('2026-01-02')",
        "t_2026_01_02": "FROM ('2026-01-02') TO ('2026-01-03')",
        "t_2026_01_31": "FROM ('2026-01-31') TO ('2026-02-01')",
    }
    assert t.value("SELECT count(*) FROM t") == run.result.rows_loaded == 4
    assert run.told("add_partitions") == ["Adding 2 partition(s) to t:"]
    if "sync" in options:
        assert load(t, "a.parquet", **DAILY, **options).result.sources == 0


def test_a_load_that_needs_none_is_a_plain_load(t):
    load(t, days(1), **DAILY)
    t.run("TRUNCATE t")
    run = load(t, days(1), connections=2, username=role(t, "INSERT ON t"), **DAILY)
    assert run.connections == [2] and not run.told("again")


def test_readers_go_on_and_a_second_load_waits_its_turn(t):
    def start(source, **options):
        return pool.submit(ybload.load, source, "t", dbname=t.uri, **DAILY, **options)

    def await_waiting(count):
        while t.value("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory'") < count:
            assert not first.done(), first.result()
            time.sleep(0.01)

    t.run(
        "CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END'; "
        "CREATE TRIGGER pause AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION pause(); "
        "SELECT pg_advisory_lock(1); SET lock_timeout = '1s'"
    )
    with ThreadPoolExecutor() as pool:
        try:
            first = start(days(1, 2))
            await_waiting(1)
            assert t.value("SELECT count(*) FROM t") == 0
            second = start(days(2, 3, name="b.parquet"))
            await_waiting(2)
        finally:
            t.run("SELECT pg_advisory_unlock(1)")
    assert first.result().rows_loaded == second.result().rows_loaded == 2
    assert len(bounds(t)) == 3


@pytest.mark.parametrize("options", OPERATIONS)
def test_bad_rows_and_failures_make_no_partition(t, options):
    Path("a.csv").write_text("id,day\n1,2026-01-01\n9,2026-01-02\n")
    refusal(t, "a.csv", **DAILY, **options)
    assert not bounds(t)
    with psycopg.connect(t.uri) as reader:
        reader.execute("TABLE t")
        run = load(t, "a.csv", max_bad_rows=1, lock_timeout=1, **DAILY, **options)
    assert list(bounds(t)) == ["t_2026_01_01"]
    assert "violates check constraint" in Path(run.result.bad_row_file).read_text()
    [command] = [event["details"][-1] for event in run.events if event["event"] == "bad_rows"]
    assert "--create-partitions day" in command


def test_null_infinite_unreadable_and_skipped_rows_make_none(db):
    db.run("CREATE TABLE t (id int, day date) PARTITION BY RANGE (day)")
    Path("a.csv").write_text(
        "id,day\n1,2026-01-01\n2,\n3,infinity\nx,2026-01-04\n5,2026-01-05\n6,2026-01-06\n"
    )
    run = load(db, "a.csv", max_bad_rows=3, where="day IS DISTINCT FROM '2026-01-05'", **DAILY)
    assert sorted(run.bad) == [3, 4, 5] and sorted(bounds(db)) == ["t_2026_01_01", "t_2026_01_06"]


def test_limit_dry_run_stream_and_steps(t):
    run = load(t, days(1, 2), dryrun=True, **DAILY)
    assert run.told("add_partitions") == ["A load would add 2 partition(s) to t:"] and not bounds(t)
    load(t, days(1, 2), limit=1, **DAILY)
    load(t, stream({"id": [1], "day": [date(2026, 1, 3)]}), **DAILY)
    load(t, days(3, 4, 5), rows_per_transaction=1, **DAILY)
    assert sorted(bounds(t)) == [f"t_2026_01_0{n}" for n in (1, 3, 4, 5)]
    assert t.value("SELECT count(*) FROM t") == 5


def test_a_pipe_is_read_again_from_a_copy(t, ybload):
    ybload("-t", "t", "--create-partitions", "year", "-", stdin="id,day\n1,2026-05-05\n")
    assert bounds(t) == {"t_2026": "FROM ('2026-01-01') TO ('2027-01-01')"}


def test_a_period_is_cut_around_existing_partitions(t):
    t.run("CREATE TABLE t_2026_01 PARTITION OF t FOR VALUES FROM ('2026-01-10') TO ('2026-01-20')")
    load(t, days(9, 10, 20), create_partitions="month")
    assert bounds(t) == {
        "t_2026_01": "FROM ('2026-01-10') TO ('2026-01-20')",
        "t_2026_01_2": "FROM ('2026-01-01') TO ('2026-01-10')",
        "t_2026_01_3": "FROM ('2026-01-20') TO ('2026-02-01')",
    }


@pytest.mark.parametrize("zone", ["America/Havana", "America/Sao_Paulo", "Asia/Kolkata"])
def test_days_are_those_of_the_loads_zone(db, zone):
    db.run("CREATE TABLE t (at timestamptz) PARTITION BY RANGE (at)")
    # The first two zones skipped or repeated midnight on 4 November 2018.
    start, chance = datetime(2018, 11, 3, tzinfo=UTC), random.Random(1)
    times = [start + timedelta(minutes=30 * n + chance.randrange(30)) for n in range(150)]
    assert load(db, parquet("a.parquet", {"at": times}), time_zone=zone, **DAILY).result.rows_loaded == 150
    db.run(f"SET TimeZone = '{zone}'")
    assert db.rows("SELECT DISTINCT at::date FROM t_2018_11_05") == [(date(2018, 11, 5),)]


def test_list_values_are_text_and_names_fit(db):
    table = "é" * 30
    db.run(f"CREATE TABLE {table} (k text) PARTITION BY LIST (k)")
    db.run(f"CREATE TABLE old PARTITION OF {table} FOR VALUES IN ('x', 'y)')")
    values = ["x", "y)", "A", "a", None, "null", "", "it's \\ %s\n", "ü" * 80]
    for _ in range(2):
        load(db, parquet("a.parquet", {"k": values}), table, create_partitions="value")
    assert len(bounds(db, table)) == 8 and db.value(f"SELECT count(*) FROM {table}") == 18


@pytest.mark.parametrize(
    ("definition", "options", "bound"),
    [
        ("(id int, k int) PARTITION BY LIST (k)", {"set": "k = id - 5"}, "IN ('-3')"),
        ("(id int, k bool DEFAULT true) PARTITION BY LIST (k)", {}, "IN (true)"),
        ("(id int, region char(3)) PARTITION BY LIST (region)", {}, "IN ('EU ')"),
        ("(id int, region text) PARTITION BY LIST (lower(region))", {}, "IN ('eu')"),
    ],
)
def test_keys_from_set_defaults_directories_and_expressions(db, definition, options, bound):
    db.run(f"CREATE TABLE t {definition}")
    Path("lake/region=EU").mkdir(parents=True)
    Path("lake/region=EU/a.csv").write_text("id\n2\n")
    load(db, "lake", create_partitions="value", **options)
    assert list(bounds(db).values()) == [bound]


def test_a_default_partition_keeps_only_the_periods_that_it_has(t):
    t.run("CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (8, '2026-01-01')")
    run = load(t, days(1, 2), **DAILY)
    assert sorted(bounds(t)) == ["rest", "t_2026_01_02"] and t.value("SELECT count(*) FROM rest") == 2
    assert "No partition is made for 2026_01_01" in run.told("default_partition")[0]


def test_a_partition_is_like_its_parent(db):
    owner, analyst = role(db, "CREATE ON SCHEMA public"), role(db)
    db.run(
        "CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p VALUES (0); "
        "CREATE TABLE t (n int GENERATED ALWAYS AS IDENTITY, id int REFERENCES p, day date, "
        "twice int GENERATED ALWAYS AS (2 * id) STORED) PARTITION BY RANGE (day); CREATE INDEX ON t (id); "
        f"ALTER TABLE t OWNER TO {owner}, ENABLE ROW LEVEL SECURITY; GRANT SELECT ON t TO {analyst}"
    )
    with psycopg.connect(db.uri) as reader:
        reader.execute("TABLE t; TABLE p")
        assert load(db, days(1, 2), max_bad_rows=1, lock_timeout=1, **DAILY).bad == [2]
    facts = "SELECT relowner, relacl::text, relrowsecurity, relhasindex FROM pg_class WHERE relname = %s"
    assert list(bounds(db)) == ["t_2026_01_01"]
    assert db.rows(facts, ["t_2026_01_01"]) == db.rows(facts, ["t"])


def test_refusals(t):
    many = parquet(
        "many.parquet", {"id": [1] * 1001, "day": [date(2000, 1, 1) + timedelta(n) for n in range(1001)]}
    )
    assert "more than 1000 new partitions" in refusal(t, many, **DAILY)
    assert "Only the owner" in refusal(t, days(1), username=role(t, "INSERT ON t"), **DAILY)
    assert "day, month or year" in refusal(t, days(1), create_partitions="value")
    t.run("CREATE TABLE plain (id int); CREATE TABLE hashed (id int) PARTITION BY HASH (id)")
    assert "needs a partitioned table" in refusal(t, days(1), "plain", **DAILY)
    assert "HASH (id)" in refusal(t, days(1), "hashed", **DAILY)
    assert "--write-op delete" in refusal(t, days(1), code=2, write_op="delete", **DAILY)


def test_a_sync_takes_up_the_rows_that_had_no_partition(t):
    t.run("CREATE TABLE old PARTITION OF t FOR VALUES FROM (MINVALUE) TO ('2026-01-02')")
    load(t, days(1, 2), sync=True, max_bad_rows=1)
    load(t, "a.parquet", sync=True, **DAILY)
    assert t.value("SELECT count(*) FROM t") == 2


@pytest.mark.parametrize("options", [{}, {"set": ["n = id"]}])
def test_a_keyed_source_that_lacks_the_partition_key_gets_the_partition_of_its_default(db, options):
    db.run("CREATE TABLE t (id int, n int, day date DEFAULT '2026-01-09') PARTITION BY RANGE (day)")
    sources = [days(1), parquet("b.parquet", {"id": [5], "n": [5]})]
    load(db, sources, write_op="upsert", key_field_names="id", **DAILY, **options)
    assert db.rows("SELECT id, day FROM t ORDER BY id") == [(0, date(2026, 1, 1)), (5, date(2026, 1, 9))]
