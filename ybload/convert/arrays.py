"""Array columns and pgvector's `vector` and `halfvec`, from lists and from text."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ybload.arrow.buffers import (
    as_binary,
    binary,
    cut,
    join,
    numbers_of,
    offsets_for,
    offsets_of,
    only,
    valid_of,
)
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
from ybload.convert.text.from_bytes import concat, quoted, separated, texts_of

_MAX_VECTOR_SIZE = 16_000
_VECTOR_ELEMENT = ColumnType("float4", "real")

Choose = Callable[[pa.DataType, ColumnType, Rules], Conversion]


def choose_array(kind: pa.DataType, column: ColumnType, rules: Rules, choose: Choose) -> Conversion:
    """`kind` is a plain list, string or binary. `choose` picks the conversion of the elements."""
    target = column.element or _VECTOR_ELEMENT
    element_kind = "vector" if target.family == "halfvec" else target.kind
    rules = with_plain_numbers(rules)
    rank, leaf = 0, kind
    while pa.types.is_list(leaf) and not (rank and element_kind in WHOLE_ELEMENTS):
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
        return encode(array_dimensions.split_any_text(text, element_kind))

    def from_text(array: pa.Array) -> Converted:
        text = as_bytes(array)
        if element.parsed_by_server:
            return to_text_column(text, column, rules.values)
        flat = array_dimensions.flat_rows(text, json_too=element_kind not in ("bytea", *WHOLE_ELEMENTS))
        converted = encode(array_dimensions.split_flat_text(text, flat))
        quick = Converted(converted.values, valid_of(text), faults_among(converted.faults, flat))
        return redone(quick, ~flat, text, from_any_text)

    return element._replace(convert=from_lists if rank else from_text, to_text=to_text, fixed_width=False)


def with_plain_numbers(rules: Rules) -> Rules:
    """Where a comma separates the parts of a value, numbers have points whatever the options say."""
    return replace(rules, values=replace(rules.values, decimal_comma=False, decimal_point=False))


def _row_faults(rows: ArrayRows, of_elements: Sequence[Fault]) -> list[Fault]:
    return [*rows.faults, *of_part("an element", list_faults(of_elements, rows.offsets))]


def of_part(part: str, faults: Sequence[Fault]) -> list[Fault]:
    """The faults of a part of a value, without hints at options that do not apply there."""
    return [
        Fault(fault.rows, f"{part}: {reduce(str.removesuffix, MARK_HINTS, fault.reason)}") for fault in faults
    ]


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
    bodies = grouped_cells([converted], rows.offsets)
    return with_faults(Converted(join([headers, bodies])), _row_faults(rows, converted.faults))


def grouped_cells(columns: Sequence[Converted], offsets: NDArray[Any]) -> pa.Array:
    """The cells of the items between each two offsets, end to end."""
    cells = encode_cells(columns, int(offsets[-1]))
    return binary(offsets_of(cells)[offsets], cells.buffers()[2])


def _as_vector(rows: ArrayRows, column: ColumnType, element: Conversion) -> Converted:
    stored = np.dtype(">f2" if column.family == "halfvec" else ">f4")
    if rows.elements.type == pa.float16() and column.family == "halfvec":
        converted = Converted(numbers_of(rows.elements), valid_of(rows.elements))
    else:
        converted = element.convert(rows.elements)
    # pgvector's own input also reads a `real` first, and rounds that to a half.
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.asarray(converted.values).astype(stored)
    sizes = np.diff(rows.offsets)
    # pgvector's own input rounds a tiny number to zero, where `real` refuses it.
    wrong = [fault for fault in converted.faults if not fault.reason.startswith(UNDERFLOW)]
    finite = among(np.isfinite(np.asarray(converted.values)), converted.valid)
    wrong += faults_where(~finite, "NULL, NaN or infinite")
    if column.family == "halfvec":
        wrong += faults_where(np.isinf(values), f"out of range for {column.sql}", finite)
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
    bodies = binary(rows.offsets * stored.itemsize, values.view(np.uint8))
    return with_faults(Converted(join([headers, bodies])), faults)


def _literals(lists: pa.Array, rank: int, element: Conversion, bare: bool) -> pa.Array:
    """PostgreSQL's array literals, made of the very text that each element would be read back from."""
    lengths, items = array_dimensions.list_level(lists)
    if rank > 1:
        texts = _literals(plain(items), rank - 1, element, bare)
    else:
        texts = element.to_text(items) if bare else quoted(element.to_text(items))
    # No array has a NULL for an inner list, and {NULL} would be read back as one with a NULL element.
    null = b"NULL{}" if rank > 1 else b"NULL"
    return only(
        concat(b"{", separated(texts.fill_null(texts_of(null)[0]), offsets_for(lengths)), b"}"),
        valid_of(lists),
    )
