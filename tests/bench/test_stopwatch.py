import sys
from pathlib import Path

from tests.support.programs import ROOT, run


def stopwatch(code):
    outcome = run(sys.executable, "-S", ROOT / "bench/stopwatch.py", "result", sys.executable, "-c", code)
    return outcome.code, float(Path("result").read_text().split()[2])


def test_the_peak_is_the_commands_own():
    ballast = b"x" * 200_000_000
    code, peak = stopwatch("b'x' * 50_000_000")
    assert code == 0
    assert 50 < peak < len(ballast) / 2e6


def test_a_failure_is_passed_on():
    assert stopwatch("raise SystemExit(3)")[0] != 0
