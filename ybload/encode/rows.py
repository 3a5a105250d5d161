"""Converted columns to the tuples of binary COPY."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ybload.convert.result import Converted
from ybload.encode.buffers import as_binary, join, offsets_of, split

HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
TRAILER = b"\xff\xff"


def encode_rows(columns: Sequence[Converted], count: int) -> pa.Array:
    """A binary array with one whole tuple a row."""
    return encode_cells(columns, count, len(columns).to_bytes(2))


def payload(rows: pa.Array) -> memoryview:
    """The COPY data of encoded rows, which may have been sliced or filtered."""
    return split(rows)[1].data


def encode_cells(columns: Sequence[Converted], count: int, prefix: bytes = b"") -> pa.Array:
    pieces = []
    run: list[Any] = [prefix]
    for column in columns:
        values, valid = column.values, column.valid
        if isinstance(values, np.ndarray) and valid is None:
            run += [values.itemsize.to_bytes(4), values]
            continue
        values = as_binary(values, valid)
        lengths = np.diff(offsets_of(values)).astype(np.int32, copy=False)
        run.append(lengths if valid is None else np.where(valid, lengths, np.int32(-1)))
        pieces += [as_binary(record(run, count)), values]
        run = []
    if run:
        pieces.append(as_binary(record(run, count)))
    return join(pieces)


def record(parts: Sequence[bytes | NDArray[Any]], count: int) -> NDArray[np.void]:
    """Constants and columns side by side, big-endian, as one opaque item a row."""
    template = b"".join(part if isinstance(part, bytes) else bytes(part.itemsize) for part in parts)
    rows = np.empty(count, f"V{len(template)}")
    rows[:] = np.void(template)
    place = 0
    for part in parts:
        if isinstance(part, bytes):
            place += len(part)
        elif count:
            np.ndarray(count, part.dtype.newbyteorder(">"), rows, place, rows.strides)[:] = part
            place += part.itemsize
    return rows
