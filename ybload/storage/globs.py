"""Glob syntax, and the names that wildcards skip."""

import fnmatch
import re
from collections.abc import Callable
from functools import lru_cache

from ybload.errors import UsageError

Pattern = tuple[str, ...]
"""The parts between slashes of a glob that has no braces left."""

MAX_ALTERNATIVES = 4096
"""Braces multiply. This allows a choice of days over ten years."""

_SPECIAL = re.compile(r"[*?\[{]")
_CLASS = r"\[[!^]?+[^/][^\]/]*+\]"


def is_glob(text: str) -> bool:
    return _SPECIAL.search(text) is not None


def is_wild(part: str) -> bool:
    return "*" in part or "?" in part or "[" in part


def split(glob: str) -> tuple[str, frozenset[Pattern]]:
    """The directory that all matches lie under, with its final slash, and the patterns below it."""
    fixed = _SPECIAL.split(glob, maxsplit=1)[0]
    directory = fixed[: fixed.rfind("/") + 1]
    return directory, frozenset(_parts(choice) for choice in _expand(glob[len(directory) :]))


def matches(part: str, name: str, is_directory: bool, *, underscores: bool = False) -> bool:
    """Match a name with one part of a glob. Wildcards skip hidden and `.bad` files unless the part asks."""
    if not is_wild(part):
        return part == name
    # Spark, too, takes `_key=value` for a partition.
    underscores |= is_directory and "=" in name
    hidden = name.startswith(".") or (name.startswith("_") and not underscores)
    if hidden and part[0] != name[0]:
        return False
    # `_$folder$` ends the empty objects that Hadoop leaves in a store for directories.
    for ending in (".bad", "_$folder$"):
        if name.endswith(ending) and not is_directory and not part.endswith(ending):
            return False
    return _matcher(part)(name) is not None


@lru_cache(maxsize=MAX_ALTERNATIVES)
def _matcher(part: str) -> Callable[[str], object]:
    # fnmatch never backtracks over a star, but writes negation only as [!a].
    part = re.sub(_CLASS, lambda found: re.sub(r"^\[\^", "[!", found[0]), part)
    return re.compile(fnmatch.translate(part)).match


def _parts(glob: str) -> Pattern:
    """Split a glob at its slashes. A final one stays as an empty part, which only a directory matches."""
    *above, last = glob.split("/")
    parts = [part for part in above if part not in ("", ".")]
    if last.startswith("**") and last != "**":
        return (*parts, "**", last[1:])
    return (*parts, last)


def _expand(glob: str) -> list[str]:
    """Multiply out the braces. Those without a partner or a comma are ordinary characters."""
    tokens = re.findall(rf"{_CLASS}|[{{}},]|[^{{}},\[]+|\[", glob)
    # For each open brace: the expansions before it, and those of each choice so far.
    opened: list[tuple[list[str], list[list[str]]]] = []
    current = [""]
    for token in tokens:
        if token == "{":
            opened.append((current, []))
            current = [""]
        elif token == "," and opened:
            opened[-1][1].append(current)
            current = [""]
        elif token == "}" and opened:
            before, choices = opened.pop()
            if choices:
                current = _product(before, [text for choice in (*choices, current) for text in choice])
            else:
                current = _product(before, [f"{{{text}}}" for text in current])
        else:
            current = _product(current, [token])
    for before, choices in reversed(opened):
        for choice in reversed(choices):
            current = _product(choice, [f",{text}" for text in current])
        current = _product(before, [f"{{{text}" for text in current])
    return current


def _product(starts: list[str], ends: list[str]) -> list[str]:
    if len(starts) * len(ends) > MAX_ALTERNATIVES:
        raise UsageError(f"The braces in a source give more than {MAX_ALTERNATIVES} alternatives; use *")
    return [start + end for start in starts for end in ends]
