"""What pyarrow does not tell of an ORC file's footer: its stripes, string sizes, calendar and encryption."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise

import pyarrow as pa

from ybload.formats.orc.compression import decompressed
from ybload.formats.orc.protobuf import Message, last, message, messages, packed

# Field numbers and constants of orc_proto.proto.
_COMPRESSION = 2
_STRIDE = 8
_STRIPES, _TYPES, _STATISTICS, _WRITER, _ENCRYPTION, _CALENDAR = 3, 4, 7, 9, 10, 11
_VARIANTS, _ROOT = 3, 1
_OFFSET, _INDEX_LENGTH, _DATA_LENGTH, _FOOTER_LENGTH, _ROWS = 1, 2, 3, 4, 5
_SUBTYPES = 2
_VALUES, _STRINGS, _BINARY, _STRING_SUM, _BINARY_SUM = 1, 4, 8, 3, 1
_JAVA_WRITER = 0
_JULIAN_GREGORIAN = 1

_VALUE_BYTES = 8
"""Near enough for a number, or for the offset of a string or a list."""


@dataclass(frozen=True, slots=True)
class Stripe:
    index: int
    start: int
    stop: int
    rows: int
    index_length: int
    footer_length: int


@dataclass(frozen=True, slots=True)
class Tail:
    stripes: tuple[Stripe, ...]
    """The stripes that have rows."""
    sizes: tuple[int, ...]
    """An estimate of each top-level field's decoded bytes; 0 where the writer kept no statistics."""
    columns: tuple[range, ...]
    """The numbers of each top-level field's columns."""
    stride: int
    """The rows for each entry of the row index; 0 where there is none."""
    codec: int
    julian: bool
    encrypted: frozenset[int]
    """The top-level fields with an encrypted column, for which a reader without the key gets a mask."""


def read_tail(file: pa.NativeFile, footer_length: int, postscript_length: int) -> Tail:
    """A file ends with its compressed footer, a postscript that names the codec, and one more byte."""
    length = footer_length + postscript_length
    stored = file.read_at(length, file.size() - 1 - length)
    codec = last(message(stored[footer_length:]), _COMPRESSION, 0)
    footer = message(decompressed(stored[:footer_length], codec))
    stripes = (_stripe(index, stripe) for index, stripe in enumerate(messages(footer, _STRIPES)))
    # Java's writer counted Julian days before it began to record its calendar.
    unmarked = _JULIAN_GREGORIAN if last(footer, _WRITER, _JAVA_WRITER) == _JAVA_WRITER else 0
    julian = (last(footer, _CALENDAR, 0) or unmarked) == _JULIAN_GREGORIAN
    firsts = _first_columns(footer)
    columns = tuple(range(*ends) for ends in pairwise([*firsts, len(footer[_TYPES])]))
    sizes = [column_size(statistics) for statistics in messages(footer, _STATISTICS)]
    return Tail(
        stripes=tuple(stripe for stripe in stripes if stripe.rows),
        sizes=tuple(sum(sizes[own.start : own.stop]) for own in columns),
        columns=columns,
        stride=last(footer, _STRIDE, 0),
        codec=codec,
        julian=julian,
        encrypted=_encrypted(footer, firsts),
    )


def _stripe(index: int, stripe: Message) -> Stripe:
    start = last(stripe, _OFFSET, 0)
    index_length, footer_length = last(stripe, _INDEX_LENGTH, 0), last(stripe, _FOOTER_LENGTH, 0)
    stop = start + index_length + last(stripe, _DATA_LENGTH, 0) + footer_length
    return Stripe(index, start, stop, last(stripe, _ROWS, 0), index_length, footer_length)


def _first_columns(footer: Message) -> list[int]:
    """The first column number of each top-level field. Columns are numbered depth first."""
    firsts = []
    for subtypes in messages(footer, _TYPES)[0][_SUBTYPES]:
        firsts += [subtypes] if isinstance(subtypes, int) else packed(subtypes)
    return firsts


def _encrypted(footer: Message, firsts: list[int]) -> frozenset[int]:
    variants = [variant for part in messages(footer, _ENCRYPTION) for variant in messages(part, _VARIANTS)]
    fields = {bisect_right(firsts, last(variant, _ROOT, 0)) - 1 for variant in variants}
    # Column 0 is the whole row.
    return frozenset(range(len(firsts)) if -1 in fields else fields)


def column_size(statistics: Message) -> int:
    """An estimate of the decoded bytes of the values that these statistics describe."""
    strings = last(message(last(statistics, _STRINGS, b"")), _STRING_SUM, 0)
    binary = last(message(last(statistics, _BINARY, b"")), _BINARY_SUM, 0)
    # The sums are zigzag-coded, which doubles a positive number.
    return int(last(statistics, _VALUES, 0) * _VALUE_BYTES + (strings + binary) // 2)
