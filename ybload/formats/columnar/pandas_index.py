"""The index of a pandas frame, as the `pandas` key of a schema's metadata describes it.

pandas stores most indexes as fields. Of evenly spaced integers it keeps only the start, stop and step, even
when they are a column that the user made the index, as in `set_index("id")`.
"""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ybload.arrow.buffers import arrow_of
from ybload.names import name_key


class RangeIndex(NamedTuple):
    """A named index of evenly spaced integers. A reader shows it as its last field."""

    name: str
    values: range

    def values_at(self, row_numbers: NDArray[np.int64]) -> pa.Array:
        return arrow_of((row_numbers - 1) * np.int64(self.values.step) + self.values.start)

    def mismatch(self, rows: int, *, or_more: bool = False) -> str | None:
        """Why the index cannot be loaded with this many rows, if it cannot."""
        count = len(self.values)
        if rows in (0, count):
            return None
        return (
            f"it is a pandas index that is stored only as a range of {count} value(s), but there are "
            f"{'more' if or_more else rows} row(s), so the rows were cut, filtered or joined afterwards. "
            "Call reset_index() on the frame before converting or saving it"
        )


class PandasIndex(NamedTuple):
    names: frozenset[str] = frozenset()
    """The fields that hold the index, the range included."""
    range: RangeIndex | None = None


def pandas_index(metadata: Mapping[bytes, bytes] | None, stored_names: Sequence[str]) -> PandasIndex:
    try:
        levels = list(json.loads((metadata or {})[b"pandas"])["index_columns"])
    except (KeyError, TypeError, ValueError, RecursionError):
        return PandasIndex()
    names = frozenset(level for level in levels if isinstance(level, str))
    index = _range_index(levels[0]) if len(levels) == 1 else None
    # After `set_index("id", drop=False)`, the stored field is the one to load.
    if index is None or name_key(index.name) in map(name_key, stored_names):
        return PandasIndex(names)
    return PandasIndex(frozenset([index.name]), index)


def _range_index(level: object) -> RangeIndex | None:
    match level:
        case {
            "kind": "range",
            "name": str() | int() as name,
            "start": int(start),
            "stop": int(stop),
            "step": int(step),
        } if step and name != "" and all(abs(number) < 2**63 for number in (start, stop, step, stop - start)):
            return RangeIndex(str(name), range(start, stop, step))
    return None
