"""What is timed: the cases, in their groups."""

from bench.cases.client import CLIENT, DASK, MEMORY, SERIES
from bench.cases.distant import DISTANT
from bench.cases.formats import LAKES, SOURCES, UNLOAD
from bench.cases.headline import HEADLINE
from bench.cases.shapes import SHAPES
from bench.cases.sync import SYNC
from bench.cases.warehouse import WAREHOUSE

GROUPS = {
    "headline": HEADLINE,
    "distant": DISTANT,
    "client": CLIENT,
    "shapes": SHAPES,
    "sources": SOURCES,
    "lakes": LAKES,
    "unload": UNLOAD,
    "dask": DASK,
    "sync": SYNC,
    "job": WAREHOUSE,
    "uneven": MEMORY + SERIES,
}
CASES = {case.name: case for cases in GROUPS.values() for case in cases}
