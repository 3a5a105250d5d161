"""Iceberg tables for tests. pyiceberg writes them, and lends its manifest writers for delete files."""

import json
import struct
import uuid
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import manifest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFileContent, FileFormat
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyroaring import BitMap64


class HintingCatalog(SqlCatalog):
    """Writes version-hint.text after each commit, so that a table's directory says what is current."""

    def commit_table(self, table, requirements, updates):
        response = super().commit_table(table, requirements, updates)
        directory, _, name = response.metadata_location.rpartition("/")
        with table.io.new_output(f"{directory}/version-hint.text").create(overwrite=True) as hint:
            hint.write(name.encode())
        return response


def new_catalog(warehouse=None, **properties):
    """A catalog with the namespace `shop`, in the working directory."""
    uri = f"sqlite:///{Path.cwd()}/catalog.db"
    catalog = HintingCatalog(
        "lake", uri=uri, warehouse=warehouse or f"file://{Path.cwd()}/lake", **properties
    )
    catalog.create_namespace_if_not_exists("shop")
    return catalog


def new_table(schema, name="sales", **options):
    return new_catalog().create_table(f"shop.{name}", schema, **options)


def local(location):
    return Path(location.removeprefix("file://"))


def root_of(table):
    return local(table.location())


def append(table, rows):
    table.append(pa.Table.from_pylist(rows, table.schema().as_arrow()))


def data_files(table):
    """The live data files, oldest first."""
    manifests = table.current_snapshot().manifests(table.io)
    entries = [entry for file in manifests for entry in file.fetch_manifest_entry(table.io)]
    entries.sort(key=lambda entry: entry.sequence_number)
    return [entry.data_file for entry in entries if entry.data_file.content == DataFileContent.DATA]


def edit_metadata(table, edit):
    path = local(table.metadata_location)
    metadata = json.loads(path.read_text())
    edit(metadata)
    path.write_text(json.dumps(metadata))


def with_ids(columns, ids):
    table = pa.table(columns)
    fields = [f.with_metadata({"PARQUET:field_id": str(n)}) for f, n in zip(table.schema, ids, strict=True)]
    return table.cast(pa.schema(fields))


def delete_positions(table, positions):
    """Commit one position delete file. `positions` has a list for each of some files of one partition."""
    rows = sorted((file.file_path, number) for file, numbers in positions.items() for number in numbers)
    paths, numbers = zip(*rows, strict=True)
    content = parquet_bytes(with_ids({"file_path": paths, "pos": numbers}, [2147483546, 2147483545]))
    return commit_file(table, content, len(rows), next(iter(positions)), DataFileContent.POSITION_DELETES)


def delete_by_vectors(table, positions):
    """Commit one Puffin file, with a deletion vector for each of some files of one partition."""
    content, blobs = b"PFA1", []
    for file, numbers in positions.items():
        vector = b"\xd1\xd3\x39\x64" + BitMap64(numbers).serialize()
        blob = struct.pack(">I", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
        properties = {"referenced-data-file": file.file_path, "cardinality": str(len(numbers))}
        blobs.append(
            {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
            | {"offset": len(content), "length": len(blob), "properties": properties}
        )
        content += blob
    footer = json.dumps({"blobs": blobs}).encode()
    content += b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1"
    rows, beside = sum(map(len, positions.values())), next(iter(positions))
    return commit_file(table, content, rows, beside, DataFileContent.POSITION_DELETES, FileFormat.PUFFIN)


def delete_equal(table, columns, beside):
    """Commit an equality delete file in the partition of the data file `beside`."""
    ids = [table.schema().find_field(name).field_id for name in columns]
    rows = with_ids(columns, ids)
    kind = DataFileContent.EQUALITY_DELETES
    return commit_file(table, parquet_bytes(rows), len(rows), beside, kind, equality_ids=ids)


def parquet_bytes(rows):
    sink = pa.BufferOutputStream()
    pq.write_table(rows, sink)
    return sink.getvalue().to_pybytes()


class _DeleteManifestWriter(manifest.ManifestWriterV2):
    def content(self):
        return manifest.ManifestContent.DELETES


def commit_file(table, content, rows, beside, kind=DataFileContent.DATA, format=FileFormat.PARQUET, **more):
    """Commit these bytes as a file in the partition of the data file `beside`, and return its location."""
    parent, name = table.current_snapshot(), uuid.uuid4()
    snapshot_id, sequence = table.metadata.new_snapshot_id(), table.metadata.next_sequence_number()
    location = f"{table.location()}/data/{name}.{format.value.lower()}"
    with table.io.new_output(location).create() as output:
        output.write(content)
    file = manifest.DataFile.from_args(
        **{"content": kind, "file_path": location, "file_format": format, "partition": beside.partition}
        | {"record_count": rows, "file_size_in_bytes": len(content), **more}
    )
    output = table.io.new_output(f"{table.location()}/metadata/{name}-m0.avro")
    writer_class = manifest.ManifestWriterV2 if kind == DataFileContent.DATA else _DeleteManifestWriter
    with writer_class(table.specs()[beside.spec_id], table.schema(), output, snapshot_id, "null") as writer:
        status = manifest.ManifestEntryStatus.ADDED
        writer.add(manifest.ManifestEntry.from_args(status=status, snapshot_id=snapshot_id, data_file=file))
    output = table.io.new_output(f"{table.location()}/metadata/snap-{name}.avro")
    with manifest.write_manifest_list(
        2, output, snapshot_id, parent.snapshot_id, sequence, "null"
    ) as listing:
        listing.add_manifests([writer.to_manifest_file(), *parent.manifests(table.io)])
    totals = {key: value for key, value in parent.summary.additional_properties.items() if "total" in key}
    snapshot = Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent.snapshot_id,
        sequence_number=sequence,
        manifest_list=output.location,
        summary=Summary(Operation.OVERWRITE, **totals),
        schema_id=table.schema().schema_id,
    )
    main = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=snapshot_id)
    table.catalog.commit_table(table, (), (AddSnapshotUpdate(snapshot=snapshot), main))
    table.refresh()
    return location
