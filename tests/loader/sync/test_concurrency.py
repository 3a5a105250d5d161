"""Readers during a sync, and syncs that overlap."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import ybload
from tests.loader.sync.harness import KEYED, KEYLESS, create, put, sync, table
from tests.support.programs import wait_for

SUMS = "SELECT count(*), sum(k), sum(v) FROM t"
PAUSE = "SELECT pg_advisory_xact_lock(1)"


def start(pool, db, **options):
    return pool.submit(ybload.load, "lake", "t", dbname=db.uri, log_level="OFF", sync=True, **options)


def waiting(db, count):
    wait_for(lambda: db.value("SELECT count(*) FROM pg_locks WHERE NOT granted") == count)


@pytest.mark.parametrize("columns", [KEYED, KEYLESS])
def test_a_reader_never_waits_and_sees_all_of_a_sync_or_none(db, columns):
    create(db, columns)
    with ThreadPoolExecutor() as pool, psycopg.connect(db.uri) as earlier:
        # A lock that could stop a reader would itself wait for this one.
        earlier.execute("TABLE t")
        for version in range(3):
            before = db.rows(SUMS)
            for day in (1, 2):
                put(f"day={day}/a", dict.fromkeys(range(1000 * day + version, 1000 * day + 500), version))
            running, seen = start(pool, db, connections=3, lock_timeout=5), []
            while not running.done():
                seen.append(db.rows(SUMS))
                time.sleep(0.002)
            running.result()
            after = db.rows(SUMS)
            assert all(sums in (before, after) for sums in seen)
        assert table(db, "v") == [(2,)] * 996


def test_a_sync_that_has_waited_for_another_looks_for_the_files_again(db):
    create(db, KEYLESS)
    put("a", {1: 0})
    sync(db)
    put("b", {2: 0})
    with ThreadPoolExecutor() as pool, psycopg.connect(db.uri, autocommit=True) as holder:
        holder.execute("SELECT pg_advisory_lock(1)")
        first = start(pool, db, after_sql=PAUSE)
        waiting(db, 1)
        second = start(pool, db)
        waiting(db, 2)
        put("c", {3: 0})
        holder.execute("SELECT pg_advisory_unlock(1)")
        assert (first.result().rows_inserted, second.result().rows_inserted) == (1, 1)
    assert table(db, "k") == [(1,), (2,), (3,)]
