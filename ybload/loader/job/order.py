"""The order in which a job fills its tables."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from ybload.errors import MismatchError
from ybload.postgres.references import Reference


def parents_first(
    names: Mapping[int, str], references: Sequence[Reference]
) -> tuple[list[int], list[Reference]]:
    """Return the tables' oids with parents first, and the foreign keys to defer because of a cycle.

    Where the keys leave a choice, the order of `names` stands.
    """
    binding, deferred = list(references), list[Reference]()
    while cycle := _cycle(binding):
        links = [[key for key in binding if (key.parent, key.child) == pair] for pair in pairwise(cycle)]
        loose = [keys for keys in links if all(key.deferrable for key in keys)]
        if not loose:
            firm = next(key for key in links[0] if not key.deferrable)
            raise MismatchError(
                "These tables refer to each other in a cycle, so none can be filled first: "
                + " -> ".join(names[oid] for oid in reversed(cycle)),
                [
                    "Make one of the keys deferrable, as with: "
                    f"ALTER TABLE {firm.relation} ALTER CONSTRAINT {firm.bare_name} DEFERRABLE"
                ],
            )
        chosen = max(loose, key=lambda keys: all(key.deferred for key in keys))
        binding, deferred = [key for key in binding if key not in chosen], deferred + chosen
    order: list[int] = []
    while waiting := [oid for oid in names if oid not in order]:
        blocked = {key.child for key in binding if key.parent in waiting}
        order.append(next(oid for oid in waiting if oid not in blocked))
    return order, deferred


def _cycle(references: Sequence[Reference]) -> list[int]:
    """Return a cycle of tables, each a parent of the next, with the first repeated last. Empty if none."""
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for key in references:
        sorter.add(key.child, key.parent)
    try:
        sorter.prepare()
    except CycleError as error:
        return list(error.args[1])
    return []
