"""Putting together the results of conversions that saw only some rows, or only parts of rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ybload.arrow.buffers import arrow_of, as_binary, numbers_of, replace_rows, valid_of
from ybload.convert.result import Convert, Converted, Fault, Mask


def among(mask: Mask, valid: Mask | None) -> Mask:
    return mask if valid is None else mask & valid


def moved(faults: Sequence[Fault], rows: NDArray[np.intp]) -> list[Fault]:
    """The faults of an array that was taken from `rows` of another, as faults of that other."""
    return [Fault(rows[fault.rows], fault.reason) for fault in faults]


def with_faults(converted: Converted, faults: Sequence[Fault]) -> Converted:
    """`faults` go first, and a row keeps only its first reason."""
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
    """`quick`, but with the rows that it `missed` converted by `careful`. Its values are written to."""
    rows = np.flatnonzero(among(missed, quick.valid))
    if not len(rows):
        return quick
    others = careful(array.take(arrow_of(rows)))
    values = quick.values
    usable = np.ones(len(rows), np.bool_)
    for fault in others.faults:
        usable[fault.rows] = False
    if usable.any():
        if isinstance(values, np.ndarray) and isinstance(others.values, np.ndarray):
            values[rows] = others.values
        else:
            values = replace_rows(as_binary(values), rows, as_binary(others.values))
    return with_faults(Converted(values, quick.valid, quick.faults), moved(others.faults, rows))


def looked_up(array: pa.Array, entries: Converted) -> Converted:
    """A dictionary array, given its converted dictionary, which is not empty."""
    indices = array.indices
    places = numbers_of(indices, indices.type.to_pandas_dtype())
    valid = valid_of(indices)
    if entries.valid is not None:
        valid = among(entries.valid.take(places, mode="clip"), valid)
    faults = []
    for fault in entries.faults:
        bad = np.zeros(len(entries.values), np.bool_)
        bad[fault.rows] = True
        if len(rows := np.flatnonzero(among(bad.take(places, mode="clip"), valid))):
            faults.append(Fault(rows, fault.reason))
    if isinstance(entries.values, np.ndarray):
        return Converted(entries.values.take(places, mode="clip"), valid, faults)
    values = pa.DictionaryArray.from_arrays(indices, as_binary(entries.values), safe=False)
    return Converted(values, valid, faults)
