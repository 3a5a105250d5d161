"""Ordering rows that depend on each other: parents and children, and rows that swap unique values."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from ybload.loader.plan.copy_layout import POSITION
from ybload.postgres.catalog import Table, self_references
from ybload.postgres.session import Session
from ybload.sql import quote


def parents_first(session: Session, table: Table, values: Mapping[str, str], source: str) -> list[int]:
    """Order the positions of the rows in `source`, over which `values` has the SQL for each column.

    Keys are compared as text and cycles are left out, since the order only saves time.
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


def swap_sets(
    session: Session, table: Table, given: Collection[str], joined: str, positions: Sequence[int]
) -> list[list[int]]:
    """Sort positions into sets that must be stored together, each after the sets whose values it takes.

    `joined` is SQL that pairs these staged rows, `s`, with the table's, `t`, if there are any. Values are
    compared as text, which is only a hint: the server judges each set.
    """
    holders_wanted: dict[int, list[int]] = {place: [] for place in positions}
    for key in table.unique_keys:
        if all("SELECT" in table.column(name).privileges for name in key):
            old = {name: f"t.{quote(name)}" for name in key}
            new = (f"coalesce(s.{quote(name)}, {sql})" if name in given else sql for name, sql in old.items())
            values = ", ".join(old.values())
            rows = session.rows(
                f"SELECT s.{POSITION}, CASE WHEN num_nonnulls({values}) > 0 THEN ROW({values})::text END, "
                f"ROW({', '.join(new)})::text FROM {joined}"
            )
            holders = {held: place for place, held, _ in rows}
            for place, _, wanted in rows:
                holders_wanted[place].append(holders.get(wanted, place))
    return strongly_connected(holders_wanted)


def strongly_connected(edges: Mapping[int, Sequence[int]]) -> list[list[int]]:
    """A graph's strongly connected components, each after those that it points to (Kosaraju's algorithm)."""
    reverse: dict[int, list[int]] = defaultdict(list)
    for node, targets in edges.items():
        for target in targets:
            reverse[target].append(node)
    # Backwards, so that nodes with no path between them end up in their own order.
    finished = [node for tree in _search(reverse, reversed(list(edges))) for node in tree]
    return _search(edges, reversed(finished))


def _search(edges: Mapping[int, Sequence[int]], roots: Iterable[int]) -> list[list[int]]:
    """The trees of a depth-first search, each in the order in which its nodes are finished."""
    seen: set[int] = set()
    trees: list[list[int]] = []
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        trees.append([])
        path = [(root, iter(edges[root]))]
        while path:
            node = next((target for target in path[-1][1] if target not in seen), None)
            if node is None:
                trees[-1].append(path.pop()[0])
            else:
                seen.add(node)
                path.append((node, iter(edges[node])))
    return trees
