"""Checking each distinct foreign key once must refuse just the rows that the server's triggers do."""

import random
import re
import threading
from pathlib import Path

import psycopg
import pytest

from tests.support.loading import load, parquet, role, stream, try_load
from tests.support.pooler import pooler
from ybload.loader.write import copier
from ybload.loader.write.foreign_keys import check, copied

ONCE = "Each distinct foreign key is checked once"
TABLES = """
    CREATE TABLE p (id int PRIMARY KEY, note text); INSERT INTO p SELECT generate_series(1, 5);
    CREATE TABLE t (id int PRIMARY KEY, a int REFERENCES p, b int)"""
ROWS = {"id": [1, 2, 3, 4], "a": [1, 9, None, 2]}


@pytest.fixture(autouse=True)
def _any_size(monkeypatch):
    monkeypatch.setattr(check, "MIN_BYTES", 0)
    monkeypatch.setattr(check, "MIN_ROWS", 0)


@pytest.fixture
def db(module_db):
    module_db.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT ALL ON SCHEMA public TO public")
    return module_db


def errors(run):
    path = run.events[-1]["bad_row_file"]
    return sorted(re.findall(r"(?m)^#error:.*", Path(path).read_text())) if path else []


# The parent's type, the child's, the parents' values, and the source's values.
NUMBERS = [1, 2, 3, 4]
KINDS = [
    ("int", "int", "1, 2, 3", NUMBERS),
    ("int2", "int8", "1, 2, 3", [1, 2, 3, 65537]),
    ("numeric", "int", "1.0, 2.00, 3, 4.5", NUMBERS),
    ("float8", "float4", "1, 0, 0.5, 0.1", [1.0, -0.0, 0.5, 0.1]),
    ("numeric(5,2)", "numeric", "1, 2.5, 3", ["1.000", "2.50", "3", "3.001"]),
    ("small", "int", "1, 2, 3", [1, 2, 3, 400]),
    ("int", "small", "1, 2, 3, 400", [1, 2, 400, 4]),
    ("text", "varchar(3)", "'a', 'b', 'ab '", ["a", "b", "ab    ", "A"]),
    ("char(3)", "text", "'a', 'b', 'c'", ["a", "b ", "c", "d"]),
    ("text", "char(3)", "'a', 'b', 'c  '", ["a", "b ", "a ", "c"]),
    ('text COLLATE "C"', 'text COLLATE "POSIX"', "'a', 'b', 'c'", ["a", "b", "c", "A"]),
    ("text COLLATE caseless", "text", "'a', 'b', 'c'", ["a", "B", "C", "d"]),
    ("text", "text COLLATE caseless", "'a', 'b', 'c'", ["a", "b", "c", "A"]),
    ("timestamp", "date", "'2024-01-01', '2024-01-02', '2024-01-03 01:00'",
     [f"2024-01-0{n}" for n in "1223"]),
    ("mood", "mood", "'x', 'y'", ["x", "y", "x", "z"]),
    ("int[]", "int[]", "'{1}', '{1,2}', '{}'", [[1], [1, 2], [], [2]]),
    ("int4range", "int4range", "'[1,3)', '[4,5)'", ["[1,2]", "[1,3)", "[4,4]", "[7,8]"]),
    ("uuid", "uuid", f"'{'1' * 32}', '{'2' * 32}'", ["1" * 32, "2" * 32, "1" * 32, "3" * 32]),
]  # fmt: skip
TYPES = """
    CREATE DOMAIN small AS int CHECK (VALUE < 100); CREATE TYPE mood AS ENUM ('x', 'y', 'z');
    CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);"""
MODES = [
    {},
    {},
    {"connections": 2},
    {"rows_per_transaction": 25},
    {"set": ["b = b + 0"]},
    {"write_op": "upsert"},
    {"write_op": "insert-new"},
    {"sync": True},
    {"truncate_before_insert": True},
]


def partitioned(name, definition, key, split):
    if not split:
        return f"CREATE TABLE {name} ({definition});"
    parts = (
        f"CREATE TABLE {name}{n} PARTITION OF {name} FOR VALUES WITH (MODULUS 2, REMAINDER {n});"
        for n in "01"
    )
    return f"CREATE TABLE {name} ({definition}) PARTITION BY HASH ({key}); {' '.join(parts)}"


@pytest.mark.parametrize("seed", range(2 * len(KINDS)))
def test_the_same_rows_are_stored_and_refused_as_with_the_triggers(db, seed, monkeypatch):
    rng = random.Random(seed)
    parent, child, parents, values = KINDS[seed % len(KINDS)]
    if "caseless" in parent + child and db.connection.info.server_version >= 180000:
        # This version refuses a key that has such a collation on one side only.
        parent = child = "text COLLATE caseless"
    options = {"max_bad_rows": -1, **rng.choice(MODES)}
    composite, piped = rng.random() < 0.5, "sync" not in options and rng.random() < 0.25
    key = "a, b" if composite else "a"
    db.run(
        TYPES
        + partitioned("p", f"a {parent}, b int, PRIMARY KEY ({key})", "a", rng.random() < 0.4)
        + "".join(
            f"INSERT INTO p VALUES ({a}, {b});" for a in parents.split(", ") for b in "12"[: 1 + composite]
        )
        + "CREATE TABLE q (id int8 PRIMARY KEY); INSERT INTO q SELECT generate_series(1, 20);"
        + partitioned(
            "t", f"id int PRIMARY KEY, a {child}, b int, c int REFERENCES q", "id", rng.random() < 0.4
        )
        + f"ALTER TABLE t ADD FOREIGN KEY ({key}) REFERENCES p MATCH {rng.choice(['SIMPLE', 'FULL'])} "
        + rng.choice(["", "DEFERRABLE", "INITIALLY DEFERRED"])
    )
    # Often nothing but one kind of key can be wrong, so that no other refusal hides a missed one.
    flaw = rng.choice([0, 0, 0.05, 0.4])
    count = 60
    rows = {
        "id": [n - 1 if rng.random() < flaw and "connections" not in options else n for n in range(count)],
        "a": [None if rng.random() < flaw else rng.choice(values[:3]) for _ in range(count)],
        "b": [rng.choice([None, 3]) if rng.random() < flaw else rng.choice([1, 2]) for _ in range(count)],
        "c": [rng.choice([None, 21]) if rng.random() < flaw else rng.randint(1, 20) for _ in range(count)],
    }
    if seed < len(KINDS):
        rows["a"][rng.randrange(count)] = values[3]
    monkeypatch.setattr(copier, "FIRST_SAVEPOINT_BYTES", rng.choice([1, 1 << 20]))
    monkeypatch.setattr(copied, "KNOWN_BYTES", rng.choice([0, 1 << 20]))
    monkeypatch.setattr("ybload.postgres.session.DISTANT_SECONDS", rng.choice([0, 1000, 1000]))
    path = parquet("rows.parquet", rows, row_group_size=16)

    def outcome():
        db.run("TRUNCATE t; DROP SCHEMA IF EXISTS ybload CASCADE; INSERT INTO t (id) VALUES (7), (8)")
        run = load(db, stream(rows, 16) if piped else path, **options)
        return (
            run.told("foreign_keys"),
            run.numbers,
            errors(run),
            db.rows("SELECT t::text FROM t ORDER BY id"),
        )

    [fast, *_], *found = outcome()
    monkeypatch.setattr(check, "_obstacle_in_plan", lambda *_: "this is the reference")
    [plain, *_], *expected = outcome()
    assert fast.startswith(ONCE) and "row by row" in plain
    assert found == expected


@pytest.mark.parametrize("options", [{}, {"set": ["b = id"]}, {"write_op": "upsert"}])
def test_the_rows_skip_the_triggers_and_nothing_else_does(db, options):
    db.run(f"{TABLES}; ALTER TABLE t ADD role text DEFAULT current_setting('session_replication_role')")
    after = "INSERT INTO t (id) VALUES (9)"
    load(db, parquet("a.parquet", {"id": [1, 2], "a": [1, 1]}), after_sql=[after], history=True, **options)
    assert db.rows("SELECT id, role FROM t ORDER BY id") == [(1, "replica"), (2, "replica"), (9, "origin")]


def test_keys_that_only_the_parent_tells_apart_are_each_checked(db):
    if db.connection.info.server_version >= 180000:
        pytest.skip("This version refuses such a key")
    db.run(f"{TYPES} CREATE TABLE p (a text PRIMARY KEY); INSERT INTO p VALUES ('a')")
    db.run("CREATE TABLE t (a text COLLATE caseless REFERENCES p, b int)")
    assert load(db, parquet("a.parquet", {"a": ["a", "A"]}), set=["b = 1"], max_bad_rows=1).bad == [2]


def test_a_pooled_connection_goes_back_with_its_triggers_on(db):
    db.run(TABLES)
    with pooler(db, 1) as pool:
        uri = f"postgresql://postgres@127.0.0.1:{pool.port}/{db.name}"
        run = load(db, parquet("a.parquet", ROWS), max_bad_rows=-1, dbname=uri)
        with psycopg.connect(uri) as next_client:
            assert next_client.execute("SHOW session_replication_role").fetchall() == [("origin",)]
    assert (run.told("foreign_keys"), run.bad) == ([ONCE], [2])


TRIGGER = """
    CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN new; END';
    CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()"""
FUNCTION = "CREATE FUNCTION f() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END'"
SPLIT = """
    DROP TABLE t; CREATE TABLE t (id int, a int) PARTITION BY LIST (id);
    CREATE TABLE t1 PARTITION OF t FOR VALUES IN (2); CREATE TABLE t2 PARTITION OF t DEFAULT"""


@pytest.mark.parametrize(
    ("setup", "options", "reason"),
    [
        (TRIGGER, {}, "has triggers"),
        (f"{TRIGGER}; ALTER TABLE t ENABLE REPLICA TRIGGER g", {}, "has triggers"),
        (f"{TRIGGER}; ALTER TABLE t ENABLE ALWAYS TRIGGER g", {}, "has triggers"),
        (
            "CREATE RULE r AS ON INSERT TO t DO ALSO NOTIFY x; ALTER TABLE t ENABLE REPLICA RULE r",
            {},
            "rules",
        ),
        ("ALTER TABLE t ADD UNIQUE (b) DEFERRABLE", {}, "is deferrable"),
        ("ALTER TABLE t ADD EXCLUDE (b WITH =) DEFERRABLE", {}, "is deferrable"),
        ("ALTER TABLE t ADD FOREIGN KEY (b) REFERENCES t", {}, "refers to itself"),
        ("ALTER TABLE t ADD c int DEFAULT 1 REFERENCES p", {}, "fills column c"),
        ("ALTER TABLE t ADD c int GENERATED ALWAYS AS (id) STORED REFERENCES p", {}, "fills column c"),
        (f"{FUNCTION}; ALTER TABLE t ALTER b SET DEFAULT f()", {}, "calls f"),
        (f"{FUNCTION}; CREATE DOMAIN d int CHECK (f() = 1); ALTER TABLE t ADD c d[]", {}, "calls f"),
        (FUNCTION, {"set": ["b = f()"]}, "--set b"),
        (f"{SPLIT}; ALTER TABLE t1 ADD FOREIGN KEY (a) REFERENCES p", {}, "only some partitions"),
        ("ALTER TABLE t ALTER CONSTRAINT t_a_fkey INITIALLY DEFERRED", {"after_sql": ["SELECT"]}, "deferred"),
    ],
)
def test_the_log_says_why_the_triggers_stay_on(db, setup, options, reason):
    db.run(f"{TABLES}; {setup}")
    run = load(db, parquet("a.parquet", ROWS), max_bad_rows=-1, **options)
    assert reason in run.told("foreign_keys")[0]
    assert run.bad == [2]


@pytest.mark.parametrize(
    "setup",
    [
        "CREATE TABLE heir () INHERITS (p); INSERT INTO heir VALUES (9)",
        "ALTER TABLE t DROP CONSTRAINT t_a_fkey, ADD FOREIGN KEY (a) REFERENCES p NOT VALID",
        "ALTER TABLE t ADD FOREIGN KEY (b) REFERENCES p",
        f"{SPLIT}; ALTER TABLE t1 ADD FOREIGN KEY (a) REFERENCES p; "
        "ALTER TABLE t2 ADD FOREIGN KEY (a) REFERENCES p",
    ],
)
def test_tables_that_are_no_obstacle(db, setup):
    db.run(f"{TABLES}; {setup}")
    run = load(db, parquet("a.parquet", ROWS), max_bad_rows=-1)
    assert (run.told("foreign_keys"), run.bad) == ([ONCE], [2])


def test_what_a_role_needs(db):
    db.run(TABLES)
    name = role(db, "INSERT ON t")

    def told():
        db.run("TRUNCATE t")
        run = load(db, parquet("a.parquet", ROWS), max_bad_rows=-1, dbname=f"{db.uri}?user={name}")
        assert run.bad == [2]
        return run.told("foreign_keys")[0]

    assert "may not set session_replication_role" in told()
    db.run(f"GRANT SET ON PARAMETER session_replication_role TO {name}; GRANT SELECT ON p TO {name}")
    assert "may not read and lock" in told()
    db.run(f"GRANT UPDATE (note) ON p TO {name}")
    assert told() == ONCE
    db.run("ALTER TABLE p ENABLE ROW LEVEL SECURITY")
    assert "row-level security applies to p" in told()


WAITING = "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE %s = ANY (pg_blocking_pids(pid)))"


@pytest.mark.parametrize("options", [{}, {"set": ["b = id"]}, {"write_op": "upsert"}])
@pytest.mark.parametrize(
    ("change", "commits", "bad"),
    [
        ("DELETE FROM p WHERE id = 2", True, [2]),
        ("DELETE FROM p WHERE id = 2", False, []),
        ("UPDATE p SET id = 20 WHERE id = 2", True, [2]),
        ("DELETE FROM p WHERE id = 2; INSERT INTO p VALUES (2)", True, []),
    ],
)
def test_a_parent_that_is_being_changed_is_waited_for(db, change, commits, bad, options):
    db.run(TABLES)
    path, runs = parquet("a.parquet", {"id": [1, 2, 3], "a": [1, 2, 3]}), []
    thread = threading.Thread(target=lambda: runs.append(load(db, path, max_bad_rows=-1, **options)))
    with psycopg.connect(db.uri) as other:
        other.execute(change)
        thread.start()
        while thread.is_alive() and not db.value(WAITING, [other.info.backend_pid]):
            thread.join(0.005)
        other.commit() if commits else other.rollback()
    thread.join()
    assert runs[0].bad == bad
    assert db.value("SELECT count(*) FROM t JOIN p ON p.id = a") == 3 - len(bad)


@pytest.mark.parametrize("keys", [[1, 2], [1, 2, 9]])
def test_parents_stay_locked_until_the_commit(db, keys, monkeypatch):
    db.run(TABLES)
    free = []
    query = "SELECT id FROM p ORDER BY id FOR UPDATE SKIP LOCKED"
    monkeypatch.setattr(check.ForeignKeyCheck, "confirm", lambda _: free.extend(db.rows(query)))
    load(db, parquet("a.parquet", {"id": keys, "a": keys}), max_bad_rows=-1)
    assert free == [(3,), (4,), (5,)]


def test_a_partition_that_joins_with_its_own_key_fails_the_load(db, monkeypatch):
    db.run(f"{TABLES}; {SPLIT}; DROP TABLE t2; ALTER TABLE t ADD FOREIGN KEY (a) REFERENCES p")
    db.run("CREATE TABLE t3 (LIKE t, FOREIGN KEY (id) REFERENCES p)")
    send = copier.Copier.send

    def attach_and_send(*arguments):
        db.run("ALTER TABLE t ATTACH PARTITION t3 FOR VALUES IN (77)")
        send(*arguments)

    monkeypatch.setattr(copier.Copier, "send", attach_and_send)
    assert "gained a partition" in str(try_load(db, parquet("a.parquet", {"id": [77], "a": [1]})).error)
    assert db.rows("TABLE t") == []


@pytest.mark.parametrize("max_bad_rows", [0, 1])
def test_a_callers_transaction_shows_its_new_parents_and_keeps_its_triggers(db, max_bad_rows):
    db.run(TABLES)
    path = parquet("a.parquet", {"id": [1, 2], "a": [6, 9]})
    with psycopg.connect(db.uri) as connection:
        connection.execute("INSERT INTO p VALUES (6)")
        run = try_load(db, path, connection=connection, dbname=None, max_bad_rows=max_bad_rows)
        assert (run.told("foreign_keys"), bool(run.error)) == ([ONCE], not max_bad_rows)
        assert connection.execute("SELECT a FROM t").fetchall() == [(6,)] * max_bad_rows
        with pytest.raises(psycopg.errors.ForeignKeyViolation):
            connection.execute("INSERT INTO t VALUES (3, 9)")


def test_an_event_trigger_that_forbids_staging_leaves_the_keys_to_the_server(db):
    db.run(f"""{TABLES};
        CREATE FUNCTION ban() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN RAISE $$no DDL$$; END';
        CREATE EVENT TRIGGER ban ON ddl_command_start WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION ban()""")
    run = load(db, parquet("a.parquet", ROWS), max_bad_rows=-1)
    assert ("no DDL" in run.told("foreign_keys")[0], run.bad) == (True, [2])
