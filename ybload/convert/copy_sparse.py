"""Neighbouring columns that are mostly NULL, encoded at the cost of their values alone."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ybload.arrow.buffers import binary, concatenate, offsets_for, offsets_of, take


def interleaved(cells: Sequence[pa.Array], present: Sequence[NDArray[np.intp]], count: int) -> pa.Array:
    """Each row's cells end to end. Column n has `cells[n]` in the rows `present[n]`, and NULL elsewhere.

    A row is picked from a pool: a run of NULLs, a cell, a run of NULLs, and so on.
    """
    edges = offsets_for(1 + 2 * np.bincount(np.concatenate(present), minlength=count))
    order = np.empty(edges[-1], np.intp)
    places, written = edges[:-1].copy(), np.zeros(count, np.intp)
    first = len(cells) + 1
    for number, rows in enumerate(present):
        at = places[rows]
        order[at] = number - written[rows]
        order[at + 1] = np.arange(first, first + len(rows))
        places[rows], written[rows] = at + 2, number + 1
        first += len(rows)
    order[places] = len(cells) - written
    picked = take(concatenate([_null_runs(len(cells)), *cells]), order)
    return binary(offsets_of(picked)[edges], picked.buffers()[2])


@lru_cache(maxsize=8)
def _null_runs(longest: int) -> pa.Array:
    offsets = offsets_for(4 * np.arange(longest + 1))
    return binary(offsets, b"\xff" * int(offsets[-1]))
