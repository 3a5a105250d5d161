"""Where the files that an Iceberg table's metadata names lie now. It may have been copied or moved."""

import posixpath
import re
from dataclasses import dataclass

from pyiceberg.table.metadata import TableMetadata

from ybload.errors import SourceError
from ybload.storage.uris import scheme_of


@dataclass(frozen=True)
class Paths:
    recorded_root: str
    """The table's directory according to its metadata."""
    root: str

    def relative(self, location: str) -> str:
        """Return a path from the table's root, or the whole location of a file that lies elsewhere."""
        location, prefix = normalized(location), f"{self.recorded_root.rstrip('/')}/"
        if location.startswith(prefix):
            return location.removeprefix(prefix)
        if not (location.startswith("/") or scheme_of(location)):
            raise SourceError(f"The Iceberg table {self.root} names a file by the relative path {location}")
        return location

    def absolute(self, location: str) -> str:
        path = self.relative(location)
        return path if path.startswith("/") or scheme_of(path) else f"{self.root.rstrip('/')}/{path}"


def paths_in(root: str, metadata: TableMetadata) -> Paths:
    return Paths(normalized(metadata.location), root)


def paths_around(metadata_file: str, metadata: TableMetadata) -> Paths:
    """Work out a table's directory from the location of one of its metadata files."""
    directory = metadata_file.rpartition("/")[0]
    if directory == normalized(metadata.properties.get("write.metadata.path", "")):
        return paths_in(normalized(metadata.location), metadata)
    root, _, name = directory.rpartition("/")
    if name != "metadata":
        raise SourceError(
            f"{metadata_file} does not lie in the metadata directory of an Iceberg table",
            [f"It describes a table at {metadata.location}. Name that table, or a whole copy of it."],
        )
    return paths_in(root, metadata)


def normalized(location: str) -> str:
    """One spelling for each location: a plain path for `file:`, and `s3://` for Hadoop's schemes."""
    location = re.sub(r"^s3[an]://", "s3://", re.sub(r"^file:(//(localhost(?=/))?)?", "", location))
    return location.rstrip("/") if scheme_of(location) else re.sub("^//", "/", posixpath.normpath(location))
