"""`connection=`: a load inside the caller's transaction."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest
import sqlalchemy
from psycopg.rows import dict_row
from psycopg.types.string import TextLoader

import ybload
from tests.support.jobs import job_file
from tests.support.loading import load, parquet, refusal, stream, try_load
from tests.support.waiting import wait_for_lock_waiters
from ybload.cancel import CancelToken
from ybload.errors import Cancelled
from ybload.loader.run import run_load
from ybload.options.settings import Settings
from ybload.report.log import open_log

SETTINGS = "SELECT name, setting FROM pg_settings ORDER BY 1"


@pytest.fixture
def connection(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, name text CHECK (name <> 'bad'))")
    with psycopg.connect(db.uri) as connection:
        yield connection


def rows(*ids, name="a"):
    return pa.table({"id": list(ids), "name": [name] * len(ids)})


def on(connection, **options):
    return {"connection": connection, "dbname": None, **options}


def ids(where):
    return [
        id
        for (id,) in (where.execute if hasattr(where, "execute") else where.run)(
            "SELECT id FROM t ORDER BY 1"
        )
    ]


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_the_caller_decides_about_rows_history_and_bad_rows(db, connection, ending):
    source = parquet("a.parquet", {"id": [1, 2], "name": ["a", "bad"]})
    run = load(db, source, **on(connection, skip_loaded=True, max_bad_rows=1))
    assert (ids(connection), ids(db), run.told("committed")) == ([1], [], [])
    getattr(connection, ending)()
    bad = Path(run.result.bad_row_file)
    bad.write_text(bad.read_text().replace("\tbad", "\tgood"))
    if ending == "commit":
        load(db, bad)
        assert ids(db) == [1, 2]
        assert db.rows("SELECT state, rows_loaded FROM ybload.loads") == [("succeeded", 1)]
    else:
        assert "a load that rolled back" in refusal(db, bad)
    again = load(db, source, skip_loaded=True, max_bad_rows=1)
    assert again.result.rows_loaded == (ending == "rollback")


def test_bad_file_knows_of_a_rollback_to_the_callers_savepoint(db, connection):
    connection.execute("INSERT INTO t VALUES (9); SAVEPOINT mine")
    run = load(db, pa.table({"id": [1, 2], "name": ["a", "bad"]}), **on(connection, max_bad_rows=1))
    connection.execute("ROLLBACK TO mine")
    connection.commit()
    assert "a load that rolled back" in refusal(db, run.result.bad_row_file)


def test_failure_undoes_only_the_load(db, connection):
    connection.execute("INSERT INTO t VALUES (1)")
    load(db, rows(2), **on(connection))
    error = try_load(
        db, rows(3, 1), **on(connection, history=True, before_sql="DELETE FROM t WHERE id = 2")
    ).error
    assert isinstance(error, ybload.TooManyBadRows)
    connection.commit()
    assert ids(db) == [1, 2]
    assert db.rows("SELECT state FROM ybload.loads") == [("failed",)]


def test_loads_use_the_callers_locks_tables_and_path_and_leave_nothing_behind(db, connection):
    connection.execute(
        "LOCK TABLE t; CREATE SCHEMA mine; SET LOCAL search_path = mine, public; SET LOCAL work_mem = '1MB';"
        "SET statement_timeout = '10min'; CREATE TABLE fresh (LIKE t INCLUDING ALL);"
        "CREATE TEMPORARY TABLE scratch (LIKE t INCLUDING ALL)"
    )
    before = connection.execute(SETTINGS).fetchall()
    for table in ("t", "fresh", "scratch", "t"):
        options = on(
            connection, write_op="upsert", time_zone="Asia/Tokyo", connections=4, set={"name": "upper(name)"}
        )
        run = load(db, rows(1, 1, 2), table, **options)
        assert run.connections == [1]
        assert "caller's connection" in run.told("parallelism")[0]
        assert connection.execute(f"SELECT * FROM {table} ORDER BY 1").fetchall() == [(1, "A"), (2, "A")]
    load(db, rows(1), "made", **on(connection, create_table=True, connections=4))
    load(db, parquet("a.parquet", rows(3)), **on(connection, sync=True))
    ybload.load(rows(3), "t", connection=connection, verify=True)
    load(db, rows(4), "not_made", **on(connection, create_table=True, dryrun=True))
    assert connection.execute(SETTINGS).fetchall() == before
    schemas = "pg_my_temp_schema(), 'mine'::regnamespace"
    left = f"SELECT relname FROM pg_class WHERE relkind = 'r' AND relnamespace IN ({schemas})"
    assert sorted(connection.execute(left)) == [("fresh",), ("made",), ("scratch",)]
    connection.commit()
    assert connection.execute("SHOW statement_timeout").fetchone() == ("10min",)
    assert ids(db) == [3]


@pytest.mark.parametrize("autocommit", [False, True])
def test_any_row_factory_loader_cursor_and_encoding(db, autocommit):
    db.run('CREATE TABLE "é" ("名" text, n int8)')
    options = {"row_factory": dict_row, "cursor_factory": psycopg.RawCursor, "client_encoding": "LATIN1"}
    with psycopg.connect(db.uri, autocommit=autocommit, **options) as connection:
        connection.adapters.register_loader("bool", TextLoader)
        load(
            db,
            pa.table({"名": ["é日本"]}),
            '"é"',
            **on(connection, set={"n": "length('日本')"}, history=True),
        )
        assert db.value('SELECT count(*) FROM "é"') == autocommit
        assert connection.execute("SELECT 'é' AS e, current_setting('client_encoding') AS c").fetchone() == {
            "e": "é",
            "c": "LATIN1",
        }
    assert db.rows('TABLE "é"') == [("é日本", 2)]


def test_retry_rolls_back_to_the_savepoint(db, connection):
    connection.execute("CREATE TABLE days (day date); INSERT INTO t VALUES (1)")
    Path("days.csv").write_text("day\n01/02/2024\n14/03/2024\n")
    assert load(db, "days.csv", "days", **on(connection)).told("again")
    assert ids(connection) == [1]
    assert connection.execute("SELECT min(day)::text, count(*) FROM days").fetchone() == ("2024-02-01", 2)


def test_prepared_statements_survive_a_new_column(db, connection):
    query = "SELECT * FROM t"
    connection.execute(query, prepare=True)
    load(db, pa.table({"id": [1], "new": [2]}), **on(connection, on_new_field="ADD"))
    assert connection.execute(query).fetchall() == [(1, None, 2)]


def test_deferred_constraints_stay_the_callers(db, connection):
    connection.execute(
        "CREATE TABLE late (id int REFERENCES t INITIALLY DEFERRED);"
        "CREATE TABLE asked (id int REFERENCES t DEFERRABLE);"
        "SET CONSTRAINTS asked_id_fkey DEFERRED"
    )
    for table in ("late", "asked"):
        load(db, pa.table({"id": [1]}), table, **on(connection))
    load(db, rows(1), **on(connection))
    # A load that may set rows aside must check at once.
    assert load(db, pa.table({"id": [1, 7]}), "late", **on(connection, max_bad_rows=1)).bad == [2]
    connection.execute("INSERT INTO late VALUES (2); INSERT INTO asked VALUES (2); INSERT INTO t VALUES (2)")
    connection.commit()
    assert db.rows("SELECT (SELECT count(*) FROM late), (SELECT count(*) FROM asked)") == [(3, 2)]


@pytest.mark.parametrize("declared", ["IMMEDIATE", "DEFERRED"])
@pytest.mark.parametrize("which", ["ALL", "u_id_fkey, t_id_fkey"])
@pytest.mark.parametrize("asked", [None, "IMMEDIATE", "DEFERRED"])
def test_constraints_keep_their_mode(db, connection, declared, which, asked):
    connection.execute(
        f"CREATE TABLE u (id int PRIMARY KEY REFERENCES t DEFERRABLE INITIALLY {declared});"
        f"ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES u DEFERRABLE INITIALLY {declared}"
    )
    if asked:
        connection.execute(f"SET CONSTRAINTS {which} {asked}")
    # The second job only deletes.
    for keys in ([1, 2], [1]):
        for name in "tu":
            parquet(f"{name}.parquet", {"id": keys})
        results = ybload.run_job(job_file("tu", sync=True, max_bad_rows=9), connection=connection)
        assert [result.rows_read for result in results.values()] == [len(keys)] * 2
        assert ids(connection) == keys
    options = on(connection, write_op="upsert", max_bad_rows=1)
    load(db, pa.table({"id": [1]}), "u", **options)
    if (declared, asked) != ("IMMEDIATE", "DEFERRED"):
        assert load(db, pa.table({"id": [1, 5]}), "u", **options).bad == [2]
    for name in "tu":
        refused = pytest.raises(psycopg.errors.ForeignKeyViolation)
        with (
            refused if (asked or declared) == "IMMEDIATE" else nullcontext(),
            connection.transaction(force_rollback=True),
        ):
            connection.execute(f"INSERT INTO {name} VALUES (9)")


def test_deferred_key_is_checked_once_and_a_pipe_is_read_again(db, connection):
    connection.execute("CREATE TABLE late (id int REFERENCES t INITIALLY DEFERRED); INSERT INTO t VALUES (1)")
    options = on(connection, max_bad_rows=1)
    assert not load(db, pa.table({"id": [1]}), "late", **options).told("again")
    # The server refuses this while a check is pending.
    connection.execute("TRUNCATE late")
    os.mkfifo("pipe.csv")
    with ThreadPoolExecutor() as pool:
        pool.submit(Path("pipe.csv").write_text, "id\n1\n7\n")
        assert load(db, "pipe.csv", "late", **options).result.bad_rows == 1
    connection.execute("INSERT INTO late VALUES (2); INSERT INTO t VALUES (2)")
    connection.commit()
    assert db.rows("TABLE late") == [(1,), (2,)]


def test_replacing_a_table_keeps_the_mode_of_its_unique_key(db, connection, monkeypatch):
    monkeypatch.setattr("ybload.loader.write.table_setup.REBUILD_BYTES", 0)
    connection.execute("CREATE TABLE u (id int UNIQUE DEFERRABLE); SET CONSTRAINTS u_id_key DEFERRED")
    load(db, pa.table({"id": [1]}), "u", **on(connection, truncate_before_insert=True))
    assert connection.execute("INSERT INTO u VALUES (1)").rowcount == 1
    connection.rollback()


def test_load_leaves_the_callers_prepared_statements_and_no_cursor(db, connection):
    connection.execute("SELECT 1", prepare=True)
    connection.execute("PREPARE mine AS SELECT 7")
    source = pa.table({"id": [1, 1], "name": ["bad", "a"]})
    load(db, source, **on(connection, write_op="upsert", max_bad_rows=1))
    assert connection.execute("EXECUTE mine").fetchone() == (7,)
    assert not connection.execute("SELECT name FROM pg_cursors WHERE name <> ''").fetchall()


@pytest.mark.parametrize("level", ["REPEATABLE_READ", "SERIALIZABLE"])
def test_transaction_that_keeps_its_snapshot(db, connection, level):
    db.run("CREATE TABLE other (n int4)")
    connection.isolation_level = psycopg.IsolationLevel[level]
    load(db, rows(1, 2), **on(connection, write_op="upsert", history=True))
    assert connection.execute("SHOW transaction_isolation").fetchone() == (level.lower().replace("_", " "),)
    assert "READ COMMITTED" in refusal(db, parquet("a.parquet", rows(3)), code=2, **on(connection, sync=True))
    # The snapshot still shows int4, whose bytes a float4 would take for another number.
    db.run("ALTER TABLE other ALTER n TYPE float4")
    assert "has been altered" in refusal(db, pa.table({"n": [1]}), "other", **on(connection))
    connection.commit()
    assert ids(db) == [1, 2]


def test_stream_may_come_from_the_same_connection(db, connection):
    def batches():
        with connection.cursor("named") as cursor:
            cursor.execute("SELECT generate_series(1, 50)")
            while found := cursor.fetchmany(10):
                yield rows(*(id for (id,) in found)).to_batches()[0]

    source = pa.RecordBatchReader.from_batches(rows(1).schema, batches())
    assert load(db, source, **on(connection)).result.rows_loaded == 50


@pytest.mark.parametrize("stuck", ["on a lock", "in a read"])
def test_cancel_leaves_the_connection_usable(db, connection, stuck):
    connection.execute("INSERT INTO t VALUES (1)")
    before, token = connection.execute(SETTINGS).fetchall(), CancelToken()
    os.mkfifo("pipe.csv")
    settings = Settings.of({"table": "t", "log_level": "OFF", "history": True})
    source = "pipe.csv" if stuck == "in a read" else str(parquet("a.parquet", rows(2, 3)))
    with psycopg.connect(db.uri) as other, open_log(settings.log) as log, ThreadPoolExecutor() as pool:
        other.execute("INSERT INTO t VALUES (3)")
        running = pool.submit(run_load, [source], settings, log, token, connection=connection)
        pipe = os.open("pipe.csv", os.O_WRONLY) if stuck == "in a read" else wait_for_lock_waiters(db, 1)
        token.request(Cancelled("Cancelled"))
        with pytest.raises(Cancelled):
            running.result(60)
        if pipe:
            os.write(pipe, b"id,name\n5,a\n")
            os.close(pipe)
        other.rollback()
    assert connection.execute(SETTINGS).fetchall() == before
    connection.commit()
    assert ids(db) == [1]
    assert db.rows("SELECT state FROM ybload.loads") == [("cancelled",)]


def test_sqlalchemy(db, connection):
    url = sqlalchemy.URL.create("postgresql+psycopg", query={**db.parameters, "options": "-c work_mem=5MB"})
    engine = sqlalchemy.create_engine(url, pool_size=1, max_overflow=0)
    load(db, rows(1), **on(engine))
    assert ids(db) == [1]
    with engine.connect() as theirs:
        load(db, rows(2), **on(theirs))
        theirs.commit()
        load(db, rows(3), **on(theirs))
    load(db, stream({"id": [4]}), dbname=url)
    load(db, rows(5), dbname=db.uri.replace("postgresql:", "postgresql+psycopg2:"))
    assert ids(db) == [1, 2, 4, 5]
    assert "not sqlite+pysqlite" in refusal(db, rows(6), code=2, **on(sqlalchemy.create_engine("sqlite://")))
    engine.dispose()


def test_refusals(db, connection):
    def refused(given=connection, code=2, **options):
        return refusal(db, rows(1), code=code, **on(given, **options))

    assert "cannot be used with --dbname" in refused(dbname="other")
    assert "cannot commit in steps" in refused(rows_per_transaction=1)
    assert "This is a builtins.str" in refused(db.uri)
    with connection.pipeline():
        assert "pipeline mode" in refused()
    connection.execute("SET TRANSACTION READ ONLY")
    assert "read-only" in refused(code=1)
    with pytest.raises(psycopg.Error):
        connection.execute("SELECT 1 / 0")
    assert "Roll it back" in refused()
    connection.close()
    assert "closed" in refused()

    async def asynchronously():
        async with await psycopg.AsyncConnection.connect(db.uri) as theirs:
            return refused(theirs)

    assert "AsyncConnection" in asyncio.run(asynchronously())
