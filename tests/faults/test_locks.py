"""Other people's locks."""

import pytest

from tests.faults import proxy as messages
from tests.faults.scene import MODES

GAVE_UP = "Gave up waiting for another session's lock", "--lock-timeout"


@pytest.mark.parametrize("mode", MODES)
def test_a_table_lock_is_waited_for_only_so_long(stage, mode):
    scene = stage(mode)
    with scene.stranger("LOCK TABLE t IN SHARE MODE"):
        scene.fails(scene.start("--lock-timeout", "0.05"), *GAVE_UP)
        process = scene.start()
        scene.blocked()
    scene.succeeds(process)


def test_a_replace_waits_for_readers_only_so_long(stage):
    scene = stage("replace")
    with scene.stranger("TABLE t"):
        scene.fails(scene.start("--lock-timeout", "0.05"), *GAVE_UP)


def test_a_row_lock(stage):
    scene = stage("upsert")
    with scene.stranger("SELECT FROM t WHERE k = 5 FOR UPDATE"):
        scene.fails(scene.start("--lock-timeout", "0.1"), *GAVE_UP)
        process = scene.start()
        scene.blocked()
    scene.succeeds(process)


@pytest.mark.parametrize("table", ["load_records", "files", "version"])
def test_a_lock_on_the_history(stage, table):
    stage("skip-loaded").start().ends(0)
    scene = stage("skip-loaded")
    with scene.stranger(f"LOCK TABLE ybload.{table}"):
        scene.fails(scene.start("--lock-timeout", "0.1"), *GAVE_UP)


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_an_alter_table_queued_behind_the_leader_costs_only_the_followers(stage, proxy, mode):
    scene = stage(mode)
    trap = proxy.trap(messages.barrier_opens)
    process = scene.start(via=proxy)
    leader = trap.wait()
    with scene.queued("ALTER TABLE t ALTER v SET DEFAULT 1"):
        leader.release()
        process.wait()
    scene.succeeds(process, "Going on with one connection fewer")


def with_parent(scene):
    scene.db.run(
        "CREATE TABLE parent (k int PRIMARY KEY); INSERT INTO parent SELECT generate_series(-100, 3000); "
        "ALTER TABLE t ADD FOREIGN KEY (k) REFERENCES parent"
    )


def test_a_lock_on_a_table_that_a_foreign_key_refers_to(scene):
    with_parent(scene)
    with scene.stranger("LOCK TABLE parent"):
        scene.fails(scene.start("--lock-timeout", "0.1"), *GAVE_UP)
        process = scene.start()
        scene.blocked()
    scene.succeeds(process)


@pytest.mark.parametrize("late", [messages.leader_rows, messages.follower_rows])
def test_a_stranger_queued_between_two_of_our_connections(scene, proxy, late):
    """The stranger waits for the connections that have checked a key, and the late one waits for it."""
    with_parent(scene)
    scene.db.run(f"ALTER DATABASE {scene.db.name} SET deadlock_timeout = 100")
    trap = proxy.trap(late)
    process = scene.start(via=proxy)
    held = trap.wait()
    scene.locks("relation = 'parent'::regclass")
    with scene.queued("LOCK TABLE parent; COMMIT"):
        held.release()
        process.wait()
    scene.succeeds(process)


def test_overlapping_runs_load_each_row_once(stage):
    for mode in ("skip-loaded", "stepwise"):
        scene = stage(mode)
        for process in [scene.start() for _ in range(3)]:
            process.ends(0)
        assert scene.outcome() == "all"
