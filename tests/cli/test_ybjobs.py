"""ybjobs, and the loads that --detach leaves running for it."""

import json
import re
import signal
from functools import partial
from pathlib import Path

import pytest

from tests.cli.running import started
from tests.support.programs import run, wait_for

WAIT = "SELECT pg_advisory_xact_lock(42)"


@pytest.fixture
def ybjobs(db):
    db.run("CREATE TABLE t (id int, name text)")
    Path("a.csv").write_text("1,a\n2,b\n")
    return partial(run, "ybjobs", "-d", db.uri)


def ended(ybjobs, job_id):
    job = json.loads(ybjobs("show", job_id, "--json").out)
    return job["finished_at"] and job


def test_list_and_show(ybload, ybjobs):
    assert ybjobs("list", "--json").out == "[]\n"
    for label in ("first", "second\nline"):
        assert ybload("-t", "t", "a.csv", "--label", label).code == 0
    heading, newest, oldest = ybjobs("list").out.splitlines()
    assert heading.split()[:3] == ["ID", "STATE", "PROGRESS"]
    assert " 100% " in newest
    assert r"second\nline" in newest
    [job] = json.loads(ybjobs("list", "--json", "--label", "first", "-t", "t").out)
    assert (job["id"], job["rows_loaded"]) == (int(oldest.split()[0]), 2)
    assert len(ybjobs("list", "--limit", "1").out.splitlines()) == 2
    shown = ybjobs("show", job["id"]).out
    assert re.search(r"^rows_loaded +2$", shown, re.MULTILINE)
    assert re.search(r"a\.csv +8 +1-", shown, re.MULTILINE)
    missing = ybjobs("show", "999")
    assert (missing.code, missing.out) == (1, "")
    assert "999" in missing.err


def test_show_breaks_an_error_only_at_its_own_lines(db, ybload, ybjobs):
    assert ybload("-t", "t", "gone\nstate  succeeded", "--history").code == 1
    message, advice = r"No file to load at gone\\nstate  succeeded", "Check the spelling"
    assert re.search(rf"\nerror +{message}\n {{17}}{advice}", ybjobs("show", "1").out)
    # Version 0.1.0 recorded a name's line breaks as they were.
    db.run(r"UPDATE ybload.load_records SET error = E'a\nstate  succeeded\rstate  succeeded'")
    assert re.findall(r"(?m)^state +(\w+)", ybjobs("show", "1").out) == ["failed"]


def test_list_by_state(db, ybload, ybjobs):
    assert ybload("-t", "t", "a.csv", "--history").code == 0
    # A record that says running, with no lock behind it, is what a killed load leaves.
    db.run(
        "INSERT INTO ybload.load_records (table_name, state, handed_over_at) "
        "SELECT 't', unnest('{failed,running,partial,cancelled}'::text[]), '2000-01-01'"
    )

    def states(*options):
        return [job["state"] for job in json.loads(ybjobs("list", "--json", *options).out)]

    assert states("--state", "failed") == ["partial", "killed", "failed"]
    assert states("--state", "KILLED", "--limit", "1") == ["killed"]
    assert states("--state", "running", "--state", "succeeded") == ["succeeded"]


@pytest.mark.parametrize("line", ["", "show", "show x", "list 1", "stop 1", "cancel 1 --label a"])
def test_wrong_usage(line):
    outcome = run("ybjobs", *line.split())
    assert outcome.code == 2
    assert "list" in outcome.err


@pytest.mark.parametrize("cancel", [False, True])
def test_a_detached_load_outlives_its_command(db, ybload, ybjobs, cancel):
    db.run(f"BEGIN; {WAIT}")
    outcome = ybload("-t", "t", "a.csv", "--detach", "--after-sql", WAIT, "-l", "load.log")
    assert (outcome.code, outcome.err) == (0, "")
    job_id = int(outcome.out)
    assert not ended(ybjobs, job_id)
    if cancel:
        assert ybjobs("cancel", job_id).code == 0
        wait_for(lambda: "FAILED BULK LOAD" in Path("load.log").read_text())
    db.run("COMMIT")
    wait_for(lambda: "BULK LOAD" in Path("load.log").read_text())
    assert ended(ybjobs, job_id)["rows_loaded"] == db.value("SELECT count(*) FROM t") == (0 if cancel else 2)


def test_a_detached_load_reads_a_pipe(db, ybload, ybjobs):
    outcome = ybload("-t", "t", "-", "--detach", "--log-format", "json", stdin="1,a\n")
    wait_for(lambda: ended(ybjobs, json.loads(outcome.out)["job_id"]))
    assert db.rows("TABLE t") == [(1, "a")]


def test_a_load_that_fails_its_checks_does_not_detach(ybload, ybjobs):
    outcome = ybload("-t", "absent", "a.csv", "--detach")
    assert (outcome.code, outcome.out) == (1, "")
    assert "Table absent does not exist" in outcome.err


def test_a_signal_before_it_detaches_ends_the_load(db, ybjobs):
    # It cannot check a pipe that has sent nothing.
    with started("ybload", "-d", db.uri, "-t", "t", "-", "--detach", "-l", "load.log") as process:
        wait_for(Path("load.log").exists)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 143
    assert "FAILED BULK LOAD" in Path("load.log").read_text()
