"""Split lists and array literals into elements and dimensions, as PostgreSQL's arrays need."""

import base64
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ybload.arrow.buffers import cut, lengths_of, numbers_of, offsets_for, only, split, take, valid_of
from ybload.arrow.layouts import plain
from ybload.convert.combine import among
from ybload.convert.digits import FINITE
from ybload.convert.result import Fault, Mask, faults_where
from ybload.convert.text.columns import matches, trimmed
from ybload.convert.text.from_bytes import texts_of

MAX_RANK = 6
"""PostgreSQL's limit on the dimensions of an array."""
WHOLE_ELEMENTS = ("json", "jsonb", "array", "vector")
"""Kinds of element that take an inner list whole, so that it is not a further dimension."""
_TOO_DEEP = f"has more than {MAX_RANK} dimensions, which is the limit"
_RAGGED = "not rectangular: its inner lists differ in length, or one is NULL"
_MALFORMED = "not an array, such as {1,2} or [1,2]"


class ArrayRows(NamedTuple):
    """A column of arrays, with the elements of all rows in one flat array."""

    elements: pa.Array
    offsets: NDArray[Any]
    """Where each row's elements start, and where the last one's end."""
    sizes: NDArray[Any]
    """Each row's length in each dimension."""
    faults: Sequence[Fault] = ()
    ranks: NDArray[Any] | None = None
    """Each row's number of dimensions, if rows may differ."""
    lower_bounds: Any = 1


def list_level(lists: pa.Array) -> tuple[NDArray[Any], pa.Array]:
    """The lengths of a plain list array, 0 for NULL, and its items."""
    offsets = numbers_of(lists.offsets, np.int32)
    lengths, valid = np.diff(offsets), valid_of(lists)
    if valid is None:
        return lengths, lists.values[offsets[0] : offsets[-1]]
    return lengths * valid, lists.flatten()


def split_lists(lists: pa.Array, rank: int) -> ArrayRows:
    lengths, items = list_level(lists)
    sizes, offsets = [lengths], offsets_for(lengths)
    ragged = np.zeros(len(lists), np.bool_)
    for _ in range(rank - 1):
        inner = plain(items)
        lengths, items = list_level(inner)
        sizes.append(np.append(lengths, 0)[offsets[:-1]])
        owners = np.repeat(np.arange(len(lists)), np.diff(offsets))
        ragged[owners[~among(lengths == sizes[-1][owners], valid_of(inner))]] = True
        offsets = offsets_for(lengths)[offsets]
    return ArrayRows(items, offsets, np.stack(sizes, axis=1), faults_where(ragged, _RAGGED))


def flat_rows(text: pa.Array, json_too: bool) -> Mask:
    """The rows that `split_flat_text` can read: one dimension, no bounds and no backslash."""

    def listed(opening: str, bare: str, closing: str) -> str:
        item = rf'(?:"[^"\\]*"\s*|{bare})'
        return rf"{opening}\s*(?:{item}(?:,\s*{item})*)?{closing}"

    forms = [
        listed(r"\{", r'[^{}",\\\s\v][^{}",\\]*', r"\}"),
        listed(r"\[", rf"(?:{FINITE}|true|false|null)\s*", r"\]"),
    ]
    return matches(text, f"^(?:{'|'.join(forms[: 1 + json_too])})$")


def split_flat_text(text: pa.Array, flat: Mask) -> ArrayRows:
    """Split the `flat` rows, all at once. The others come out empty."""
    rows = np.flatnonzero(flat)
    inner = pc.binary_slice(take(text, rows), start=1, stop=-1)
    filled = lengths_of(trimmed(inner)) > 0
    offsets, data = split(take(text, rows[filled]))
    quotes, edges = data == ord('"'), data == ord(",")
    if quoted := quotes.any():
        edges &= ~np.logical_xor.accumulate(quotes)
    edges[offsets[:-1]] = True
    starts = np.flatnonzero(edges)
    firsts = np.searchsorted(starts, offsets)
    ends = np.roll(starts, -1)
    ends[firsts[1:] - 1] = offsets[1:] - 1
    items = trimmed(cut(data, starts + 1, ends))
    places, data = split(items)
    valid = np.ones(len(items), np.bool_)
    short = np.flatnonzero((lengths_of(items) == 4) & (data[places[:-1]] | 32 == ord("n")))
    valid[short] = ~matches(take(items, short), "^(?i:null)$")
    if quoted:
        items = pc.ascii_trim(items, characters='"')
    counts = np.zeros(len(text), np.int64)
    counts[rows[filled]] = np.diff(firsts)
    return ArrayRows(only(items, valid), offsets_for(counts), counts[:, None])


def split_any_text(text: pa.Array, element_kind: str) -> ArrayRows:
    """Parse one row at a time, to handle bounds, escapes and further dimensions."""
    sizes, lower_bounds = np.zeros((2, len(text), MAX_RANK), np.int32)
    ranks, counts = np.zeros((2, len(text)), np.int32)
    elements: list[bytes | None] = []
    refused: dict[str, list[int]] = {}
    for row, literal in enumerate(text.to_pylist()):
        try:
            bounds = _BOUNDS.match(literal)
            if bounds or not literal.lstrip().startswith(b"["):
                lengths, items = _flattened(_literal_tree(literal, bounds.end() if bounds else 0))
            else:
                lengths, items = _flattened(_json_tree(literal, element_kind))
            lower_bounds[row, : len(lengths)] = _lower_bounds(bounds[0], lengths) if bounds else 1
        except _DimensionError as error:
            refused.setdefault(str(error), []).append(row)
        except (ValueError, OverflowError, RecursionError):
            refused.setdefault(_MALFORMED, []).append(row)
        else:
            sizes[row, : len(lengths)], ranks[row], counts[row] = lengths, len(lengths), len(items)
            elements += items
    faults = [Fault(np.array(rows), reason) for reason, rows in refused.items()]
    strings = texts_of(*elements).view(pa.string())
    return ArrayRows(strings, offsets_for(counts), sizes, faults, ranks, lower_bounds)


class _DimensionError(Exception):
    """Well-formed text that no array can match."""


_BOUND = re.compile(rb"\[(?:([+-]?\d{1,10}):)?([+-]?\d{1,10})\]")
_BOUNDS = re.compile(rb"(?:\s*%s)+\s*=" % _BOUND.pattern)
_TOKEN = re.compile(rb'\s*+(?:([{},])|"((?:[^"\\]++|\\.)*+)"|((?:\s*+(?:[^{}",\\\s]++|\\.))++))', re.DOTALL)
_ESCAPE = re.compile(rb"\\(.)", re.DOTALL)
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)
_JSON_GAP = re.compile(r"\s*[\[,]\s*")


def _literal_tree(literal: bytes, place: int) -> list[Any]:
    stack: list[list[Any]] = [[]]
    last = b","
    while token := _TOKEN.match(literal, place):
        place, mark = token.end(), token[1]
        follows_value = last not in (b"{", b",")
        if (mark in (b",", b"}")) != follows_value and (last, mark) != (b"{", b"}"):
            break
        if mark == b"{":
            stack[-1].append([])
            stack.append(stack[-1][-1])
            if len(stack) > MAX_RANK + 1:
                raise _DimensionError(_TOO_DEEP)
        elif mark == b"}":
            stack.pop()
        elif not mark:
            is_null = token[3] and token[3].upper() == b"NULL"
            stack[-1].append(None if is_null else _ESCAPE.sub(rb"\1", token[3] or token[2]))
        if len(stack) == 1:
            if mark == b"}" and not literal[place:].strip():
                return list(stack[0][0])
            break
        last = mark
    raise ValueError


def _json_tree(literal: bytes, element_kind: str) -> list[Any]:
    """Parse a JSON array. Binary elements are in base64, as ybload writes them."""
    source = literal.decode(errors="surrogateescape")

    def element(value: Any) -> Any:
        if isinstance(value, list):
            return [element(item) for item in value]
        if isinstance(value, dict):
            raise ValueError
        if value is None:
            return None
        text = (str(value).lower() if isinstance(value, bool) else value).encode(errors="surrogateescape")
        if element_kind == "bytea":
            return b"\\x" + base64.b64decode(text, validate=True).hex().encode()
        return text

    values = _JSON.decode(source)
    if element_kind not in WHOLE_ELEMENTS:
        return list(element(values))
    texts, end = [], 0
    for value in values:
        start = _JSON_GAP.match(source, end).end()  # type: ignore[union-attr]
        end = _JSON.raw_decode(source, start)[1]
        texts.append(None if value is None else source[start:end].encode(errors="surrogateescape"))
    return texts


def _flattened(items: list[Any]) -> tuple[list[int], list[Any]]:
    lengths = [len(items)]
    while any(isinstance(item, list) for item in items):
        if not all(isinstance(item, list) and len(item) == len(items[0]) for item in items):
            raise _DimensionError(_RAGGED)
        lengths.append(len(items[0]))
        items = [inner for item in items for inner in item]
    if len(lengths) > MAX_RANK:
        raise _DimensionError(_TOO_DEEP)
    return lengths, items


def _lower_bounds(bounds: bytes, lengths: list[int]) -> list[int]:
    pairs = [(int(low or 1), int(high)) for low, high in _BOUND.findall(bounds)]
    if [high - low + 1 for low, high in pairs] != lengths or 0 in lengths:
        raise _DimensionError("its bounds do not match its elements")
    return [low for low, _ in pairs]
