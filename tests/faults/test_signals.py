import os
import time
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGTERM

import pytest

from tests.faults import proxy as messages
from tests.support.programs import wait_for

signals = pytest.mark.parametrize("number", [SIGINT, SIGTERM, SIGHUP], ids=lambda number: number.name)


def seconds_to_end(process, number):
    process.signal(number)
    sent = time.monotonic()
    process.wait()
    return time.monotonic() - sent


def cancel(scene, process, number):
    assert seconds_to_end(process, number) < 2
    scene.fails(process, f"Cancelled by {number.name}", code=128 + number)
    wait_for(lambda: not scene.backends())


@signals
def test_while_loading(scene, number):
    scene.db.run(
        "CREATE FUNCTION slowly() RETURNS bool LANGUAGE sql AS 'SELECT pg_sleep(100) IS NOT NULL'; "
        "ALTER TABLE t ADD CHECK (slowly()) NOT VALID"
    )
    process = scene.start("--history")
    wait_for(lambda: len(scene.backends("wait_event = 'PgSleep'")) == 3)
    cancel(scene, process, number)
    assert (scene.job()["state"], scene.job()["error"]) == ("cancelled", f"Cancelled by {number.name}")


@signals
def test_while_waiting_for_a_lock(scene, number):
    with scene.stranger("LOCK TABLE t IN SHARE MODE"):
        process = scene.start()
        scene.blocked()
        cancel(scene, process, number)


@pytest.mark.parametrize(
    ("number", "text"), [(SIGINT, None), (SIGTERM, ""), (SIGHUP, "1,1\n" * 400_000)], ids="abc"
)
def test_while_waiting_on_a_silent_pipe(launcher, scene, number, text):
    """The pipe has no writer, has sent nothing, or has stopped halfway."""
    os.mkfifo("pipe")
    process = launcher.start("-d", scene.address(), "-t", "t", "pipe")
    wait_for(lambda: "Gathering" in process.log)
    with open(os.devnull if text is None else "pipe", "w") as pipe:
        print(text, end="", file=pipe, flush=True)
        cancel(scene, process, number)


def test_while_connecting(scene, proxy):
    proxy.go_silent()
    process = scene.start("--history", via=proxy)
    wait_for(lambda: proxy.links)
    cancel(scene, process, SIGTERM)


def test_while_the_network_is_silent(scene, proxy):
    trap = proxy.trap(messages.follower_rows)
    process = scene.start("--history", via=proxy)
    trap.wait()
    proxy.go_silent()
    assert seconds_to_end(process, SIGINT) < 2
    proxy.cut()
    scene.fails(process, "Cancelled by SIGINT", code=130)


def test_while_a_failure_is_being_recorded(scene, proxy):
    trap = proxy.trap(lambda _, message: b"'failed'" in message)
    process = scene.start("--history", "--max-bad-rows", 0, via=proxy)
    trap.wait()
    assert seconds_to_end(process, SIGTERM) < 2
    scene.fails(process, "more than --max-bad-rows 0 allows")


def test_with_followers_at_the_barrier(scene, proxy):
    trap = proxy.trap(messages.barrier, skip=1)
    process = scene.start(via=proxy)
    held = trap.wait()
    wait_for(scene.at_barrier)
    process.signal(SIGTERM)
    process.wait()
    held.release()
    scene.fails(process, "Cancelled by SIGTERM", code=143)
    assert "outcome: rolled back" in next(Path().glob("*.bad")).read_text()


def test_once_the_commit_has_begun_signals_wait_for_it(scene, proxy):
    trap = proxy.trap(messages.commit)
    process = scene.start(via=proxy, constants={"loader.run.GRACE_SECONDS": 0})
    leader = trap.wait()
    for number in (SIGINT, SIGTERM, SIGHUP):
        process.signal(number)
    time.sleep(0.3)
    leader.release()
    scene.succeeds(process)


def test_a_signal_in_the_commit_of_a_step_ends_the_load_after_it(stage, proxy):
    scene = stage("stepwise")
    trap = proxy.trap(messages.commit)
    process = scene.start(via=proxy)
    leader = trap.wait()
    process.signal(SIGTERM)
    time.sleep(0.2)
    leader.release()
    process.ends(3, "Cancelled by SIGTERM. The load is partly committed", "500 rows are committed")
    assert (scene.outcome(), scene.job()["state"]) == ("some steps", "partial")


def test_a_killed_client_does_not_stay_in_the_queue_for_a_lock(scene):
    with scene.stranger("LOCK TABLE t IN SHARE MODE"):
        process = scene.start()
        scene.blocked()
        process.kill()
        wait_for(lambda: not scene.backends())
