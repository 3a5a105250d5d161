"""Noticing that a lake's files were replaced by others, whose rows --skip-loaded would load a second time.

A rewrite or compaction removes a partition's files and writes the same rows under new names. In a drop
folder, files that go were archived and files that come are new, so only directories of a lake are checked.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from urllib.parse import unquote

from ybload.errors import SourceError
from ybload.history.compare import SourceChanges
from ybload.history.files import LoadedFile
from ybload.storage.find import Finder

FILES_SHOWN = 5

_INNERMOST_PARTITION = re.compile(r".*/[^/=]+=[^/]*", re.S)

_Key = str | int
_Coordinates = Mapping[_Key, str]
"""What a directory says of its rows: a value for each partition key, and the other names by their depth."""


def refuse_rewrites(loaded: Sequence[LoadedFile], changes: SourceChanges, finder: Finder) -> None:
    """Raise if a new file has come to a lake, and may hold the rows of a loaded one that is gone.

    It may, unless their directories differ in a name or in the value of a key. It also may if it lies in a
    directory of a finished output that has none of its loaded files left.
    """
    if not (changes.absent and changes.new):
        return
    names_of = cache(finder.names_of_directory)
    absent = {file.entry for file in changes.absent}
    new = {name: source.name for source in changes.new for name in names_of(_parent(source.name))}

    def is_output(directory: str) -> bool:
        return any("_SUCCESS" in (finder.names_in(above) or ()) for above in _upwards(directory))

    def is_lake(directory: str) -> bool:
        return bool(_INNERMOST_PARTITION.match(directory)) or is_output(directory)

    overlapping = _overlapping(new)
    above_new = {above: source for directory, source in new.items() for above in _upwards(directory)}
    files_below: dict[str, list[LoadedFile]] = defaultdict(list)
    for directory, files in _by_directory(loaded).items():
        for above in {above for name in names_of(directory) for above in _upwards(name)} & above_new.keys():
            files_below[above] += files

    @cache
    def is_overwritten(directory: str) -> bool:
        files = files_below[directory]
        return (
            all(file.entry in absent for file in files)
            and is_output(directory)
            and all(finder.is_gone(file.name) for file in files)
        )

    def replacements(directory: str) -> Iterator[str]:
        """Yield the names of the new files that may hold the rows of a directory's files."""
        for name in names_of(directory):
            yield from (new[other] for other in overlapping(name) if is_lake(name) and is_lake(other))
            yield from (above_new[up] for up in _upwards(name) if up in above_new and is_overwritten(up))

    # Replacing a table's partition from a directory settles the files that the directory held before.
    replaced = {
        _partition(name): file.replaced_at
        for file in sorted(loaded, key=lambda file: file.replaced_at)
        if file.replaced_at
        for name in names_of(_parent(file.name))
    }
    gone: dict[str, str] = {}
    for directory, files in _by_directory(changes.absent).items():
        settled = max(replaced.get(_partition(name), 0) for name in names_of(directory))
        files = [file for file in files if not file.is_empty and file.entry >= settled]
        if files and (found := next(replacements(directory), None)):
            gone |= {file.name: found for file in files if finder.is_gone(file.name)}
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


def _overlapping(directories: Iterable[str]) -> Callable[[str], Iterator[str]]:
    """Return a look-up of those directories that agree with another one in all the keys that both have."""
    by_keys: dict[frozenset[_Key], list[str]] = defaultdict(list)
    coordinates = cache(_coordinates)
    for directory in directories:
        by_keys[frozenset(coordinates(directory))].append(directory)

    def values(directory: str, keys: frozenset[_Key]) -> frozenset[tuple[_Key, str]]:
        return frozenset((key, coordinates(directory)[key]) for key in keys)

    @cache
    def index(keys: frozenset[_Key], shared: frozenset[_Key]) -> dict[object, list[str]]:
        found = defaultdict[object, list[str]](list)
        for directory in by_keys[keys]:
            found[values(directory, shared)].append(directory)
        return found

    def look_up(directory: str) -> Iterator[str]:
        for keys in by_keys:
            shared = keys.intersection(coordinates(directory))
            yield from index(keys, shared).get(values(directory, shared), ())

    return look_up


def _coordinates(directory: str) -> _Coordinates:
    pairs = [name.partition("=") for name in _partition(directory).split("/")]
    found: dict[_Key, str] = dict(enumerate(_unspelled(name) for name, equals, _ in pairs if not equals))
    return found | {key.casefold(): _unspelled(value) for key, equals, value in pairs if equals}


def _unspelled(value: str) -> str:
    """Return one text for the ways to write a value, such as 1, 01 and 1.0, or a date with or without -."""
    value = re.sub(r"\b(\d{4})(\d\d)(\d\d)\b", r"\1-\2-\3", unquote(value).casefold())
    value = re.sub(r"(?<=\d)(\.0+|[ t]00:00:00(\.0+)?)$", "", value)
    return re.sub(r"(?<![\d.])0+(?=\d)", "", value)


def _partition(directory: str) -> str:
    """Return the innermost `key=value` directory at or above this one, or else itself."""
    found = _INNERMOST_PARTITION.match(directory)
    return found[0] if found else directory


def _by_directory(files: Iterable[LoadedFile]) -> dict[str, list[LoadedFile]]:
    found = defaultdict(list)
    for file in files:
        found[_parent(file.name)].append(file)
    return found


def _parent(name: str) -> str:
    return name.rpartition("/")[0]


def _upwards(directory: str) -> Iterator[str]:
    while directory:
        yield directory
        directory = _parent(directory)
