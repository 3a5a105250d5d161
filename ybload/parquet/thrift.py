"""The parts of Thrift's compact protocol that Parquet's page headers and footers use."""

from collections.abc import Iterator
from typing import Any

from ybload.formats.columnar.files import FileError
from ybload.formats.columnar.varint import BAD_METADATA, read_varint

Struct = dict[int, Any]
"""Values by field number: an int, a bool, bytes, a list or another struct."""

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _STRUCT = *range(1, 11), 12
_MAX_DEPTH = 16
_SCHEMA = 2
"""The number of the schema's field in FileMetaData."""
STOP = b"\x00"


class Long(int):
    """A number that is written as an i64. Any other is written as an i32."""


def read_struct(data: bytes, at: int = 0, depth: int = 0) -> tuple[Struct, int]:
    """The struct that starts at this offset, and its end. Cut-off data raises IndexError or FileError."""
    fields: Struct = {}
    number = 0
    while data[at]:
        number, kind, at = _read_tag(data, at, number)
        if kind in (_TRUE, _FALSE):
            fields[number] = kind == _TRUE
        else:
            fields[number], at = _read_value(data, at, kind, depth)
    return fields, at + 1


def field_ends(data: bytes) -> Iterator[tuple[int, int]]:
    """The number of each field of a struct, and the offset at which its value ends."""
    at = number = 0
    while data[at]:
        number, kind, at = _read_tag(data, at, number)
        if kind not in (_TRUE, _FALSE):
            _, at = _read_value(data, at, kind, 0)
        yield number, at


def schema_elements(footer: bytes) -> Iterator[tuple[Struct, int]]:
    """A stored footer's schema elements, depth first, each with the offset at which it ends."""
    at = number = 0
    while True:
        number, kind, at = _read_tag(footer, at, number)
        if number == _SCHEMA and kind == _LIST:
            break
        if kind not in (_TRUE, _FALSE):
            _, at = _read_value(footer, at, kind, 0)
    count, _, at = _read_list_head(footer, at)
    for _ in range(count):
        element, at = read_struct(footer, at)
        yield element, at


def write_fields(fields: Struct) -> bytes:
    """A struct without its closing STOP. A field that a struct gives again replaces the first."""
    # Each field has its full number, so that these bytes may follow any other field.
    return b"".join(
        bytes([_kind(value)])
        + _write_value(number)
        + (b"" if isinstance(value, bool) else _write_value(value))
        for number, value in fields.items()
    )


def _kind(value: Any) -> int:
    if isinstance(value, bool):
        return _TRUE if value else _FALSE
    return {int: _I32, Long: _I64, bytes: _BINARY, list: _LIST, dict: _STRUCT}[type(value)]


def _write_value(value: Any) -> bytes:
    if isinstance(value, int):
        return _write_varint((value << 1) ^ (value >> 63))
    if isinstance(value, bytes):
        return _write_varint(len(value)) + value
    if isinstance(value, list):
        head = bytes([0xF0 | _kind(value[0])]) + _write_varint(len(value))
        return head + b"".join(map(_write_value, value))
    return write_fields(value) + STOP


def _write_varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _write_varint(number >> 7)


def _read_tag(data: bytes, at: int, previous: int) -> tuple[int, int, int]:
    """A field's number and type, and the offset of its value."""
    delta, kind = divmod(data[at], 16)
    number, at = (previous + delta, at + 1) if delta else _read_value(data, at + 1, _I16, 0)
    return number, kind, at


def _read_list_head(data: bytes, at: int) -> tuple[int, int, int]:
    """A list's length and element type, and the offset of its first element."""
    count, kind = divmod(data[at], 16)
    count, at = read_varint(data, at + 1) if count == 15 else (count, at + 1)
    return count, kind, at


def _read_value(data: bytes, at: int, kind: int, depth: int) -> tuple[Any, int]:
    if _I16 <= kind <= _I64:
        zigzag, at = read_varint(data, at)
        return (zigzag >> 1) ^ -(zigzag & 1), at
    if kind in (_BINARY, _DOUBLE):
        length, at = read_varint(data, at) if kind == _BINARY else (8, at)
        return data[at : at + length], at + length
    if kind in (_TRUE, _FALSE, _BYTE):
        return data[at], at + 1
    if kind == _STRUCT and depth < _MAX_DEPTH:
        return read_struct(data, at, depth + 1)
    if kind in (_LIST, _SET) and depth < _MAX_DEPTH:
        count, kind, at = _read_list_head(data, at)
        items = []
        for _ in range(count):
            item, at = _read_value(data, at, kind, depth + 1)
            items.append(item)
        return items, at
    raise FileError(BAD_METADATA)
