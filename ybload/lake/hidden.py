"""Refusing files that seem to belong to a lake table whose metadata the load may not look at.

A role with rights to one prefix is denied every directory above it, so a denial alone proves nothing.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from ybload.errors import SourceError
from ybload.lake.formats import PLAIN_FILES_HINT
from ybload.storage.lakes import Denial, ancestors
from ybload.storage.tree import Entry, Tree

_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


class _Signs(NamedTuple):
    """How a format's data files show."""

    layout: str
    """A pattern for the directories between the table's own and a file."""
    name: str
    footer: str = ""
    """A pattern for a Parquet file's writer, metadata or stored schema."""


_SIGNS = {
    # With column mapping, two random characters stand in for the partitions.
    "Delta Lake": _Signs(
        r"(/[^/=]+=[^/]*)*|/\w\w",
        rf"part-\d+-{_UUID}[-.]c\d+\b.*\.parquet|deletion_vector_{_UUID}\.bin",
        rf"delta-rs|delta\.columnMapping|col-{_UUID}",
    ),
    "Iceberg": _Signs(r"/data(/.*)?", rf"\d{{5}}-\d+-{_UUID}.*", r"iceberg\.schema|field_id=\d"),
    "Paimon": _Signs(r"(/[^/=]+=[^/]*)*/bucket-\w+", rf"(data|changelog)-{_UUID}-\d+\..*"),
    "Hudi": _Signs(r".*", r".+_\d+-\d+-\d+_\d{14,17}\.\w+"),
}


def refuse_hidden_tables(tree: Tree, files: Iterable[Entry], denials: Mapping[str, list[Denial]]) -> None:
    """Raise if plain files lie and look like the data of a table. `denials` are by that table's directory."""
    by_directory: dict[str, list[Entry]] = {}
    for file in files if denials else ():
        by_directory.setdefault(tree.real_path(file).rpartition("/")[0], []).append(file)
    suspects: dict[tuple[str, Denial], list[Entry]] = {}
    for directory, found in by_directory.items():
        for root in ancestors(directory):
            for denial in denials.get(root, ()):
                below = f"/{directory[len(root) :].lstrip('/')}".rstrip("/")
                if re.fullmatch(_SIGNS[denial.format].layout, below, re.S):
                    suspects.setdefault((root, denial), []).extend(found)
    for (root, denial), found in suspects.items():
        if telling := _telling_file(tree, found, denial):
            name, log = tree.name_of(telling.path), tree.name_of(tree.join(root, denial.directory))
            raise SourceError(
                f"{name} looks like a data file of a table in the {denial.format} format, and permission to "
                f"list {log} is denied, so ybload cannot tell which rows are live",
                [
                    "If it is such a table, get permission to list and read that directory.",
                    f"If it is not, give --plain-files. For a table, {PLAIN_FILES_HINT}",
                ],
            )


def _telling_file(tree: Tree, files: list[Entry], denial: Denial) -> Entry | None:
    """Return a file that shows the format. Only one footer is read, since one writer's files are alike."""
    signs = _SIGNS[denial.format]
    columnar = [file for file in files if file.path.endswith((".parquet", ".orc", ".avro"))]
    if denial.is_seen and columnar:
        return columnar[0]
    for file in files:
        directory, _, name = tree.real_path(file).rpartition("/")
        # Spark names plain files as it names Delta's, but marks only a plain output as finished.
        if re.fullmatch(signs.name, name) and "_SUCCESS" not in (tree.names_in(directory) or ()):
            return file
    first = next((file for file in columnar if file.path.endswith(".parquet")), None)
    return first if first and signs.footer and re.search(signs.footer, _footer_text(tree, first)) else None


def _footer_text(tree: Tree, file: Entry) -> str:
    """Return nothing for a damaged file, which its reader will explain."""
    from ybload.formats.columnar.files import FileError
    from ybload.parquet.footer import read_footer

    with suppress(FileError, OSError, pa.ArrowException), tree.source(file).open_file() as opened:
        footer = read_footer(opened)[0]
        return f"{footer.created_by} {footer.metadata} {footer.schema}"
    return ""
