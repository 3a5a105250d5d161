"""A `.bad` file as the source of a load."""

from collections.abc import Sequence

import pyarrow as pa

from ybload.storage.source import Source

Origin = tuple[str, float]
"""The path and time at which a `.bad` file was written, by which history knows its load."""


class BadFileSource(Source):
    """A `.bad` file under a name of its own for each reader. It has no partitions: its rows hold those."""

    origins: Sequence[Origin] = ()
    """Its own origin, and those of the `.bad` files that its rows came through."""
    merges = False
    """True if its rows are matched with the table's by key."""
    allows_stale = False

    def __init__(self, whole: Source, number: int) -> None:
        self._whole = whole
        self.name = whole.name if number == 1 else f"{whole.name}#{number}"
        self.size, self.stamp, self.path, self.remote = whole.size, whole.stamp, whole.path, whole.remote

    def head(self, size: int) -> bytes:
        return self._whole.head(size)

    def open_stream(self) -> pa.NativeFile:
        return self._whole.open_stream()

    def open_file(self) -> pa.NativeFile:
        return self._whole.open_file()
