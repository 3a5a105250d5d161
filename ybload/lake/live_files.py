"""The live files of one table, and which of them the load's arguments stand for."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

import pyarrow as pa

from ybload.errors import SourceError
from ybload.lake.places import Place
from ybload.lake.reach import Reach
from ybload.lake.snapshot import DataFile, Snapshot
from ybload.lake.source import LakeTable
from ybload.storage.lakes import ancestors
from ybload.storage.partitions import partitions_of

Chosen = list[tuple[DataFile, Place]]
"""Data files, each with the place by which an argument reaches it."""


class LiveFiles:
    def __init__(
        self, format: str, snapshot: Snapshot, root: Place, place_of: Callable[[str], Place]
    ) -> None:
        """`root` has its links followed. `place_of` takes a path as the snapshot spells it."""
        self.root = root
        self.table = LakeTable(
            format, root.name, snapshot.id, snapshot.schema, snapshot.defaults, snapshot.unreadable
        )
        self._files = [(file, list(map(place_of, (file.path, *file.merged)))) for file in snapshot.files]
        self._live = {place: file for file, places in self._files for place in places}
        self.updated_since = snapshot.updated_since
        self._reaches: list[Reach] = []
        self._taken_whole = False
        self._partitions: set[str] = set()
        """The directories of the partitions that a file was chosen from."""

    def choose_all(self) -> Chosen:
        self._taken_whole = True
        return [(file, places[0]) for file, places in self._files]

    def choose(self, reach: Reach) -> Chosen:
        """Return the files that a search stands for. The whole directory stands for those outside it too."""
        tree, whole = self.root.tree, reach.route_to_whole(self.root.path) is not None
        self._reaches.append(reach)
        self._taken_whole |= whole
        chosen, others = [], []
        for file, places in self._files:
            routes = [reach.route_to(place.path) if place.tree is tree else None for place in places]
            if whole or all(routes):
                chosen.append((file, Place(tree, routes[0]) if routes[0] else places[0]))
                if not whole:
                    self._partitions.add(self._partition_directory(places[0]))
            elif any(routes):
                raise SourceError(
                    f"The rows of {places[0].name} must be merged with those of other files of the "
                    f"{self.table}",
                    ["Name the directory that holds them all."],
                )
            else:
                others.append(file)
        self._refuse_scattered_partitions(reach, others)
        return chosen

    def is_dead(self, place: Place | None, lake_table: str | None) -> bool:
        if not self._holds(place, lake_table) or place in self._live:
            return False
        if self._taken_whole or place is None or place.tree is not self.root.tree:
            return self._taken_whole
        # A compaction may have put its rows in any other file of its partition.
        return not self._partitions.isdisjoint(ancestors(place.path)) or any(
            reach.route_to(place.path) for reach in self._reaches
        )

    def has_lost_rows(self, place: Place | None, lake_table: str | None, deletes: str) -> bool:
        """Tell whether a file anywhere in the table is dead, or has other deletes than these."""
        file = self._live.get(place) if place else None
        return self._holds(place, lake_table) and (file is None or file.deletes != deletes)

    def _holds(self, place: Place | None, lake_table: str | None) -> bool:
        return place != self.root and bool(
            lake_table == self.table.name or (place and place.is_below(self.root))
        )

    def _partition_directory(self, file: Place) -> str:
        """Return the innermost `key=value` directory around a file, or else the table's own."""
        found = re.match(r"(?s)(.*=[^/]*)/", file.path.removeprefix(self.root.path))
        return self.root.path + (found[1] if found else "")

    def _refuse_scattered_partitions(self, reach: Reach, others: Iterable[DataFile]) -> None:
        """Raise if a partition's directory was searched, but a writer has put some of its files elsewhere."""
        searched = defaultdict(set)
        for directory in reach.directories:
            inside = directory.removeprefix(self.root.path)
            if Place(self.root.tree, directory).is_below(self.root) and (pairs := partitions_of(inside)):
                searched[tuple(key for key, _ in pairs)].add(tuple(value for _, value in pairs))
        for file in others:
            for keys, values in searched.items():
                if f"{keys[0]}=" in file.path or not file.partition.keys() >= set(keys):
                    continue
                if tuple(file.partition[key].cast(pa.string()).as_py() for key in keys) in values:
                    raise SourceError(
                        f"The {self.table} has a file of this partition outside its directory: {file.path}",
                        ["Name the table's own directory, and choose the partition with --where."],
                    )
