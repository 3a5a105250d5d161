"""Any field into a json or jsonb column, and nested fields as JSON text."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ybload.arrow.buffers import replace_rows, split, take, valid_of
from ybload.arrow.layouts import plain, plain_type
from ybload.convert.column_type import ColumnType, Rules
from ybload.convert.json.nested import Builder
from ybload.convert.result import Conversion, Converted, Fault, Mask, Unconvertible, faults_where
from ybload.convert.text.columns import clean_text, matches
from ybload.convert.text.from_bytes import either, join

MAX_DEPTH = 100
"""Levels of nesting. Real schemas have a dozen at most, and this many fit in Python's stack."""

_JSONB_VERSION = b"\x01"
_OUTLINE = (
    r'(?s)^[ \t\r\n]*(?:\{.*\}|\[.*\]|".*"|true|false|null|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?)'
    r"[ \t\r\n]*$"
)


def depth(kind: pa.DataType) -> int:
    """How many structs, lists and maps lie within one another; 0 for a scalar."""
    return max(level + bool(pa.types.is_nested(each)) for each, level in _walk(kind))


def _walk(kind: pa.DataType) -> Iterator[tuple[pa.DataType, int]]:
    """Each type within `kind` and the number of those around it. Not recursive: it measures any depth."""
    pending = [(kind, 0)]
    while pending:
        kind, level = pending.pop()
        kind = plain_type(kind)
        yield kind, level
        holder = kind.field(0).type if pa.types.is_map(kind) else kind
        pending += [(holder.field(index).type, level + 1) for index in range(holder.num_fields)]


def json_text(array: pa.Array, rules: Rules) -> tuple[pa.Array, list[Fault]]:
    """Each value as compact JSON with keys in schema order, and the rows that cannot be stored.

    The text is a string array of valid UTF-8 with no NUL, repaired as `rules` allow. It is NULL where `array`
    is, and holds anything in a faulty row. `array` may have any type within MAX_DEPTH. `nested_text` gives
    the same text before any repair, for the `.bad` file.
    """
    return _built(array, Builder(), b"", rules)


def _built(array: pa.Array, builder: Builder, prefix: bytes, rules: Rules) -> tuple[pa.Array, list[Fault]]:
    raw, faults = builder.text(array, prefix)
    text, unclean = clean_text(raw, rules.values)
    return text, [*unclean, *faults]


def choose_json(field_type: pa.DataType, column: ColumnType, rules: Rules) -> Conversion:
    """Strings and bytes are taken to hold JSON already; any other value is written as JSON."""
    binary = column.kind == "jsonb"
    if plain_type(field_type) in (pa.string(), pa.binary(), pa.json_()):
        return Conversion(partial(_from_text, binary=binary, rules=rules), _bytes_of)
    if (levels := depth(field_type)) > MAX_DEPTH:
        raise Unconvertible(f"it is nested {levels} levels deep, and the limit is {MAX_DEPTH}")
    if binary:
        _refuse_repeated_names(field_type)
    builder = Builder(unique_keys=rules.values if binary else None)
    prefix = _JSONB_VERSION if binary else b""
    return Conversion(partial(_from_values, builder, prefix, rules), partial(_bad_file_text, builder))


def _refuse_repeated_names(field_type: pa.DataType) -> None:
    for kind, _ in _walk(field_type):
        if pa.types.is_struct(kind) and len(set(kind.names)) < kind.num_fields:
            name = next(name for name in kind.names if kind.get_field_index(name) < 0)
            raise Unconvertible(f"a struct has two members named {name!r}; jsonb keeps one, json keeps both")


def _from_values(builder: Builder, prefix: bytes, rules: Rules, array: pa.Array) -> Converted:
    text, faults = _built(array, builder, prefix, rules)
    return Converted(text.view(pa.binary()), valid_of(text), faults)


def _bad_file_text(builder: Builder, array: pa.Array) -> pa.Array:
    """The server would take a repeated key, and drop a value. A ! keeps the row bad until it is edited."""
    text, faults = builder.text(array)
    marked = np.zeros(len(array), np.bool_)
    for fault in faults:
        marked[fault.rows] = True
    return join(either(marked, b"!", b""), text)


def _bytes_of(array: pa.Array) -> pa.Array:
    array = plain(array)
    return (array.storage if isinstance(array.type, pa.JsonType) else array).view(pa.binary())


def _from_text(array: pa.Array, binary: bool, rules: Rules) -> Converted:
    """The server parses every value anyway, so only what is plainly not JSON is caught here."""
    text, faults = clean_text(_bytes_of(array), rules.values)
    valid = valid_of(text)
    suspect = ~_bracketed(text)
    for fault in faults:
        suspect[fault.rows] = False
    if len(rows := np.flatnonzero(suspect)):
        suspect[rows] = ~matches(take(text, rows), _OUTLINE)
        faults += faults_where(suspect, "not valid JSON", valid)
    if not binary:
        return Converted(text.view(pa.binary()), valid, faults)
    if (split(text)[1] == ord("\\")).any():
        text, zeros = _without_zero_escapes(text, rules)
        faults += zeros
    return Converted(join(_JSONB_VERSION, text.view(pa.binary())), valid, faults)


def _bracketed(text: pa.Array) -> Mask:
    """Rows that start and end like an object or an array, which spares nearly all the regular expression."""
    offsets, data = split(text)
    if not len(data):
        return np.zeros(len(text), np.bool_)
    first, last = data.take(offsets[:-1], mode="clip"), data.take(offsets[1:] - 1, mode="clip")
    pairs = ((first == ord("{")) & (last == ord("}"))) | ((first == ord("[")) & (last == ord("]")))
    bracketed: Mask = pairs & (np.diff(offsets) > 1)
    return bracketed


def _without_zero_escapes(text: pa.Array, rules: Rules) -> tuple[pa.Array, list[Fault]]:
    r"""jsonb cannot hold \u0000. After an odd number of other backslashes, that is ordinary text."""
    rows = np.flatnonzero(matches(text, r"\\u0000"))
    rows = rows[matches(take(text, rows), r"(?:^|[^\\])(?:\\\\)*\\u0000")]
    if not len(rows):
        return text, []
    if rules.values.on_zero_char != "REMOVE":
        return text, [Fault(rows, r"jsonb cannot hold \u0000 (--on-zero-char REMOVE would drop it)")]
    kept = pc.replace_substring_regex(take(text, rows), pattern=r"(\\\\)|\\u0000", replacement=r"\1")
    return replace_rows(text, rows, kept), []
