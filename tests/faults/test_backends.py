"""The server ends one of a load's connections."""

import re
import shlex

import pytest

from tests.faults import proxy as messages
from tests.faults.scene import GOOD, OLD, PARALLEL

LOST = "Lost (the connection|one of the load's connections) to the database"


def lose_followers_in_the_window(scene, proxy, *args, **options):
    """Gives the process, and the link on which its COMMIT is still held."""
    trap = proxy.trap(messages.commit)
    process = scene.start(*args, via=proxy, **options)
    leader = trap.wait()
    scene.terminate(*scene.at_barrier())
    return process, leader


@pytest.mark.parametrize("moment", [messages.leader_rows, messages.follower_rows, messages.barrier])
@pytest.mark.parametrize("victim", ["leader", "follower"])
def test_a_backend_terminated_before_the_commit_fails_the_load(scene, proxy, moment, victim):
    trap = proxy.trap(moment)
    process = scene.start("--history", via=proxy)
    held = trap.wait()
    links = [link for link in proxy.links if link.loads and link.follows == (victim == "follower")]
    scene.terminate(links[0].backend)
    held.release()
    scene.fails(process)
    assert re.search(LOST, process.log), process.log
    assert re.match(LOST, scene.job()["error"])
    assert (scene.job()["state"], scene.job()["rows_loaded"]) == ("failed", 0)


def test_the_leader_terminated_with_its_commit_on_the_way(scene, proxy):
    trap = proxy.trap(messages.commit)
    process = scene.start(via=proxy)
    scene.terminate(trap.wait().backend)
    scene.fails(process, "The commit did not happen")
    bad_file = re.search("The bad rows are in (.*)", process.log)[1]
    with open(bad_file) as file:
        assert "outcome: rolled back" in file.read()


@pytest.mark.parametrize("mode", PARALLEL)
def test_followers_lost_in_the_window_are_loaded_again(stage, proxy, mode):
    scene = stage(mode)
    process, leader = lose_followers_in_the_window(scene, proxy, "--history")
    leader.release()
    scene.succeeds(process, "lost 2 connection(s) during the commit")
    assert (scene.job()["state"], scene.job()["rows_loaded"]) == ("succeeded", len(GOOD))
    scene.start("--skip-loaded").ends(0, "Every source has been loaded before")


@pytest.mark.parametrize("mode", PARALLEL)
def test_a_repair_that_fails_says_exactly_how_to_finish(stage, proxy, mode):
    scene = stage(mode)
    process, leader = lose_followers_in_the_window(scene, proxy, "--history", "--lock-timeout", "0.2")
    with scene.queued("LOCK TABLE t IN SHARE MODE"):
        leader.release()
        process.ends(3, "The load is partly committed")
    committed = len(set(scene.db.rows("SELECT k, v FROM t")) - set(OLD))
    assert committed < len(GOOD)
    assert f"FAILED BULK LOAD: {committed} rows are committed" in process.log
    assert (scene.job()["state"], scene.job()["rows_loaded"]) == ("partial", committed)
    rest = shlex.split(re.search("same command with: (.*)", process.log)[1])
    scene.start(*rest).ends(0, f"Loaded {len(GOOD) - committed} good rows", "+ 0 bad")
    assert scene.outcome() == "all"


@pytest.mark.parametrize("moment", ["commit", "asking", "repair"])
def test_a_server_that_goes_away_in_the_window_leaves_steps_that_finish_the_load(scene, proxy, moment):
    brief = {"postgres.transactions.RECONNECT_TIMEOUT": 0.2}
    process, leader = lose_followers_in_the_window(scene, proxy, constants=brief)
    if moment == "commit":
        leader.lose_reply()
    else:
        trap = proxy.trap(messages.commit if moment == "repair" else lambda _, text: b"txid_status" in text)
        leader.release()
        trap.wait()
    proxy.refusing = True
    proxy.cut()
    process.ends(4, "other parts may not have" if moment == "commit" else "do not simply repeat it")
    scene.settle()
    assert scene.outcome() == "partial"
    for query, rest in re.findall(
        "If (SELECT .*) says aborted, run the same command with: (.*)", process.log
    ):
        assert scene.db.value(query) == "aborted"
        scene.start(*shlex.split(rest)).ends(0)
    assert scene.outcome() == "all"


def test_a_client_killed_in_the_window_is_made_good_by_skip_loaded(stage, proxy):
    scene = stage("skip-loaded")
    process, leader = lose_followers_in_the_window(scene, proxy)
    leader.lose_reply()
    process.kill()
    assert scene.outcome() == "partial"
    scene.start().ends(0)
    assert scene.outcome() == "all"


def test_a_backend_lost_between_steps_leaves_whole_steps(stage, proxy):
    scene = stage("stepwise")
    trap = proxy.trap(messages.commit, skip=2)
    process = scene.start(via=proxy)
    scene.terminate(trap.wait().backend)
    process.ends(3, "999 rows are committed", "run the same command again")
    assert (scene.outcome(), scene.job()["state"]) == ("some steps", "partial")
    scene.start().ends(0, f"Loaded {len(GOOD) - 999} good rows")
    assert scene.outcome() == "all"
