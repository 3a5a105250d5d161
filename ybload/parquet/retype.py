"""Having pyarrow decode fields straight into the Arrow types that are quickest to convert.

pyarrow has no option for this, but it obeys the Arrow schema that a footer holds. So a copy of the footer, in
memory, is given the schema that we want. For lineitem's 3M rows, 64-bit decimals save 0.08 s of converting
and strings in place of views 0.04 s.
"""

from base64 import b64encode
from typing import Any

import pyarrow as pa

from ybload.parquet.footer import Footer, decoder

WORTHWHILE_ROWS = 20_000
"""In an average row group. With fewer, parsing the footer a second time may cost more than it saves."""

# Thrift's compact protocol.
_KEYS_FIELD = b"\x09\x0a\xfc"
"""Field 5 of FileMetaData, by its full number, as a list of structs whose count follows."""
_NEXT_STRING, _STOP = b"\x18", b"\x00"


def quickest_type(kind: pa.DataType, column: Any) -> pa.DataType:
    """For a field that is this one stored column."""
    if pa.types.is_string_view(kind):
        return pa.string()
    narrow = column.physical_type in ("INT32", "INT64") or (
        column.physical_type == "FIXED_LEN_BYTE_ARRAY" and column.length <= 8
    )
    if pa.types.is_decimal128(kind) and narrow and kind.precision <= 18:
        return pa.decimal64(kind.precision, kind.scale)
    return kind


def retyped(footer: Footer, stored: bytes, schema: pa.Schema) -> Footer:
    """A footer that is read as `schema`, or the same footer if pyarrow will not have that."""
    keys = {**(footer.metadata or {}), b"ARROW:schema": b64encode(schema.serialize())}
    pairs = b"".join(_string(key) + _string(value) + _STOP for key, value in keys.items())
    # A field that is given again replaces the first, so the keys go just before the footer's last STOP.
    body = stored[:-1] + _KEYS_FIELD + _varint(len(keys)) + pairs + _STOP
    try:
        parser = decoder(pa.BufferReader(body + len(body).to_bytes(4, "little") + b"PAR1"), None)
    except (pa.ArrowException, OSError):  # A stored schema cannot nest as deep as the file's own.
        return footer
    return parser.metadata if parser.schema_arrow == schema else footer


def _string(value: bytes) -> bytes:
    return _NEXT_STRING + _varint(len(value)) + value


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
