"""Iceberg's equality deletes, which pyiceberg cannot apply. Each removes the older rows that have its key."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ybload.arrow.buffers import arrow_of, mask_of, numbers_of
from ybload.arrow.layouts import is_bytes, plain
from ybload.convert.text.from_bytes import texts_of
from ybload.lake.conform import conform, stored_places
from ybload.lake.table_files import explaining
from ybload.storage.source import Source

MAX_KEYS = 2_000_000
"""The most rows in a snapshot's equality delete files. Their keys are held in memory."""


class DeleteFile(NamedTuple):
    sequence: int
    """The data sequence number. The file deletes rows only from data files with a lower one."""
    source: Source


class EqualityDeletes:
    """The delete files that share a partition and key fields, read once for all its data files."""

    def __init__(self, fields: Sequence[pa.Field], files: Sequence[DeleteFile]) -> None:
        self._fields, self._files = fields, files
        self.newest = max(file.sequence for file in files)
        self._lock = threading.Lock()
        self._index: tuple[pa.Array, NDArray[np.int64]] | None = None

    def positions_in(
        self, source: Source, sequence: int, absent: Mapping[str, pa.Scalar]
    ) -> Iterator[NDArray[np.int64]]:
        """Yield a data file's deleted positions. `absent` has the values of fields that it may not store."""
        with self._lock:
            deleted, sequences = self._index = self._index or self._read_index()
        start = 0
        for keys in _keys(source, self._fields, absent) if len(deleted) else ():
            places = np.minimum(numbers_of(pc.search_sorted(deleted, keys)), len(deleted) - 1)
            is_equal = mask_of(pc.equal(deleted.take(arrow_of(places)), keys))
            yield start + np.flatnonzero(is_equal & (sequences[places] > sequence))
            start += len(keys)

    def _read_index(self) -> tuple[pa.Array, NDArray[np.int64]]:
        """Return the keys in order, and their sequence numbers. Of equal keys, the newest comes first."""
        batches = [
            pa.record_batch({"key": keys, "sequence": arrow_of(np.full(len(keys), file.sequence, np.int64))})
            for file in self._files
            for keys in _keys(file.source, self._fields, None)
        ]
        schema = pa.schema({"key": pa.large_binary(), "sequence": pa.int64()})
        rows = pa.Table.from_batches(batches, schema).sort_by(
            [("key", "ascending"), ("sequence", "descending")]
        )
        return rows["key"].combine_chunks(), numbers_of(rows["sequence"].combine_chunks())


def _keys(
    source: Source, fields: Sequence[pa.Field], absent: Mapping[str, pa.Scalar] | None
) -> Iterator[pa.Array]:
    """Yield the keys of a Parquet file's rows as byte strings. With no `absent`, it must have every field."""
    with explaining(f"apply Iceberg's equality deletes with {source.name}"), source.open_file() as file:
        parquet = pq.ParquetFile(file, coerce_int96_timestamp_unit="us", page_checksum_verification=True)
        stored = list(parquet.schema_arrow)
        names = [None if place is None else stored[place].name for place in stored_places(fields, stored)]
        if absent is None and None in names:
            raise ValueError("it lacks one of its key fields")
        for batch in parquet.iter_batches(columns=[name for name in names if name], use_threads=False):
            columns = [
                _as_type(batch[name], field.type)
                if name
                else pa.repeat((absent or {}).get(field.name, pa.nulls(1, field.type)[0]), len(batch))
                for field, name in zip(fields, names, strict=True)
            ]
            yield _joined([part for column in columns for part in _encoded(column)])


def _as_type(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """Convert a key column to the table's current type, since older files may store it in another."""
    change = conform(kind, column.type, column.type).change
    column = plain(change(column) if change else column)
    return column.cast(kind) if pa.types.is_temporal(kind) else column


def _encoded(column: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return each value's length and bytes, so that no two keys join to the same string. NULL equals NULL."""
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    if pa.types.is_temporal(column.type):
        column = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
    as_stored = is_bytes(column.type) or pa.types.is_fixed_size_binary(column.type)
    content = (column if as_stored else column.cast(pa.string())).cast(pa.large_binary())
    return pc.binary_length(content).cast(pa.string()).cast(pa.large_binary()), content


def _joined(parts: Sequence[pa.Array]) -> pa.Array:
    separator = texts_of(b":").cast(pa.large_binary())[0]
    return pc.binary_join_element_wise(*parts, separator, null_handling="replace", null_replacement="")
