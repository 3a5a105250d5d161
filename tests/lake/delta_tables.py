"""Delta tables for tests. The library writes them; commits that only Spark would make are added by hand."""

import base64
import json
import string
import struct
from pathlib import Path
from urllib.parse import quote, unquote

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

VECTORS = {"delta.enableDeletionVectors": "true"}
MAPPED = {"delta.columnMapping.mode": "name"}

_LETTERS = string.digits + string.ascii_uppercase + string.ascii_lowercase
_TO_Z85 = str.maketrans(_LETTERS + "!#$%&()*+-;<=>?@^_`{|}~", _LETTERS.swapcase() + ".-:+=^!/*?&<>()[]{}@%$#")


def opened(path):
    return DeltaTable(f"file://{quote(str(Path(path).absolute()))}")


def append(path, columns, **options):
    write_deltalake(
        f"file://{quote(str(Path(path).absolute()))}", pa.table(columns), mode="append", **options
    )
    return Path(path).absolute()


def library_rows(path):
    return pa.table(opened(path).scan()).to_pylist()


def commits(path):
    return sorted(Path(path, "_delta_log").glob("*[0-9].json"))


def actions(path, kind):
    lines = (json.loads(line) for commit in commits(path) for line in commit.read_text().splitlines())
    return [line[kind] for line in lines if kind in line]


def commit(path, *lines):
    version = int(commits(path)[-1].stem) + 1
    Path(path, "_delta_log", f"{version:020}.json").write_text("\n".join(map(json.dumps, lines)))


def live_files(path):
    """The add action of each live file, oldest first."""
    live = set(pa.table(opened(path).get_add_actions())["path"].to_pylist())
    return list(
        {
            add["path"]: add for add in actions(path, "add") if unquote(add["path"]) in map(unquote, live)
        }.values()
    )


def file_path(path, add):
    return Path(path, unquote(add["path"])).absolute()


def delete_by_vector(path, add, positions, **vector):
    """Give a live file a new, inline deletion vector of up to 4,096 positions below 65,536."""
    values = sorted(positions)
    bitmap = struct.pack(
        f"<IQIIIHHI{len(values)}H", 1681511377, 1, 0, 12346, 1, 0, len(values) - 1, 16, *values
    )
    text = base64.b85encode(bitmap, pad=True).decode().translate(_TO_Z85)
    vector = {
        "storageType": "i",
        "pathOrInlineDv": text,
        "sizeInBytes": len(bitmap),
        "cardinality": len(values),
    } | vector
    remove = {"path": add["path"], "dataChange": True, "deletionVector": add.get("deletionVector")}
    commit(path, {"remove": remove}, {"add": add | {"deletionVector": vector}})


def require(path, *features):
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    commit(path, {"protocol": protocol | {"readerFeatures": features, "writerFeatures": features}})


def alter(path, change, **configuration):
    """Commit the schema that `change` makes of the fields, which it gets by name."""
    metadata = actions(path, "metaData")[-1]
    schema = json.loads(metadata["schemaString"])
    change({field["name"]: field for field in schema["fields"]})
    metadata["configuration"] |= configuration
    commit(path, {"metaData": metadata | {"schemaString": json.dumps(schema)}})
