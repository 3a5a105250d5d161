"""A table's data file as a source of a load."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from ybload.lake.snapshot import DataFile
from ybload.storage.partitions import Partitions
from ybload.storage.source import Source


@dataclass(frozen=True, eq=False)
class LakeTable:
    """A table at the snapshot that a load reads. It has no list of files, since each file refers to it."""

    format: str
    name: str
    """Its directory with links followed, or its URI."""
    snapshot_id: int | None
    schema: pa.Schema
    defaults: Mapping[str, pa.Scalar]
    unreadable: Mapping[str, str]

    def __str__(self) -> str:
        state = "with no snapshot yet" if self.snapshot_id is None else f"at snapshot {self.snapshot_id}"
        return f"{self.format} table {self.name} {state}"


class TableFile(Source):
    """A live data file. Its stamp changes when its live rows do, even if its bytes stay."""

    def __init__(self, table: LakeTable, file: DataFile, stored: Source, partitions: Partitions) -> None:
        """`partitions` are the `key=value` directories above the table. Those within it are ignored."""
        self.table, self.file, self.stored = table, file, stored
        self.name, self.size, self.path, self.remote = stored.name, stored.size, stored.path, stored.remote
        self.partitions, self.partition_values = partitions, file.partition
        self.lake_table, self.deletes = table.name, file.deletes

    @cached_property
    def stamp(self) -> str:  # type: ignore[override]
        return self.with_deletes(self.stored.stamp)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the file without its deleted rows, which its reader holds already."""
        return self.__dict__ | {"file": replace(self.file, deleted_rows=None)}

    def open_stream(self) -> pa.NativeFile:
        return self.stored.open_stream()

    def open_file(self) -> pa.NativeFile:
        return self.stored.open_file()

    def check_unchanged(self) -> None:
        self.stored.check_unchanged()


def without_rows(table: LakeTable, partitions: Partitions) -> TableFile:
    """Return the source for a table that has no live file to load. It has the table's fields."""
    return TableFile(table, DataFile("", 0, stream=_no_batches), _NoFile(table.name), partitions)


def _no_batches(_names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    return iter(())


class _NoFile(Source):
    size = 0
    stamp = "empty"

    def __init__(self, name: str) -> None:
        self.name = name

    def open_file(self) -> pa.NativeFile:
        return pa.BufferReader(b"")
