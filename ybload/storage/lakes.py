"""Which lake table a file lies in. Such a table keeps files of deleted rows beside those of live ones."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ybload.errors import SourceError
from ybload.storage.tree import Entry, Tree


class LakeTable(NamedTuple):
    format: str
    """As messages spell it: Delta Lake, Iceberg, Paimon or Hudi."""
    root: str
    """The table's directory, as a path in the tree."""


class _Mark(NamedTuple):
    """What a table's root holds."""

    format: str
    directory: str
    file: str | None = None
    """A pattern for a file in that directory, where the directory's name is too common to prove anything."""
    sibling: str | None = None
    """Another directory that must be there."""


# A Delta or Paimon table may publish Iceberg metadata as well, so Iceberg comes last.
_MARKS = (
    _Mark("Delta Lake", "_delta_log"),
    _Mark("Hudi", ".hoodie"),
    _Mark("Paimon", "schema", r"schema-\d+", "snapshot"),
    _Mark("Iceberg", "metadata", r".+\.metadata\.json(\.gz)?"),
)


class TableFinder:
    """Looks at each directory once, and never lists one above the files. What it may not see is no mark."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._formats: dict[str, str | None] = {}

    def tables_of(self, files: Sequence[Entry]) -> dict[Entry, LakeTable]:
        """Return the innermost table around each file that has one. A link counts at both of its ends."""
        places = {
            file: [path.rpartition("/")[0] for path in (file.path, self._tree.real_path(file))]
            for file in files
        }
        directories = {directory for pair in places.values() for directory in pair}
        self._look_at({root for directory in directories for root in _upwards(directory)})
        tables = {directory: table for directory in directories if (table := self._table_around(directory))}
        return {
            file: tables[directory]
            for file, pair in places.items()
            for directory in pair
            if directory in tables
        }

    def _table_around(self, directory: str) -> LakeTable | None:
        for root in _upwards(directory):
            if format := self._formats[root]:
                return LakeTable(format, root)
        return None

    def _look_at(self, roots: Iterable[str]) -> None:
        tree, unseen = self._tree, [root for root in roots if root not in self._formats]
        places = [(root, mark) for root in unseen for mark in _MARKS]
        found = tree.map(lambda place: self._has_mark(*place), places)
        self._formats |= dict.fromkeys(unseen)
        for (root, mark), is_marked in zip(places, found, strict=True):
            if is_marked and not self._formats[root]:
                self._formats[root] = mark.format

    def _has_mark(self, root: str, mark: _Mark) -> bool:
        tree = self._tree
        if not tree.has_directory(root, mark.directory):
            return False
        if mark.sibling and not tree.has_directory(root, mark.sibling):
            return False
        if not mark.file:
            return True
        names = tree.names_in(tree.join(root, mark.directory)) or ()
        return any(re.fullmatch(mark.file, name) for name in names)


def refuse_tables(tree: Tree, tables: Iterable[LakeTable]) -> None:
    for table in tables:
        raise SourceError(
            f"{tree.name_of(table.root)} is a table in the {table.format} format, which ybload cannot read",
            [
                "Its files may hold deleted rows, older versions of rows, and writes that never committed.",
                "Export its live rows with a tool that reads the format, and load that export.",
                "--plain-files loads the files as they lie, with all of those rows.",
            ],
        )


def _upwards(directory: str) -> Iterator[str]:
    """The directory and each above it. The top one is the empty path."""
    yield directory
    while directory:
        directory = directory.rpartition("/")[0]
        yield directory
