"""The partition values of a Paimon split. The files of a table that was migrated from Hive lack them."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

_SLOT_BYTES = 8
_SLOT_FORMATS = {
    pa.bool_(): "?",
    pa.int8(): "b",
    pa.int16(): "h",
    pa.int32(): "i",
    pa.int64(): "q",
    pa.date32(): "i",
    pa.float32(): "f",
    pa.float64(): "d",
}


def partition_values(row: Mapping[str, Any], fields: Sequence[pa.Field]) -> dict[str, pa.Scalar]:
    """Decode a binary row: a header byte, a NULL bit and a slot for each field, then long values."""
    data, first_slot = bytes(row["data"]), row["nullBitsSizeInBytes"]
    nulls = int.from_bytes(data[1:first_slot], "little")
    return {
        field.name: pa.scalar(None, field.type)
        if nulls >> index & 1
        else _value(data, data[first_slot + index * _SLOT_BYTES :][:_SLOT_BYTES], field.type)
        for index, field in enumerate(fields)
        if field.type in (*_SLOT_FORMATS, pa.string())
    }


def _value(data: bytes, slot: bytes, kind: pa.DataType) -> pa.Scalar:
    if kind in _SLOT_FORMATS:
        return pa.scalar(struct.unpack_from(f"<{_SLOT_FORMATS[kind]}", slot)[0], kind)
    # A string of up to 7 bytes lies in the slot, whose last byte then has the top bit and the length.
    if slot[-1] & 0x80:
        return pa.scalar(slot[: slot[-1] & 0x7F].decode(), kind)
    length, offset = struct.unpack("<II", slot)
    return pa.scalar(data[offset : offset + length].decode(), kind)
