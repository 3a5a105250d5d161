"""The PostgreSQL types that a file's columns had, under the footer key that ybunload writes.

The value is a JSON object with an entry for each field, such as
`{"stored": "string", "types": [["public", "price", -1], ["pg_catalog", "numeric", -1]]}`.
A type is its schema, name and modifier in the catalog. Each domain is followed by the type under it.
"""

import json
import re
from collections.abc import Mapping, Sequence

import pyarrow as pa

from ybload.convert.column_type import CatalogType

KEY = b"ybload.postgres_types"


def encode(schema: pa.Schema, types: Sequence[Sequence[CatalogType]]) -> bytes:
    entries = {
        field.name: {"stored": _stored(field.type), "types": found}
        for field, found in zip(schema, types, strict=True)
    }
    return json.dumps(entries, separators=(",", ":")).encode()


def decode(keys: Mapping[bytes, bytes], schema: pa.Schema) -> dict[int, tuple[CatalogType, ...]]:
    """Return the types by a field's index. Anyone may have written the key, so what is malformed is ignored.

    So is the entry of a field whose type has changed, since other programs copy keys into their own files.
    """
    try:
        entries = dict(json.loads(keys[KEY]))
    except (KeyError, TypeError, ValueError, RecursionError):
        return {}
    found = {}
    for index, field in enumerate(schema):
        match entries.get(field.name):
            case {"stored": stored, "types": list(types)} if stored == _stored(field.type):
                found[index] = tuple(filter(None, map(_catalog_type, types)))
    return found


def _catalog_type(entry: object) -> CatalogType | None:
    match entry:
        case [str(schema), str(name), int(typmod)] if -1 <= typmod < 2**31 and (schema + name).isprintable():
            return CatalogType(schema, name, int(typmod))
    return None


def _stored(kind: pa.DataType) -> str:
    """The type's name, without what differs from one reading of a file to another."""
    return re.sub(r"(?<=decimal)\d+|large_|_view|(?:item|element): ", "", str(kind))
