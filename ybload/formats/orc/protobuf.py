"""Reading the protocol buffers in which ORC keeps its metadata."""

from collections import defaultdict
from typing import Any

from ybload.formats.columnar.files import Damaged

Message = defaultdict[int, list[Any]]


def last(fields: Message, number: int, default: Any) -> Any:
    return next((value for value in reversed(fields[number]) if type(value) is type(default)), default)


def messages(fields: Message, number: int) -> list[Message]:
    return [message(value) for value in fields[number] if isinstance(value, bytes)]


def message(data: bytes) -> Message:
    """A protocol buffer's values by field number: an int for a varint, else bytes."""
    fields: Message = defaultdict(list)
    at = 0
    while at < len(data):
        tag, at = varint(data, at)
        if tag & 7 == 0:
            value, at = varint(data, at)
            fields[tag >> 3].append(value)
            continue
        if tag & 7 not in (1, 2, 5):
            raise Damaged("it is damaged: its metadata cannot be parsed")
        length, at = varint(data, at) if tag & 7 == 2 else (8 if tag & 7 == 1 else 4, at)
        if tag & 7 == 2:
            fields[tag >> 3].append(data[at : at + length])
        at += length
    return fields


def packed(data: bytes) -> list[int]:
    values, at = [], 0
    while at < len(data):
        value, at = varint(data, at)
        values.append(value)
    return values


def varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise Damaged("it is damaged: its metadata cannot be parsed")
