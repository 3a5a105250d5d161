"""Array columns and pgvector's `vector`, from lists and from text."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ybload.arrow.buffers import as_binary, binary, cut, join, offsets_for, offsets_of, only, valid_of
from ybload.arrow.layouts import as_bytes, is_number, plain, plain_type
from ybload.convert import array_dimensions
from ybload.convert.array_dimensions import MAX_RANK, WHOLE_ELEMENTS, ArrayRows
from ybload.convert.column_type import ColumnType, Rules
from ybload.convert.combine import among, faults_among, list_faults, redone, with_faults
from ybload.convert.copy_rows import encode_cells, record
from ybload.convert.digits import MARK_HINTS
from ybload.convert.numbers import UNDERFLOW
from ybload.convert.result import Conversion, Converted, Fault, Unconvertible, faults_where
from ybload.convert.text.columns import to_text_column
from ybload.convert.text.from_bytes import concat

_MAX_VECTOR_SIZE = 16_000
_VECTOR_ELEMENT = ColumnType("float4", "real")

Choose = Callable[[pa.DataType, ColumnType, Rules], Conversion]


def choose_array(kind: pa.DataType, column: ColumnType, rules: Rules, choose: Choose) -> Conversion:
    """`kind` is a plain list, string or binary. `choose` picks the conversion of the elements."""
    target = column.element or _VECTOR_ELEMENT
    # Within an array a comma separates elements, so numbers have points whatever the options say.
    rules = replace(rules, values=replace(rules.values, decimal_comma=False, decimal_point=False))
    rank, leaf = 0, kind
    while pa.types.is_list(leaf) and not (rank and target.kind in WHOLE_ELEMENTS):
        rank, leaf = rank + 1, plain_type(leaf.value_type)
    if rank > (most := MAX_RANK if column.element else 1):
        raise Unconvertible(f"it has {rank} dimensions, and the limit for {column.sql} is {most}")
    element = choose(leaf if rank else pa.string(), target, rules)
    encode = partial(_as_array if column.element else _as_vector, column=column, element=element)
    to_text = partial(_literals, rank=rank, element=element, bare=is_number(leaf)) if rank else as_bytes

    def from_lists(lists: pa.Array) -> Converted:
        rows = array_dimensions.split_lists(lists, rank)
        if element.parsed_by_server:
            return with_faults(to_text_column(to_text(lists), column, rules.values), rows.faults)
        converted, valid = encode(rows), valid_of(lists)
        return Converted(converted.values, valid, faults_among(converted.faults, valid))

    def from_any_text(text: pa.Array) -> Converted:
        return encode(array_dimensions.split_any_text(text, target.kind))

    def from_text(array: pa.Array) -> Converted:
        text = as_bytes(array)
        if element.parsed_by_server:
            return to_text_column(text, column, rules.values)
        flat = array_dimensions.flat_rows(text, json_too=target.kind not in ("bytea", *WHOLE_ELEMENTS))
        converted = encode(array_dimensions.split_flat_text(text, flat))
        quick = Converted(converted.values, valid_of(text), faults_among(converted.faults, flat))
        return redone(quick, ~flat, text, from_any_text)

    return replace(element, convert=from_lists if rank else from_text, to_text=to_text, fixed_width=False)


def _row_faults(rows: ArrayRows, of_elements: Sequence[Fault]) -> list[Fault]:
    found = list_faults(of_elements, rows.offsets)
    return [*rows.faults, *(Fault(fault.rows, _of_element(fault.reason)) for fault in found)]


def _of_element(reason: str) -> str:
    """An element's reason, without hints at options that do not apply within an array."""
    for hint in MARK_HINTS:
        reason = reason.removesuffix(hint)
    return f"an element: {reason}"


def _as_array(rows: ArrayRows, column: ColumnType, element: Conversion) -> Converted:
    """The header is the rank, a flag that the server ignores, the element's type, then sizes and bounds."""
    assert column.element
    count, rank = rows.sizes.shape
    bounds = np.empty((count, rank, 2), ">i4")
    bounds[..., 0], bounds[..., 1] = rows.sizes, rows.lower_bounds
    fields = [rank.to_bytes(4) if rows.ranks is None else rows.ranks, column.element.oid.to_bytes(8)]
    header = record([*fields, bounds.ravel().view(f"V{8 * rank}")], count)
    if rows.ranks is None:
        headers = as_binary(header)
    else:
        starts = np.arange(count) * header.itemsize
        headers = cut(header.view(np.uint8), starts, starts + 12 + 8 * rows.ranks)
    converted = element.convert(rows.elements)
    cells = encode_cells([converted], len(rows.elements))
    bodies = binary(offsets_of(cells)[rows.offsets], cells.buffers()[2])
    return with_faults(Converted(join([headers, bodies])), _row_faults(rows, converted.faults))


def _as_vector(rows: ArrayRows, column: ColumnType, element: Conversion) -> Converted:
    converted = element.convert(rows.elements)
    values = np.asarray(converted.values, np.float32)
    sizes = np.diff(rows.offsets)
    # pgvector's own input rounds a tiny number to zero, where `real` refuses it.
    wrong = [fault for fault in converted.faults if not fault.reason.startswith(UNDERFLOW)]
    wrong += faults_where(~among(np.isfinite(values), converted.valid), "NULL, NaN or infinite")
    faults = _row_faults(rows, wrong)
    if rows.ranks is not None:
        faults += faults_where(rows.ranks > 1, f"has inner lists, which {column.sql} cannot hold")
    if column.typmod > 0:
        reason = f"does not have the {column.typmod} elements of {column.sql}"
        faults += faults_where(sizes != column.typmod, reason)
    else:
        reason = f"a vector needs from 1 to {_MAX_VECTOR_SIZE} elements"
        faults += faults_where((sizes < 1) | (sizes > _MAX_VECTOR_SIZE), reason)
    headers = as_binary(record([sizes.astype(np.int16), bytes(2)], len(sizes)))
    return with_faults(Converted(join([headers, binary(rows.offsets * 4, values.astype(">f4"))])), faults)


def _literals(lists: pa.Array, rank: int, element: Conversion, bare: bool) -> pa.Array:
    """PostgreSQL's array literals, made of the very text that each element would be read back from."""
    lengths, items = array_dimensions.list_level(lists)
    if rank > 1:
        texts = _literals(plain(items), rank - 1, element, bare)
    else:
        texts = element.to_text(items)
        if not bare:
            for special in '\\"':
                texts = pc.replace_substring(texts, pattern=special, replacement="\\" + special)
            texts = concat(b'"', texts, b'"')
    # No array has a NULL for an inner list, and {NULL} would be read back as one with a NULL element.
    null = b"NULL{}" if rank > 1 else b"NULL"
    grouped = pa.ListArray.from_arrays(pa.array(offsets_for(lengths), pa.int32()), texts.fill_null(null))
    return only(concat(b"{", pc.binary_join(grouped, b","), b"}"), valid_of(lists))
