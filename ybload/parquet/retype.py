"""Having pyarrow decode fields straight into the Arrow types that are quickest to convert.

pyarrow has no option for this, but it obeys the Arrow schema that a footer holds. So a copy of the footer, in
memory, is given the schema that we want. For 3M rows of TPC-H's lineitem, 64-bit decimals save 0.08 s of
converting, and strings in place of views 0.04 s. A changed copy also gets INT96 values as their bytes.
"""

from base64 import b64encode
from itertools import pairwise
from typing import Any

import pyarrow as pa
from pyarrow.parquet import FileMetaData

from ybload.parquet.footer import decoder, with_trailer
from ybload.parquet.thrift import STOP, schema_elements, write_fields

MIN_RETYPE_ROWS = 20_000
"""The rows of an average row group. With fewer, parsing the footer again may cost more than it saves."""

# Field numbers and constants of parquet.thrift.
_KEYS = 5
_TYPE, _TYPE_LENGTH = 1, 2
_INT96, _FIXED_LEN_BYTE_ARRAY = 3, 7


def quickest_type(kind: pa.DataType, column: Any) -> pa.DataType:
    """The type to decode a field as, given its first stored column."""
    if pa.types.is_string_view(kind):
        return pa.string()
    narrow = column.physical_type in ("INT32", "INT64") or (
        column.physical_type == "FIXED_LEN_BYTE_ARRAY" and column.length <= 8
    )
    if pa.types.is_decimal128(kind) and narrow and kind.precision <= 18:
        return pa.decimal64(kind.precision, kind.scale)
    return kind


def retyped(footer: FileMetaData, stored: bytes, schema: pa.Schema) -> tuple[FileMetaData, bytes]:
    """A footer that is read as `schema`, parsed and stored. It is unchanged if pyarrow refuses that."""
    keys = {**(footer.metadata or {}), b"ARROW:schema": b64encode(schema.serialize())}
    changed = stored[:-1] + write_fields({_KEYS: [{1: key, 2: value} for key, value in keys.items()]}) + STOP
    try:
        parser = _parser(changed)
    except (pa.ArrowException, OSError):  # A stored schema cannot nest as deep as the file's own.
        return footer, stored
    return (parser.metadata, changed) if parser.schema_arrow == schema else (footer, stored)


def with_raw_int96(stored: bytes) -> FileMetaData:
    """A footer whose INT96 columns are read as their 12 bytes, since pyarrow wraps days that are far out."""
    as_bytes = write_fields({_TYPE: _FIXED_LEN_BYTE_ARRAY, _TYPE_LENGTH: 12})
    stops = [end - 1 for element, end in schema_elements(stored) if element.get(_TYPE) == _INT96]
    between = (stored[start:stop] for start, stop in pairwise([0, *stops, len(stored)]))
    return _parser(as_bytes.join(between)).metadata


def _parser(stored: bytes) -> Any:
    return decoder(pa.BufferReader(with_trailer(stored)), None)
