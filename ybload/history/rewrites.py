"""Noticing that a lake's files were replaced by others, whose rows --skip-loaded would load a second time.

A rewrite or compaction removes a partition's files and writes the same rows under new names. In a drop
folder, files that go were archived and files that come are new, so only directories of a lake are checked.
"""

import re
from collections.abc import Iterator
from functools import cache

from ybload.errors import SourceError
from ybload.history.compare import Comparison
from ybload.storage.find import Finder

FILES_SHOWN = 5

_INNERMOST_PARTITION = re.compile(r".*/[^/=]+=[^/]*", re.S)


def refuse_rewrites(comparison: Comparison, finder: Finder) -> None:
    """Raise if a new file has come where a loaded one is gone: in its partition, or one above or below."""

    @cache
    def scopes(directory: str) -> set[str]:
        """Return the partition or finished output that a directory belongs to, by each of its names."""
        names = finder.names_of_directory(directory)
        if partitions := {found[0] for name in names if (found := _INNERMOST_PARTITION.match(name))}:
            return partitions
        return names if "_SUCCESS" in (finder.names_in(directory) or ()) else set()

    if not comparison.absent:
        return
    new = {scope: source for source in comparison.new for scope in scopes(_parent(source.name))}
    if not new:
        return
    above_new = {parent: source for scope, source in new.items() for parent in _upwards(scope)}

    @cache
    def replacement(directory: str) -> str | None:
        """Return the name of a new file that may hold the rows of the directory's files."""
        names = finder.names_of_directory(directory)
        # This spares unrelated directories a listing.
        if not any(name in above_new or new.keys() & _upwards(name) for name in names):
            return None
        for scope in scopes(directory):
            around = (new[parent] for parent in _upwards(scope) if parent in new)
            if source := above_new.get(scope) or next(around, None):
                return source.name
        return None

    gone = {
        file.name: found
        for file in comparison.absent
        if not file.is_empty and (found := replacement(_parent(file.name))) and finder.is_gone(file.name)
    }
    if gone:
        raise SourceError(
            f"{len(gone)} loaded file(s) are gone and new ones have come in their place, as after a rewrite "
            "or a compaction, so --skip-loaded could load the same rows twice:",
            [
                *(f"{name} is gone, and {new} is new" for name, new in list(gone.items())[:FILES_SHOWN]),
                "If the sources hold all the rows that the table should have, replace it: run the command "
                "once with --history --truncate-before-insert in place of --skip-loaded.",
                "If the files were only archived and the new ones hold new rows, give --allow-removed-files.",
            ],
        )


def _parent(name: str) -> str:
    return name.rpartition("/")[0]


def _upwards(directory: str) -> Iterator[str]:
    while directory:
        yield directory
        directory = _parent(directory)
