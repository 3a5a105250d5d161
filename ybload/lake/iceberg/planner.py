"""The data files of an Iceberg snapshot, and their deleted rows. pyiceberg reads the manifests."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyiceberg import manifest
from pyiceberg.manifest import DataFileContent, FileFormat, ManifestContent, ManifestEntry, ManifestFile
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask, ManifestGroupPlanner
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.typedef import Record
from pyroaring import BitMap64

from ybload.errors import SourceError
from ybload.lake.iceberg.deletes import Positions, as_array, read_positions
from ybload.lake.iceberg.equality import MAX_KEYS, DeleteFile, EqualityDeletes
from ybload.lake.iceberg.file_io import ReadOnlyIO
from ybload.lake.iceberg.partitions import partition_values
from ybload.lake.iceberg.paths import Paths
from ybload.lake.iceberg.schema import arrow_schema, defaults
from ybload.lake.snapshot import DataFile, Location
from ybload.lake.table_files import source_at
from ybload.storage.source import Source

_FORMATS = {FileFormat.PARQUET: "parquet", FileFormat.ORC: "orc"}

_Scope = tuple[int, Record] | None
"""A spec's id and a partition of it, or None for the whole table."""


class Planner:
    def __init__(self, location: Location, metadata: TableMetadata, paths: Paths, schema: Schema) -> None:
        self._location, self._metadata, self._paths, self._schema = location, metadata, paths, schema
        self._tree, _ = location.locate(location.name)
        self._specs = metadata.specs()
        self._columns = {field.field_id: field for field in schema.fields}
        self._sequences: dict[str, int] = {}
        """Each live file's data sequence number, by its path."""
        self._entries = 0
        self._equality_files: list[manifest.DataFile] = []
        self._equality: dict[_Scope, list[EqualityDeletes]] = defaultdict(list)

    def data_files(self, snapshot: Snapshot) -> list[DataFile]:
        io = ReadOnlyIO(lambda recorded: self._location.locate(self._paths.absolute(recorded)))
        manifests = list(manifest.read_manifest_list(io.new_input(snapshot.manifest_list)))
        planner = ManifestGroupPlanner(self._metadata, io, options={"include_empty_files": "true"})
        tasks = list(planner.plan_files(manifests, self._admit))
        self._check_complete(snapshot, manifests)
        tasks.sort(key=lambda task: (self._sequence(task.file), task.file.file_path))
        if tasks:
            self._group_equality_deletes(self._sequence(tasks[0].file))
        delete_files = list({file for task in tasks for file in task.delete_files})
        positions = dict(zip(delete_files, self._tree.map(self._read_positions, delete_files), strict=True))
        return [self._data_file(task, [positions[file] for file in task.delete_files]) for task in tasks]

    def _admit(self, entry: ManifestEntry) -> bool:
        """Note each live entry, and keep the equality deletes from pyiceberg, which would fail on them."""
        file = entry.data_file
        if file.key_metadata:
            raise self._unsupported("encrypted files")
        self._entries += 1
        self._sequences[file.file_path] = entry.sequence_number or 0
        if is_equality := file.content == DataFileContent.EQUALITY_DELETES:
            self._equality_files.append(file)
        return not is_equality

    def _check_complete(self, snapshot: Snapshot, manifests: Sequence[ManifestFile]) -> None:
        """Raise if the manifests hold fewer files than the metadata counts.

        A manifest, or the list of them, may have lost whole blocks and still read without an error.
        """
        data = [file for file in manifests if file.content == ManifestContent.DATA]
        oldest = min((file.min_sequence_number or 0 for file in data), default=0)
        # pyiceberg does not open a manifest whose deletes are older than all the data.
        opened = data + [
            file
            for file in manifests
            if file.content != ManifestContent.DATA and (file.sequence_number or 0) >= oldest
        ]
        promised = sum((file.added_files_count or 0) + (file.existing_files_count or 0) for file in opened)
        if not manifests and snapshot.summary:
            promised = int(snapshot.summary["total-data-files"] or 0)
        if self._entries < promised:
            raise SourceError(
                f"The Iceberg table {self._paths.root} is damaged: snapshot {snapshot.snapshot_id} has "
                f"{promised} file(s), and its manifests list {self._entries}"
            )

    def _group_equality_deletes(self, oldest_data: int) -> None:
        files = [file for file in self._equality_files if self._sequence(file) > oldest_data]
        if sum(file.record_count for file in files) > MAX_KEYS:
            raise self._unsupported(f"more than {MAX_KEYS:,} equality deletes")
        groups: dict[tuple[_Scope, tuple[int, ...]], list[DeleteFile]] = defaultdict(list)
        for file, source in zip(files, self._tree.map(self._source, files), strict=True):
            if file.file_format != FileFormat.PARQUET:
                raise self._unsupported(f"equality deletes in {file.file_format.value} files")
            scope = None if self._specs[file.spec_id].is_unpartitioned() else (file.spec_id, file.partition)
            groups[scope, tuple(file.equality_ids or ())].append(DeleteFile(self._sequence(file), source))
        for (scope, ids), members in groups.items():
            columns = [self._columns[number] for number in ids if number in self._columns]
            if not ids or sum(column.field_type.is_primitive for column in columns) != len(ids):
                raise self._unsupported("equality deletes on a nested or dropped field")
            fields = list(arrow_schema(Schema(*columns), self._metadata))
            self._equality[scope].append(EqualityDeletes(fields, members))

    def _data_file(self, task: FileScanTask, positions: Sequence[Positions]) -> DataFile:
        file, sequence = task.file, self._sequence(task.file)
        if file.file_format not in _FORMATS:
            raise self._unsupported(f"{file.file_format.value.title()} data files")
        path, partition = self._paths.relative(file.file_path), self._partition(file)
        deleted = BitMap64()
        for by_path in positions:
            deleted |= by_path.get(file.file_path, BitMap64())
        scopes = (None, (file.spec_id, file.partition)) if self._equality else ()
        equality = [
            group for scope in scopes for group in self._equality.get(scope, ()) if group.newest > sequence
        ]
        if equality and file.file_format != FileFormat.PARQUET:
            raise self._unsupported(f"equality deletes on {file.file_format.value} files")
        marks = [f"{len(deleted)}-{zlib.crc32(as_array(deleted).data):08x}"] if deleted else []
        marks += sorted(f"equal{group.newest}" for group in equality)
        deleted_rows = partial(self._deleted_rows, file, deleted, equality) if marks else None
        size, format = file.file_size_in_bytes, _FORMATS[file.file_format]
        return DataFile(path, size, partition, "-".join(marks), deleted_rows, format=format)

    def _deleted_rows(
        self, file: manifest.DataFile, deleted: BitMap64, equality: Sequence[EqualityDeletes]
    ) -> NDArray[np.int64]:
        if not equality:
            return as_array(deleted)
        source, sequence = self._source(file), self._sequence(file)
        absent = defaults(self._schema) | self._partition(file)
        found = [part for group in equality for part in group.positions_in(source, sequence, absent)]
        return np.unique(np.concatenate([as_array(deleted), *found]))

    def _partition(self, file: manifest.DataFile) -> dict[str, pa.Scalar]:
        return partition_values(file, self._specs[file.spec_id], self._columns)

    def _read_positions(self, file: manifest.DataFile) -> Positions:
        return read_positions(self._source(file), file.file_format)

    def _sequence(self, file: manifest.DataFile) -> int:
        return self._sequences[file.file_path]

    def _source(self, file: manifest.DataFile) -> Source:
        return source_at(*self._location.locate(self._paths.absolute(file.file_path)))

    def _unsupported(self, feature: str) -> SourceError:
        return SourceError(
            f"The Iceberg table {self._paths.root} has {feature}, which ybload cannot read",
            ["Compact it to plain Parquet files, as with Spark's rewrite_data_files, and load it then."],
        )
