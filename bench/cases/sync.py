"""Cases for --sync."""

from dataclasses import replace

from bench.cases.case import KEY, LINEITEM, Case, lineitem
from bench.loaders import (
    OURS,
    python,
    ybload,
)

RESTATED = {
    "--sync": ybload("--sync", "{days}/steady", "{days}/after"),
    "reload": ybload("--truncate-before-insert", "{days}/steady", "{days}/after"),
}
IDLE = {
    "--sync": ybload("--sync", "{many_files}"),
    "listing": python(
        "-c",
        "import sys, ybload.loader.run as run; run.source_finder(run.Settings.of({{}})).find(sys.argv[1:])",
        "{many_files}",
    ),
}
SYNC = [
    Case(
        "sync-day",
        "One of 100 days restated",
        "days_restated",
        RESTATED,
        columns=LINEITEM | {"day": "date"},
        after_create=f"{KEY}; CREATE INDEX ON t (day)",
        setup=ybload("--sync", "{days}/steady", "{days}/before"),
    ),
    replace(
        lineitem("sync-idle", "Nothing changed in 10,000 files", None, IDLE),
        after_create=KEY,
        setup=IDLE["--sync"],
        repeat=3,
    ),
    *(
        replace(
            lineitem(f"sync-{name}", title, name, {OURS: ybload("--sync", f"{{{name}}}")}),
            after_create=KEY,
            huge=True,
        )
        for name, title in {
            "lineitem": "A first sync of lineitem",
            "tenfold": "The same, ten times the rows",
        }.items()
    ),
]
