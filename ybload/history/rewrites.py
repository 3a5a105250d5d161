"""Noticing that a lake's files were replaced by others, whose rows --skip-loaded would load a second time.

A rewrite or compaction removes a partition's files and writes the same rows under new names. In a drop
folder, files that go were archived and files that come are new, so only directories of a lake are checked.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache

from ybload.errors import SourceError
from ybload.history.compare import Comparison
from ybload.history.files import LoadedFile
from ybload.storage.find import Finder

FILES_SHOWN = 5

_INNERMOST_PARTITION = re.compile(r".*/[^/=]+=[^/]*", re.S)
_PARTITION = re.compile(r"/[^/=]+=")


def refuse_rewrites(loaded: Sequence[LoadedFile], comparison: Comparison, finder: Finder) -> None:
    """Raise if a new file has come where a loaded one is gone: in its partition, or one above or below.

    All the partitions of an output count as one place if none of its loaded files is left, and it is marked
    as finished or now has another partition key.
    """

    names_of = cache(finder.names_of_directory)

    @cache
    def scopes(directory: str) -> set[str]:
        """Return the partition or finished output that a directory belongs to, by each of its names."""
        names = names_of(directory)
        if partitions := {found[0] for name in names if (found := _INNERMOST_PARTITION.match(name))}:
            return partitions
        return names if "_SUCCESS" in (finder.names_in(directory) or ()) else set()

    if not comparison.absent:
        return
    new = {scope: source for source in comparison.new for scope in scopes(_parent(source.name))}
    if not new:
        return
    above_new = {parent: source for scope, source in new.items() for parent in _upwards(scope)}

    absent = {file.entry for file in comparison.absent}
    outputs = {scope[: found.start()]: new[scope] for scope in new for found in _PARTITION.finditer(scope)}

    def is_within(name: str, top: str) -> bool:
        return any(f"{directory}/".startswith(f"{top}/") for directory in names_of(_parent(name)))

    @cache
    def is_overwritten(output: str) -> bool:
        files = [file for file in reversed(loaded) if is_within(file.name, output)]
        if not all(file.entry in absent and finder.is_gone(file.name) for file in files):
            return False
        keys = {_top_key(name, output) for file in files for name in names_of(_parent(file.name))} - {None}
        rekeyed = bool(keys) and not any(_top_key(scope, output) in keys for scope in new)
        return rekeyed or "_SUCCESS" in (finder.names_in(output) or ())

    # Replacing a table's partition from a directory settles the files that the directory held before.
    replaced = {
        scope: file.replaced_at
        for file in sorted(loaded, key=lambda file: file.replaced_at)
        if file.replaced_at
        for scope in scopes(_parent(file.name))
    }

    def is_settled(file: LoadedFile) -> bool:
        return any(replaced.get(scope, 0) > file.entry for scope in scopes(_parent(file.name)))

    @cache
    def replacement(directory: str) -> str | None:
        """Return the name of a new file that may hold the rows of the directory's files."""
        names = names_of(directory)
        for output in (parent for name in names for parent in _upwards(name) if parent in outputs):
            if is_overwritten(output):
                return outputs[output].name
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
        if not file.is_empty
        and (found := replacement(_parent(file.name)))
        and finder.is_gone(file.name)
        and not is_settled(file)
    }
    if gone:
        raise SourceError(
            f"{len(gone)} loaded file(s) are gone and new ones have come in their place, as after a rewrite "
            "or a compaction, so --skip-loaded could load the same rows twice:",
            [
                *(f"{name} is gone, and {new} is new" for name, new in list(gone.items())[:FILES_SHOWN]),
                "If the sources hold all the rows that the table should have, give --sync in place of "
                "--skip-loaded, now and from now on.",
                "If the files were only archived and the new ones hold new rows, give --allow-removed-files.",
            ],
        )


def _top_key(directory: str, output: str) -> str | None:
    """The partition key that comes right below `output` on the way to a directory, if one does."""
    found = _PARTITION.match(directory, len(output)) if directory.startswith(output) else None
    return found[0] if found else None


def _parent(name: str) -> str:
    return name.rpartition("/")[0]


def _upwards(directory: str) -> Iterator[str]:
    while directory:
        yield directory
        directory = _parent(directory)
