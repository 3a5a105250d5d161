"""The live files of one table, and which of them the load's arguments stand for."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import pyarrow as pa

from ybload.errors import SourceError
from ybload.lake.places import Place
from ybload.lake.reach import Reach
from ybload.lake.snapshot import DataFile, Snapshot
from ybload.lake.source import LakeTable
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
        self._reaches: list[Reach] = []
        self._taken_whole = False

    def choose_all(self) -> Chosen:
        self._taken_whole = True
        return self.all_files()

    def all_files(self) -> Chosen:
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

    def holds(self, place: Place | None, lake_table: str | None = None) -> bool:
        """Tell whether a file is or was the table's. `lake_table` is the one that it was loaded from."""
        return place != self.root and bool(
            lake_table == self.table.name or (place and place.is_below(self.root))
        )

    def file_at(self, place: Place | None) -> DataFile | None:
        return self._live.get(place) if place else None

    def is_dead(self, place: Place) -> bool:
        """Tell whether the arguments reach this place in the table, and it has no live file."""
        if not self.holds(place) or place in self._live:
            return False
        return self._taken_whole or any(reach.route_to(place.path) for reach in self._reaches)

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
