"""Finding an Iceberg table's current metadata file in its directory, and reading a metadata file."""

import gzip
import re
from collections import Counter
from collections.abc import Collection

from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil

from ybload.errors import SourceError
from ybload.lake.table_files import explaining, list_directory, read_file
from ybload.storage.tree import Tree

_METADATA_FILE = re.compile(r"(.*?)(\.gz)?\.metadata\.json(\.gz)?", re.DOTALL)
_HINT = "version-hint.text"
_STRAYS_CHECKED = 8
"""A busy table has thousands of old metadata files, each of megabytes, so only the likeliest are read."""


def read_metadata(tree: Tree, path: str) -> TableMetadata:
    with explaining(f"read {tree.name_of(path)} as Iceberg metadata"):
        content = read_file(tree, path)
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        try:
            return TableMetadataUtil.parse_raw(content.decode())
        except Exception as error:
            if found := re.search("(?:Type not recognized|Unsupported field type): '?([a-z_]+)", str(error)):
                raise ValueError(f"pyiceberg does not know the type {found[1]}") from None
            raise


def current_metadata(tree: Tree, root: str, *, trusts_newest: bool) -> TableMetadata:
    directory = tree.join(root, "metadata")
    names = list_directory(tree, directory)
    stems = {name: found[1] for name in sorted(names) if (found := _METADATA_FILE.fullmatch(name))}
    try:
        if _HINT in names:
            hint = read_file(tree, tree.join(directory, _HINT)).decode(errors="replace").strip()
            if not {hint, f"v{hint}"} & {*stems, *stems.values()}:
                stems |= _committed_since_listing(tree, directory, hint)
            return read_metadata(tree, tree.join(directory, _hinted(hint, stems)))
        return _newest(tree, directory, stems, trusts_newest)
    except _InDoubt as doubt:
        raise SourceError(
            f"Cannot tell the current metadata file of the Iceberg table {tree.name_of(root)}: "
            f"{doubt.args[0]}",
            [
                "Name the table by its catalog, as iceberg://CATALOG/NAMESPACE.TABLE, or name the "
                f"*.metadata.json file in {tree.name_of(directory)} that the catalog points to.",
                *doubt.args[1:],
            ],
        ) from None


class _InDoubt(Exception):
    """Why the directory does not show which metadata file is current, then any further advice."""


def _committed_since_listing(tree: Tree, directory: str, hint: str) -> dict[str, str]:
    """Ask for the file that a hint names, since a writer may have added both after the listing."""
    if not re.fullmatch(r"[\w.-]+", hint):
        return {}
    stem = f"v{hint}" if hint.isdigit() else hint.partition(".")[0]
    names = (f"{stem}.metadata.json", f"{stem}.gz.metadata.json")
    return {name: stem for name in names if tree.entry(tree.join(directory, name))}


def _hinted(hint: str, stems: dict[str, str]) -> str:
    if hint.isascii() and hint.isdigit():
        version = int(hint)
        # Here a file gets its name by being committed. The hint is written afterwards, and may lag.
        while f"v{version + 1}" in stems.values():
            version += 1
        if f"v{version}" in stems.values():
            hint = f"v{version}"
    return _only(
        [name for name, stem in stems.items() if hint in (name, stem)],
        f"{_HINT} names {hint[:100]!r}, which is not there",
    )


def _newest(tree: Tree, directory: str, stems: dict[str, str], trusted: bool) -> TableMetadata:
    """Return the metadata of the highest version, unless another file has as good a claim."""
    versions = {name: _version(stem) for name, stem in stems.items()}
    highest, lowest = max(versions.values(), default=0), min(versions.values(), default=0)
    newest = _only([name for name in versions if versions[name] == highest], "it has none")
    metadata = read_metadata(tree, tree.join(directory, newest))
    ancestors = {entry.metadata_file.rpartition("/")[2] for entry in metadata.metadata_log}
    strays = sorted(versions.keys() - ancestors - {newest}, key=lambda name: (versions[name], name))
    counts = Counter(versions.values())
    # A table that was dropped and made again starts from the lowest version, beside the old one's files.
    suspects = {
        *[name for name in strays if versions[name] <= max(lowest, 0)][:_STRAYS_CHECKED],
        *[name for name in strays if versions[name] < 0 or counts[versions[name]] > 1][-_STRAYS_CHECKED:],
    }
    for name in sorted(suspects):
        other = read_metadata(tree, tree.join(directory, name))
        if other.table_uuid != metadata.table_uuid and metadata.format_version > 1:
            raise _InDoubt(f"{newest} and {name} belong to different tables")
        if other.last_updated_ms > metadata.last_updated_ms:
            raise _InDoubt(f"{newest} has the highest number, but {name} is newer")
    # A file named vN gets that name by being committed. Any other is written before its catalog accepts it.
    if not (trusted or stems[newest].startswith("v") or len(stems) == 1):
        raise _InDoubt(
            f"it has no {_HINT}, and the newest, {newest}, may be left from a commit that failed",
            "To read the newest all the same, give --trust-newest-metadata.",
        )
    return metadata


def _version(stem: str) -> int:
    """The number in `v12` or `00012-UUID`, or -1."""
    found = re.fullmatch(r"v(\d+)|(\d+)(?:-[\da-f]{8}-.*)?", stem, re.ASCII)
    return int(found[1] or found[2]) if found else -1


def _only(names: Collection[str], if_none: str) -> str:
    if len(names) != 1:
        raise _InDoubt(f"it may be {' or '.join(sorted(names)[:3])}" if names else if_none)
    return next(iter(names))
