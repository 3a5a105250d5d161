import pytest

from tests.faults.kills import CASES, kills
from tests.faults.scene import KILLED_MODES


@pytest.mark.parametrize("mode", KILLED_MODES)
def test_a_killed_load_is_neither_partial_nor_doubled(stage, mode):
    results = list(kills(stage, [case for case in CASES if case[0] == mode], seed=1))
    assert {outcome for _, _, outcome in results} <= {"nothing", "some steps", "all"}, results


def test_the_check_sees_a_partial_load_and_a_doubled_one(scene):
    scene.succeeds(scene.start())
    scene.db.run("DELETE FROM t WHERE v = 1")
    assert scene.outcome() == "partial"
    scene.start().ends(0)
    assert scene.outcome() == "doubled"
