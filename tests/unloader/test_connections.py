"""One snapshot and no writes, over any number of connections."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from pyarrow import parquet

from tests.support.pooler import pooler
from tests.support.programs import wait_for
from tests.unloader.harness import NUMBERS, unload
from ybload.errors import DatabaseError, MismatchError
from ybload.unloader import connections


def numbers(files):
    return [int(line.split(",")[0]) for file in files for line in file.read_text().splitlines()[1:]]


def test_connections_share_a_table_under_one_snapshot(db, monkeypatch):
    db.run(f'CREATE TABLE "T x" AS {NUMBERS.format(5000)}')
    begin = connections.begin

    def changing(session, isolation="READ COMMITTED"):
        if isolation != "READ COMMITTED":
            db.run('UPDATE "T x" SET n = n + 1')
        begin(session, isolation)

    monkeypatch.setattr(connections, "begin", changing)
    files = unload(db, table='"T x"', connections=3)
    # Newer servers extend a table ahead of its rows, so the last share may be empty.
    assert len(files) >= 2
    assert numbers(files) == list(range(1, 5001))


def test_more_connections_than_pages_and_a_second_pass(db):
    db.run("CREATE TABLE t AS SELECT unnest('{1,NaN}'::numeric[])::numeric(3) AS a")
    files = unload(db, table="t", connections=4, format="parquet")
    assert [parquet.read_table(file)["a"].to_pylist() for file in files] == [["1", "NaN"]]


def test_partitions_children_and_views_go_whole_over_one_connection(db, capsys):
    db.run("""CREATE TABLE parent (n int); CREATE TABLE child () INHERITS (parent);
        INSERT INTO child VALUES (1);
        CREATE TABLE parted (n int) PARTITION BY LIST (n); CREATE TABLE part PARTITION OF parted DEFAULT;
        INSERT INTO parted VALUES (1); CREATE VIEW seen AS TABLE parted""")
    for table in ("parent", "parted", "seen"):
        assert numbers(unload(db, table=table, connections=2, output=table)) == [1]
        assert "Using 1 of 2 connections" in capsys.readouterr().out


def test_a_role_with_few_connections_uses_what_it_gets(db, capsys):
    role = f"reader_{db.name}"
    db.run(f"CREATE TABLE t AS {NUMBERS.format(5000)}; CREATE ROLE {role} LOGIN CONNECTION LIMIT 3")
    with pytest.raises(DatabaseError, match="permission denied"):
        unload(db, table="t", username=role)
    wait_for(lambda: not db.rows("SELECT FROM pg_stat_activity WHERE usename = %s", [role]))
    db.run(f"GRANT SELECT ON t TO {role}")
    assert numbers(unload(db, table="t", username=role, connections=4)) == list(range(1, 5001))
    assert "Using 2 of 4 connections" in capsys.readouterr().out


@pytest.mark.parametrize("count", [1, 2])
def test_an_unload_that_waits_for_a_replacement_gets_the_new_rows(db, count):
    db.run("CREATE TABLE t AS SELECT 1 AS n")
    with psycopg.connect(db.uri) as load, ThreadPoolExecutor() as thread:
        load.execute("TRUNCATE t; INSERT INTO t VALUES (2)")
        with pytest.raises(DatabaseError, match="--lock-timeout"):
            unload(db, table="t", lock_timeout=0.05)
        files = thread.submit(unload, db, table="t", connections=count)
        wait_for(lambda: db.rows("SELECT FROM pg_locks WHERE NOT granted"))
        load.commit()
        assert numbers(files.result()) == [2]


def test_a_query_cannot_write(db):
    db.run("CREATE SEQUENCE s; CREATE TABLE t AS SELECT 1 AS n")
    with pytest.raises(DatabaseError, match="read-only"):
        unload(db, select="SELECT nextval('s')")
    for query in ("DELETE FROM t RETURNING n", "SELECT 1; DELETE FROM t"):
        with pytest.raises(DatabaseError, match="syntax error"):
            unload(db, select=query)
    assert db.rows("TABLE t") == [(1,)]


@pytest.mark.parametrize("query, message", [("SELECT", "no column"), ("SELECT 1 a, 2 a", 'named "a"')])
def test_columns_need_a_name_each(module_db, query, message):
    with pytest.raises(MismatchError, match=message):
        unload(module_db, select=query)


def test_a_pool_of_one_connection_is_enough(db, capsys):
    db.run(f"CREATE TABLE t AS {NUMBERS.format(5000)}")
    with pooler(db, 1) as pool:
        files = unload(db, table="t", host="127.0.0.1", port=pool.port, connections=3)
    assert numbers(files) == list(range(1, 5001))
    assert "Using 1 of 3 connections: a pooler" in capsys.readouterr().out
