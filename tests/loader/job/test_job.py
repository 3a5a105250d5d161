"""Several tables in one transaction."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

import ybload
from tests.support import programs
from tests.support.jobs import TPCH, held, job_file, run_job, write_tpch
from tests.support.loading import load, parquet, refusal
from tests.support.waiting import wait_for_lock_waiters
from ybload.history.queries import cancel_load
from ybload.options.shared import ConnectionOptions

BOTH = ["child", "parent"]
HOLD = "SELECT pg_advisory_xact_lock(1)"


def family(db, parents, children, key=""):
    """Make a parent and a child with these rows. Each child is a pair of its id and its parent's."""
    db.run(
        "CREATE TABLE parent (id int PRIMARY KEY);"
        f"CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent {key})"
    )
    db.run("INSERT INTO parent SELECT unnest(%s::int[])", [parents])
    for row in children:
        db.run("INSERT INTO child VALUES (%s, %s)", row)
    return held(db, BOTH)


def sources(parents, children):
    parquet("parent.parquet", {"id": parents})
    parquet("child.parquet", {"id": [id for id, _ in children], "parent": [id for _, id in children]})
    return {"parent": [(id,) for id in parents], "child": children}


def failure(db, path, **options):
    with pytest.raises(ybload.YbloadError) as caught:
        run_job(db, path, **options)
    assert "Unexpected" not in str(caught.value)
    return caught.value


def test_tpch_is_loaded_and_refreshed_while_a_reader_never_waits(db):
    db.run(TPCH)
    first = write_tpch(1)
    results = run_job(db, job_file(list(first)))
    assert held(db, first) == first
    assert {name: result.rows_inserted for name, result in results.items()} == {
        name: len(rows) for name, rows in first.items()
    }

    second = write_tpch(2)
    joined = (
        "SELECT array_agg(DISTINCT o.version), array_agg(DISTINCT l.version), count(*) "
        "FROM orders o FULL JOIN lineitem l ON l_orderkey = o_orderkey"
    )
    with (
        psycopg.connect(db.uri, autocommit=True) as reader,
        psycopg.connect(db.uri) as holder,
        ThreadPoolExecutor() as pool,
    ):
        reader.execute("SET lock_timeout = 1")
        holder.execute(HOLD)
        path = job_file({name: {} for name in second} | {"region": {"after_sql": HOLD}}, sync=True)
        running = pool.submit(run_job, db, path)
        wait_for_lock_waiters(db, 1)
        old, new = ([1], [1], len(first["lineitem"])), ([2], [2], len(second["lineitem"]))
        assert reader.execute(joined).fetchone() == old
        holder.rollback()
        while not running.done():
            assert reader.execute(joined).fetchone() in (old, new)
    assert held(db, second) == second
    assert (running.result()["orders"].rows_deleted, running.result()["orders"].rows_inserted) == (30, 30)
    assert db.rows("SELECT DISTINCT state FROM ybload.loads") == [("succeeded",)]
    assert not any(result.sources for result in run_job(db, path).values())
    run_job(db, path, verify=True)

    third = write_tpch(3)
    run_job(db, job_file(list(third), truncate_before_insert=True))
    assert held(db, third) == third


def test_tpch_by_the_methods_for_large_tables(db, monkeypatch):
    for constant in (
        "write.empty_table.LARGE_BYTES",
        "write.merge.ALWAYS_SCREENED_ROWS",
        "write.table_setup.REBUILD_BYTES",
        "write.foreign_keys.check.MIN_BYTES",
    ):
        monkeypatch.setattr(f"ybload.loader.{constant}", 0)
    monkeypatch.setattr("ybload.loader.write.merge.SAMPLE_ROWS", 2)
    db.run(TPCH)
    for version, option in enumerate(["sync", "sync", "truncate_before_insert", "sync"]):
        wanted = write_tpch(version)
        run_job(db, job_file(list(wanted), **{option: True}))
        assert held(db, wanted) == wanted


def test_one_failure_leaves_all_unchanged_and_each_table_has_its_own_story(db):
    before = family(db, [1], [(1, 1)])
    db.run("ALTER TABLE parent ADD CHECK (id > 0)")
    sources([2, -1], [(2, 2), (3, 9)])
    path = job_file(
        {
            "child": {},
            "made": {"source": "parent.parquet", "create_table": True, "bad_row_file": "made.bad"},
            "parent": {"max_bad_rows": 1},
        },
        history=True,
    )
    error = failure(db, path)
    assert (error.table, error.result.bad_rows, type(error)) == ("child", 1, ybload.TooManyBadRows)
    assert held(db, BOTH) == before
    assert not db.value("SELECT to_regclass('made')")
    records = db.rows(
        "SELECT table_name, state, rows_loaded, rows_bad, bad_row_file FROM ybload.loads ORDER BY 1"
    )
    assert [record[:4] for record in records] == [
        ("child", "failed", 0, 1),
        ("made", "failed", 0, 0),
        ("parent", "failed", 0, 1),
    ]
    assert "#outcome: rolled back" in Path(records[2][4]).read_text()
    assert "rolled back" in refusal(db, records[2][4], "parent")

    results = run_job(db, path, max_bad_rows=1)
    assert held(db, [*BOTH, "made"]) == {
        "child": [(1, 1), (2, 2)],
        "parent": [(1,), (2,)],
        "made": [(-1,), (2,)],
    }
    for name in BOTH:
        text = Path(results[name].bad_row_file).read_text()
        assert f"TABLE {name} " in text
        assert "#outcome: committed" in text


@pytest.mark.parametrize(
    "mistake",
    [{"source": "none.parquet"}, {"set": "parent=nonsense(id)"}, {"columns": "other"}, {"table": "absent"}],
)
def test_everything_is_checked_first(db, mistake):
    family(db, [], [])
    db.run("CREATE SEQUENCE touched")
    sources([1], [(1, 1)])
    error = failure(db, job_file({"parent": {"before_sql": "SELECT nextval('touched')"}, "child": mistake}))
    assert error.table == mistake.get("table", "child")
    assert not db.value("SELECT is_called FROM touched")


@pytest.mark.parametrize(
    "key", ["", "ON DELETE CASCADE", "ON DELETE SET NULL", "ON DELETE RESTRICT", "INITIALLY DEFERRED"]
)
def test_parents_go_after_their_children_have_moved(db, key):
    family(db, [1, 2, 3], [(1, 1), (2, 2)], key)
    wanted = sources([4], [(1, 4)])
    path = job_file({"child": {}, "parent": {"after_sql": "CREATE TABLE seen AS TABLE parent"}}, sync=True)
    results = run_job(db, path)
    assert held(db, BOTH) == wanted
    assert db.rows("TABLE seen") == [(4,)]
    assert [(results[name].rows_deleted, results[name].rows_updated) for name in BOTH] == [(1, 1), (3, 0)]
    # The child's sources now refer to a parent that is gone.
    parquet("parent.parquet", {"id": [5]})
    error = failure(db, job_file(BOTH, sync=True))
    assert "child" in str(error)
    assert held(db, BOTH) == wanted


def test_postponed_deletes_count_against_the_guards(db):
    before = family(db, list(range(2000)), [])
    db.run("INSERT INTO child SELECT id, id FROM parent")
    sources([1], [(1, 1)])
    error = failure(db, job_file({"parent": {}, "child": {"max_delete_ratio": 1}}, sync=True))
    assert "from 2000 rows to 1" in error.message
    assert held(db, ["parent"])["parent"] == before["parent"]


def test_deletes_and_change_files_reach_children_first(db):
    family(db, [1, 2, 3, 4], [(1, 1), (2, 2), (3, 3)])
    sources([1], [(1, 1)])
    run_job(db, job_file(["parent", "child"], write_op="delete"))
    parquet("parent.parquet", {"id": [2, 4, 5, 9], "op": ["D", "D", "I", "D"]})
    parquet("child.parquet", {"id": [2, 3], "parent": [None, 5], "op": ["D", "U"]})
    results = run_job(db, job_file(BOTH, write_op="upsert", delete_when="op = 'D'"))
    assert held(db, BOTH) == {"parent": [(3,), (5,)], "child": [(3, 5)]}
    assert (results["parent"].rows_deleted, results["parent"].rows_skipped) == (2, 1)


def test_replacing_needs_every_table_that_refers(db):
    before = family(db, [1], [(1, 1)])
    sources([2], [(2, 2)])
    for child in (
        {"truncate_before_insert": False},
        {"source": "none/*.parquet", "ignore_missing_path": True},
    ):
        error = failure(db, job_file({"parent": {}, "child": child}, truncate_before_insert=True))
        assert "a foreign key of child points at it" in error.message
    assert held(db, BOTH) == before


@pytest.mark.parametrize("mode", ["", "DEFERRABLE", "INITIALLY DEFERRED"])
def test_cycle(db, mode):
    family(db, [], [])
    db.run(f"ALTER TABLE parent ADD heir int REFERENCES child {mode}")
    path = job_file(BOTH, sync=True)
    for id in (1, 2):
        sources([], [(id, id)])
        parquet("parent.parquet", {"id": [id], "heir": [id]})
        if not mode:
            error = failure(db, path)
            assert error.message.endswith(("parent -> child -> parent", "child -> parent -> child"))
            return
        run_job(db, path)
        assert held(db, BOTH) == {"parent": [(id, id)], "child": [(id, id)]}
    parquet("parent.parquet", {"id": [2], "heir": [7]})
    assert "parent_heir_fkey" in failure(db, path).message
    assert db.rows("TABLE parent") == [(2, 2)]


def test_partitioned_tables(db):
    db.run(
        "CREATE TABLE parent (id int PRIMARY KEY) PARTITION BY RANGE (id);"
        "CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent) PARTITION BY RANGE (id)"
    )
    for name in BOTH:
        db.run(f"CREATE TABLE {name}_low PARTITION OF {name} FOR VALUES FROM (0) TO (2)")
        db.run(f"CREATE TABLE {name}_high PARTITION OF {name} DEFAULT")
    for rows, option in (
        (([1], [(3, 1)]), "sync"),
        (([2], [(1, 2), (3, 2)]), "sync"),
        (([5], [(1, 5)]), "truncate_before_insert"),
    ):
        wanted = sources(*rows)
        run_job(db, job_file(BOTH, **{option: True}))
        assert held(db, BOTH) == wanted
    assert (
        "its partition"
        in failure(db, job_file({"child": {}, "child_low": {"source": "child.parquet"}})).message
    )


def test_jobs_and_loads_that_share_tables_take_turns(db):
    db.run("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)")
    for name in "ab":
        parquet(f"{name}.parquet", {"id": [1]})
    forth = job_file({"a": {}, "b": {"before_sql": HOLD}}, "forth.toml", write_op="upsert")
    back = job_file(["b", "a"], "back.toml", write_op="upsert")
    with psycopg.connect(db.uri) as holder, ThreadPoolExecutor() as pool:
        holder.execute(HOLD)
        running = [pool.submit(run_job, db, forth)]
        wait_for_lock_waiters(db, 1)
        running.append(pool.submit(run_job, db, back))
        running.append(pool.submit(ybload.load, parquet("2.parquet", {"id": [2]}), "b", dbname=db.uri))
        wait_for_lock_waiters(db, 3)
        holder.rollback()
        assert all(future.result(60) for future in running)
    assert held(db, "ab") == {"a": [(1,)], "b": [(1,), (2,)]}


@pytest.mark.parametrize("order", [BOTH, BOTH[::-1]])
def test_replacing_does_not_deadlock_with_a_reader(db, order):
    family(db, [1], [(1, 1)])
    wanted = sources([2], [(2, 2)])
    with psycopg.connect(db.uri) as reader, ThreadPoolExecutor() as pool:
        reader.execute(f"TABLE {order[0]}")
        running = pool.submit(run_job, db, job_file(BOTH, truncate_before_insert=True))
        wait_for_lock_waiters(db, 1)
        assert reader.execute(f"SELECT id FROM {order[1]}").fetchall() == [(1,)]
        reader.commit()
        running.result(60)
    assert held(db, BOTH) == wanted


def test_one_tables_options_do_not_reach_the_next(db):
    db.run("SET TimeZone = 'UTC'; CREATE TABLE a (at timestamptz); CREATE TABLE b (at timestamptz)")
    db.run(f"ALTER DATABASE {db.name} SET TimeZone = 'UTC'")
    Path("at.csv").write_text("at\n2024-01-01 09:00\n")
    run_job(db, job_file({"a": {"time_zone": "Asia/Tokyo", "source": "at.csv"}, "b": {"source": "at.csv"}}))
    assert db.rows("SELECT a.at::text, b.at::text FROM a, b") == [
        ("2024-01-01 00:00:00+00", "2024-01-01 09:00:00+00")
    ]


def test_dry_run_and_verify_change_nothing(db):
    before = family(db, [1], [(1, 1)])
    sources([2], [(2, 2), (3, 2)])
    for options in ({"sync": True}, {"truncate_before_insert": True, "history": True}):
        path = job_file(BOTH, **options)
        assert [result.rows_read for result in run_job(db, path, dryrun=True).values()] == [2, 1]
        error = failure(db, path, verify=True)
        assert (error.exit_code, error.rows_missing, error.rows_extra) == (5, 3, 2)
    assert held(db, BOTH) == before
    assert not db.value("SELECT to_regnamespace('ybload')")


def test_job_in_the_callers_transaction(db):
    before = family(db, [1], [(1, 1)], "INITIALLY DEFERRED")
    wanted = sources([2], [(1, 2)])
    path = job_file(BOTH, sync=True, dbname="${UNSET}")
    with psycopg.connect(db.uri) as connection:
        connection.execute("LOCK TABLE parent, child")
        ybload.run_job(path, connection=connection)
        sources([3], [(None, 3), (4, 3)])
        with pytest.raises(ybload.YbloadError):
            ybload.run_job(path, connection=connection, log_level="OFF")
        connection.execute("INSERT INTO child VALUES (8, 8); DELETE FROM child WHERE id = 8")
    assert held(db, BOTH) == wanted != before
    assert db.rows("SELECT state FROM ybload.loads ORDER BY id") == [("succeeded",)] * 2 + [("failed",)] * 2


def test_command(db, monkeypatch):
    family(db, [], [])
    wanted = sources([1], [(1, 1)])
    load(db, "parent.parquet", "parent")
    monkeypatch.setenv("WAREHOUSE", db.uri.replace("@", ":hunter2@", 1))
    path = job_file(BOTH, dbname="${WAREHOUSE}", logfile="job.log", log_format="json")
    assert programs.run("ybload", "--job", path).code == 1
    assert programs.run("ybload", "--job", path, "--write-op", "upsert").code == 0
    assert held(db, BOTH) == wanted
    log = Path("job.log").read_text()
    endings = [
        (event["event"], event.get("table"))
        for event in map(json.loads, log.splitlines())
        if event["event"].endswith(("failed", "succeeded"))
    ]
    assert endings == [
        ("failed", "parent"),
        ("job_failed", "parent"),
        ("succeeded", "child"),
        ("succeeded", "parent"),
        ("job_succeeded", None),
    ]
    assert "hunter2" not in log


@pytest.mark.parametrize(
    ("busy", "named"), [("before_sql", "child"), ("before_sql", "parent"), ("after_sql", "child")]
)
def test_ybjobs_cancel_of_any_table_ends_the_whole_job(db, busy, named):
    before = family(db, [], [])
    sources([1], [(1, 1)])
    path = job_file({"parent": {}, "child": {busy: HOLD}}, history=True)
    with psycopg.connect(db.uri) as holder, ThreadPoolExecutor() as pool:
        holder.execute(HOLD)
        running = pool.submit(failure, db, path)
        wait_for_lock_waiters(db, 1)
        assert db.rows("SELECT state FROM ybload.loads") == [("running",)] * 2
        id = db.value("SELECT id FROM ybload.loads WHERE table_name = %s", [named])
        assert cancel_load(ConnectionOptions(dbname=db.uri), id)["state"] == "cancelled"
        assert isinstance(running.result(60), ybload.Cancelled)
    assert held(db, BOTH) == before
    assert db.rows("SELECT state FROM ybload.loads") == [("cancelled",)] * 2


def test_the_manuals_job_in_a_directory_with_an_odd_name(db, monkeypatch):
    db.run("CREATE TABLE customers (id int PRIMARY KEY); CREATE TABLE orders (id int REFERENCES customers)")
    folder = Path("jobs [1]")
    parquet(folder / "lake/customers/1.parquet", {"id": [1]})
    parquet(folder / "lake/orders/1.parquet", {"id": [1, 2]})
    (folder / "late").mkdir()
    (folder / "late/customers.csv").write_text("id\n2\n")
    manual = (programs.ROOT / "docs/jobs.md").read_text()
    (folder / "job.toml").write_text(manual.split("```toml\n")[1].split("```")[0])
    monkeypatch.setenv("WAREHOUSE_URL", db.uri)
    ybload.run_job(folder / "job.toml")
    assert held(db, ["orders"]) == {"orders": [(1,), (2,)]}
    ybload.run_job(
        job_file({"orders": {"source": "lake/ord*/*.parquet"}}, folder / "glob.toml"), dbname=db.uri
    )
    assert db.value("SELECT count(*) FROM orders") == 4
