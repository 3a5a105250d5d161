"""The JSON of VARIANT's scalars, in its binary encoding."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ybload.arrow.buffers import Bytes, cut, windows
from ybload.arrow.time_units import DAY_MICROS
from ybload.convert.json.nested import nested_text
from ybload.convert.result import Mask
from ybload.convert.text.from_bytes import texts_of

Indexes = NDArray[np.int64]

_CONSTANTS = texts_of(b"null", b"true", b"false")
_BINARY, _STRING, _TIME = 15, 16, 17
_DECIMAL_BYTES = {8: 4, 9: 8, 10: 16}
_MAX_SCALE = 38
_FIXED = {
    3: pa.int8(),
    4: pa.int16(),
    5: pa.int32(),
    6: pa.int64(),
    7: pa.float64(),
    11: pa.date32(),
    12: pa.timestamp("us", "UTC"),
    13: pa.timestamp("us"),
    14: pa.float32(),
    _TIME: pa.time64("us"),
    18: pa.timestamp("ns", "UTC"),
    19: pa.timestamp("ns"),
    20: pa.uuid(),
}
"""By primitive type ID, the Arrow types that store a value in the same bytes."""
_SHORT_STRING = 64
"""An ID for the strings whose length is in their header. No primitive's ID is this large."""

_WIDTHS = np.full(_SHORT_STRING + 1, -1)
"""By ID, the bytes between the header and any content of varying length; -1 for an unknown ID."""
_WIDTHS[[*range(len(_CONSTANTS)), _SHORT_STRING]] = 0
_WIDTHS[[_BINARY, _STRING]] = 4
_WIDTHS[list(_FIXED)] = [kind.byte_width for kind in _FIXED.values()]
_WIDTHS[list(_DECIMAL_BYTES)] = [1 + width for width in _DECIMAL_BYTES.values()]
_MASKS = np.array([2 ** (8 * width) - 1 for width in range(5)])


def unsigned(data: Bytes, places: Indexes, widths: Any) -> Indexes:
    """The little-endian numbers of 1 to 4 bytes that start at `places`."""
    numbers: Indexes = windows(data, "<u4")[places].astype(np.int64) & _MASKS[widths]
    return numbers


class Primitives:
    """The scalars whose headers are at `starts`, which ascend."""

    def __init__(self, data: Bytes, starts: Indexes) -> None:
        self._data, self._starts = data, starts + 1
        headers = data[starts]
        short = headers & 3 == 1
        self._ids = np.where(short, _SHORT_STRING, headers >> 2)
        self.ends: Indexes = self._starts + _WIDTHS[self._ids] + short * (headers >> 2)
        self.sound: Mask = _WIDTHS[self._ids] >= 0
        """False for an unknown type or an impossible value."""
        self._present = np.flatnonzero(np.bincount(self._ids)).tolist()
        for type_id in {_BINARY, _STRING, _TIME, *_DECIMAL_BYTES}.intersection(self._present):
            rows = np.flatnonzero(self._ids == type_id)
            if type_id in _DECIMAL_BYTES:
                self.sound[rows] = data[self._starts[rows]] <= _MAX_SCALE
            elif type_id == _TIME:
                self.sound[rows] = windows(data, "<u8")[self._starts[rows]] <= DAY_MICROS
            else:
                self.ends[rows] += unsigned(data, self._starts[rows], 4)

    def texts(self, wanted: Mask) -> Iterator[tuple[Indexes, pa.Array]]:
        """For each type, its rows among those `wanted` and their JSON. They must lie within the data."""
        for type_id in self._present:
            if not len(rows := np.flatnonzero(wanted & (self._ids == type_id))):
                continue
            starts = self._starts[rows]
            if type_id < len(_CONSTANTS):
                yield rows, pa.repeat(_CONSTANTS[type_id], len(rows))
            elif type_id in _FIXED:
                kind = _FIXED[type_id]
                yield rows, _json(kind, windows(self._data, f"V{kind.byte_width}")[starts])
            elif type_id in _DECIMAL_BYTES:
                yield from self._decimals(rows, _DECIMAL_BYTES[type_id])
            else:
                content = cut(self._data, starts + _WIDTHS[type_id], self.ends[rows])
                yield rows, nested_text(content if type_id == _BINARY else content.view(pa.string()))

    def _decimals(self, rows: Indexes, width: int) -> Iterator[tuple[Indexes, pa.Array]]:
        scales = self._data[self._starts[rows]]
        kind, digits = {4: (pa.decimal32, 9), 8: (pa.decimal64, 18), 16: (pa.decimal128, 38)}[width]
        for scale in np.unique(scales).tolist():
            some = rows[scales == scale]
            yield some, _json(kind(digits, scale), windows(self._data, f"V{width}")[self._starts[some] + 1])


def _json(kind: pa.DataType, items: NDArray[Any]) -> pa.Array:
    return nested_text(pa.Array.from_buffers(kind, len(items), [None, pa.py_buffer(items.view(np.uint8))]))
