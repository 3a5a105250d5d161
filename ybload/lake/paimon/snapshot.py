"""A Paimon table's snapshot. The library plans its splits, and reads those that our own reader cannot."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from pypaimon_rust.datafusion import Split

from ybload.errors import SourceError
from ybload.lake.paimon.library import LibraryTable
from ybload.lake.paimon.schema import TableSchema, arrow_schema, reads_by_name, unreadable
from ybload.lake.paimon.splits import SplitContents, SplitFile, contents_of
from ybload.lake.snapshot import DataFile, Location, Snapshot
from ybload.lake.table_files import explaining, list_directory, read_file

_READ_OPTIONS = {
    # One split for each file, or for each set of files whose keys overlap.
    "source.split.target-size": "1 b",
    # Without this, a keyed table with deletion vectors hides the committed rows that await compaction.
    "deletion-vectors.merge-on-read": "true",
}
_STORED_SCAN = re.compile(r"scan\.(mode|snapshot-id|tag-name|version|watermark|timestamp.*)|incremental-.*")
"""Options by which a table may send its readers to another snapshot than the one that we ask for."""
_UNSUPPORTED = re.compile(
    r"scan\.(fallback|primary)-branch|(chain-table|query-auth)\.enabled|fields\..+\.default-value"
)
"""Options that change what Paimon's own readers give, in ways that a plan of one branch does not show."""

_Json = Mapping[str, Any]


def read_snapshot(location: Location, snapshot_id: int | None) -> Snapshot:
    """As in Paimon's own engines, a snapshot that is asked for by its id has the schema of its time."""
    directory = _Directory(location)
    ids = directory.numbers("snapshot")
    if snapshot_id is not None and snapshot_id not in ids:
        known = [f"Its snapshots are {min(ids)} to {max(ids)}."] if ids else []
        raise SourceError(f"The Paimon table {location.name} has no snapshot {snapshot_id}", known)
    with explaining(f"read the Paimon table {location.name}"):
        chosen = snapshot_id or max(ids, default=None)
        snapshot = {} if chosen is None else directory.read("snapshot", chosen)
        # The schemas may have been listed before the snapshots, and a writer may have come in between.
        schema_id = max([snapshot.get("schemaId", 0), *([] if snapshot_id else directory.numbers("schema"))])
        schema = directory.read("schema", schema_id)
        _check_supported(schema, location)
        files = _Planner(location, directory, schema).data_files(snapshot) if ids else []
        return Snapshot(location.name, chosen, arrow_schema(schema), files, unreadable=unreadable(schema))


def _check_supported(schema: TableSchema, location: Location) -> None:
    for option, value in schema["options"].items():
        if _UNSUPPORTED.fullmatch(option) and not (option.endswith(".enabled") and value.lower() == "false"):
            raise SourceError(f"The Paimon table {location.name} sets {option}, which ybload cannot apply")


class _Directory:
    """A table's numbered JSON files, such as `schema/schema-3`. The library takes a schema as such JSON."""

    def __init__(self, location: Location) -> None:
        self._tree, self._root = location.locate(location.name)
        self._known: dict[str, dict[str, Any]] = {}

    def numbers(self, kind: str) -> list[int]:
        names = list_directory(self._tree, self._tree.join(self._root, kind))
        return [int(found[1]) for name in names if (found := re.fullmatch(rf"{kind}-(\d+)", name))]

    def read(self, kind: str, number: int) -> dict[str, Any]:
        path = self._tree.join(self._root, f"{kind}/{kind}-{number}")
        if path not in self._known:
            with explaining(f"read {self._tree.name_of(path)} as a Paimon {kind}"):
                self._known[path] = json.loads(read_file(self._tree, path))
                if self._known[path].get("id") != number:
                    raise ValueError(f"it does not have the id {number}")
        return self._known[path]


class _Planner:
    def __init__(self, location: Location, directory: _Directory, schema: TableSchema) -> None:
        options = {
            name: value for name, value in schema["options"].items() if not _STORED_SCAN.fullmatch(name)
        }
        resolved = schema | {"options": options | _READ_OPTIONS}
        self._table = LibraryTable(location.name, location.path, location.bucket, resolved)
        self._directory, self._schema = directory, schema
        self._partition_fields = list(map(arrow_schema(schema).field, schema["partitionKeys"]))
        self._by_name: dict[int, bool] = {}

    def data_files(self, snapshot: _Json) -> list[DataFile]:
        schema = self._table.schema
        pinned = schema | {"options": schema["options"] | {"scan.snapshot-id": str(snapshot["id"])}}
        with self._table.explaining():
            table = self._table.open().copy_with_resolved_schema(json.dumps(pinned))
            plan = table.new_read_builder().new_scan().plan()
            splits = [(split, contents_of(split.serialize())) for split in plan.splits()]
        self._check_complete(snapshot, [file for _, contents in splits for file in contents.files])
        splits.sort(key=lambda pair: pair[1].files[0])
        return [self._data_file(split, contents) for split, contents in splits]

    def _check_complete(self, snapshot: _Json, files: Sequence[SplitFile]) -> None:
        """The library passes over a manifest's lost blocks, and over some rows that await a compaction."""
        promised, found = snapshot.get("totalRecordCount") or 0, sum(file.rows for file in files)
        if found >= promised:
            return
        subject, options = f"The Paimon table {self._table.name}", self._schema["options"]
        for option, value in (("merge-engine", "first-row"), ("bucket", "-2")):
            if options.get(option, "").lower() == value:
                raise SourceError(
                    f"{subject} has {promised - found} row(s) that cannot be read before a compaction, since "
                    f"it sets {option} = {value}",
                    ["Compact it, or give --snapshot with the id of a snapshot that a compaction made."],
                )
        raise SourceError(
            f"{subject} is damaged: snapshot {snapshot['id']} has {promised} stored row(s), and its "
            f"manifests list {found}"
        )

    def _data_file(self, split: Split, contents: SplitContents) -> DataFile:
        files, vectors = contents.files, contents.vectors
        first, *merged = (self._relative(file.path) for file in files)
        size = sum(file.size for file in files)
        partition = contents.partition_values(self._partition_fields)
        if not (contents.needs_merge or merged or vectors) and self._is_plain(files[0]):
            return DataFile(first, size, partition)
        # A deletion vector only ever grows, but moves whenever another of its bucket changes.
        changes = [*merged, *(rows if rows > 0 else self._relative(path) for path, rows in vectors)]
        deletes = hashlib.sha256(json.dumps(changes).encode()).hexdigest()[:16] if changes else ""
        stream = partial(self._table.read, split, partition)
        return DataFile(first, size, partition, deletes, stream=stream, merged=merged)

    def _is_plain(self, file: SplitFile) -> bool:
        """Tell whether all the rows of a file are live, and read right with their fields taken by name."""
        if (written := file.schema_id) not in self._by_name:
            self._by_name[written] = reads_by_name(self._directory.read("schema", written), self._schema)
        retracts = self._schema["primaryKeys"] and file.retractions != 0
        is_whole = file.has_all_fields and not retracts
        return is_whole and file.path.endswith(".parquet") and self._by_name[written]

    def _relative(self, path: str) -> str:
        return path.removeprefix(f"{self._table.address}/")
