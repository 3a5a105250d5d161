"""Disturbing a load that fills a new table under a hidden name."""

import signal

from tests.faults import proxy as messages
from tests.support.pooler import pooler
from tests.support.programs import wait_for


def test_a_pool_of_one_does_without_the_hidden_table(db, stage):
    scene = stage("create")
    with pooler(db, 1) as pool:
        process = scene.start(via=pool, shared=False, constants={"loader.hidden_table.CONNECT_SECONDS": 0.2})
        process.ends(0, "a second one could not make the table")
    assert scene.outcome() == "all"


def test_a_lost_follower_leaves_no_table_under_any_name(stage, proxy):
    scene, trap = stage("create"), proxy.trap(messages.barrier, 1)
    process = scene.start(via=proxy)
    trap.wait().cut()
    scene.fails(process)
    assert scene.hidden_tables() == []


def test_a_signal_leaves_no_table_under_any_name(stage, proxy):
    scene, trap = stage("create"), proxy.trap(messages.leader_rows)
    process = scene.start(via=proxy)
    link = trap.wait()
    process.signal(signal.SIGTERM)
    wait_for(lambda: "FAILED" in process.log)
    link.cut()
    assert process.wait() != 0
    assert (scene.outcome(), scene.hidden_tables()) == ("nothing", [])
