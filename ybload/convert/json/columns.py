"""Any field into a json or jsonb column, and nested fields as JSON text."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ybload.arrow.buffers import replace_rows, split, take, valid_of
from ybload.arrow.layouts import as_bytes, is_bytes, plain_type
from ybload.convert.column_type import ColumnType, Rules
from ybload.convert.combine import faulty
from ybload.convert.json.nested import JsonBuilder
from ybload.convert.result import Conversion, Converted, Fault, Mask, Unconvertible, faults_where
from ybload.convert.text.columns import clean_text, matches
from ybload.convert.text.from_bytes import concat, either

MAX_DEPTH = 100
"""Levels of nesting. Real schemas have a dozen at most, and this many fit in Python's stack."""

_JSONB_VERSION = b"\x01"
_OUTLINE = (
    r'(?s)^[ \t\r\n]*(?:\{.*\}|\[.*\]|".*"|true|false|null|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?)'
    r"[ \t\r\n]*$"
)


def depth(kind: pa.DataType) -> int:
    """How many structs, lists and maps lie within one another; 0 for a scalar."""
    return max(level + bool(pa.types.is_nested(inner)) for inner, level in _walk(kind))


def _walk(kind: pa.DataType) -> Iterator[tuple[pa.DataType, int]]:
    """Each type within `kind` and the number of those around it. Not recursive: it measures any depth."""
    pending = [(kind, 0)]
    while pending:
        kind, level = pending.pop()
        kind = plain_type(kind)
        yield kind, level
        holder = kind.field(0).type if pa.types.is_map(kind) else kind
        pending += [(holder.field(index).type, level + 1) for index in range(holder.num_fields)]


def json_text(
    array: pa.Array, rules: Rules, builder: JsonBuilder | None = None, prefix: bytes = b""
) -> tuple[pa.Array, list[Fault]]:
    """Each value as compact JSON (by default with keys in schema order), and the rows that cannot be stored.

    The text is a string array of valid UTF-8 with no NUL, repaired as `rules` allow. It is NULL where `array`
    is, and holds anything in a faulty row. `nested_text` gives the same text before any repair.
    """
    raw, faults = (builder or JsonBuilder()).text(array, prefix)
    text, unclean = clean_text(raw, rules.values)
    return text, [*unclean, *faults]


def choose_json(field_type: pa.DataType, column: ColumnType, rules: Rules) -> Conversion:
    """Strings and bytes are taken to hold JSON already; any other value is written as JSON."""
    binary = column.kind == "jsonb"
    if is_bytes(field_type):
        return Conversion(partial(_from_text, binary=binary, rules=rules), as_bytes)
    if binary:
        _refuse_repeated_names(field_type)
    builder = JsonBuilder(unique_keys=rules.values if binary else None)
    for_server = replace(builder, jsonb_order=binary)

    def convert(array: pa.Array) -> Converted:
        text, faults = json_text(array, rules, for_server, _JSONB_VERSION if binary else b"")
        return Converted(text.view(pa.binary()), valid_of(text), faults)

    return Conversion(convert, partial(_bad_file_text, builder))


def _refuse_repeated_names(field_type: pa.DataType) -> None:
    for kind, _ in _walk(field_type):
        if pa.types.is_struct(kind) and len(set(kind.names)) < kind.num_fields:
            name = next(name for name in kind.names if kind.get_field_index(name) < 0)
            raise Unconvertible(f"a struct has two members named {name!r}; jsonb keeps one, json keeps both")


def _bad_file_text(builder: JsonBuilder, array: pa.Array) -> pa.Array:
    """JSON with a ! before each faulty value, or a reload would silently drop a repeated key."""
    text, faults = builder.text(array)
    return concat(either(faulty(faults, len(array)), b"!", b""), text)


def _from_text(array: pa.Array, binary: bool, rules: Rules) -> Converted:
    """The server parses every value anyway, so only what is plainly not JSON is caught here."""
    text, faults = clean_text(array, rules.values)
    valid = valid_of(text)
    suspect = ~(_bracketed(text) | faulty(faults, len(text)))
    if len(rows := np.flatnonzero(suspect)):
        suspect[rows] = ~matches(take(text, rows), _OUTLINE)
        faults += faults_where(suspect, "not valid JSON", valid)
    if not binary:
        return Converted(text.view(pa.binary()), valid, faults)
    if (split(text)[1] == ord("\\")).any():
        text, zeros = _without_zero_escapes(text, rules)
        faults += zeros
    return Converted(concat(_JSONB_VERSION, text.view(pa.binary())), valid, faults)


def _bracketed(text: pa.Array) -> Mask:
    """Rows that start and end like an object or an array, and so need no regular expression."""
    offsets, data = split(text)
    if not len(data):
        return np.zeros(len(text), np.bool_)
    first, last = data.take(offsets[:-1], mode="clip"), data.take(offsets[1:] - 1, mode="clip")
    pairs: Mask = ((first == ord("{")) & (last == ord("}"))) | ((first == ord("[")) & (last == ord("]")))
    return pairs & (np.diff(offsets) > 1)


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
