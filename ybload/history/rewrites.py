"""Noticing that a lake's files were replaced by others, whose rows --skip-loaded would load a second time.

A rewrite or compaction removes files and writes the same rows under new names, in any partition and in either
order. In a drop folder, files that go were archived and files that come are new, so only lakes are checked.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

from ybload.errors import SourceError
from ybload.history.compare import SourceChanges
from ybload.history.files import LoadedFile
from ybload.storage.find import Finder, searched_directory
from ybload.storage.lakes import ancestors
from ybload.storage.links import real_path
from ybload.storage.source import Source

FILES_SHOWN = 5

_PARTITION = re.compile(r"/[^/=]+=[^/]*")
_INNERMOST_PARTITION = re.compile(f".*{_PARTITION.pattern}", re.S)


def refuse_rewrites(
    loaded: Sequence[LoadedFile], sources: Sequence[Source], changes: SourceChanges, finder: Finder
) -> None:
    """Raise if a loaded file is gone from a lake that has other files, which may hold its rows."""
    if not changes.absent:
        return
    tables = {source.lake_table for source in sources} - {None}
    absent = [file for file in changes.absent if file.has_own_rows and file.lake_table not in tables]
    if not (gone := _gone_from_lakes(absent, loaded, sources, finder)):
        return
    if changes.new:
        risk = f"new ones such as {changes.new[0].name} have come. After a rewrite or a compaction, those "
        risk += "would load the same rows twice"
    else:
        risk = "its other files are loaded too. If those came from a rewrite or a compaction, the table "
        risk += "already has the same rows twice"
    raise SourceError(
        f"{len(gone)} loaded file(s) are gone from a lake, and {risk}:",
        [
            *(f"{name} is gone" for name in gone[:FILES_SHOWN]),
            "If the sources hold all the rows that the table should have, give --sync in place of "
            "--skip-loaded, now and from now on.",
            "If the files were only archived or have expired, and no other file has their rows, give "
            "--allow-removed-files, now and from now on.",
        ],
    )


def _gone_from_lakes(
    absent: Sequence[LoadedFile], loaded: Sequence[LoadedFile], sources: Sequence[Source], finder: Finder
) -> list[str]:
    """Return the names of the files that are gone from the sources' lakes, or from a searched partition."""
    if not absent:
        return []
    names_of = cache(finder.names_of_directory)
    lakes, searched = set[str](), set[str]()
    places = {(source.found_by, frozenset(map(_parent, _paths(source)))): source for source in sources}
    for (_, directories), source in places.items():
        own = names_of(searched_directory(source))
        searched |= own
        if tops := {top for directory in directories for top in _tops(directory, finder)}:
            lakes |= tops | own

    # Replacing a table's partition from a directory settles the files that the directory held before.
    replaced = defaultdict[str, int](int)
    for file in loaded:
        for name in map(_partition, names_of(_parent(file.name)) if file.replaced_at else ()):
            replaced[name] = max(replaced[name], file.replaced_at)

    @cache
    def counts_from(directory: str) -> int | None:
        """Return the first entry that counts in a directory, or None if it is in none of the lakes."""
        names = names_of(directory)
        above = {each for name in names for each in ancestors(name)}
        if above & lakes or (above & searched and any(map(_PARTITION.search, names))):
            return max(replaced[_partition(name)] for name in names)
        return None

    return finder.gone_among(
        file.name
        for file in absent
        if (first := counts_from(_parent(file.name))) is not None and file.entry >= first
    )


def _tops(directory: str, finder: Finder) -> Iterator[str]:
    """Yield the top directories of the lakes around one: above the partitions, and those with `_SUCCESS`."""
    if partition := _PARTITION.search(directory):
        yield directory[: partition.start()]
        directory = directory[: partition.start()]
    yield from (above for above in ancestors(directory) if "_SUCCESS" in (finder.names_in(above) or ()))


def _paths(source: Source) -> tuple[str, ...]:
    return (source.name, real_path(source.identity)) if source.name.startswith("/") else (source.name,)


def _partition(directory: str) -> str:
    """Return the innermost `key=value` directory at or above this one, or else itself."""
    found = _INNERMOST_PARTITION.match(directory)
    return found[0] if found else directory


def _parent(name: str) -> str:
    return name.rpartition("/")[0]
