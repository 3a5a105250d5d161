"""One small load with bad rows in it, in each mode, and what it may leave behind."""

import os
import re
import signal
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg

from tests.support.jobs import job_file
from tests.support.loading import parquet
from tests.support.programs import wait_for
from tests.support.sharing import record_writers, writers
from ybload.postgres.locks import Lock

ROWS, FILE_ROWS, STEP = 2400, 100, 500
TOO_LARGE, REFUSED = range(50, ROWS, 200), (777, 2222)
BAD = sorted([*TOO_LARGE, *REFUSED])
OLD = [(k, -1) for k in range(-100, ROWS, 7)]
GOOD = [(k, k) for k in range(ROWS) if k not in BAD]
MODES = {
    "append": "--connections 3",
    "skip-loaded": "--connections 3 --skip-loaded",
    "upsert": "--connections 3 --write-op upsert",
    "stepwise": f"--rows-per-transaction {STEP} --skip-loaded",
    "replace": "--truncate-before-insert",
}
KILLED_MODES = MODES | {
    "sync": "--sync",
    "job": "--sync",
    "fill": "",
    "create": "--connections 3 --skip-loaded --create-table",
}
PARALLEL = [mode for mode, options in MODES.items() if "--connections" in options]
# So that these few rows are cut into chunks, and get their indexes built afterwards, as many would.
SMALL = {"loader.pipeline.scheduler.BATCH_BYTES": 500, "loader.write.table_setup.REBUILD_BYTES": 0}
FOR_MODE = {
    "fill": {"loader.write.empty_table.LARGE_BYTES": 0},
    "create": {"loader.hidden_table.CONNECT_SECONDS": 120, "loader.hidden_table.DROP_TIMEOUT": "60s"},
}


def write_sources(directory):
    for start in range(0, ROWS, FILE_ROWS):
        keys = range(start, start + FILE_ROWS)
        parquet(directory / f"{start}.parquet".zfill(12), {"k": keys, "v": [_value(k) for k in keys]})
    return directory


def _value(key):
    return 2**20 if key in TOO_LARGE else key


class Scene:
    def __init__(self, db, launcher, sources, mode="append"):
        self.db, self.mode, self._launcher, self._sources = db, mode, launcher, sources
        # Where it can, the table goes without a key, which would hide doubled rows.
        key = "PRIMARY KEY" if mode in ("upsert", "replace", "sync", "job", "fill") else ""
        db.run(f"DROP TABLE IF EXISTS t; CREATE TABLE t (k int {key}, v int2 CHECK (v NOT IN {REFUSED}))")
        if mode != "fill":
            db.run(f"INSERT INTO t SELECT generate_series(-100, {ROWS - 1}, 7), -1")
        if mode == "job":
            db.run("DROP TABLE IF EXISTS parent; CREATE TABLE parent (k int PRIMARY KEY)")
            db.run("INSERT INTO parent SELECT k FROM t; ALTER TABLE t ADD FOREIGN KEY (k) REFERENCES parent")
            job_file({"t": {"source": str(sources)}, "parent": {"source": str(sources), "columns": "k"}})
        record_writers(db)
        if mode == "create":
            db.run("DROP TABLE t; DROP DOMAIN IF EXISTS checked CASCADE")
            db.run(f"CREATE DOMAIN checked int2 CHECK (VALUE NOT IN {REFUSED})")
        for path in Path().glob("*.bad"):
            path.unlink()

    def address(self, via=None):
        port = (via or self.db.server).port
        return f"postgresql://postgres@127.0.0.1:{port}/{self.db.name}?sslmode=disable&gssencmode=disable"

    def start(self, *args, via=None, constants=None, shared=True, **options):
        """`via` is a proxy or a pooler."""
        usual = ["-d", self.address(via), "--max-bad-rows", "-1", *KILLED_MODES[self.mode].split()]
        if self.mode == "create":
            usual += ["--field-defs", "k int, v checked"]
        self._shared = shared
        options |= {"constants": SMALL | FOR_MODE.get(self.mode, {}) | (constants or {}), "shared": shared}
        what = ["--job", "job.toml"] if self.mode == "job" else ["-t", "t", self._sources]
        return self._launcher.start(*usual, *args, *what, **options)

    def outcome(self):
        """What the table holds: `nothing`, `all` or `some steps`, or wrongly `partial` or `doubled`."""
        if self.mode == "create" and not self.db.value("SELECT to_regclass('t')"):
            return "nothing"
        if self.mode == "fill" and not self.db.value("SELECT to_regclass('t_pkey')"):
            return "partial"
        rows = sorted(self.db.rows("SELECT k, v FROM t"))
        whole = {
            "upsert": (dict(OLD) | dict(GOOD)).items(),
            "replace": GOOD,
            "fill": GOOD,
            "create": GOOD,
            **dict.fromkeys(["sync", "job"], GOOD + [row for row in OLD if row[0] in BAD]),
        }.get(self.mode, OLD + GOOD)
        known = {"nothing": [[] if self.mode == "fill" else OLD], "all": [sorted(whole)]}
        if self.mode == "stepwise":
            ends = [k for k in range(ROWS) if k not in TOO_LARGE][STEP::STEP]
            known["some steps"] = [sorted(OLD + [row for row in GOOD if row[0] < end]) for end in ends]
        if self.mode == "job":
            parents = [k for (k,) in self.db.rows("SELECT k FROM parent ORDER BY k")]
            if parents != ([k for k, _ in OLD] if rows == OLD else list(range(ROWS))):
                return "partial"
        wrong = "doubled" if len(set(rows)) < len(rows) else "partial"
        return next((name for name, states in known.items() if rows in states), wrong)

    def hidden_tables(self):
        return self.db.rows("SELECT relname FROM pg_class WHERE relname LIKE 'ybload$new$%'")

    def bad_keys(self):
        """The rows in the `.bad` files."""
        text = "".join(path.read_text() for path in Path().glob("*.bad"))
        found = re.findall(r"(?m)^#error: .*/(\d+)\.parquet, row (\d+)", text)
        return sorted({int(start) + int(row) - 1 for start, row in found})

    def job(self):
        """The latest record of a load, from `ybload.loads`."""
        return self.db.value("SELECT to_json(l) FROM ybload.loads l ORDER BY id DESC LIMIT 1")

    def backends(self, where="true"):
        ours = "application_name = 'ybload' AND datname = current_database()"
        return [pid for (pid,) in self.db.rows(f"SELECT pid FROM pg_stat_activity WHERE {ours} AND {where}")]

    def blocked(self):
        """Wait until a backend waits for a lock other than the barrier."""
        return wait_for(lambda: self.backends("wait_event_type = 'Lock' AND query NOT LIKE '%txid_status%'"))

    def at_barrier(self):
        waiting = f"SELECT pid FROM pg_locks WHERE classid = {Lock.BARRIER.value} AND NOT granted"
        return self.backends(f"pid IN ({waiting})")

    def terminate(self, *pids):
        for pid in pids:
            assert self.db.value("SELECT pg_terminate_backend(%s)", [pid])
        wait_for(lambda: not set(pids) & set(self.backends()))

    def settle(self):
        """Wait until the load has left no backend, apart from a pooler's idle ones."""
        wait_for(lambda: not self.backends("state <> 'idle'"))

    @contextmanager
    def stranger(self, statement):
        """Someone else's open transaction."""
        with psycopg.connect(self.db.uri) as connection:
            connection.execute(statement)
            yield connection

    @contextmanager
    def queued(self, statement):
        """Someone else's statement, which is waiting for a lock. Its transaction stays open."""
        with closing(psycopg.connect(self.db.uri)) as connection:
            connection.pgconn.send_query(f"BEGIN; {statement}".encode())
            self.locks(f"pid = {connection.info.backend_pid} AND NOT granted")
            yield

    def locks(self, where):
        wait_for(lambda: self.db.rows(f"SELECT FROM pg_locks WHERE {where}"))

    def succeeds(self, process, *texts):
        accounting = f"{ROWS} rows read = {len(GOOD)} loaded", f"+ {len(BAD)} bad + 0 skipped"
        process.ends(0, "SUCCESSFUL BULK LOAD", *accounting, *texts)
        assert (self.outcome(), self.bad_keys()) == ("all", BAD)
        alone = re.search("connection fewer|over one| 1 connection", process.log)
        if self._shared and self.mode in PARALLEL and not alone:
            assert writers(self.db) > 1, process.log
        shown = {"fill": "is locked until", "create": "and 3 connection(s)"}
        assert shown.get(self.mode, "") in process.log, process.log

    def fails(self, process, *texts, code=1):
        process.ends(code, "FAILED BULK LOAD: Nothing was committed", *texts)
        self.settle()
        assert self.outcome() == "nothing"


@contextmanager
def frozen(pid):
    """One of our server's backends, kept from running."""
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
