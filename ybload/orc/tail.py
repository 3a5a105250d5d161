"""What pyarrow does not tell of an ORC file's footer: its stripes, the size of its strings, its calendar."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from ybload.columnar.files import Damaged

# Field numbers and constants of orc_proto.proto.
_FOOTER = 2
_STRIPES, _TYPES, _STATISTICS, _WRITER, _CALENDAR = 3, 4, 7, 9, 11
_OFFSET, _INDEX_LENGTH, _DATA_LENGTH, _FOOTER_LENGTH, _ROWS = 1, 2, 3, 4, 5
_SUBTYPES = 2
_VALUES, _STRINGS, _BINARY, _STRING_SUM, _BINARY_SUM = 1, 4, 8, 3, 1
_JAVA_WRITER = 0
_JULIAN_GREGORIAN = 1

_VALUE_BYTES = 8
"""Near enough for a number, or for the offset of a string or a list."""

Message = defaultdict[int, list[Any]]


@dataclass(frozen=True, slots=True)
class Stripe:
    index: int
    start: int
    stop: int
    rows: int


@dataclass(frozen=True, slots=True)
class Tail:
    stripes: tuple[Stripe, ...]
    """Those that have rows."""
    sizes: tuple[int, ...]
    """An estimate of each top-level field's decoded bytes; 0 where the writer kept no statistics."""
    julian: bool


def parse_tail(serialized: bytes) -> Tail:
    footer = _message(_last(_message(serialized), _FOOTER, b""))
    stripes = (_stripe(index, each) for index, each in enumerate(_messages(footer, _STRIPES)))
    # Java's writer counted Julian days before it began to record its calendar.
    unmarked = _JULIAN_GREGORIAN if _last(footer, _WRITER, _JAVA_WRITER) == _JAVA_WRITER else 0
    julian = (_last(footer, _CALENDAR, 0) or unmarked) == _JULIAN_GREGORIAN
    return Tail(tuple(stripe for stripe in stripes if stripe.rows), _sizes(footer), julian)


def _stripe(index: int, stripe: Message) -> Stripe:
    start = _last(stripe, _OFFSET, 0)
    length = sum(_last(stripe, part, 0) for part in (_INDEX_LENGTH, _DATA_LENGTH, _FOOTER_LENGTH))
    return Stripe(index, start, start + length, _last(stripe, _ROWS, 0))


def _sizes(footer: Message) -> tuple[int, ...]:
    """Columns are numbered depth first, so a field's own run up to the next field's."""
    firsts = []
    for subtypes in _messages(footer, _TYPES)[0][_SUBTYPES]:
        firsts += [subtypes] if isinstance(subtypes, int) else _packed(subtypes)
    columns = [_column_size(each) for each in _messages(footer, _STATISTICS)]
    return tuple(sum(columns[first:stop]) for first, stop in zip(firsts, [*firsts[1:], None], strict=False))


def _column_size(statistics: Message) -> int:
    strings = _last(_message(_last(statistics, _STRINGS, b"")), _STRING_SUM, 0)
    binary = _last(_message(_last(statistics, _BINARY, b"")), _BINARY_SUM, 0)
    # The sums are zigzag-coded, which doubles a positive number.
    return int(_last(statistics, _VALUES, 0) * _VALUE_BYTES + (strings + binary) // 2)


def _last(message: Message, number: int, default: Any) -> Any:
    return next((value for value in reversed(message[number]) if type(value) is type(default)), default)


def _messages(message: Message, number: int) -> list[Message]:
    return [_message(value) for value in message[number] if isinstance(value, bytes)]


def _message(data: bytes) -> Message:
    """A protocol buffer's values by field number: an int for a varint, else bytes."""
    fields: Message = defaultdict(list)
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        if tag & 7 == 0:
            value, at = _varint(data, at)
            fields[tag >> 3].append(value)
            continue
        if tag & 7 not in (1, 2, 5):
            raise Damaged("it is damaged: its footer cannot be parsed")
        length, at = _varint(data, at) if tag & 7 == 2 else (8 if tag & 7 == 1 else 4, at)
        if tag & 7 == 2:
            fields[tag >> 3].append(data[at : at + length])
        at += length
    return fields


def _packed(data: bytes) -> list[int]:
    values, at = [], 0
    while at < len(data):
        value, at = _varint(data, at)
        values.append(value)
    return values


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise Damaged("it is damaged: its footer cannot be parsed")
