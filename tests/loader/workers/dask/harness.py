"""A real scheduler and worker processes on loopback, and ways to catch a load halfway."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pyarrow as pa
from distributed import Client

from tests.support.database import free_port
from tests.support.loading import parquet
from tests.support.programs import ROOT

ROWS = 6000
_OTHERS = (
    "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() "
    "AND application_name = 'ybload'"
)


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def backends(db, where="true"):
    return db.value(f"SELECT count(*) {_OTHERS} AND {where}")


def files(columns, rows=500):
    table = pa.table(columns)
    for start in range(0, len(table), rows):
        parquet(f"d/{start:06}.parquet", table.slice(start, rows))
    return "d"


@contextmanager
def holding_up(db, key):
    """A load of table t waits at the row with this key until the block ends."""
    with psycopg.connect(db.uri) as rival:
        rival.execute("INSERT INTO t VALUES (%s)", [key])
        yield
        rival.rollback()


def wait_until_held(db, at_barrier):
    until(lambda: backends(db, "wait_event = 'transactionid'"))
    until(lambda: backends(db, "wait_event = 'advisory'") == at_barrier)


def in_thread(function, *arguments, **options):
    return ThreadPoolExecutor(1).submit(function, *arguments, **options)


class Cluster:
    def __init__(self, directory, workers=2):
        self.log = directory / "dask.log"
        self.workers = {}
        self._size = workers

    def __enter__(self):
        self.scheduler = None
        until(self._scheduler_listens, 120)
        self.client = Client(self.address, timeout=60, set_as_default=False)
        return self

    def _scheduler_listens(self):
        """Start the scheduler, and again on another port if it could not bind."""
        if self.scheduler is None or self.scheduler.poll() is not None:
            print(self.log.read_text() if self.scheduler else "", end="")
            self._port = free_port()
            self.address = f"tcp://127.0.0.1:{self._port}"
            self.scheduler = self._start("dask_scheduler", "--port", self._port)
        return f"Scheduler at: {self.address}" in " ".join(self.log.read_text().split())

    def __exit__(self, *_):
        self.client.close(timeout=2)
        for process in (*self.workers.values(), self.scheduler):
            process.kill()
            process.wait()

    def start_worker(self, address=None):
        port = address.rpartition(":")[2] if address else free_port()
        options = ("--no-nanny", "--nthreads", 2, "--worker-port", port, "--local-directory", self.log.parent)
        # A cold worker on a busy machine would be left out as too late.
        warm = ("--preload", "ybload.loader.workers.dask.task")
        self.workers[f"tcp://127.0.0.1:{port}"] = self._start("dask_worker", self.address, *options, *warm)

    def restore(self):
        """Replace the workers that have been killed."""
        self.workers = {name: process for name, process in self.workers.items() if process.poll() is None}
        while len(self.workers) < self._size:
            self.start_worker()
        until(lambda: set(self.client.nthreads()) == set(self.workers), 60)

    def kill(self, address):
        self.workers[address].kill()
        self.workers[address].wait()

    def tasks(self):
        """The names of ours that the scheduler or a worker knows."""
        found = self.client.run(lambda dask_worker: list(dask_worker.state.tasks))
        known = self.client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
        return {name for names in (known, *found.values()) for name in names if name.startswith("ybload")}

    def wait_until_quiet(self, db):
        until(lambda: not backends(db))
        until(lambda: not self.tasks())

    def _start(self, program, *arguments):
        local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        with self.log.open("a") as log:
            return subprocess.Popen(
                [sys.executable, "-m", f"distributed.cli.{program}", *map(str, (*arguments, *local))],
                stdout=log,
                stderr=log,
                cwd=self.log.parent,
                env=os.environ | {"PYTHONPATH": str(ROOT)},
            )
