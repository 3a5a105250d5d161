"""Finding sources where some lie in lake tables: each table's snapshot says which of its files are live."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from ybload.errors import SourceError, UsageError
from ybload.lake.formats import PLAIN_FILES_HINT, ask_iceberg_catalog, read_snapshot
from ybload.lake.hidden import refuse_hidden_tables
from ybload.lake.live_files import Chosen, LiveFiles
from ybload.lake.places import Place, place_of
from ybload.lake.reach import Reach
from ybload.lake.snapshot import Location
from ybload.lake.source import LakeTable, TableFile, without_rows
from ybload.options.settings import Settings
from ybload.storage.find import Finder, Search
from ybload.storage.lakes import ICEBERG_METADATA, TableFinder, TableRoot, ancestors
from ybload.storage.partitions import Partitions, partitions_of
from ybload.storage.source import Source
from ybload.storage.tree import Entry, Tree

_DATA_DIRECTORY = re.compile(r"/(data|bucket-\w+|[^/=]+=[^/]*)(/.*)?", re.S)
"""Where the formats keep data files, below a table's own directory."""


class LakeFinder(Finder):
    """A finder that gives only the live files of a table, all at one snapshot."""

    def __init__(
        self, settings: Settings, schemes: Mapping[str, Callable[[str, Settings], list[Source]]] = {}
    ) -> None:
        super().__init__(settings, {**schemes, "iceberg": self._find_in_catalog})
        self._by_location: dict[str, LiveFiles] = {}
        self._by_root: dict[Place, LiveFiles] = {}

    @property
    def tables(self) -> list[LakeTable]:
        """The tables that the sources lie in."""
        return [live.table for live in self._by_root.values()]

    @property
    def live_files(self) -> list[LiveFiles]:
        return list(self._by_root.values())

    def find(self, arguments: Sequence[str]) -> list[Source]:
        sources = super().find(arguments)
        if self._settings.source.snapshot is not None and sources and not self._by_root:
            raise UsageError("--snapshot needs a Delta Lake, Iceberg or Paimon table, and no source is one")
        return sources

    def place_of(self, name: str) -> Place | None:
        """Return where a file lies or lay, if the load has reached its store."""
        location = self._locate(name)
        return Place(*location).real() if location else None

    def is_gone(self, name: str) -> bool:
        place = self.place_of(name) if self._by_root and not name.endswith(".bad") else None
        return bool(place and any(live.is_dead(place) for live in self.live_files)) or super().is_gone(name)

    def _sources_of(self, searches: Mapping[str, Search]) -> dict[str, list[Source]]:
        if self._settings.source.plain_files:
            return super()._sources_of(searches)
        entries: dict[Tree, list[Entry]] = defaultdict(list)
        for search in searches.values():
            entries[search.tree] += _candidates(search)
        roots = {}
        for tree, found in entries.items():
            finder = TableFinder(tree)
            tables = roots[tree] = finder.tables_of(found)
            plain = (entry for entry in found if not (entry.is_directory or entry in tables))
            refuse_hidden_tables(tree, plain, finder.denials)
        return {key: self._live_sources(search, roots[search.tree]) for key, search in searches.items()}

    def _live_sources(self, search: Search, roots: Mapping[Entry, TableRoot]) -> list[Source]:
        tree = search.tree
        named = next((file for file in search.files if file.path == search.exact), None)
        # Outside a table, only --format tells that a file with such a name is data.
        if named and _is_iceberg_metadata(named) and (named in roots or not self._settings.source.format):
            return self._all_rows_of(Place(tree, named.path))
        met = {roots[entry] for entry in _candidates(search) if entry in roots}
        if not met:
            return self._plain_sources(search)
        plain = [file for file in search.files if file not in roots]
        # A table's snapshot is whole, whatever is being written to it.
        outside = [
            visit
            for visit in search.visits
            if {root.path for root in met}.isdisjoint(ancestors(visit.directory.path.rstrip("/")))
        ]
        sources, reach = self._plain_sources(search._replace(files=plain, visits=outside)), Reach(search)
        listed = {Place(tree, file.path): file for file in search.files}
        formats = {Place(tree, root.path).real(): root.format for root in met}
        for root in sorted(formats, key=lambda place: place.path):
            # What lies inside a table, such as one of Paimon's branches, is no part of its live rows.
            if any(map(root.is_below, formats)):
                continue
            live = self._open(formats[root], root)
            chosen = live.choose(reach)
            if named and not chosen:
                raise SourceError(
                    f"{tree.name_of(named.path)} is not a live data file of the {live.table}",
                    ["To load the live rows, name a directory or quote the glob.", PLAIN_FILES_HINT],
                )
            whole = reach.route_to_whole(root.path)
            if not chosen and whole is None and any(map(_is_iceberg_metadata, search.files)):
                raise SourceError(f"Name the directory {root.name}, or just one of its metadata files")
            if not chosen and whole is None:
                _refuse_bookkeeping(search, live)
            above = partitions_of(whole or root.path)
            sources += self._table_sources(live, chosen, listed, above)
        return sources

    def _find_in_catalog(self, uri: str, settings: Settings) -> list[Source]:
        if settings.source.plain_files:
            raise UsageError("--plain-files needs a directory or files, and iceberg:// names a table")
        return self._all_rows_of(Place(*self._tree_of(ask_iceberg_catalog(uri, settings.store))))

    def _all_rows_of(self, iceberg_metadata: Place) -> list[Source]:
        live = self._open("Iceberg", iceberg_metadata.real())
        return self._table_sources(live, live.choose_all(), {}, partitions_of(live.root.path))

    def _open(self, format: str, near: Place) -> LiveFiles:
        """Read a table's snapshot, once however many arguments lead to it."""
        locate = partial(place_of, near=near, tree_of=self._tree_of)
        trusts_newest = self._settings.source.trust_newest_metadata
        location = Location(near.name, near.path, near.tree.bucket, locate, trusts_newest)
        if location.name in self._by_location:
            return self._by_location[location.name]
        snapshot_id = self._settings.source.snapshot
        snapshot = read_snapshot(format, location, snapshot_id)
        root = near if snapshot.root == near.name else locate(snapshot.root)
        if root not in self._by_root:
            if self._by_root and snapshot_id is not None:
                names = f"{self.tables[0].name} and {root.name}"
                raise UsageError(f"--snapshot belongs to one table, but the sources lie in {names}")
            locate = partial(place_of, near=root, tree_of=self._tree_of)
            self._by_root[root] = LiveFiles(format, snapshot, root, locate)
        live = self._by_location[location.name] = self._by_root[root]
        if live.table.snapshot_id != snapshot.id:
            raise UsageError(f"The sources name two snapshots of the table {root.name}; name only one")
        return live

    def _table_sources(
        self, live: LiveFiles, chosen: Chosen, listed: Mapping[Place, Entry], above: Partitions
    ) -> list[Source]:
        """`listed` has the files that need not be asked for. `above` are the partitions above the table."""
        table = live.table
        unlisted = [place for _, place in chosen if place not in listed]
        asked = dict(zip(unlisted, live.root.tree.map(_entry_at, unlisted), strict=True))
        sources: list[Source] = []
        for file, place in chosen:
            entry = listed.get(place) or asked[place]
            if entry is None or entry.is_directory:
                raise SourceError(
                    f"The data file {place.name} of the {table} is missing",
                    ["If the snapshot is an old one, a vacuum may have removed its files."],
                )
            stored = place.tree.source(entry)
            if not file.stream and stored.size != file.size:
                raise SourceError(
                    f"The data file {place.name} of the {table} is damaged: it has {stored.size} bytes, and "
                    f"the table's metadata says {file.size}"
                )
            sources.append(self._note_found(place.tree, entry, TableFile(table, file, stored, above)))
        return sources or [without_rows(table, above)]


def _refuse_bookkeeping(search: Search, live: LiveFiles) -> None:
    """Raise if a search that found no live file went where a table keeps its log, changes or the like."""
    for entry in _candidates(search):
        directory = Place(search.tree, entry.path if entry.is_directory else entry.path.rpartition("/")[0])
        inside = directory.real().path.removeprefix(live.root.path)
        if directory.real().is_below(live.root) and not _DATA_DIRECTORY.fullmatch(f"/{inside.lstrip('/')}"):
            raise SourceError(
                f"{directory.name} is a part of the {live.table} that holds none of its live rows",
                [f"To load the live rows, name the directory {live.root.name}", PLAIN_FILES_HINT],
            )


def _is_iceberg_metadata(file: Entry) -> bool:
    return bool(re.fullmatch(ICEBERG_METADATA, file.path.rpartition("/")[2]))


def _entry_at(place: Place) -> Entry | None:
    return place.tree.entry(place.path)


def _candidates(search: Search) -> Iterator[Entry]:
    """Yield what may lie in a table. The directories count too, since a table may have no file."""
    # A load's own .bad file may lie anywhere.
    yield from (file for file in search.files if not (file.is_special or file.path.endswith(".bad")))
    yield from (visit.directory for visit in search.visits if visit.takes_all)
