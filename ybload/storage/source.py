"""One file or stream to load."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property

import pyarrow as pa


class Source(ABC):
    """A file or stream. Threads share it, and if it is `rereadable` it is also pickled for Dask workers."""

    name: str
    """For logs and history: an absolute path, or a URI with no secret in it."""
    size: int | None = None
    """Bytes as stored; unknown for a stream."""
    stamp: str = ""
    """Changes whenever the content may have, and costs no read."""
    inode: str = ""
    """For a local file: the same for all its hard links, as long as it is not written to."""
    partitions: tuple[tuple[str, str | None], ...] = ()
    """The decoded `key=value` directories above the file."""
    path: str | None = None
    """Set for a regular file on this machine."""
    named: bool = False
    """True for a local file that an argument named, rather than one found in a directory or by a glob."""
    found_by: str | None = None
    """The directory or glob that an argument named to find the file, spelt as `name` is."""
    remote: bool = False
    """Each read costs a round trip, so reads should be few, large and concurrent."""
    rereadable: bool = True
    lake_table: str | None = None
    """For a data file of a Delta, Iceberg or Paimon table: the table's name."""
    partition_values: Mapping[str, pa.Scalar] = {}
    """For such a file: the fields that have one value in all its rows, by the table's metadata."""
    deletes: str = ""
    """For such a file, unless its live rows are just the rows in it: a text that changes when they do."""

    @cached_property
    def identity(self) -> str:
        """The same for every name of one source, such as the links to a file."""
        return self.name

    @cached_property
    def file_name(self) -> str:
        """A name whose extension tells the format and the compression."""
        return self.name

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def with_deletes(self, fingerprint: str) -> str:
        """Turn a stamp or digest of the stored bytes into one of the live rows."""
        return f"{fingerprint}+{self.deletes}" if self.deletes else fingerprint

    def head(self, size: int) -> bytes:
        """The first stored bytes. A stream keeps them for its reader."""
        with self.open_file() as file:
            return bytes(file.read(size))

    def open_stream(self) -> pa.NativeFile:
        """The stored bytes from the start, not decompressed. Only once unless `rereadable`."""
        return self.open_file()

    @abstractmethod
    def open_file(self) -> pa.NativeFile:
        """The stored bytes with random access. Only if `rereadable`."""

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise if the source is no longer what was found. A stream checks as it is read."""

    def spooled(self) -> "Source":
        """The same content under the same name, rereadable: a stream is copied to a temporary file."""
        return self
