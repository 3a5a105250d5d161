"""Delta Lake tables. The deltalake library replays the log; our own reader reads every data file."""

import json
import re
import threading
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable
from deltalake.schema import PrimitiveType
from numpy.typing import NDArray

from ybload.arrow.buffers import mask_of
from ybload.convert.text.from_bytes import texts_of
from ybload.errors import SourceError, YbloadError
from ybload.lake.credentials import object_store_options
from ybload.lake.snapshot import FIELD_ID, STORED_NAMES, DataFile, Location, Snapshot
from ybload.storage.store_errors import without_keys

_READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview"),
    *("variantShredding", "variantShredding-preview"),
}
"""What a table may demand of its readers. A newer library may accept more than we know how to apply."""

_ESCAPED_BYTES = re.compile(rb"(\\u00[0-9A-F]{2})+")


def read_snapshot(location: Location, snapshot_id: int | None) -> Snapshot:
    with _explaining(location, snapshot_id):
        if location.bucket:
            uri, options = object_store_options(location.bucket, quote(location.path))
        else:
            uri, options = f"file://{quote(location.path)}", None
        table = DeltaTable(uri, snapshot_id, options)
        if unknown := sorted(set(table.protocol().reader_features or ()) - _READER_FEATURES):
            raise SourceError(
                f"The Delta Lake table {location.name} uses the feature {', '.join(unknown)}, which ybload "
                "cannot apply"
            )
        _refuse_empty_commits(location, table.version())
        mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
        schema = pa.schema(_fields(json.loads(table.schema().to_json()), mapping))
        files = _data_files(table, schema, _DeletionVectors(table, location))
        return Snapshot(location.name, table.version(), schema, files)


@contextmanager
def _explaining(location: Location, snapshot_id: int | None) -> Iterator[None]:
    try:
        yield
    except YbloadError:
        raise
    except BaseException as error:
        # A panic in the library's Rust code is no Exception, and its class cannot be imported.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        # The message has colours and arrows, and may end in a numbered backtrace.
        cause = " ".join(re.sub(r"(?s)\x1b\[[\d;]*m|↳|\s+0: .*", "", str(error)).split())
        if location.bucket:
            cause = without_keys(cause, location.bucket)
        at = "" if snapshot_id is None else f" at snapshot {snapshot_id}"
        raise SourceError(f"Cannot read the Delta Lake table {location.name}{at}: {cause[:600]}") from None


def _refuse_empty_commits(location: Location, version: int) -> None:
    """Raise for an empty commit file.

    A crash can leave one, and the library would take it for a commit that changes nothing.
    """
    tree, _ = location.locate(location.name)
    directory = tree.entry(tree.join(location.path, "_delta_log"))
    files = sorted(tree.entries(directory, deep=False), reverse=True) if directory else []
    for file in files:
        found = re.search(r"/(\d{20})\.(json$|checkpoint\.)", file.path)
        if not found or int(found[1]) > version:
            continue
        if found[2] != "json":
            return
        if not tree.source(file).size:
            name = tree.name_of(file.path)
            raise SourceError(f"The Delta Lake table {location.name} is damaged: its commit {name} is empty")


def _fields(struct: Mapping[str, Any], mapping: str) -> list[pa.Field]:
    """Return the fields of a struct in Delta's schema, each with what identifies it in data files."""
    fields = []
    for field in struct["fields"]:
        given, metadata = field["metadata"], {}
        if mapping != "none":
            metadata[STORED_NAMES] = json.dumps([given["delta.columnMapping.physicalName"]])
        if mapping == "id":
            metadata[FIELD_ID] = str(given["delta.columnMapping.id"])
        fields.append(pa.field(field["name"], _arrow_type(field["type"], mapping), metadata=metadata))
    return fields


def _arrow_type(kind: Any, mapping: str) -> pa.DataType:
    match kind:
        case {"type": "struct"}:
            return pa.struct(_fields(kind, mapping))
        case {"type": "array"}:
            return pa.list_(_arrow_type(kind["elementType"], mapping))
        case {"type": "map"}:
            return pa.map_(_arrow_type(kind["keyType"], mapping), _arrow_type(kind["valueType"], mapping))
        case "variant":
            return pa.json_()
    return pa.field(PrimitiveType(kind).to_arrow()).type


def _data_files(table: DeltaTable, schema: pa.Schema, vectors: "_DeletionVectors") -> list[DataFile]:
    actions = pa.RecordBatchReader.from_stream(table.get_add_actions()).read_all()
    if not actions.num_rows:
        return []
    keys = table.metadata().partition_columns
    values = {key: _partition_values(actions["partition"], schema.field(key)) for key in keys}
    names = ("path", "size_bytes", "modification_time", "deletion_vector")
    rows = actions.select([name for name in names if name in actions.column_names]).to_pylist()
    files = []
    for index, row in sorted(enumerate(rows), key=lambda item: (item[1][names[2]], item[1]["path"])):
        vector = row.get("deletion_vector")
        files.append(
            DataFile(
                unquote(row["path"]),
                row["size_bytes"],
                {key: values[key][index] for key in keys},
                deletes=_fingerprint(vector) if vector else "",
                deleted_rows=partial(vectors.of, row["path"], vector["cardinality"]) if vector else None,
            )
        )
    return files


def _partition_values(partitions: pa.ChunkedArray, field: pa.Field) -> pa.Array:
    values = partitions.combine_chunks().field(field.name).cast(field.type)
    if field.type != pa.binary():
        return values
    # The library writes each byte of such a value as an escape, and does not undo that when it reads.
    return texts_of(*map(_unescaped, values.to_pylist()))


def _unescaped(value: bytes | None) -> bytes | None:
    if value and _ESCAPED_BYTES.fullmatch(value):
        return bytes.fromhex(value.decode().replace("\\u00", ""))
    return value


def _fingerprint(vector: Mapping[str, Any]) -> str:
    """Identify a deletion vector without reading it. A stored one is never changed."""
    place = f"{vector['pathOrInlineDv']}@{vector['offset'] or 0}"
    return f"{vector['cardinality']}-{zlib.crc32(place.encode()):08x}"


class _DeletionVectors:
    """A table's deletion vectors.

    The library can only read all of them at once, so they are not read until one is needed.
    """

    def __init__(self, table: DeltaTable, location: Location) -> None:
        self._table, self._location = table, location
        self._lock = threading.Lock()
        self._bitmaps: dict[str, bytes] | None = None

    def of(self, path: str, count: int) -> NDArray[np.int64]:
        """Return the deleted positions of a file, given its path as the log has it and their number."""
        with self._lock, _explaining(self._location, None):
            if self._bitmaps is None:
                self._bitmaps = dict(self._read())
            bitmap = self._bitmaps.get(unquote(self._uri_of(path)))
        bits = np.frombuffer(zlib.decompress(bitmap) if bitmap else b"", np.uint8)
        positions = np.flatnonzero(np.unpackbits(bits))
        if len(positions) != count:
            raise SourceError(
                f"The Delta Lake table {self._location.name} is damaged: its log deletes {count} row(s) of "
                f"{unquote(path)}, and the deletion vector {len(positions)}"
            )
        return positions

    def _uri_of(self, path: str) -> str:
        root = self._table.table_uri
        if path.startswith(("/", "file:")):
            return "file:///" + path.removeprefix("file:").lstrip("/")
        return path if "://" in path else f"{root.rstrip('/')}/{path}"

    def _read(self) -> Iterator[tuple[str, bytes]]:
        for batch in pa.RecordBatchReader.from_stream(self._table.deletion_vectors()):
            for uri, live in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
                deleted = ~mask_of(live.values)
                yield unquote(uri), zlib.compress(np.packbits(deleted).data, 1)
