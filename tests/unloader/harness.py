"""Unloading and loading back, by the commands or, where start-up would dominate, in this process."""

import json
import os
from pathlib import Path

from tests.support import programs
from ybload.cancel import CancelToken
from ybload.options.unload import UnloadSettings
from ybload.report.log import open_log
from ybload.unloader.run import Unload

NUMBERS = "SELECT n, md5(n::text) AS hash FROM generate_series(1, {}) n"


def unload(db, **options):
    settings = UnloadSettings.pick({"dbname": db.uri, "output": "out"} | options)
    with open_log(settings.log) as log:
        Unload(settings, CancelToken()).run(log)
    return visible(settings.files.output)


def visible(directory="out"):
    return sorted(Path(directory).glob("[!_.]*"))


def everything(directory="out"):
    return sorted(os.listdir(directory))


def texts(db, table):
    """The rows as the server spells them, which tells apart 1.0 and 1.00, or 0 and -0."""
    return sorted(row for (row,) in db.rows(f"SELECT ROW(whole.*)::text FROM {table} whole"))


def round_trip(db, *options, out="out", flags=()):
    """Unload `t` and load a copy as the log says to. Returns the unload's events by name."""
    done = programs.run("ybunload", "-d", db.uri, "-t", "t", "-o", out, "--log-format=json", *options, *flags)
    assert done.code == 0, done.log
    events = {event["event"]: event for event in map(json.loads, done.log.splitlines())}
    db.run("DROP TABLE IF EXISTS back; CREATE TABLE back (LIKE t INCLUDING GENERATED)")
    loaded = programs.run("ybload", "-d", db.uri, "-t", "back", *events["reload"]["options"], *flags, out)
    assert loaded.code == 0, loaded.log + "".join(path.read_text() for path in Path().glob("*.bad"))
    expected = texts(db, "t")
    assert texts(db, "back") == expected
    assert events["succeeded"]["rows"] == len(expected)
    return events
