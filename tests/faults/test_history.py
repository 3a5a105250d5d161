"""What `ybload.loads` says of loads that are running, killed or cancelled."""

import json
import os
from pathlib import Path

from tests.faults import proxy as messages
from tests.support.loading import role
from tests.support.programs import run, wait_for


def test_a_running_load_shows_progress_and_a_killed_one_is_not_running(scene, proxy):
    trap = proxy.trap(messages.follower_rows)
    process = scene.start("--history", "--label", "nightly", via=proxy)
    trap.wait()
    wait_for(lambda: scene.job()["rows_scanned"])
    scene.db.run("UPDATE ybload.load_records SET handed_over_at = '2000-01-01'")
    job = scene.job()
    assert (job["state"], job["label"], job["rows_loaded"], job["finished_at"]) == (
        "running",
        "nightly",
        0,
        None,
    )
    assert 0 < job["progress"] <= 1
    process.kill()
    wait_for(lambda: scene.job()["state"] == "killed")


def test_a_load_that_still_waits_for_its_sources_is_running(launcher, scene):
    """Showing that a load lives must not take the only connection that its role may have."""
    scene.db.run("ALTER TABLE t DROP writer")
    os.mkfifo("pipe")
    name = role(scene.db, "INSERT ON t", f"CREATE ON DATABASE {scene.db.name}")
    scene.db.run(f"ALTER ROLE {name} CONNECTION LIMIT 1")
    process = launcher.start("-d", scene.address(), "-U", name, "-t", "t", "--history", "pipe")
    wait_for(lambda: "Gathering" in process.log)
    scene.db.run("UPDATE ybload.load_records SET handed_over_at = '2000-01-01'")
    wait_for(lambda: scene.job()["state"] == "running")
    Path("pipe").write_text("1,1\n")
    process.ends(0)


def test_ybjobs_cancel(scene):
    with scene.stranger("LOCK TABLE t IN SHARE MODE"):
        process = scene.start("--history")
        scene.blocked()
        done = run("ybjobs", "cancel", scene.job()["id"], "-d", scene.db.uri, "--json")
        assert done.code == 0, done.log
        scene.fails(process, "Cancelled by ybjobs")
    assert json.loads(done.out)["state"] == scene.job()["state"] == "cancelled"


def test_history_is_kept_whatever_the_default_isolation(scene):
    """The load and its reporter update the same row."""
    scene.db.run(f"ALTER DATABASE {scene.db.name} SET default_transaction_isolation = serializable")
    with scene.stranger("LOCK TABLE t IN SHARE MODE"):
        process = scene.start("--history", "--lock-timeout", "0.5")
        scene.blocked()
        with scene.stranger("UPDATE ybload.load_records SET label = 'changed'"):
            wait_for(lambda: scene.backends("wait_event_type = 'Lock' AND query LIKE '%''failed''%'"))
        process.ends(1)
    assert scene.job()["state"] == "failed"
