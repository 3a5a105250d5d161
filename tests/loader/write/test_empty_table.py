import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest

import ybload
from tests.support.loading import load, parquet, refusal, role, stream
from tests.support.programs import wait_for
from ybload.loader import table_load
from ybload.loader.write import empty_table, table_setup
from ybload.loader.write.foreign_keys import check

DATA = pa.table({"id": [1, 2, 3], "v": [1, 2, 3]})
ROWS = [(1, 1), (2, 2), (3, 3)]
TABLE = "CREATE TABLE t (id int PRIMARY KEY, v int2 CHECK (v <> 13)); CREATE INDEX ON t (v)"
LOOKUP = "CREATE FUNCTION free() RETURNS int LANGUAGE sql AS 'SELECT count(*)::int FROM t WHERE id = 0'"


@pytest.fixture(autouse=True)
def _large_whatever_the_size(monkeypatch):
    monkeypatch.setattr(empty_table, "LARGE_BYTES", 0)
    monkeypatch.setattr(table_setup, "REBUILD_BYTES", 0)


@pytest.fixture
def db(module_db):
    module_db.run(f"DROP SCHEMA IF EXISTS public, ybload CASCADE; CREATE SCHEMA public; {TABLE}")
    module_db.run("GRANT ALL ON SCHEMA public TO PUBLIC")
    return module_db


def locked(run):
    return [event["locked"] for event in run.events if event["event"] == "empty_table"]


@contextmanager
def stranger(db, statement):
    with psycopg.connect(db.uri) as connection:
        connection.execute(statement)
        yield connection


def before(monkeypatch, owner, name, action):
    """Run `action` ahead of each call of a function."""
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **more: (action(), original(*args, **more))[1])


@pytest.mark.parametrize("history", ["", "INSERT INTO t VALUES (1, 9); DELETE FROM t"])
@pytest.mark.parametrize("write_op", ["insert", "upsert", "insert-new"])
def test_the_indexes_come_last_and_the_table_is_analysed(db, history, write_op):
    db.run(history)
    run = load(db, DATA, write_op=write_op)
    assert (locked(run), run.told("indexes"), run.told("again")) == ([True], ["Building 2 index(es)"], [])
    assert (db.rows("TABLE t"), run.numbers) == (ROWS, (3, 3, 0, 0, 0, 0))
    assert db.rows("SELECT indexname FROM pg_indexes WHERE tablename = 't' ORDER BY 1") == [
        ("t_pkey",),
        ("t_v_idx",),
    ]
    assert db.value("SELECT count(*) FROM pg_stats WHERE tablename = 't'") == 2


@pytest.mark.parametrize(
    ("sql", "options"),
    [
        ("INSERT INTO t VALUES (9, 9)", {}),
        ("INSERT INTO t VALUES (9, 9)", {"before_sql": "DELETE FROM t"}),
        ("", {"keep_indexes": True}),
        ("", {"keep_indexes": True, "truncate_before_insert": True}),
        ("", {"sync": True}),
        ("", {"connections": 2}),
        ("", {"rows_per_transaction": 2}),
        ("", {"write_op": "update"}),
        ("", {"set": ["v = v + (SELECT count(*) FROM t AS old WHERE old.id = -v)"]}),
        ("CREATE RULE r AS ON INSERT TO t DO ALSO NOTIFY x", {}),
        (f"{LOOKUP}; ALTER TABLE t ADD code int DEFAULT free()", {}),
        (f"{LOOKUP}; ALTER TABLE t ADD CHECK (free() = 0)", {"truncate_before_insert": True}),
        ("DROP TABLE t; CREATE TABLE t (id int, v int)", {}),
        ("CREATE TABLE p (id int); ALTER TABLE t INHERIT p", {}),
        ("CREATE TABLE p AS SELECT generate_series(1, 3) id; ALTER TABLE p ADD UNIQUE (id);"
         "ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES p (id)", {}),
    ],
)  # fmt: skip
def test_these_loads_leave_the_indexes_in_place(db, sql, options):
    db.run(sql)
    run = load(db, parquet("a.parquet", DATA), **options)
    assert (locked(run), run.told("indexes")) == ([], [])


def test_a_stream_or_a_small_load_takes_no_lock(db, monkeypatch):
    assert locked(load(db, stream(DATA))) == []
    db.run("TRUNCATE t")
    monkeypatch.setattr(empty_table, "LARGE_BYTES", 1000)
    assert locked(load(db, DATA)) == []


def test_rows_that_a_policy_hides_count(db):
    owner = role(db)
    db.run(f"""INSERT INTO t VALUES (9, 9); CREATE POLICY p ON t USING (id < 9);
        ALTER TABLE t OWNER TO {owner}, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""")
    assert locked(load(db, DATA, username=owner)) == []


@pytest.mark.parametrize("statement", ["TABLE t", "INSERT INTO t VALUES (9, 9)"])
def test_a_table_in_use_is_not_waited_for(db, statement):
    with stranger(db, statement):
        run = load(db, DATA)
    assert (locked(run), run.told("indexes")) == ([False], [])
    assert db.rows("SELECT * FROM t WHERE id < 9") == ROWS


def test_a_row_committed_just_before_the_lock_counts(db, monkeypatch):
    before(monkeypatch, table_setup, "stands_alone", lambda: db.run("INSERT INTO t VALUES (1, 9)"))
    run = load(db, DATA, write_op="upsert")
    assert (locked(run), run.numbers, sorted(db.rows("TABLE t"))) == ([False], (3, 2, 1, 0, 0, 0), ROWS)


def test_an_old_snapshot_keeps_its_rows(db):
    db.run("INSERT INTO t VALUES (1, 9)")
    with stranger(db, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1") as reader:
        db.run("DELETE FROM t")
        assert locked(load(db, DATA)) == [True]
        assert reader.execute("TABLE t").fetchall() == [(1, 9)]
        reader.execute("SET enable_seqscan = off")
        assert reader.execute("SELECT * FROM t WHERE id = 1").fetchall() == [(1, 9)]


def test_duplicates_become_bad_rows(db):
    run = load(db, pa.table({"id": [1, 2, 1], "v": [1, 2, 3]}), max_bad_rows=1)
    assert (locked(run), run.bad, db.rows("TABLE t")) == ([True], [3], ROWS[:2])


def test_a_failed_load_leaves_the_indexes(db):
    refusal(db, pa.table({"id": [1, 2], "v": [1, 13]}))
    assert db.value("SELECT count(*) FROM pg_indexes WHERE tablename = 't'") == 2


def test_two_loads_that_start_together_both_finish(db):
    def fill(start):
        return ybload.load(pa.table({"id": [start], "v": [1]}), "t", dbname=db.uri, log_level="OFF")

    with ThreadPoolExecutor() as pool:
        with stranger(db, "LOCK t"):
            loads = [pool.submit(fill, start) for start in (1, 2)]
            wait_for(lambda: db.value("SELECT count(*) FROM pg_locks WHERE NOT granted") == 2)
        assert [each.result().rows_inserted for each in loads] == [1, 1]


def test_a_first_sync_stages_nothing_and_lets_others_read(db, monkeypatch):
    seen = []
    staging = "SELECT count(*) FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND locktype = 'relation'"
    look = (
        f"SELECT ({staging} AND database = (SELECT oid FROM pg_database WHERE datname = %s)), count(*) FROM t"
    )
    before(monkeypatch, table_load, "finish_step", lambda: seen.extend(db.rows(look, [db.name])))
    source = parquet("a.parquet", DATA)
    assert load(db, source, sync=True).numbers == (3, 3, 0, 0, 0, 0)
    assert (seen, db.rows("TABLE t")) == ([(0, 0)], ROWS)
    assert load(db, source, sync=True).told("nothing_to_load")


def test_a_sync_that_creates_its_table_has_nothing_to_do_next_time(db):
    options = {"table": "u", "sync": True, "create_table": True, "key_field_names": "id"}
    source = parquet("a.parquet", DATA)
    assert load(db, source, **options).told("indexes")
    assert load(db, source, **options).told("nothing_to_load")


def test_a_first_sync_deletes_a_row_that_was_uncommitted_when_it_began(db, monkeypatch):
    with stranger(db, "INSERT INTO t VALUES (9, 9)") as writer:
        before(monkeypatch, table_setup, "skip_merge", writer.commit)
        run = load(db, parquet("a.parquet", DATA), sync=True)
    assert (run.result.rows_deleted, sorted(db.rows("TABLE t"))) == (1, ROWS)


@pytest.mark.parametrize("seed", range(12))
def test_skipping_the_merge_changes_no_result(db, monkeypatch, seed):
    chance = random.Random(seed)
    options = [{"sync": True}, {"write_op": "upsert"}, {"write_op": "insert-new"}][seed % 3]
    ids = chance.sample(range(20), 6) + chance.choice([[], [], chance.choices(range(20), k=12)])
    values = chance.choices([1, 2, 3, None, *chance.choice([[], [13], [2**20]])], k=len(ids))
    source = parquet("a.parquet", {"id": ids, "v": pa.array(values, pa.int32())})

    def outcome():
        db.run("TRUNCATE t")
        run = load(db, source, max_bad_rows=-1, **options)
        text = Path(run.result.bad_row_file).read_text() if run.bad else ""
        rivals = [line for line in text.splitlines() if line.startswith("#rival")]
        return run.numbers, run.bad, rivals, sorted(db.rows("TABLE t"))

    direct = outcome()
    monkeypatch.setattr(empty_table, "LARGE_BYTES", 1 << 30)
    assert direct == outcome()


@pytest.mark.parametrize("fast_from", [0, 1 << 30])
def test_a_first_sync_still_checks_foreign_keys(db, monkeypatch, fast_from):
    monkeypatch.setattr(check, "MIN_BYTES", fast_from)
    monkeypatch.setattr(check, "MIN_ROWS", fast_from)
    db.run("CREATE TABLE p (id int2 PRIMARY KEY); INSERT INTO p VALUES (1), (3)")
    db.run("ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES p")
    run = load(db, parquet("a.parquet", DATA), sync=True, max_bad_rows=1)
    assert (run.bad, sorted(db.rows("TABLE t"))) == ([2], [(1, 1), (3, 3)])


@pytest.mark.parametrize(
    ("statement", "locks"),
    [
        ("SELECT 1", [True]),
        ("INSERT INTO t VALUES (9, 9); COMMIT; BEGIN; DELETE FROM t", []),
        ("DECLARE reading CURSOR FOR TABLE t", [False]),
    ],
)
def test_inside_the_callers_transaction(db, statement, locks):
    with stranger(db, statement) as connection:
        run = load(
            db,
            pa.table({"id": [1, 2, 1], "v": [1, 2, 3]}),
            dbname=None,
            connection=connection,
            max_bad_rows=1,
        )
    assert (locked(run), run.bad, sorted(db.rows("TABLE t"))) == (locks, [3], ROWS[:2])
    assert db.value("SELECT count(*) FROM pg_indexes WHERE tablename = 't'") == 2


def test_a_build_that_meets_a_limit_of_the_server_is_done_without(db):
    limits = "-c temp_file_limit=0 -c min_parallel_table_scan_size=0".replace("=", "%3D").replace(" ", "%20")
    rows = pa.table({"id": range(5000), "v": [1] * 5000})
    run = load(db, rows, dbname=f"{db.uri}?options={limits}")
    assert "temp_file_limit" in run.told("again")[0]
    assert db.value("SELECT count(*) FROM t") == 5000


@pytest.mark.parametrize("options", [{}, {"write_op": "upsert", "set": ["v = v"]}])
def test_an_index_whose_function_needs_the_search_path(db, options):
    # This imitates version 17 and later, which hide the user's schemas while they build or analyse.
    db.run("""
        CREATE FUNCTION f(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
          IF current_query() ~ 'CREATE INDEX|ANALYZE' THEN PERFORM off_the_path(); END IF; RETURN $1; END $$;
        CREATE INDEX ON t (f(id))""")
    load(db, DATA, **options)
    assert db.rows("TABLE t") == ROWS
    assert db.value("SELECT count(*) FROM pg_indexes WHERE tablename = 't'") == 3


@pytest.mark.parametrize("options", [{}, {"truncate_before_insert": True}])
def test_a_published_table_keeps_the_index_that_tells_its_key(db, options):
    before = db.value("SELECT 't_pkey'::regclass::oid")
    db.run("DROP PUBLICATION IF EXISTS p; CREATE PUBLICATION p FOR TABLE t")
    assert load(db, DATA, **options).told("indexes") == ["Building 1 index(es)"]
    assert db.value("SELECT 't_pkey'::regclass::oid") == before
