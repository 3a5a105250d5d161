"""Which lake table a file lies in. Such a table keeps files of deleted rows beside those of live ones."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ybload.storage.tree import Entry, Tree


class TableRoot(NamedTuple):
    format: str
    """Delta Lake, Iceberg, Paimon or Hudi."""
    path: str
    """The table's directory, as a path in the tree."""


class Denial(NamedTuple):
    """A directory that would mark a table, and that we may not list."""

    format: str
    directory: str
    is_seen: bool
    """True if it is known to exist."""


class _Marker(NamedTuple):
    """The directory by which the root of a table is recognized."""

    format: str
    directory: str
    file: str | None = None
    """A pattern for a file in that directory, where the directory's name is too common to prove anything."""


ICEBERG_METADATA = r".+\.metadata\.json(\.gz)?"

# A Delta or Paimon table may publish Iceberg metadata as well, so Iceberg comes last.
_MARKERS = (
    _Marker("Delta Lake", "_delta_log"),
    _Marker("Hudi", ".hoodie"),
    _Marker("Paimon", "schema", r"schema-\d+"),
    _Marker("Iceberg", "metadata", ICEBERG_METADATA),
)


class TableFinder:
    """Finds the tables around files. It checks each directory once, and never lists one above the files."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._formats: dict[str, str | None] = {}
        self.denials: dict[str, list[Denial]] = {}
        """By the directory that may be a table's."""

    def tables_of(self, entries: Sequence[Entry]) -> dict[Entry, TableRoot]:
        """Return the innermost table at or around each entry that has one. A link counts at both its ends."""
        parents = {
            entry: [
                path.rstrip("/") if entry.is_directory else path.rpartition("/")[0]
                for path in (entry.path, self._tree.real_path(entry))
            ]
            for entry in entries
        }
        directories = {directory for pair in parents.values() for directory in pair}
        self._detect_formats({root for directory in directories for root in ancestors(directory)})
        tables = {directory: table for directory in directories if (table := self._table_around(directory))}
        return {
            entry: tables[directory]
            for entry, pair in parents.items()
            for directory in pair
            if directory in tables
        }

    def _table_around(self, directory: str) -> TableRoot | None:
        for root in ancestors(directory):
            if format := self._formats[root]:
                return TableRoot(format, root)
        return None

    def _detect_formats(self, roots: Iterable[str]) -> None:
        checks = [(root, marker) for root in roots if root not in self._formats for marker in _MARKERS]
        found = self._tree.map(lambda check: self._has_marker(*check), checks)
        for (root, marker), answer in zip(checks, found, strict=True):
            if isinstance(answer, Denial):
                self.denials.setdefault(root, []).append(answer)
            if not self._formats.get(root):
                self._formats[root] = marker.format if answer is True else None

    def _has_marker(self, root: str, marker: _Marker) -> bool | Denial:
        tree = self._tree
        if (is_there := tree.has_directory(root, marker.directory)) is None:
            return Denial(marker.format, marker.directory, is_seen=False)
        if not (is_there and marker.file):
            return is_there
        if (names := tree.names_in(tree.join(root, marker.directory))) is None:
            return Denial(marker.format, marker.directory, is_seen=True)
        return any(re.fullmatch(marker.file, name) for name in names)


def ancestors(directory: str) -> Iterator[str]:
    """Yield the directory and its ancestors. The top one is the empty path."""
    yield directory
    while directory:
        directory = directory.rpartition("/")[0]
        yield directory
