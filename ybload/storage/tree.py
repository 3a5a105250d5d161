"""Finding the files that a name, directory or glob stands for, alike on disk and in a store."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ybload.errors import SourceError
from ybload.storage import globs
from ybload.storage.globs import Pattern
from ybload.storage.source import Source
from ybload.storage.staging import staging_among
from ybload.storage.uris import Bucket

A = TypeVar("A")
R = TypeVar("R")

_ALL_BELOW: Pattern = ("**", "*")


class Entry(NamedTuple):
    """A file or directory in a tree."""

    path: str
    identity: str
    """The same for every route to one file or directory, unless the routes give it other partitions."""
    is_directory: bool
    is_link: bool = False
    is_special: bool = False
    """A pipe, socket or device."""
    is_broken: bool = False
    """A link that leads nowhere. Asking for its source fails."""


class Visit(NamedTuple):
    """A directory that a search went into, and the patterns that it matched with what lies there."""

    directory: Entry
    patterns: set[Pattern]
    staging: list[str]
    """The names in it of writes that were unfinished at the time, if it was listed."""

    @property
    def takes_all(self) -> bool:
        return _ALL_BELOW in self.patterns


class Tree(ABC):
    """A hierarchy of directories and files: the local disk, or a bucket."""

    match_underscores = False
    """Wildcards match names that start with `_`, as the shell's do."""
    bucket: Bucket | None = None
    """None for the disk."""

    @abstractmethod
    def entry(self, path: str) -> Entry | None:
        """Return the entry at exactly this path."""

    @abstractmethod
    def entries(self, directory: Entry, *, deep: bool) -> Iterable[Entry]:
        """List a directory. `deep` tells that its subdirectories will be asked for too."""

    @abstractmethod
    def source(self, file: Entry) -> Source: ...

    @abstractmethod
    def name_of(self, path: str) -> str:
        """Return a path as messages and history show it."""

    @abstractmethod
    def identity_of(self, path: str) -> str:
        """Return the identity that a file at this path has, or would have."""

    @abstractmethod
    def has_directory(self, parent: str, name: str) -> bool | None:
        """Tell whether the directory is there, without listing its parent. None if we may not know."""

    @abstractmethod
    def names_in(self, directory: str) -> Collection[str] | None:
        """Return the names of a directory's files, and perhaps of more. None if we may not list it."""

    def join(self, directory: str, name: str) -> str:
        return f"{directory}/{name}"

    def real_path(self, entry: Entry) -> str:
        """Return where the entry lies once links are followed."""
        return entry.path

    def map(self, call: Callable[[A], R], items: Sequence[A]) -> list[R]:
        """Apply `call` to the items, concurrently where a call costs a round trip."""
        return [call(item) for item in items]

    def check_unchanged(self, sources: Mapping[str, Source]) -> None:
        """Raise if one of these sources, by their paths, has changed or gone since it was found."""
        self.map(lambda source: source.check_unchanged(), list(sources.values()))

    def files(self, path: str, visits: list[Visit] | None = None) -> list[Entry]:
        """Return the files in order of name, each once. A path that exists is never taken for a glob.

        The directories that were searched are added to `visits`.
        """
        start = self.entry(path)
        patterns: frozenset[Pattern] = frozenset([()])
        if start is None and globs.is_glob(path):
            directory, patterns = globs.split(path)
            start = self.entry(directory)
        return sorted(self._walk(start, patterns, [] if visits is None else visits)) if start else []

    def would_find(self, visit: Visit, path: str) -> bool:
        """Tell whether the search would have found a file at this path below the directory."""
        names, patterns = path.split("/"), visit.patterns
        for depth, name in enumerate(names, 1):
            entry = Entry(name, name, is_directory=depth < len(names))
            rest = set(_remainders(list(patterns), name, entry, self.match_underscores))
            patterns = _reachable(rest)
        return () in rest

    def _walk(self, start: Entry, patterns: frozenset[Pattern], visits: list[Visit]) -> Iterator[Entry]:
        """Carry down the set of patterns that are still to be matched, so that nothing is tried twice.

        Routes through fewer links go first: a file keeps its own name, and with it its partitions.
        """
        pending: list[tuple[int, Entry, frozenset[Pattern], tuple[object, ...]]] = [(0, start, patterns, ())]
        seen: set[object] = set()
        while pending:
            links, entry, patterns, above = heapq.heappop(pending)
            visit = (entry.identity, patterns) if entry.is_directory else entry.identity
            if visit in seen:
                continue
            if entry.is_directory:
                reachable = _reachable(patterns)
                # A link back up would give the same files again, under one more partition.
                if (place := (self.real_path(entry), reachable)) in above:
                    continue
                seen.add(visit)
                visits.append(Visit(entry, reachable, []))
                above = (*above, place)
                for child, rest in self._descend(visits[-1]):
                    heapq.heappush(pending, (links + child.is_link, child, rest, above))
            elif () in patterns or entry.is_broken:
                seen.add(visit)
                yield entry

    def _descend(self, visit: Visit) -> Iterator[tuple[Entry, frozenset[Pattern]]]:
        directory, patterns, staging = visit
        wild = [pattern for pattern in patterns if globs.is_wild(pattern[0])]
        named: dict[str, set[Pattern]] = {}
        for pattern in patterns.difference(wild):
            named.setdefault(pattern[0], set()).add(pattern[1:])
        if wild:
            children = list(self.entries(directory, deep=_ALL_BELOW in wild or _is_deep(wild)))
            names = [child.path.rpartition("/")[2] for child in children]
            staging += staging_among(set(names))
            for name, child in zip(names, children, strict=True):
                rest = {*named.pop(name, ()), *_remainders(wild, name, child, self.match_underscores)}
                if rest:
                    yield child, frozenset(rest)
        for name, rest in named.items():
            if found := self.entry(f"{directory.path.rstrip('/')}/{name}"):
                yield found, frozenset(rest)


class SourceChanged(SourceError):
    """A source was rewritten or removed after the load had found it."""

    retryable = True


def changed(name: str, how: str = "changed") -> SourceError:
    return SourceChanged(f"{name} {how} during the load", ["Load it when nothing is writing to it"])


def _is_deep(wild: list[Pattern]) -> bool:
    return any(pattern[0] in ("*", "**") and len(pattern) > 1 for pattern in wild)


def _reachable(patterns: Iterable[Pattern]) -> set[Pattern]:
    """Return the patterns for a directory's entries: any if it matched itself. `**` may match nothing."""
    found = set()
    for pattern in patterns:
        while pattern[:1] == ("**",) and pattern not in (("**",), ("**", "")):
            found.add(pattern)
            pattern = pattern[1:]
        found.update([_ALL_BELOW, ("*",)] if pattern in ((), ("",), ("**",), ("**", "")) else [pattern])
    return found


def _remainders(wild: list[Pattern], name: str, entry: Entry, match_underscores: bool) -> Iterator[Pattern]:
    """Yield the rest of each pattern whose first part the entry matches."""
    for pattern in wild:
        # Whole directories such as `_temporary` are never taken.
        underscores = match_underscores and not (entry.is_directory and len(pattern) == 1)
        if pattern[0] == "**":
            if (entry.is_directory or entry.is_broken) and globs.matches("*", name, True):
                yield pattern
        elif entry.is_special and pattern == ("*",) and _ALL_BELOW in wild:
            # A pipe that merely lies in a directory may have no writer, and would hang the load.
            continue
        elif globs.matches(pattern[0], name, entry.is_directory, underscores=underscores):
            yield pattern[1:]
