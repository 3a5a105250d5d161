"""What a sync's source arguments name: `key=value` directories, and the files that they reach."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ybload.redact import without_secrets
from ybload.storage import globs
from ybload.storage.partitions import Partitions, partitions_of
from ybload.storage.source import Source
from ybload.storage.uris import scheme_of


class Named(NamedTuple):
    """The `key=value` directories in one source argument. Each choice in braces counts as an argument."""

    partitions: Partitions
    is_glob: bool

    def matches(self, values: Mapping[str, str | None], wanted: Mapping[str, str | None]) -> bool:
        """Tell whether `values` match each key in `wanted`, whose values or patterns are this argument's."""
        return all(key in values and self._matches(wanted[key], values[key]) for key in wanted)

    def _matches(self, pattern: str | None, value: str | None) -> bool:
        return pattern == value or bool(
            self.is_glob and pattern and value and globs.matches(pattern, value, True)
        )


def named_partitions(arguments: Sequence[str], sources: Sequence[Source]) -> list[Named]:
    """Return the partitions that each argument names. A key whose pattern is just `*` is left out."""
    file_names = {source.name.rpartition("/")[2] for source in sources}
    found = []
    for path, is_glob in _paths(arguments):
        pairs = _directories(path, file_names)
        found.append(Named(tuple(pair for pair in pairs if not (is_glob and pair[1] == "*")), is_glob))
    return list(dict.fromkeys(found))


def keyless_glob(arguments: Sequence[str], sources: Sequence[Source]) -> tuple[str, str] | None:
    """Return a part such as `*2026*` that picks some partitions without naming their key, and that key."""
    parts = {
        part for path, is_glob in _paths(arguments) if is_glob for part in _directory_parts(path, sources)
    }
    for part in sorted(part for part in parts if globs.is_wild(part) and "=" not in part):
        directories = {source.name.rpartition("/")[0] for source in sources}
        for key, value in {pair for directory in directories for pair in partitions_of(directory)}:
            takes_all = part.endswith("*") and globs.matches(part, f"{key}=", True)
            if not takes_all and globs.matches(part, f"{key}={value}", True):
                return part, key
    return None


def _directory_parts(glob: str, sources: Sequence[Source]) -> list[str]:
    """Return the parts of a glob, less a last one such as `*.*` that stands for the names of files."""
    *above, last = parts = glob.split("/")
    names = (source.name.split("/") for source in sources)
    level = (name[-1] for name in names if "**" in above or len(name) == len(parts))
    return above if any(globs.matches(last, name, False) for name in level) else parts


def reach_of(argument: str) -> Callable[[str], object]:
    """Return a test for the names that a directory or glob finds. It lets a `*` match a slash too."""
    patterns = [
        fnmatch.translate(path.replace("/**/", "/*") + below) if is_glob else re.escape(path + "/")
        for spelt, is_glob in _paths([argument])
        for path in [spelt.rstrip("/")]
        for below in ("", "/*")
    ]
    return re.compile("|".join(patterns)).match


def _paths(arguments: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Yield each path with its braces multiplied out, and whether it is a glob."""
    for argument in arguments:
        path = without_secrets(argument) if scheme_of(argument) else os.path.abspath(argument)
        if globs.is_glob(path) and not os.path.exists(path):
            directory, choices = globs.split(path)
            yield from ((directory + "/".join(parts), True) for parts in choices)
        else:
            yield path, False


def _directories(path: str, file_names: set[str]) -> Partitions:
    """Return the `key=value` directories of a path. A file's name does not count, even if it has a `=`."""
    parent, _, last = path.rpartition("/")
    wild = "=" in last and globs.is_wild(last)
    is_file = last in file_names or (wild and any(globs.matches(last, name, False) for name in file_names))
    return partitions_of(parent if is_file else path)
