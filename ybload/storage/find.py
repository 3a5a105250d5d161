"""Finding the sources that a command line names, and checking later whether they have changed."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ybload.errors import SourceError
from ybload.options.declare import check_text
from ybload.options.settings import Settings
from ybload.redact import without_secrets
from ybload.storage import globs
from ybload.storage.local import Disk, inherited_stream, linked_inode, printable, stamp_of
from ybload.storage.markers import obsolete_files
from ybload.storage.sidecars import sidecar_kind
from ybload.storage.source import Source
from ybload.storage.staging import staging_among
from ybload.storage.tree import Entry, Tree, Visit
from ybload.storage.uris import scheme_of

if TYPE_CHECKING:
    from ybload.storage.stores import Stores


class Search(NamedTuple):
    """What a name, directory or glob led to."""

    tree: Tree
    exact: str
    """The path of a file that the argument names, if it does."""
    files: list[Entry]
    visits: list[Visit]


class Finder:
    """Finds one load's sources, and answers later questions about files by their names."""

    def __init__(
        self, settings: Settings, schemes: Mapping[str, Callable[[str, Settings], list[Source]]] = {}
    ) -> None:
        """`schemes` find the sources of URIs that need more than storage can know, such as gpfdist's."""
        self._schemes = schemes
        self.notes: list[str] = []
        """Which files were skipped, for the log."""
        self._settings = settings
        self._disk = Disk(match_underscores=settings.source.gpload_paths)
        self._stores: Stores | None = None
        self._found: dict[str, tuple[Tree, Entry, Source]] = {}
        self._obsolete: set[str] = set()
        self._named: set[str] = set()
        self._plain_searches: list[Search] = []

    def find(self, arguments: Sequence[str]) -> list[Source]:
        """Return the sources in order of argument, then of name, each file once."""
        results = {argument: self._match(argument) for argument in dict.fromkeys(arguments)}
        searched = self._sources_of(
            {key: found for key, found in results.items() if isinstance(found, Search)}
        )
        matches = {
            key: searched[key] if isinstance(found, Search) else found for key, found in results.items()
        }
        unwanted = self._obsolete_files()
        unwanted |= self._sidecars()
        sources: dict[str, Source] = {}
        missing = []
        for argument, matched in matches.items():
            search = results[argument]
            searched_name = search.tree.name_of(search.exact) if isinstance(search, Search) else None
            for source in matched:
                if source.name in unwanted:
                    continue
                source.found_by = None if searched_name == source.name else searched_name
                known = sources.setdefault(source.identity, source)
                known.named = source.named = known.named or source.named
                if _directness(source) > _directness(known):
                    # It takes its own place in the order too.
                    del sources[source.identity]
                    sources[source.identity] = source
            if all(source.name in unwanted and source.name not in self._named for source in matched):
                missing.append(printable(without_secrets(argument)))
        if missing and not self._settings.source.ignore_missing_path:
            advice = "Check the spelling, or give --ignore-missing-path if there may be nothing to load"
            if len(missing) == 1:
                raise SourceError(f"No file to load at {missing[0]}", [*self.notes, advice])
            raise SourceError(f"No file to load at {len(missing)} sources:", [*missing, advice])
        found = list(sources.values())
        return self._without_hard_links(found) if self._settings.cron.skip_loaded else found

    def check_unchanged(self, names: Iterable[str]) -> None:
        """Raise if a source of one of these names has changed or gone since it was found."""
        by_tree: dict[Tree, dict[str, Source]] = defaultdict(dict)
        for name in names:
            if name in self._found:
                tree, file, source = self._found[name]
                by_tree[tree][file.path] = source
        for tree, sources in by_tree.items():
            tree.check_unchanged(sources)

    def identity_of(self, name: str) -> str:
        """Return the identity that a file of this name has now, or would have."""
        location = self._locate(name)
        return location[0].identity_of(location[1]) if location else name

    def stamp_of(self, name: str) -> str | None:
        """Return the stamp of a file on this machine, or None if there is none of this name."""
        return stamp_of(os.stat(name)) if name.startswith("/") and os.path.exists(name) else None

    def names_of_directory(self, directory: str) -> set[str]:
        """Return a directory's name, and the one that it has without links or other spellings."""
        if directory.startswith("/"):
            return {directory, printable(os.path.realpath(directory))}
        location = self._locate(directory)
        return {location[0].name_of(location[1]).rstrip("/") if location else directory}

    def names_in(self, directory: str) -> Collection[str] | None:
        """Return the names of a directory's files, from one listing. None if they cannot be known."""
        location = self._locate(directory)
        return location[0].names_in(location[1]) if location else None

    def is_gone(self, name: str) -> bool:
        """Tell whether a file is known to be removed, or ruled out by commit markers."""
        directory, _, last = name.rpartition("/")
        names = self.names_in(directory)
        return name in self._obsolete or (names is not None and last not in names)

    def gone_among(self, names: Iterable[str]) -> list[str]:
        """Return the names for which `is_gone` holds. A store's directories are listed concurrently."""
        unique, by_tree = dict.fromkeys(names), defaultdict(list)
        for tree, path in filter(None, map(self._locate, {name.rpartition("/")[0] for name in unique})):
            by_tree[tree].append(path)
        for tree, paths in by_tree.items():
            tree.map(tree.names_in, paths)
        return list(filter(self.is_gone, unique))

    def unfinished_writes(self) -> set[str]:
        """Return what writers have staged among the plain sources, when they were found or by now."""
        found, directories = set(), defaultdict[Tree, set[str]](set)
        for search in self._plain_searches:
            tree, paths = search.tree, [visit.directory.path.rstrip("/") for visit in search.visits]
            for path, visit in zip(paths, search.visits, strict=True):
                found |= {tree.name_of(tree.join(path, name)) for name in visit.staging}
            paths = paths or [file.path.rpartition("/")[0] for file in search.files]
            directories[tree].update(paths)
            # A writer stages a partition's files in the directory that holds all the partitions.
            for path in paths[:1]:
                while "=" in path.rpartition("/")[2]:
                    directories[tree].add(path := path.rpartition("/")[0])
        for tree, unordered in directories.items():
            paths = list(unordered)
            for path, names in zip(paths, tree.map(tree.names_in, paths), strict=True):
                found |= {tree.name_of(tree.join(path, name)) for name in staging_among(names or ())}
        return found

    def _locate(self, name: str) -> tuple[Tree, str] | None:
        if not name or name.startswith("/"):
            return self._disk, name
        return self._stores.locate_recorded(name) if self._stores else None

    def _match(self, argument: str) -> Search | list[Source]:
        check_text("The name of a source", argument, any_bytes=True)
        scheme = scheme_of(argument)
        if scheme and scheme in self._schemes:
            return self._schemes[scheme](argument, self._settings)
        if stream := inherited_stream(argument):
            return [stream]
        tree, path = self._tree_of(argument)
        visits: list[Visit] = []
        exact = path if tree.bucket else os.path.abspath(path)
        return Search(tree, exact, tree.files(path, visits), visits)

    def _tree_of(self, argument: str) -> tuple[Tree, str]:
        if scheme_of(argument) is None:
            return self._disk, argument
        # Imported late, since pyarrow.fs is slow to import and local text files do not need it.
        from ybload.storage.stores import Stores

        self._stores = self._stores or Stores(self._settings.store)
        return self._stores.locate(argument)

    def _sources_of(self, searches: Mapping[str, Search]) -> dict[str, list[Source]]:
        """Return the sources of each argument."""
        return {argument: self._plain_sources(search) for argument, search in searches.items()}

    def _plain_sources(self, search: Search) -> list[Source]:
        self._plain_searches.append(search)
        sources = []
        for file in search.files:
            source = self._note_found(search.tree, file, search.tree.source(file))
            source.named = source.path == search.exact
            if file.path == search.exact:
                self._named.add(source.name)
            sources.append(source)
        return sources

    def _note_found(self, tree: Tree, file: Entry, source: Source) -> Source:
        source.identity = printable(file.identity)
        if self._settings.source.gpload_paths:
            source.partitions = ()
        self._found.setdefault(source.name, (tree, file, source))
        return source

    def _without_hard_links(self, sources: Sequence[Source]) -> list[Source]:
        """Keep one name of each file: that with the most digits, since `latest.csv` will move on."""
        links = defaultdict(list)
        for source in sources:
            if source.inode and linked_inode(source.stamp):
                links[source.inode, frozenset(source.partitions)].append(source)
        others = set()
        for names in links.values():
            kept = max(names, key=lambda source: sum(map(str.isdigit, source.name)))
            others |= {source.name for source in names if source is not kept}
        if others:
            self.notes.append(
                f"Passing over {len(others)} hard link(s) to other sources, such as {min(others)}"
            )
        return [source for source in sources if source.name not in others]

    def _obsolete_files(self) -> set[str]:
        """Return the names that commit markers rule out."""
        if self._settings.source.plain_files:
            return set()
        by_tree: dict[Tree, list[Entry]] = defaultdict(list)
        for tree, file, source in self._found.values():
            # A load's own .bad file may lie anywhere, and a table's metadata overrules any marker.
            if source.rereadable and not (source.name.endswith(".bad") or source.lake_table):
                by_tree[tree].append(file)
        for tree, files in by_tree.items():
            self._obsolete |= {tree.name_of(file.path) for file in obsolete_files(tree, files)}
        if named := self._obsolete & self._named:
            raise SourceError(
                f"By Databricks' commit markers, {min(named)} was never committed or has been replaced",
                ["Name its directory, or quote the glob, to load only the live parts."],
            )
        if self._obsolete:
            self.notes.append(
                f"Passing over {len(self._obsolete)} part(s) that Databricks never committed or has "
                f"replaced, such as {min(self._obsolete)}"
            )
        return set(self._obsolete)

    def _sidecars(self) -> set[str]:
        """Return the names of the files that only describe an export. One that is named alone is wanted."""
        counts = Counter(name.rpartition("/")[0] for name in self._found)
        sidecars = set()
        for name, (_, _, source) in self._found.items():
            alone = name in self._named and counts[name.rpartition("/")[0]] == 1
            if not alone and (kind := sidecar_kind(source)):
                self.notes.append(f"Passing over {name}, which is {kind}")
                sidecars.add(name)
        return sidecars


def searched_directory(source: Source) -> str:
    """Return the directory below which a source's argument looked for files."""
    if source.found_by and source.name.startswith(top := source.found_by.rstrip("/") + "/"):
        return top[:-1]
    return (globs.split(source.found_by)[0] if source.found_by else source.name).rpartition("/")[0]


def _directness(source: Source) -> tuple[int, bool]:
    """Rank the routes to one file: that which passes the most partitions is best, and then the real path."""
    return len(source.partitions), source.name == source.identity
