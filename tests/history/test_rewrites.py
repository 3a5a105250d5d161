"""--skip-loaded over a lake whose files are replaced, and over a table whose partitions are."""

import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

import ybload
from tests.badrows.test_rivals import fixed
from tests.history.harness import catch_up, stored, write
from tests.support.loading import load, refusal, try_load
from tests.support.programs import ROOT
from tests.support.stores import store

__all__ = ["store"]

REPLACE = {"history": True, "truncate_before_insert": True}


@pytest.fixture(autouse=True)
def _tables(db):
    db.run(
        "CREATE TABLE t (a int, day int, hour int); CREATE TABLE p (a int) PARTITION BY RANGE (a);"
        "CREATE TABLE low PARTITION OF p FOR VALUES FROM (0) TO (10) PARTITION BY RANGE (a);"
        "CREATE TABLE leaf PARTITION OF low DEFAULT; CREATE TABLE rest PARTITION OF p DEFAULT"
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("day=1/a.csv", "day=1/b.csv"),
        ("done/a.csv", "done/b.csv"),
        ("day=1/hour=2/a.csv", "day=1/b.csv"),
        ("day=1/a.csv", "day=1/hour=2/b.csv"),
        ("day=1/run1/a.csv", "day=1/run2/b.csv"),
        ("done/a.csv", "done/day=1/b.csv"),
        ("done/2024/01/a.csv", "done/2024/01/b.csv"),
        ("day=1/a.csv", "day=2/b.csv"),
        ("day=1/hour=1/a.csv", "day=2/hour=2/b.csv"),
        ("a.csv", "day=2/b.csv"),
        ("done/day=1/hour=1/a.csv", "done/day=1/hour=0/b.csv"),
    ],
)
def test_a_rewrite_is_refused_and_the_advice_mends_it(db, old, new):
    write("lake/done/_SUCCESS")
    write("lake/day=9/kept.csv", 9)
    write(f"lake/{old}", 1)
    catch_up(db, "lake")
    os.unlink(f"lake/{old}")
    assert "--allow-removed-files" in refusal(db, "lake", skip_loaded=True)
    new = write(f"lake/{new}", 1)
    for source in ("lake", new):
        message = refusal(db, source, skip_loaded=True)
        assert f"{old} is gone" in message
        assert "--sync in place of --skip-loaded" in message
    load(db, "lake", sync=True)
    assert catch_up(db, "lake") == 0
    assert stored(db) == [1, 9]


@pytest.mark.parametrize("source", ["in", "in/*/*.csv", "in/**"])
@pytest.mark.parametrize(("old", "new"), [("eu/day=1", "us/day=1"), ("day=1", "all"), ("one", "two")])
def test_rows_may_move_anywhere_below_the_source(db, source, old, new):
    source = source.replace("*/*.", "*/" * old.count("/") + "*/*.")
    write("in/two/_SUCCESS")
    write(f"in/{old}/a.csv", 1)
    catch_up(db, source)
    os.unlink(f"in/{old}/a.csv")
    assert catch_up(db, source, ignore_missing_path=True) == 0
    write(f"in/{new}/b.csv", 1, 2)
    assert "would load the same rows twice" in refusal(db, source, skip_loaded=True)


@pytest.mark.parametrize("runs", [1, 2])
def test_old_files_that_go_after_the_new_ones_were_loaded(db, runs):
    old = write("lake/day=1/a.csv", 1)
    if runs == 2:
        catch_up(db, "lake")
    write("lake/day=2/b.csv", 1)
    catch_up(db, "lake")
    os.unlink(old)
    assert "already has the same rows twice" in refusal(db, "lake", skip_loaded=True)
    load(db, "lake", sync=True)
    assert (catch_up(db, "lake"), db.rows("SELECT a, day FROM t")) == (0, [(1, 2)])


@pytest.mark.parametrize("folder", ["in", "in/2024/0{}"])
def test_a_drop_folder_is_archived_beside_a_lake(db, folder):
    write("lake/day=1/a.csv", 0)
    for number in (1, 2, 3):
        name = write(f"{folder.format(number)}/{number}.csv", number)
        catch_up(db, ["in", "lake"])
        os.unlink(name)
    assert stored(db) == [0, 1, 2, 3]


@pytest.mark.parametrize("day", ["day={}", "2024/01/0{}"])
def test_days_expire_from_a_lake_while_equal_ones_arrive(db, day):
    write("out/_SUCCESS")
    for number in range(4):
        os.utime(write(f"out/{day.format(number)}/part.csv", 1), (number, number))
        Path(f"out/{day.format(number - 2)}/part.csv").unlink(missing_ok=True)
        assert bool(try_load(db, "out", skip_loaded=True, dryrun=True).error) == (number >= 2)
        assert catch_up(db, "out", allow_removed_files=True) == 1


def test_a_file_that_is_only_left_out_is_not_gone(db):
    assert [catch_up(db, write(f"day=1/{name}.csv", 1)) for name in "ab"] == [1, 1]


def test_a_rewrite_in_a_store(db, store):
    store.put("lake/day=1/a.csv", "a\n1\n")
    catch_up(db, store.uri("lake"), **store.options)
    assert catch_up(db, store.put("lake/day=1/b.csv", "a\n2\n"), **store.options) == 1
    store.server.filesystem.delete_file(f"{store.bucket}/lake/day=1/a.csv")
    store.put("lake/day=1/c.csv", "a\n3\n")
    assert "--allow-removed-files" in refusal(db, store.uri("lake"), skip_loaded=True, **store.options)
    assert catch_up(db, store.uri("lake"), allow_removed_files=True, **store.options) == 1
    assert "needs --skip-loaded" in refusal(db, "lake", allow_removed_files=True, code=2)


def test_a_part_that_databricks_replaced_is_gone(db):
    old, new = (os.path.basename(write(f"day=1/part-0-tid-{number}-x.csv", 1)) for number in (1, 2))
    write("day=1/_started_2")
    Path("day=1/_committed_1").write_text(json.dumps({"added": [old], "removed": []}))
    assert catch_up(db, "day=1") == 1
    Path("day=1/_committed_2").write_text(json.dumps({"added": [new], "removed": [old]}))
    assert f"{old} is gone" in refusal(db, "day=1", skip_loaded=True)


@pytest.mark.parametrize("first", ["p", "low", "leaf"])
def test_a_partition_tree_has_one_history(db, first):
    write("in/1.csv", 1)
    assert [catch_up(db, "in", table) for table in (first, "p", "low", "leaf", "t")] == [1, 0, 0, 0, 1]


def test_replacing_a_partition(db):
    write("in/both.csv", 1, 11)
    catch_up(db, "in", "p")
    load(db, write("in/2.csv", 2), "low", **REPLACE)
    assert catch_up(db, "in", "p") == 0
    assert stored(db, "p") == [2, 11]


@pytest.mark.parametrize(("replaced", "again"), [("p", 2), ("low", 1)])
def test_replacing_a_parent_forgets_the_files_of_its_partitions(db, replaced, again):
    catch_up(db, write("in/1.csv", 1), "leaf")
    catch_up(db, write("in/11.csv", 11), "rest")
    load(db, write("in/2.csv", 2), replaced, **REPLACE)
    assert catch_up(db, "in", "p") == again
    assert stored(db, "p") == [1, 2, 11]


def test_a_partition_brings_its_history_and_takes_it_away(db):
    db.run("CREATE TABLE late (a int)")
    catch_up(db, write("in/20.csv", 20), "late")
    db.run("ALTER TABLE p ATTACH PARTITION late FOR VALUES FROM (20) TO (30)")
    assert catch_up(db, "in", "p") == 0
    db.run("ALTER TABLE p DETACH PARTITION late")
    assert catch_up(db, "in", "p") == 1
    load(db, write("2.csv", 2), "p", **REPLACE)
    assert catch_up(db, "in", "late") == 0


def test_a_detached_partition_may_hold_the_rows_of_its_former_parents_files(db):
    catch_up(db, write("in/1.csv", 1), "p")
    db.run("ALTER TABLE p DETACH PARTITION low")
    for table in ("low", "leaf"):
        assert "has since been detached" in refusal(db, "in", table, skip_loaded=True)
    assert [catch_up(db, write("2.csv", 2), "low"), catch_up(db, "in", "p")] == [1, 0]
    assert stored(db, "low") == [1, 2]


def test_overlapping_runs_on_a_parent_and_its_partitions(db):
    write("in/1.csv", *[1] * 20_000)
    with ThreadPoolExecutor(3) as pool:
        for run in [
            pool.submit(ybload.load, "in", table, dbname=db.uri, skip_loaded=True, connections=2)
            for table in ("p", "low", "leaf")
        ]:
            run.result()
    assert db.value("SELECT count(*) FROM p") == 20_000


@pytest.mark.parametrize("how", ["created", "replaced"])
def test_a_new_partition_does_not_skip_its_parents_files(db, how):
    catch_up(db, write("in/11.csv", 11), "p")
    if how == "created":
        db.run("DROP TABLE rest; CREATE TABLE rest PARTITION OF p DEFAULT")
    else:
        load(db, write("none.csv"), "rest", truncate_before_insert=True, allow_empty=True)
    assert "once with --history" in refusal(db, "in", "rest", skip_loaded=True)
    load(db, "in", "rest", history=True)
    assert [catch_up(db, "in", "rest"), catch_up(db, "in", "p"), stored(db, "p")] == [0, 0, [11]]


def test_sibling_partitions_have_their_own_histories(db):
    db.run("ALTER TABLE p ADD b int")
    Path("x.csv").write_text("b\n0\n")
    for table, value in [("low", 1), ("rest", 11)] * 2:
        catch_up(db, "x.csv", table, set=f"a = {value}")
    assert stored(db, "p") == [1, 11]


def test_the_manuals_way_to_forget_covers_partitions(db):
    catch_up(db, write("in/1.csv", 1), "leaf")
    catch_up(db, write("in/11.csv", 11), "p")
    recipe = re.search("`(UPDATE ybload.files .*)`", (ROOT / "docs/cron.md").read_text())[1]
    db.run("TRUNCATE p; " + recipe.replace("events", "p"))
    assert catch_up(db, "in", "p") == 2


def test_replacing_a_partition_settles_the_files_that_it_had(db):
    catch_up(db, write("in/a=1/old.csv", 1), "p")
    os.rename("in/a=1/old.csv", "in/a=1/new.csv")
    load(db, "in/a=1", "low", **REPLACE)
    write("in/a=1/more.csv", 1)
    assert catch_up(db, "in", "p") == 1
    os.unlink("in/a=1/more.csv")
    write("in/a=1/again.csv", 1, 1)
    assert "more.csv is gone" in refusal(db, "in", "p", skip_loaded=True)


@pytest.mark.parametrize(
    ("first", "second", "steps"),
    [("p", "leaf", {}), ("leaf", "p", {}), ("rest", "leaf", {"rows_per_transaction": 1})],
)
def test_a_parent_and_its_partition_take_turns_and_siblings_do_not(db, first, second, steps):
    with ThreadPoolExecutor(1) as pool, psycopg.connect(db.uri) as gate:
        gate.execute("SELECT pg_advisory_lock(1)")
        source = write("first.csv", 11 if first == "rest" else 1)
        waits = "SELECT pg_advisory_xact_lock(1)"
        held = pool.submit(ybload.load, source, first, dbname=db.uri, after_sql=waits, **steps)
        while not held.done() and not db.value(
            "SELECT count(*) FROM pg_locks WHERE objid = 1 AND NOT granted"
        ):
            time.sleep(0.01)
        for options in ({"before_sql": "SELECT"}, {"write_op": "insert-new", "key_field_names": "a"}):
            error = try_load(db, write("second.csv", 2), second, lock_timeout=0.05, **options).error
            assert error is None if first == "rest" else "Gave up waiting" in str(error)
    held.result()


def test_a_reloaded_bad_file_with_several_sets_of_fields_is_not_gone_from_its_lake(db):
    db.run("CREATE TABLE u (a int, b int, day int)")
    write("lake/day=1/a.csv", 1, "?2")
    Path("lake/day=1/b.csv").write_text("a,b\n3,3\n?4,4\n")
    run = load(db, "lake", "u", skip_loaded=True, max_bad_rows=2, bad_row_file="lake/rows.bad")
    load(db, fixed(run), "u", history=True)
    assert catch_up(db, "lake", "u") == 0
