"""A job's commit, when the connection fails during it."""

import pytest

from tests.faults.test_network import BRIEF, at_commit


@pytest.mark.parametrize("arrived", [False, True])
def test_the_server_is_asked_what_became_of_all_the_tables(stage, proxy, arrived):
    scene = stage("job")
    process, leader = at_commit(scene, proxy)
    if arrived:
        leader.lose_reply()
    proxy.cut()
    process.ends(
        *((0, "SUCCESSFUL JOB") if arrived else (1, "The commit did not happen", "No table was changed"))
    )
    assert scene.outcome() == ("all" if arrived else "nothing")
    states = scene.db.rows("SELECT state FROM ybload.loads ORDER BY id DESC LIMIT 2")
    assert states == [("succeeded" if arrived else "failed",)] * 2


def test_a_server_that_stays_away_leaves_the_outcome_unknown(stage, proxy):
    scene = stage("job")
    process, leader = at_commit(scene, proxy, constants=BRIEF)
    leader.lose_reply()
    proxy.refusing = True
    proxy.cut()
    process.ends(4, "FAILED JOB: The outcome is unknown", "SELECT txid_status(")
    scene.settle()
    assert scene.outcome() == "all"
