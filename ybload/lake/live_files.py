"""The live files of one table, and which of them the load's arguments stand for."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

import pyarrow as pa

from ybload.errors import SourceError
from ybload.lake.places import Place
from ybload.lake.selection import Selection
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
        self._live = {place for _, places in self._files for place in places}
        self._selections: list[Selection] = []
        self._taken_whole = False
        self._partitions: set[str] = set()
        """The directories of the partitions that a file was chosen from."""

    def choose_all(self) -> Chosen:
        self._taken_whole = True
        return [(file, places[0]) for file, places in self._files]

    def choose(self, selection: Selection) -> Chosen:
        """Return the files that a search stands for. The whole directory stands for those outside it too."""
        tree, whole = self.root.tree, selection.route_to_whole(self.root.path) is not None
        self._selections.append(selection)
        self._taken_whole |= whole
        chosen, others = [], []
        for file, places in self._files:
            routes = [selection.route_to(place.path) if place.tree is tree else None for place in places]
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
        self._refuse_scattered_partitions(selection, others)
        return chosen

    def is_dead(self, place: Place | None, lake_table: str | None) -> bool:
        belongs = lake_table == self.table.name or (place and place.is_below(self.root))
        if not belongs or place in self._live or place == self.root:
            return False
        if self._taken_whole or place is None or place.tree is not self.root.tree:
            return self._taken_whole
        # A compaction may have put its rows in any other file of its partition.
        return not self._partitions.isdisjoint(ancestors(place.path)) or any(
            selection.route_to(place.path) for selection in self._selections
        )

    def _partition_directory(self, file: Place) -> str:
        """Return the innermost `key=value` directory around a file, or else the table's own."""
        found = re.match(r"(?s)(.*=[^/]*)/", file.path.removeprefix(self.root.path))
        return self.root.path + (found[1] if found else "")

    def _refuse_scattered_partitions(self, selection: Selection, others: Iterable[DataFile]) -> None:
        """Raise if a partition's directory was searched, but a writer has put some of its files elsewhere."""
        searched = defaultdict(set)
        for directory in selection.directories:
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
