"""Loads over a link with 60 ms of round trip."""

from dataclasses import replace

from bench.cases.case import KEY, lineitem
from bench.cases.headline import SMALL_FILES
from bench.inputs import REFUSED_ROWS
from bench.loaders import (
    everyone,
    ybload,
)

SMALL = everyone("{few}") | {
    "--skip-loaded": ybload("--skip-loaded", "{few}"),
}
KEYED = {name: ybload(*name.split(), "{few}") for name in ("--write-op upsert", "--sync")}
REFUSED = {
    name: ybload("--max-bad-rows", "-1", "--bad-row-file", "{out}/rows.bad", source)
    for name, source in {"clean": "{accepted}", "refused": "{some_refused}"}.items()
}
# A nightly load finds the history schema in place.
HISTORY = ybload("--history", "--create-table", "{few}", table="other")

DISTANT = [
    replace(case, distant=True)
    for case in (
        replace(lineitem("far-small", "Ten rows", "few", SMALL), setup=HISTORY),
        replace(lineitem("far-keyed", "Ten rows by key", "few", KEYED), setup=HISTORY, after_create=KEY),
        lineitem("far-files", "Files of 500 rows", "million", SMALL_FILES),
        lineitem("far-large", "TPC-H lineitem", "lineitem", everyone("{lineitem}")),
        replace(
            lineitem("far-refused", f"{REFUSED_ROWS} rows that the server refuses", "accepted", REFUSED),
            after_create="ALTER TABLE t ADD CHECK (l_linenumber > 0)",
        ),
    )
]
