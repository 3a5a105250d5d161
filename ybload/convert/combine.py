"""Combine the results and faults of conversions that saw only some rows, or only elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ybload.arrow.buffers import arrow_of, as_binary, numbers_of, replace_rows, valid_of
from ybload.convert.result import Convert, Converted, Fault, Mask, faults_where


def among(mask: Mask, valid: Mask | None) -> Mask:
    return mask if valid is None else mask & valid


def marked(rows: NDArray[np.intp], count: int) -> Mask:
    mask = np.zeros(count, np.bool_)
    mask[rows] = True
    return mask


def faulty(faults: Sequence[Fault], count: int) -> Mask:
    return marked(np.concatenate([np.empty(0, np.intp), *(fault.rows for fault in faults)]), count)


def faults_among(faults: Sequence[Fault], kept: Mask | None) -> Sequence[Fault]:
    if kept is None:
        return faults
    return [Fault(rows, fault.reason) for fault in faults if len(rows := fault.rows[kept[fault.rows]])]


def list_faults(faults: Sequence[Fault], offsets: NDArray[Any]) -> list[Fault]:
    """Faults of elements as faults of the lists that hold them."""
    return [
        Fault(np.unique(np.searchsorted(offsets, fault.rows, "right") - 1), fault.reason) for fault in faults
    ]


def index_faults(faults: Sequence[Fault], size: int, indices: Any, valid: Mask | None) -> list[Fault]:
    """Faults of a dictionary's `size` entries as faults of the rows that use them."""
    found = []
    for fault in faults:
        found += faults_where(marked(fault.rows, size).take(indices, mode="clip"), fault.reason, valid)
    return found


def with_faults(converted: Converted, faults: Sequence[Fault]) -> Converted:
    """Put `faults` before those of `converted`. A row keeps only its first reason."""
    if not faults:
        return converted
    kept = []
    unseen = np.ones(len(converted.values), np.bool_)
    for fault in (*faults, *converted.faults):
        if len(rows := fault.rows[unseen[fault.rows]]):
            kept.append(Fault(rows, fault.reason))
            unseen[rows] = False
    return Converted(converted.values, converted.valid, kept)


def redone(quick: Converted, missed: Mask, array: pa.Array, careful: Convert) -> Converted:
    """Complete `quick`, a fast path's result, with what `careful` makes of the rows it `missed`."""
    rows = np.flatnonzero(among(missed, quick.valid))
    if not len(rows):
        return quick
    others = careful(array.take(arrow_of(rows)))
    values = quick.values
    all_faulty = faulty(others.faults, len(rows)).all()
    if isinstance(values, np.ndarray) and isinstance(others.values, np.ndarray):
        # Faulty floats are kept too: one that underflows is a fault in `real`, but a signed 0 in `vector`.
        if not all_faulty or values.dtype.kind == "f":
            values[rows] = others.values
    elif not all_faulty:
        values = replace_rows(as_binary(values), rows, as_binary(others.values))
    faults = [Fault(rows[fault.rows], fault.reason) for fault in others.faults]
    return with_faults(Converted(values, quick.valid, quick.faults), faults)


def looked_up(array: pa.Array, entries: Converted) -> Converted:
    """Convert a dictionary array, given its converted `entries`, which are not empty."""
    indices = array.indices
    places, valid = numbers_of(indices), valid_of(indices)
    if entries.valid is not None:
        valid = among(entries.valid.take(places, mode="clip"), valid)
    faults = index_faults(entries.faults, len(entries.values), places, valid)
    if isinstance(entries.values, np.ndarray):
        return Converted(entries.values.take(places, mode="clip"), valid, faults)
    values = pa.DictionaryArray.from_arrays(indices, as_binary(entries.values), safe=False)
    return Converted(values, valid, faults)
