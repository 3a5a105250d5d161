import subprocess
from contextlib import ExitStack

import psycopg
import pytest

import ybload
from tests.support.loading import load, parquet, refusal, role
from tests.support.sharing import share_rows
from ybload.loader import hidden_table
from ybload.loader.hidden_table import HiddenTable
from ybload.loader.pipeline import scheduler
from ybload.loader.write import empty_table, table_setup

CREATE = {"create_table": True, "connections": 3}
IDS = list(range(120))
HIDDEN = "SELECT count(*) FROM pg_class WHERE relname LIKE 'ybload$new$%' AND relkind = 'r'"


@pytest.fixture(autouse=True)
def _as_if_large(monkeypatch):
    monkeypatch.setattr(empty_table, "LARGE_BYTES", 0)
    monkeypatch.setattr(table_setup, "REBUILD_BYTES", 0)
    monkeypatch.setattr(scheduler, "BATCH_BYTES", 100)
    monkeypatch.setattr(hidden_table, "CONNECT_SECONDS", 120)
    monkeypatch.setattr(hidden_table, "DROP_TIMEOUT", "60s")
    share_rows(monkeypatch.setattr)
    for start in IDS[::10]:
        write(start, IDS[start : start + 10])


def write(number, ids, text="x"):
    parquet(f"d/{number:03}.parquet", {"id": ids, "a b": [text] * len(ids), "tags": [[1.5]] * len(ids)})


def ids(db, table="t"):
    return [key for (key,) in db.rows(f"SELECT id FROM {table} ORDER BY 1")]


def before_reveal(monkeypatch, action):
    reveal = HiddenTable.reveal
    monkeypatch.setattr(HiddenTable, "reveal", lambda table: (action(), reveal(table)))


@pytest.mark.parametrize(
    "options", [{}, {"key_field_names": '"a b",id'}, {"key_field_names": "id", "write_op": "upsert"}]
)
def test_the_table_is_the_one_that_a_single_connection_makes(db, options):
    owner, reader, name = role(db), role(db), '"S s"."T.t"'
    db.run(f"""CREATE SCHEMA "S s" AUTHORIZATION {owner}; CREATE TABLE "S s"."T.t_pkey" ();
        ALTER DEFAULT PRIVILEGES FOR ROLE {owner} GRANT SELECT ON TABLES TO {reader}""")

    def made(connections):
        run = load(db, "d", name, username=owner, create_table=True, connections=connections, **options)
        assert (run.connections, ids(db, name), run.numbers) == ([connections], IDS, (120, 120, 0, 0, 0, 0))
        dump = subprocess.check_output([db.server.bin / "pg_dump", "-s", db.uri], text=True).splitlines()
        facts = [
            [line for line in dump if not line.startswith("\\")],
            db.rows("SELECT typname FROM pg_type WHERE typnamespace = '\"S s\"'::regnamespace ORDER BY 1"),
            db.rows("SELECT conname FROM pg_constraint WHERE conrelid = %s::regclass ORDER BY 1", [name]),
            db.rows("SELECT reltuples, reloptions FROM pg_class WHERE oid = %s::regclass", [name]),
            db.rows("SELECT attname, n_distinct FROM pg_stats WHERE tablename = 'T.t' ORDER BY 1"),
        ]
        writers = db.value(f"SELECT count(DISTINCT xmin::text) FROM {name}")
        db.run(f"DROP TABLE {name}")
        return facts, writers

    (alone, _), (together, writers) = made(1), made(3)
    assert together == alone and writers >= 3


def test_history_has_every_connections_files(db):
    assert load(db, "d", skip_loaded=True, **CREATE).connections == [3]
    assert load(db, "d", skip_loaded=True, **CREATE).told("nothing_to_load")


def test_nothing_shows_before_the_commit_and_no_other_load_sweeps_it(db, monkeypatch):
    def look():
        ybload.load("d", "other", dbname=db.uri, create_table=True, connections=1, log_level="OFF")
        seen.extend(db.rows(f"SELECT to_regclass('t'), ({HIDDEN})"))

    seen = []
    before_reveal(monkeypatch, look)
    load(db, "d", **CREATE)
    assert (seen, ids(db), db.value(HIDDEN)) == ([(None, 1)], IDS, 0)


def test_any_later_load_sweeps_an_abandoned_table(db):
    db.run('CREATE TABLE "ybload$new$5" (); CREATE TABLE "ybload$new$mine" (); CREATE TABLE t (id int)')
    source = parquet("a.parquet", {"id": [1]})
    assert not load(db, source, dryrun=True).told("swept")
    assert not load(db, source, username=role(db, "INSERT ON t")).told("swept")
    assert (len(load(db, source).told("swept")), db.value(HIDDEN)) == (1, 1)


def test_a_failed_load_leaves_no_table_under_any_name(db):
    write(200, [200], "\0")
    refusal(db, "d", **CREATE)
    assert db.rows(f"SELECT to_regclass('t'), ({HIDDEN})") == [(None, 0)]


@pytest.mark.parametrize(
    ("write_op", "bad", "kept"), [("insert", 1, "x"), ("upsert", 0, "y"), ("insert-new", 0, "x")]
)
def test_a_repeated_key_ends_as_over_one_connection(db, write_op, bad, kept):
    write(200, [0], "y")
    run = load(db, "d", key_field_names="id", write_op=write_op, max_bad_rows=1, **CREATE)
    assert (run.connections, run.result.bad_rows, ids(db), db.value(HIDDEN)) == ([3, 1], bad, IDS, 0)
    assert db.value('SELECT "a b" FROM t WHERE id = 0') == kept
    names = {name for (name,) in db.rows("SELECT conname FROM pg_constraint WHERE conrelid = 't'::regclass")}
    assert names - {"t_id_not_null"} == {"t_pkey"}


@pytest.mark.parametrize(
    "watcher",
    [
        "CREATE PUBLICATION p FOR ALL TABLES",
        "CREATE FUNCTION f() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';"
        "CREATE EVENT TRIGGER e ON ddl_command_end EXECUTE FUNCTION f()",
    ],
)
def test_one_connection_where_the_hidden_name_would_be_seen(db, watcher):
    db.run(watcher)
    run = load(db, "d", **CREATE)
    assert (run.connections, ids(db)) == ([1], IDS)
    assert "hidden name" in run.told("parallelism")[0]


def test_one_connection_if_the_role_gets_no_second(db):
    owner = role(db, "CREATE ON SCHEMA public")
    db.run(f"ALTER ROLE {owner} CONNECTION LIMIT 1")
    assert (load(db, "d", username=owner, **CREATE).connections, ids(db)) == ([1], IDS)


def test_a_dump_that_holds_the_hidden_table_does_not_fail_the_load(db, monkeypatch):
    def hold():
        name = db.value(HIDDEN.replace("count(*)", "oid::regclass::text"))
        stack.enter_context(psycopg.connect(db.uri)).execute(f"LOCK {name} IN ACCESS SHARE MODE")

    monkeypatch.setattr(hidden_table, "RENAME_TIMEOUT", "10ms")
    monkeypatch.setattr(hidden_table, "DROP_TIMEOUT", "10ms")
    before_reveal(monkeypatch, hold)
    with ExitStack() as stack:
        assert (load(db, "d", **CREATE).connections, ids(db)) == ([3, 1], IDS)
