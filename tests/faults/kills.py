"""Killing loads with SIGKILL and looking at what is left. `make kills` runs this at length."""

import argparse
import random
import tempfile
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path

from tests.faults import proxy as messages
from tests.faults.launcher import Launcher
from tests.faults.proxy import Proxy
from tests.faults.scene import BAD, KILLED_MODES, PARALLEL, ROWS, STEP, Scene, frozen, write_sources
from tests.support.database import ScratchServer
from tests.support.programs import wait_for

AIMS = {
    "random": "at a random instant of the load",
    "near": "0 to 5 ms after the log says Committing",
    "barrier": "while one follower is not yet at the barrier, or has not committed to the hidden table",
    "before": "with the leader's COMMIT sent, and lost",
    "in flight": "with the leader's COMMIT sent, and delivered after the kill",
    "between": "after the leader's commit and before a follower's",
    "after": "after the commit, with its reply unheard",
}
CASES = [
    (mode, aim)
    for mode in KILLED_MODES
    for aim in AIMS
    if mode in PARALLEL or aim not in ("barrier", "between") or (mode, aim) == ("create", "barrier")
]
COMMITS = {"barrier": False, "before": False, "in flight": True, "between": True, "after": True}
OUTCOMES = ("nothing", "some steps", "all", "partial", "doubled")


def duration(scene):
    began = time.monotonic()
    process = scene.start()
    process.wait()
    seconds = time.monotonic() - began
    scene.succeeds(process)
    return seconds


def kill(scene, aim, chance, seconds):
    """What the kill left. None if the load was too quick for it."""
    step = chance.randrange(ROWS // STEP + 1) if scene.mode == "stepwise" else 0
    if aim in COMMITS:
        _kill_aimed(scene, aim, step)
    elif not _kill_timed(scene, aim, step, chance.uniform(0, seconds if aim == "random" else 0.005)):
        return None
    wait_for(lambda: not scene.backends())
    outcome = scene.outcome()
    if outcome in ("partial", "doubled"):
        return outcome
    if aim in COMMITS:
        assert (outcome != "nothing") == (COMMITS[aim] or step > 0), outcome
    if outcome == "all":
        assert scene.bad_keys() == BAD
    if {"--skip-loaded", "--sync"} & {*KILLED_MODES[scene.mode].split()}:
        assert aim not in COMMITS or (scene.job()["state"] == "succeeded") == (outcome == "all")
        scene.start().ends(0)
        if scene.outcome() != "all":
            return "doubled" if scene.outcome() == "doubled" else "partial"
        assert (scene.bad_keys(), scene.hidden_tables()) == (BAD, [])
    return outcome


def _kill_timed(scene, aim, step, delay):
    process = scene.start()
    if aim == "near":
        wait_for(lambda: process.log.count("Committing") > step, 0.0003)
    time.sleep(delay)
    process.kill()
    return process.wait() < 0


def _kill_aimed(scene, aim, step):
    with Proxy(scene.db.server.port) as proxy:
        trap = proxy.trap(messages.barrier if aim == "barrier" else messages.commit, step)
        process = scene.start(via=proxy)
        link = trap.wait()
        if aim == "between":
            _kill_between(scene, proxy, process, link)
            return
        if aim == "after":
            link.lose_reply()
        process.kill()
        if aim == "in flight":
            link.lose_reply()


def _kill_between(scene, proxy, process, link):
    rerun = None
    with frozen(scene.at_barrier()[0]):
        link.lose_reply()
        process.kill()
        proxy.cut()
        # The worst moment for the next run to ask what has been loaded.
        if scene.mode == "skip-loaded":
            rerun = scene.start()
            scene.blocked()
    if rerun:
        rerun.ends(0, "Every source has been loaded before")


def kills(stage, cases, seed):
    """Gives (mode, aim, outcome) for each case."""
    chance = random.Random(seed)
    seconds = {mode: duration(stage(mode)) for mode in dict(cases)}
    for mode, aim in cases:
        while not (outcome := kill(stage(mode), aim, chance, seconds[mode])):
            seconds[mode] *= 0.95
        yield mode, aim, outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="kills for each aim; twice that if timed")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--mode", choices=KILLED_MODES, help="kill only this kind of load")
    options = parser.parse_args()
    chosen = [case for case in CASES if options.mode in (None, case[0])]
    cases = (chosen + [case for case in chosen if case[1] not in COMMITS]) * options.rounds
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        ScratchServer(Path(folder, "server"), fsync="on", full_page_writes="on") as server,
        server.database() as db,
        Launcher() as launcher,
    ):
        print(f"PostgreSQL {db.value('SHOW server_version')}, fsync {db.value('SHOW fsync')}", flush=True)
        sources = write_sources(Path(folder, "sources"))
        tally = Counter(kills(lambda mode: Scene(db, launcher, sources, mode), cases, options.seed))
    totals = Counter(outcome for _, _, outcome in tally.elements())
    _print_row("mode", "aim", OUTCOMES)
    for mode, aim in chosen:
        _print_row(mode, aim, [tally[mode, aim, outcome] for outcome in OUTCOMES])
    _print_row(f"{totals.total()} kills", "", [totals[outcome] for outcome in OUTCOMES])
    print("", *(f"{aim}: {meaning}" for aim, meaning in AIMS.items()), sep="\n")
    raise SystemExit(bool(totals["partial"] or totals["doubled"]))


def _print_row(mode, aim, cells):
    print(f"{mode:13}{aim:10}", *(f"{cell:>10}" for cell in cells))


if __name__ == "__main__":
    main()
