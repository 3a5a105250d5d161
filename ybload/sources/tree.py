"""Finding the files that a name, directory or glob stands for, alike on disk and in a store."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ybload.errors import SourceError
from ybload.sources import globs
from ybload.sources.globs import Pattern
from ybload.sources.source import Source

_ALL_BELOW: Pattern = ("**", "*")


class Entry(NamedTuple):
    path: str
    identity: str
    """The same for every route to one file or directory."""
    is_directory: bool
    is_link: bool = False
    is_special: bool = False
    """A pipe, socket or device."""
    is_broken: bool = False
    """A link that leads nowhere. Asking for its source fails."""


class Tree(ABC):
    match_underscores = False
    """Wildcards match names that start with `_`, as the shell's do."""

    @abstractmethod
    def entry(self, path: str) -> Entry | None:
        """What is at exactly this path."""

    @abstractmethod
    def entries(self, directory: Entry, *, deep: bool) -> Iterable[Entry]:
        """What is directly inside. `deep` tells that its subdirectories will be asked for too."""

    @abstractmethod
    def source(self, file: Entry) -> Source: ...

    def find(self, path: str) -> dict[str, Source]:
        """The sources by identity, in order of name. A path that exists is never taken for a glob."""
        start = self.entry(path)
        patterns: frozenset[Pattern] = frozenset([()])
        if start is None and globs.is_glob(path):
            directory, patterns = globs.split(path)
            start = self.entry(directory)
        files = sorted(self._walk(start, patterns)) if start else []
        return {file.identity: self.source(file) for file in files}

    def _walk(self, start: Entry, patterns: frozenset[Pattern]) -> Iterator[Entry]:
        """Carry down the set of patterns that are still to be matched, so that nothing is tried twice.

        Routes through fewer links go first: a file keeps its own name, and with it its partitions.
        """
        pending = [(0, start, patterns)]
        seen: set[object] = set()
        while pending:
            links, entry, patterns = heapq.heappop(pending)
            visit = (entry.identity, patterns) if entry.is_directory else entry.identity
            if visit in seen:
                continue
            if entry.is_directory:
                seen.add(visit)
                for child, rest in self._descend(entry, _reachable(patterns)):
                    heapq.heappush(pending, (links + child.is_link, child, rest))
            elif () in patterns or entry.is_broken:
                seen.add(visit)
                yield entry

    def _descend(
        self, directory: Entry, patterns: set[Pattern]
    ) -> Iterator[tuple[Entry, frozenset[Pattern]]]:
        wild = [pattern for pattern in patterns if globs.is_wild(pattern[0])]
        named: dict[str, set[Pattern]] = {}
        for pattern in patterns.difference(wild):
            named.setdefault(pattern[0], set()).add(pattern[1:])
        if wild:
            for child in self.entries(directory, deep=_ALL_BELOW in wild or _is_deep(wild)):
                name = child.path.rpartition("/")[2]
                rest = {*named.pop(name, ()), *_after(wild, name, child, self.match_underscores)}
                if rest:
                    yield child, frozenset(rest)
        for name, rest in named.items():
            if found := self.entry(f"{directory.path.rstrip('/')}/{name}"):
                yield found, frozenset(rest)


def changed(name: str, how: str = "changed") -> SourceError:
    return SourceError(f"{name} {how} during the load", ["Load it when nothing is writing to it"])


def _is_deep(wild: list[Pattern]) -> bool:
    return any(pattern[0] in ("*", "**") and len(pattern) > 1 for pattern in wild)


def _reachable(patterns: Iterable[Pattern]) -> set[Pattern]:
    """What a directory's entries may match: all if it matched itself, and `**` may stand for nothing."""
    found = set()
    for pattern in patterns:
        while pattern[:1] == ("**",) and pattern not in (("**",), ("**", "")):
            found.add(pattern)
            pattern = pattern[1:]
        found.update([_ALL_BELOW, ("*",)] if pattern in ((), ("",), ("**",), ("**", "")) else [pattern])
    return found


def _after(wild: list[Pattern], name: str, entry: Entry, match_underscores: bool) -> Iterator[Pattern]:
    """What is left of each pattern that the entry begins to match."""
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
