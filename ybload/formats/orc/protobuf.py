"""Reading the protocol buffers in which ORC keeps its metadata."""

from collections import defaultdict
from typing import Any

from ybload.formats.columnar.files import FileError
from ybload.formats.columnar.varint import BAD_METADATA, read_varint

Message = defaultdict[int, list[Any]]

_VARINT, _BYTES, _FIXED_WIDTHS = 0, 2, {1: 8, 5: 4}


def last(fields: Message, number: int, default: Any) -> Any:
    """A field's value: the last one that has the type of `default`."""
    return next((value for value in reversed(fields[number]) if type(value) is type(default)), default)


def messages(fields: Message, number: int) -> list[Message]:
    return [message(value) for value in fields[number] if isinstance(value, bytes)]


def message(data: bytes) -> Message:
    """A protocol buffer's values by field number: an int for a varint, else bytes."""
    fields: Message = defaultdict(list)
    at = 0
    while at < len(data):
        tag, at = read_varint(data, at)
        number, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            value, at = read_varint(data, at)
            fields[number].append(value)
        elif wire_type == _BYTES:
            length, at = read_varint(data, at)
            fields[number].append(data[at : at + length])
            at += length
        elif wire_type in _FIXED_WIDTHS:
            at += _FIXED_WIDTHS[wire_type]
        else:
            raise FileError(BAD_METADATA)
    return fields


def packed(data: bytes) -> list[int]:
    values, at = [], 0
    while at < len(data):
        value, at = read_varint(data, at)
        values.append(value)
    return values
