"""A fault at any message of a load. Whatever happens, the exit code tells what the table holds."""

import random
from signal import SIGTERM

import pytest

from tests.faults.proxy import Proxy
from tests.faults.scene import BAD, MODES
from tests.support.programs import wait_for

SAMPLES = 1
TRUTH = {0: "all", 1: "nothing", 143: "nothing", 3: "some steps"}


def cut(_process, link):
    link.cut()


def cut_after_delivery(_process, link):
    link.deliver()
    link.cut()


def signal(process, link):
    process.signal(SIGTERM)
    link.release()


def any_query(_link, message):
    return message[:1] in (b"Q", b"c")


def messages_of(scene):
    with Proxy(scene.db.server.port) as proxy:
        trap = proxy.trap(any_query, skip=10**6)
        scene.succeeds(scene.start("--history", via=proxy))
    return 10**6 - trap.skip


def meet(scene, fault, number):
    with Proxy(scene.db.server.port) as proxy:
        trap = proxy.trap(any_query, skip=number)
        process = scene.start("--history", via=proxy)
        wait_for(lambda: trap.sprung.is_set() or not process.running)
        if trap.link:
            fault(process, trap.wait())
        code = process.wait()
    wait_for(lambda: not scene.backends())
    assert scene.outcome() == TRUTH.get(code), f"message {number}, exit code {code}\n{process.log}"
    if code == 0:
        assert (scene.bad_keys(), scene.job()["state"]) == (BAD, "succeeded")


@pytest.mark.parametrize("mode", MODES)
def test_the_exit_code_is_true(stage, mode):
    chance = random.Random(mode)
    count = messages_of(stage(mode))
    for fault in (cut, cut_after_delivery, signal):
        for number in chance.sample(range(count), min(count, SAMPLES)):
            meet(stage(mode), fault, number)
