"""Databricks' commit markers, which tell the live files of a plain directory from obsolete ones.

A write leaves `_started_TID`, then files named `...-tid-TID-...`, then `_committed_TID`, which lists the
files that it added and those that it replaced.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence

from ybload.errors import SourceError
from ybload.storage.tree import Entry, Tree

_WRITE_ID = re.compile(r"-tid-(\d+)-")
_MARKER = re.compile(r"_(started|committed)_(\w+)")


def obsolete_files(tree: Tree, files: Sequence[Entry]) -> set[Entry]:
    """Return the files that were never committed, or that a later commit removed."""
    by_directory: dict[str, list[tuple[str, Entry]]] = defaultdict(list)
    for file in files:
        if "-tid-" in file.identity:
            directory, _, name = tree.real_path(file).rpartition("/")
            if _WRITE_ID.search(name):
                by_directory[directory].append((name, file))
    return set[Entry]().union(*tree.map(lambda item: _obsolete_in(tree, *item), list(by_directory.items())))


def _obsolete_in(tree: Tree, directory: str, files: Sequence[tuple[str, Entry]]) -> list[Entry]:
    markers = [marker for name in tree.names_in(directory) or () if (marker := _MARKER.fullmatch(name))]
    if not markers:
        return []
    added, removed = set[str](), set[str]()
    commits = [tree.join(directory, marker[0]) for marker in markers if marker[1] == "committed"]
    for more_added, more_removed in tree.map(lambda path: _read_commit(tree, path), commits):
        added |= more_added
        removed |= more_removed
    writes = {marker[2] for marker in markers}
    obsolete = [(name, file) for name, file in files if name in removed or name not in added]
    for name, _ in obsolete:
        # Old markers are cleaned away, so this file is as likely to be live as obsolete.
        if name not in removed and _WRITE_ID.findall(name)[0] not in writes:
            raise SourceError(
                f"Databricks' commit markers do not tell if {tree.name_of(tree.join(directory, name))} "
                "was committed",
                [
                    "Write the directory again. If it holds no failed or replaced writes, as after a VACUUM, "
                    "give --plain-files."
                ],
            )
    return [file for _, file in obsolete]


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
