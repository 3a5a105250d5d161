"""An Iceberg table's snapshot: which one, and with what schema."""

from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot as IcebergSnapshot

from ybload.errors import SourceError
from ybload.lake.iceberg.metadata import current_metadata, read_metadata
from ybload.lake.iceberg.paths import paths_around, paths_in
from ybload.lake.iceberg.planner import Planner
from ybload.lake.iceberg.schema import arrow_schema, defaults, unreadable
from ybload.lake.snapshot import Location, Snapshot
from ybload.lake.table_files import explaining


def read_snapshot(location: Location, snapshot_id: int | None) -> Snapshot:
    tree, path = location.locate(location.name)
    if (entry := tree.entry(path)) and entry.is_directory:
        metadata = current_metadata(tree, path, trusts_newest=location.trusts_newest_metadata)
        paths = paths_in(location.name, metadata)
    else:
        metadata = read_metadata(tree, path)
        paths = paths_around(location.name, metadata)
    with explaining(f"read the Iceberg table {paths.root}"):
        snapshot, schema = _choose(metadata, snapshot_id, paths.root)
        return Snapshot(
            paths.root,
            snapshot.snapshot_id if snapshot else None,
            arrow_schema(schema, metadata),
            Planner(location, metadata, paths, schema).data_files(snapshot) if snapshot else [],
            defaults(schema),
            unreadable(schema),
        )


def _choose(
    metadata: TableMetadata, snapshot_id: int | None, root: str
) -> tuple[IcebergSnapshot | None, Schema]:
    """As in Iceberg's own engines, a snapshot that is asked for by its id has the schema of its time."""
    wanted = metadata.current_snapshot_id if snapshot_id is None else snapshot_id
    if wanted is None:
        return None, metadata.schema()
    if (snapshot := metadata.snapshot_by_id(wanted)) is None:
        newest = sorted(metadata.snapshots, key=lambda snapshot: snapshot.timestamp_ms)[-5:]
        ids = ", ".join(str(snapshot.snapshot_id) for snapshot in newest)
        raise SourceError(
            f"The Iceberg table {root} has no snapshot {wanted}",
            [f"It may have expired. The latest snapshots, in order, are {ids}."] if newest else [],
        )
    if snapshot_id is None or snapshot.schema_id is None:
        return snapshot, metadata.schema()
    return snapshot, {schema.schema_id: schema for schema in metadata.schemas}[snapshot.schema_id]
