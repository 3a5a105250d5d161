"""Ordering the rows of a table that refers to itself, so that each can be stored by itself."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from ybload.loader.plan.copy_layout import POSITION
from ybload.postgres.catalog import Table, self_references
from ybload.postgres.session import Session


def parents_first(session: Session, table: Table, values: Mapping[str, str], source: str) -> list[int]:
    """The positions of rows in `source`, over which `values` has the SQL for each column.

    Keys are compared as text and circles are left out, since the order only saves time.
    """
    parents: dict[int, list[int]] = defaultdict(list)
    for sides in self_references(session, table):
        if all(name in values for side in sides for name in side):
            keys = (f"ROW({', '.join(values[name] for name in side)})::text" for side in sides)
            rows = session.rows(f"SELECT {POSITION}, {', '.join(keys)} FROM {source}")
            holders = {own: place for place, _, own in rows}
            for place, wanted, _ in rows:
                parents[place] += {holders.get(wanted, place)} - {place}
    sorter, order = TopologicalSorter(parents), []
    with suppress(CycleError):
        sorter.prepare()
    while ready := sorter.get_ready():
        order += sorted(ready)
        sorter.done(*ready)
    return order
