"""Databricks' commit markers, which tell the live parts of a plain directory from dead ones.

A write leaves `_started_TID`, then parts named `...-tid-TID-...`, then `_committed_TID`, which lists the
parts that it added and those that it replaced.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence

from ybload.errors import SourceError
from ybload.storage.tree import Entry, Tree

_PART = re.compile(r"-tid-(\d+)-")
_MARKER = re.compile(r"_(started|committed)_(\w+)")


def dead_parts(tree: Tree, files: Sequence[Entry]) -> set[Entry]:
    """Return the files that were never committed, or that a later commit removed."""
    parts: dict[str, dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        if "-tid-" in file.identity:
            directory, _, name = tree.real_path(file).rpartition("/")
            if _PART.search(name):
                parts[directory][name].append(file)
    dead = tree.map(lambda directory: _dead_names(tree, directory, list(parts[directory])), list(parts))
    return {
        file
        for directory, names in zip(parts, dead, strict=True)
        for name in names
        for file in parts[directory][name]
    }


def _dead_names(tree: Tree, directory: str, names: Sequence[str]) -> list[str]:
    markers = [marker for name in tree.names_in(directory) or () if (marker := _MARKER.fullmatch(name))]
    if not markers:
        return []
    added, removed = set[str](), set[str]()
    commits = [tree.join(directory, marker[0]) for marker in markers if marker[1] == "committed"]
    for more_added, more_removed in tree.map(lambda path: _read_commit(tree, path), commits):
        added |= more_added
        removed |= more_removed
    writes = {marker[2] for marker in markers}
    dead = [name for name in names if name in removed or name not in added]
    for name in dead:
        # Old markers are cleaned away, so this part is as likely to be live as dead.
        if name not in removed and _PART.findall(name)[0] not in writes:
            raise SourceError(
                f"Databricks' commit markers do not tell if {tree.name_of(tree.join(directory, name))} "
                "was committed",
                [
                    "Write the directory anew. If it holds no failed or replaced writes, as after a VACUUM, "
                    "give --plain-files."
                ],
            )
    return dead


def _read_commit(tree: Tree, path: str) -> tuple[set[str], set[str]]:
    """Return the names that a commit added, and those that it removed."""
    content = b""
    if marker := tree.entry(path):
        source = tree.source(marker)
        content = source.head(source.size or 0)
    try:
        commit = json.loads(content)
        return set(commit["added"]), set(commit.get("removed", ()))
    except (ValueError, TypeError, KeyError):
        raise SourceError(
            f"Databricks' commit marker {tree.name_of(path)} is incomplete or damaged",
            ["Load the directory when nothing is writing to it."],
        ) from None
