"""The text of composite values, such as `(1,"a b",)`: split into members, and made from them."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ybload.arrow.buffers import arrow_of, as_binary, cut, lengths_of, only, replace_rows, split, take
from ybload.arrow.layouts import as_bytes
from ybload.arrow.time_units import DAY_MICROS
from ybload.convert.column_type import ColumnType
from ybload.convert.combine import among, faulty
from ybload.convert.result import Conversion, Mask
from ybload.convert.text.columns import matches, trimmed
from ybload.convert.text.from_bytes import cast_text, concat, either, quoted, texts_of
from ybload.convert.to_text import to_text

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_RECORD = rf'(?s)^\((?:[^)"\\]|\\.|{_QUOTED})*\)$'
_SECTION = re.compile(rb'\\(.)|"((?:[^"\\]++|\\.|"")*+)"', re.DOTALL)
_ESCAPE = r'(?s)\\(.)|"(")'
_DAYS_TO_2000 = 10_957
_TICKS = {
    "date": (pa.date32(), _DAYS_TO_2000),
    "time": (pa.duration("us"), 0),
    "timestamp": (pa.timestamp("us"), _DAYS_TO_2000 * DAY_MICROS),
    "timestamptz": (pa.timestamp("us", "UTC"), _DAYS_TO_2000 * DAY_MICROS),
}
"""For the columns that store a count, an Arrow type in the same unit and what to add for its epoch."""


def joined_members(texts: Sequence[pa.Array]) -> pa.Array:
    members = [quoted(text).fill_null(texts_of(b"")[0]) for text in texts]
    return concat(b"(", pc.binary_join_element_wise(*members, texts_of(b",")[0]), b")")


def split_members(array: pa.Array, count: int) -> tuple[list[pa.Array], Mask]:
    """The strings of each of `count` members, and the rows that have so many. The others give NULLs."""
    text = as_bytes(trimmed(array))
    sound = matches(text, _RECORD)
    text = either(sound, text, b"()")
    offsets, data = split(text)
    bare = split(pc.replace_substring_regex(text, pattern=r"(?s)\\.", replacement="__"))[1]
    edges = (bare == ord(",")) & ~np.logical_xor.accumulate(bare == ord('"'))
    edges[offsets[:-1]] = True
    starts = np.flatnonzero(edges)
    firsts = np.searchsorted(starts, offsets)
    ends = np.roll(starts, -1)
    ends[firsts[1:] - 1] = offsets[1:] - 1
    written = cut(data, starts + 1, ends)
    items = only(_unquoted(written), lengths_of(written) > 0).view(pa.string())
    sound &= np.diff(firsts) == count
    return [items.take(arrow_of(firsts[:-1] + index * sound, sound)) for index in range(count)], sound


def _unquoted(items: pa.Array) -> pa.Array:
    rows = np.flatnonzero(matches(items, r'["\\]'))
    if not len(rows):
        return items
    special = take(items, rows)
    inner = pc.binary_slice(special, start=1, stop=-1)
    texts = pc.replace_substring_regex(inner, pattern=_ESCAPE, replacement=r"\1\2")
    # Neither PostgreSQL nor a `.bad` file quotes a part of a member, or escapes outside quotes.
    if len(odd := np.flatnonzero(~matches(special, f"(?s)^(?:{_QUOTED})+$"))):
        found = [_SECTION.sub(_section, item) for item in take(special, odd).to_pylist()]
        texts = replace_rows(texts, odd, texts_of(*found))
    return replace_rows(items, rows, texts)


def _section(found: re.Match[bytes]) -> bytes:
    return found[1] or re.sub(_ESCAPE.encode(), rb"\1\2", found[2])


def with_server_text(conversion: Conversion, column: ColumnType) -> Conversion:
    """Make `to_text` write the converted value, where the server would read the source's text differently."""
    if column.kind not in (*_TICKS, "int2", "int4", "int8", "bool", "varchar", "bpchar", "name"):
        return conversion

    def server_text(array: pa.Array) -> pa.Array:
        source, converted = conversion.to_text(array), conversion.convert(array)
        values, bad = converted.values, faulty(converted.faults, len(array))
        good = among(~bad, converted.valid)
        if column.kind in _TICKS:
            # The server would guess at a date such as 01/02/2024.
            source = either(bad, concat(b"!fix ", source), source)
        if not good.any():
            return source
        if not isinstance(values, np.ndarray):
            return either(good, as_binary(values), source)
        if column.kind not in _TICKS:
            return either(good, cast_text(values.astype(np.int64)), source)
        kind, epoch = _TICKS[column.kind]
        limits = np.iinfo(values.dtype)
        finite = good & (limits.min < values) & (values < limits.max - epoch)
        return either(finite, to_text(arrow_of((values + epoch) * finite).view(kind)), source)

    return conversion._replace(to_text=server_text)
