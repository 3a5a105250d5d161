"""Each load here is caught with one task waiting for another session's row, and the rest at the barrier."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.loader.workers.dask.harness import (
    ROWS,
    Cluster,
    backends,
    files,
    holding_up,
    in_thread,
    until,
    wait_until_held,
)
from tests.support.loading import try_load
from tests.support.programs import SCRIPTS
from ybload.loader import commit
from ybload.loader.workers.dask import mailbox
from ybload.loader.workers.dask import workers as dask_workers
from ybload.loader.workers.dask.serve import serve

SECRET = "hunter2-of-the-test"


@pytest.fixture
def source(db):
    db.run("CREATE TABLE t (a int PRIMARY KEY)")
    return files({"a": range(ROWS)})


@contextmanager
def held_load(db, source, cluster, **options):
    with holding_up(db, ROWS - 1):
        running = in_thread(try_load, db, source, dask_client=cluster.client, connections=3, **options)
        wait_until_held(db, at_barrier=1)
        yield running


@contextmanager
def held_command(db, source, cluster):
    arguments = ["-d", db.uri, "-t", "t", source, "--dask-scheduler", cluster.address, "--connections", "3"]
    with (
        holding_up(db, ROWS - 1),
        subprocess.Popen([SCRIPTS / "ybload", "-q", *arguments], stderr=subprocess.PIPE, text=True) as driver,
    ):
        try:
            wait_until_held(db, at_barrier=1)
            yield driver
        finally:
            driver.kill()


def still_loading(cluster):
    def copying():
        import sys
        import traceback

        stacks = ("".join(traceback.format_stack(frame)) for frame in sys._current_frames().values())
        return any("copier.py" in stack for stack in stacks)

    [address] = (name for name, found in cluster.client.run(copying).items() if found)
    return address


def count(db):
    return db.value("SELECT count(*) FROM t")


def test_a_source_that_changes_after_the_workers_read_it_fails_the_load(db, source, cluster):
    with held_load(db, source, cluster) as running:
        os.utime(min(Path(source).iterdir()), (1, 1))
    assert "changed during the load" in str(running.result(20).error)
    assert count(db) == 0


def test_a_killed_worker_fails_the_load(db, source, cluster):
    with held_load(db, source, cluster) as running:
        cluster.kill(still_loading(cluster))
        assert running.result(20).error.exit_code == 1
        until(lambda: not backends(db))
    assert count(db) == 0


def test_a_worker_killed_at_the_barrier_is_not_missed_and_dask_runs_its_task_again_in_vain(
    db, source, cluster
):
    with held_load(db, source, cluster) as running:
        # Its result must have reached the driver.
        until(lambda: backends(db, "wait_event = 'advisory' AND now() - query_start > '0.7 s'"))
        [waiting] = set(cluster.workers) - {still_loading(cluster)}
        cluster.kill(waiting)
        until(lambda: waiting not in cluster.client.nthreads())
        cluster.start_worker(waiting)
        cluster.restore()
        until(lambda: cluster.client.run(lambda dask_worker: dask_worker.state.executing_count)[waiting])
    run = running.result(20)
    assert (run.error, run.result.rows_loaded, count(db)) == (None, ROWS, ROWS)


def test_a_frozen_worker_loses_its_backend(db, source, cluster, monkeypatch):
    with held_load(db, source, cluster) as running:
        frozen = cluster.workers[still_loading(cluster)]
        frozen.send_signal(signal.SIGSTOP)
        try:
            monkeypatch.setattr(dask_workers, "DISMISS_TIMEOUT", 0.1)
            monkeypatch.setattr(dask_workers, "SILENCE_TIMEOUT", 0.5)
            assert "no answer" in str(running.result(20).error)
            until(lambda: not backends(db))
        finally:
            frozen.send_signal(signal.SIGCONT)
    assert count(db) == 0


def test_a_task_that_runs_twice_loads_once(db, source, cluster):
    with held_load(db, source, cluster) as running:
        # Beside the first run on its own worker, and as if stolen on the other.
        twins = [
            cluster.client.submit(serve, name, workers=[worker], key=f"twin-{name}-{worker}")
            for name in cluster.tasks()
            for worker in cluster.workers
        ]
        assert cluster.client.gather(twins) == [None] * 4
        assert backends(db) == 3
    assert (running.result(20).numbers, count(db)) == ((ROWS, ROWS, 0, 0, 0, 0), ROWS)


def test_a_task_that_starts_afresh_gets_no_requests(db, source, cluster):
    def afresh():
        from ybload.loader.workers.dask import mailbox

        for name in list(mailbox.open_mailboxes):
            mailbox.open_mailboxes[name] = mailbox.Mailbox()

    with held_load(db, source, cluster) as running:
        cluster.client.run(afresh, workers=[still_loading(cluster)])
        assert "was started again" in str(running.result(20).error)
    assert count(db) == 0


@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143)])
def test_a_driver_that_is_ended_leaves_nothing(db, source, cluster, number, code):
    with held_command(db, source, cluster) as driver:
        driver.send_signal(number)
        assert driver.wait(20) == code
        assert "Traceback" not in driver.stderr.read()
        cluster.wait_until_quiet(db)
    assert count(db) == 0


def test_tasks_at_the_barrier_commit_even_when_dask_has_cancelled_them(db, source, cluster, monkeypatch):
    """As when the driver dies just after its COMMIT has left."""

    def late(*arguments):
        cluster.client.run_on_scheduler(
            lambda dask_scheduler, client: dask_scheduler.client_releases_keys(
                keys=list(dask_scheduler.tasks), client=client
            ),
            client=cluster.client.id,
        )
        until(lambda: not cluster.tasks())
        usual(*arguments)

    usual = commit.commit
    monkeypatch.setattr(commit, "commit", late)
    run = try_load(db, source, dask_client=cluster.client, connections=3)
    assert (run.error, run.told("repair"), count(db)) == (None, [], ROWS)


def test_no_secret_is_in_dasks_tasks_or_logs(db, source, cluster):
    def kept(dask_scheduler):
        import pickle

        tasks = [(task.key, pickle.dumps(task.run_spec)) for task in dask_scheduler.tasks.values()]
        return repr((tasks, dask_scheduler.get_events(), list(dask_scheduler.transition_log)))

    with held_load(db, source, cluster, password=SECRET, logfile_log_level="DEBUG") as running:
        seen = cluster.client.run_on_scheduler(kept)
    assert "ybload-" in seen
    assert SECRET not in seen + str(running.result(20).events) + cluster.log.read_text()
    assert SECRET not in repr(mailbox.Call(0, os.fsencode(SECRET), wait=True, dismiss=False))


def test_no_workers_and_a_lost_scheduler(db, source, tmp_path):
    with Cluster(tmp_path) as cluster:
        assert "has no workers" in str(try_load(db, source, dask_client=cluster.client).error)
        cluster.restore()
        with held_command(db, source, cluster) as driver:
            cluster.client.close()
            cluster.scheduler.kill()
            assert driver.wait(20) == 1
            lines = driver.stderr.read().splitlines()
            assert "FAILED BULK LOAD" in lines[-1] and not any(" - distributed." in line for line in lines)
            until(lambda: not backends(db))
    assert count(db) == 0
