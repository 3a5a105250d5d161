"""Loads through PgBouncer in transaction mode."""

from signal import SIGTERM

import pytest

from tests.faults import proxy as messages
from tests.faults.proxy import Proxy
from tests.faults.scene import GOOD, frozen
from tests.support.pooler import pooler
from tests.support.programs import wait_for


@pytest.mark.parametrize("size", [1, 2, 20])
def test_every_mode_with_any_pool(db, stage, size):
    with pooler(db, size) as pool:
        for mode in ("skip-loaded", "upsert", "stepwise", "replace"):
            scene = stage(mode)
            scene.succeeds(scene.start("--history", via=pool, shared=size > 2))
            assert (scene.job()["state"], scene.job()["rows_loaded"]) == ("succeeded", len(GOOD))
            scene.settle()
            assert not db.rows("SELECT FROM pg_locks WHERE locktype = 'advisory'")


@pytest.mark.parametrize("size", [1, 2])
def test_followers_that_wait_for_the_pool_are_done_without(db, stage, size):
    scene = stage("skip-loaded")
    with pooler(db, size) as pool, Proxy(pool.port) as proxy:
        trap = proxy.trap(messages.leader_rows)
        process = scene.start(via=proxy, shared=False, constants={"postgres.wire.SILENCE_TIMEOUT": 0.1})
        leader = trap.wait()
        wait_for(lambda: len(proxy.links) > 5 and sum(link.follows for link in proxy.links) == size - 1)
        leader.release()
        scene.succeeds(process)


@pytest.mark.parametrize("arrived", [False, True])
def test_a_kill_at_the_commit(db, stage, arrived):
    scene = stage("skip-loaded")
    with pooler(db, 20) as pool, Proxy(pool.port) as proxy:
        trap = proxy.trap(messages.commit)
        process = scene.start(via=proxy)
        leader = trap.wait()
        with frozen(scene.at_barrier()[0]):
            if arrived:
                leader.lose_reply()
            process.kill()
            proxy.cut()
        scene.settle()
        assert scene.outcome() == ("all" if arrived else "nothing")
        wait_for(lambda: scene.job()["state"] == ("succeeded" if arrived else "killed"))
        scene.start(via=pool).ends(0)
    assert scene.outcome() == "all"


def test_backends_lost_at_the_commit(db, stage):
    with pooler(db, 3) as pool, Proxy(pool.port) as proxy:
        scene, trap = stage("append"), proxy.trap(messages.commit)
        process = scene.start(via=proxy)
        leader = trap.wait()
        scene.terminate(*scene.at_barrier())
        leader.release()
        scene.succeeds(process, "Loading their rows again")

        scene, trap = stage("append"), proxy.trap(messages.commit)
        process = scene.start(via=proxy)
        trap.wait()
        scene.terminate(*scene.backends("state = 'idle in transaction'"))
        scene.fails(process, "The commit did not happen")


def test_a_long_wait_on_the_only_connection_is_not_silence(db, scene):
    impatient = {"postgres.wire.SILENCE_TIMEOUT": 0.05, "postgres.liveness.PROBE_TIMEOUT": 0.05}
    with pooler(db, 1) as pool, Proxy(pool.port) as proxy:
        with scene.stranger("LOCK TABLE t IN SHARE MODE"):
            process = scene.start(via=proxy, shared=False, constants=impatient)
            wait_for(lambda: len(proxy.links) > 4 or not process.running)
        scene.succeeds(process)


def test_a_signal_frees_the_only_connection(db, scene):
    with pooler(db, 1) as pool, scene.stranger("LOCK TABLE t IN SHARE MODE"):
        process = scene.start("--history", via=pool, shared=False)
        scene.blocked()
        process.signal(SIGTERM)
        scene.fails(process, "Cancelled by SIGTERM", code=143)
        assert scene.job()["state"] == "cancelled"
