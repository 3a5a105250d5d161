"""Cases that show what the client itself costs: threads, start-up, bad rows, Dask and memory."""

from dataclasses import replace

from bench.cases.case import Case, lineitem
from bench.inputs import SCRIPTS
from bench.loaders import OURS, everyone, python, ybload

DRYRUN = {
    "1 thread": ybload("--dryrun", "--num-cores", "1", "{lineitem}"),
    "2 threads": ybload("--dryrun", "--num-cores", "2", "{lineitem}"),
    "start-up": ybload("--dryrun", "{few}"),
}
START_UP = {
    "--help": (str(SCRIPTS / "ybload"), "--help"),
    "--version": (str(SCRIPTS / "ybload"), "--version"),
    "import click": python("-c", "import click"),
}
ONE_CONNECTION = {
    OURS: ybload("--connections", "1", "{lineitem}"),
    "DuckDB": everyone("{lineitem}")["DuckDB"],
}
BAD_ROWS = {
    name: ybload("--max-bad-rows", "-1", "--bad-row-file", "{out}/rows.bad", source)
    for name, source in {"clean": "{unspoiled}", "client": "{too_long}", "server": "{fails_check}"}.items()
}
CLIENT = [
    lineitem("dryrun", "lineitem with --dryrun", None, DRYRUN),
    replace(
        lineitem("tenfold", "lineitem, ten times the rows", "tenfold", {OURS: ybload("{tenfold}")}), huge=True
    ),
    replace(lineitem("start-up", "Start-up", None, START_UP), repeat=5),
    lineitem("one-connection", "lineitem with --connections 1", "lineitem", ONE_CONNECTION),
    replace(
        lineitem("bad-rows", "0.1% bad rows, by who sees them", "unspoiled", BAD_ROWS),
        after_create="ALTER TABLE t ADD CHECK (l_linenumber > 0)",
    ),
]

CLUSTER = {"threads": ybload("{lineitem}"), "Dask": ybload("--dask-scheduler", "{dask}", "{lineitem}")}
DASK = [lineitem("cluster", "lineitem on 2 Dask workers", "lineitem", CLUSTER)]


def memory(name: str, title: str, expected: str, *arguments: str) -> Case:
    return Case(name, title, expected, {OURS: ybload(*arguments)}, huge=True)


MEMORY = [
    memory("long-last", "Short strings, then 1,500 of 1 MB", "short_then_long", "{short_then_long}"),
    memory("long-last-orc", "The same strings as ORC", "short_then_long", "{short_then_long_orc}"),
    memory("long-repeated", "One string of 50 kB, 60,000 times", "one_long_value", "{one_long_value}"),
    memory(
        "short-lines",
        "CSV lines with 1 of 500 fields",
        "short_lines_filled",
        *("--on-missing-field", "SUPPLYNULL", "{short_lines}"),
    ),
]
SERIES = [
    Case(
        f"upsert-{files}-files",
        f"Upsert of {files} files with differing fields",
        f"series_{files}_merged",
        {OURS: ybload("--write-op", "upsert", f"{{series_{files}}}")},
        after_create="ALTER TABLE t ADD PRIMARY KEY (id)",
    )
    for files in (50, 500)
]
