"""Connections that are cut, or that go silent."""

import re

import pytest

from tests.faults import proxy as messages
from tests.faults.scene import GOOD, MODES
from tests.support.programs import wait_for

IMPATIENT = {"postgres.wire.SILENCE_TIMEOUT": 0.15}
BRIEF = {"postgres.transactions.RECONNECT_TIMEOUT": 0.3}


def at_commit(scene, proxy, *args, **options):
    trap = proxy.trap(messages.commit)
    return scene.start(*args, via=proxy, **options), trap.wait()


@pytest.mark.parametrize("moment", [messages.leader_rows, messages.follower_rows, messages.barrier])
def test_every_connection_cut_before_the_commit(scene, proxy, moment):
    trap = proxy.trap(moment)
    process = scene.start(via=proxy)
    trap.wait()
    proxy.cut()
    scene.fails(process, "Lost ")


@pytest.mark.parametrize("mode", MODES)
def test_a_lost_reply_to_the_commit_is_still_a_success(stage, proxy, mode):
    scene = stage(mode)
    process, leader = at_commit(scene, proxy, "--history")
    leader.lose_reply()
    proxy.cut()
    if mode == "stepwise":
        process.ends(3, "500 rows are committed")
        assert scene.outcome() == "some steps"
    else:
        scene.succeeds(process)
        assert (scene.job()["state"], scene.job()["rows_loaded"]) == ("succeeded", len(GOOD))


@pytest.mark.parametrize("cut", ["cut", "cut_client"])
def test_a_lost_commit_is_a_failure_even_if_the_server_still_waits_for_it(scene, proxy, cut):
    process, leader = at_commit(scene, proxy, "--history")
    getattr(leader, cut)()
    scene.fails(process, "The commit did not happen")
    assert scene.job()["state"] == "failed"


@pytest.mark.parametrize("arrived", [False, True])
def test_a_server_that_stays_away_leaves_the_outcome_unknown(scene, proxy, arrived):
    process, leader = at_commit(scene, proxy, constants=BRIEF)
    if arrived:
        leader.lose_reply()
    proxy.refusing = True
    proxy.cut()
    process.ends(4, "FAILED BULK LOAD: The outcome is unknown")
    scene.settle()
    statuses = {scene.db.value(query) for query in re.findall(r"SELECT txid_status\(\d+\)", process.log)}
    assert statuses == {"committed" if arrived else "aborted"}
    assert scene.outcome() == ("all" if arrived else "nothing")


@pytest.mark.parametrize("moment", [messages.leader_rows, messages.follower_rows, messages.barrier])
def test_one_connection_goes_silent_while_new_ones_work(scene, proxy, moment):
    trap = proxy.trap(moment)
    process = scene.start(via=proxy, constants=IMPATIENT)
    trap.wait().go_silent()
    process.wait()
    proxy.cut()
    scene.fails(process, "stopped answering")


@pytest.mark.parametrize("arrived", [False, True])
def test_silence_at_the_commit(scene, proxy, arrived):
    process, leader = at_commit(scene, proxy, constants=IMPATIENT)
    if arrived:
        leader.lose_reply()
        scene.succeeds(process)
    else:
        leader.go_silent()
        scene.fails(process, "The commit did not happen")


def test_the_whole_network_goes_silent(stage, proxy):
    scene = stage("replace")
    trap = proxy.trap(messages.leader_rows)
    process = scene.start(via=proxy, constants=IMPATIENT, env={"PGCONNECT_TIMEOUT": "2"})
    trap.wait()
    proxy.go_silent()
    process.wait()
    proxy.cut()
    scene.fails(process, "stopped answering")


@pytest.mark.parametrize(
    "setting", ["track_activities = on", "track_activities = off", "role = pg_write_all_data"]
)
def test_a_long_wait_is_not_silence(scene, proxy, setting):
    """This holds even where the load cannot see its own backends at work."""
    scene.db.run(f"ALTER DATABASE {scene.db.name} SET {setting}")
    scene.db.run("CREATE UNIQUE INDEX ON t (k) WHERE v >= 0")
    with scene.stranger("INSERT INTO t VALUES (2300, 1)") as other:
        process = scene.start(via=proxy, constants=IMPATIENT)
        scene.locks("locktype = 'transactionid' AND NOT granted")
        wait_for(lambda: len(proxy.links) > 12 or not process.running)
        other.rollback()
    scene.succeeds(process)
