"""Loads run in this process, which is much quicker than starting the command."""

import itertools
import json
import os
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import ybload
from tests.support.programs import ROOT

FIXTURES = ROOT / "fixtures"
_roles = itertools.count(1)


def parquet(path, columns, **options):
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def csv(text, name="in.csv"):
    Path(name).write_text(text)
    return str(Path(name).absolute())


@contextmanager
def piped(text, name="in.pipe"):
    """A named pipe that gives this text, which must fit in the pipe's buffer."""
    os.mkfifo(name)
    writer = threading.Thread(target=Path(name).write_text, args=(text,), daemon=True)
    writer.start()
    yield name
    writer.join()
    os.unlink(name)


def stream(columns, rows=None):
    """A source that cannot be read twice."""
    return pa.table(columns).to_reader(rows)


@dataclass
class Run:
    result: object
    error: ybload.YbloadError | None
    events: list

    def told(self, event):
        return [each["message"] for each in self.events if each["event"] == event]

    @property
    def connections(self):
        return [each["connections"] for each in self.events if each["event"] == "parallelism"]

    @property
    def numbers(self):
        """Read, inserted, updated, deleted, bad, skipped."""
        r = self.result
        return r.rows_read, r.rows_inserted, r.rows_updated, r.rows_deleted, r.bad_rows, r.rows_skipped

    @property
    def bad(self):
        """The numbers of the rows in the `.bad` file."""
        path = self.events[-1]["bad_row_file"]
        return (
            [int(n) for n in re.findall(r"(?m)^#error:.* row (\d+)", Path(path).read_text())] if path else []
        )


def try_load(db, source, table="t", **options):
    log = Path("load.json").absolute()
    log.unlink(missing_ok=True)
    options = {"dbname": db.uri, "log_level": "OFF", "logfile": log, "log_format": "json"} | options
    result = error = None
    try:
        result = ybload.load(source, table, **options)
    except ybload.YbloadError as caught:
        if "Unexpected" in str(caught):
            raise
        error = caught
    events = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
    return Run(result, error, events)


def load(db, source, table="t", **options):
    run = try_load(db, source, table, **options)
    assert not run.error, run.error
    result = run.result
    if not options.get("dryrun"):
        assert result.rows_read == result.rows_loaded + result.bad_rows + result.rows_skipped
    return run


def refusal(db, source, table="t", *, code=1, **options):
    """The text of the failure."""
    error = try_load(db, source, table, **options).error
    assert error and error.exit_code == code, error
    return str(error)


def role(db, *grants):
    """A new role that can log in. Each grant is SQL up to its TO."""
    name = f"role_{next(_roles)}"
    db.run(f"CREATE ROLE {name} LOGIN")
    for grant in grants:
        db.run(f"GRANT {grant} TO {name}")
    return name
