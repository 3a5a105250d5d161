"""Record batches of about BATCH_BYTES, whatever sizes they arrive in."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ybload.arrow.buffers import numbers_of, offsets_of, valid_of
from ybload.arrow.layouts import runs_as_dictionary
from ybload.formats.reader import BATCH_BYTES

T = TypeVar("T")
Sized = tuple[pa.RecordBatch, int]
"""A record batch and its decoded bytes."""

ROW_BYTES = 8
"""What a row costs before any field: its number."""
_SMALL_BYTES = BATCH_BYTES // 4
"""Below this, the copy that joins a batch to the next costs less than converting it alone."""
_LARGE_BYTES = 2 * BATCH_BYTES
_NAMES_DISCOUNT = 8
"""As JSON, each row repeats a struct's names, which can far outweigh its values. Counted in full, they would
leave a wide struct too few rows a batch to convert quickly."""

types = pa.types


class RecordColumns(Sequence[pa.Array]):
    """A record batch's columns. Joining small batches whole spares making an object for each column."""

    def __init__(self, record: pa.RecordBatch) -> None:
        self.record = record

    def __len__(self) -> int:
        return int(self.record.num_columns)

    def __iter__(self) -> Iterator[pa.Array]:
        yield from self.record.columns

    def __getitem__(self, index: int | slice) -> Any:
        return self.record.columns[index] if isinstance(index, slice) else self.record.column(index)


def group_by_size(sized: Iterable[tuple[T, int]], enough: int = BATCH_BYTES) -> Iterator[tuple[list[T], int]]:
    """RowGroup items until they hold BATCH_BYTES, or one has `enough`. Only a group of one is far larger."""
    group: list[T] = []
    total = 0
    for item, size in sized:
        if group and total + size > _LARGE_BYTES:
            yield group, total
            group, total = [], 0
        group.append(item)
        total += size
        if total >= BATCH_BYTES or size >= enough:
            yield group, total
            group, total = [], 0
    if group:
        yield group, total


def rows_per_batch(rows: int, size: int) -> int:
    """The length that divides these rows into equal batches."""
    return max(1, -(-rows // max(1, round(size / BATCH_BYTES))))


def rebatch(sized: Iterable[Sized]) -> Iterator[Sized]:
    """Yield the same rows, with small batches joined and large ones split."""
    for group, _ in group_by_size(
        (((batch, size), size) for batch, size in sized if batch.num_rows), _SMALL_BYTES
    ):
        for batch, size in join_batches(group):
            yield from split_batch(batch, size)


def join_batches(group: Sequence[Sized]) -> Sequence[Sized]:
    if len(group) == 1:
        return group
    try:
        return [(pa.concat_batches([batch for batch, _ in group]), sum(size for _, size in group))]
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        # Not all dictionaries can be merged: they may hold a NULL, or outgrow their index type.
        return group


def split_batch(batch: pa.RecordBatch, size: int) -> Iterator[Sized]:
    """Split a large batch. Its slices are measured again, since a few rows may hold most of the bytes."""
    if size <= _LARGE_BYTES or batch.num_rows <= 1:
        yield batch, size
        return
    length = rows_per_batch(batch.num_rows, size)
    for start in range(0, batch.num_rows, length):
        rows = batch.slice(start, length)
        yield from split_batch(rows, decoded_size(rows))


def indexes_of(column: pa.Array) -> NDArray[np.integer]:
    """The dictionary indexes of the rows that are not NULL."""
    indexes, valid = numbers_of(column, column.type.index_type.to_pandas_dtype()), valid_of(column)
    return indexes if valid is None else indexes[valid]


def trim_dictionary(column: pa.Array) -> pa.Array:
    """Drop the unused entries of a dictionary longer than its array, since a conversion converts all."""
    if isinstance(column, pa.DictionaryArray) and len(column.dictionary) > len(column):
        used = column.indices.dictionary_encode()
        return pa.DictionaryArray.from_arrays(used.indices, _taken(column.dictionary, used.dictionary))
    return column


def _taken(values: pa.Array, indices: pa.Array) -> pa.Array:
    if types.is_string_view(values.type) or types.is_binary_view(values.type):
        large = pa.large_string() if types.is_string_view(values.type) else pa.large_binary()
        return values.cast(large).take(indices).cast(values.type)
    return values.take(indices)


def decoded_size(batch: pa.RecordBatch) -> int:
    """The bytes that these rows fill once their dictionaries are decoded."""
    return int(ROW_BYTES * batch.num_rows + sum(map(_size, batch.columns)))


def buffer_size(batch: pa.RecordBatch) -> int:
    """A quicker `decoded_size`, for an unsliced batch with no dictionary or nested column."""
    return int(ROW_BYTES * batch.num_rows + batch.get_total_buffer_size())


def _size(array: pa.Array) -> int:
    kind, count = array.type, len(array)
    if not count:
        return 0
    if isinstance(kind, pa.BaseExtensionType):
        return _size(array.storage)
    if types.is_run_end_encoded(kind):
        return _size(runs_as_dictionary(array))
    if types.is_dictionary(kind):
        return _dictionary_size(array)
    if (lengths := _lengths(array)) is not None:
        return 4 * count + int(lengths.sum(dtype=np.int64))
    if types.is_struct(kind):
        values = count + sum(_size(array.field(index)) for index in range(kind.num_fields))
        return max(values, count * sum(map(len, kind.names)) // _NAMES_DISCOUNT)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_map(kind):
        offsets = array.offsets
        return 4 * count + _size(array.values[offsets[0].as_py() : offsets[-1].as_py()])
    if types.is_fixed_size_list(kind):
        return _size(array.values.slice(array.offset * kind.list_size, count * kind.list_size))
    if types.is_list_view(kind) or types.is_large_list_view(kind):
        first = int(numbers_of(array.offsets).min())
        return 4 * count + _sampled_size(
            array.values[first:], int(numbers_of(array.sizes).sum(dtype=np.int64))
        )
    if types.is_union(kind):
        return sum(_sampled_size(array.field(index), count) for index in range(kind.num_fields))
    return count if types.is_null(kind) else count * max(1, int(kind.bit_width) // 8)


def _sampled_size(values: pa.Array, count: int) -> int:
    """Estimate the size of `count` values from the first of these."""
    sample = values[:count]
    return _size(sample) * count // max(1, len(sample))


def _dictionary_size(array: pa.Array) -> int:
    count, values = len(array), array.dictionary
    if len(values) > count:
        return _size(trim_dictionary(array))
    lengths = _lengths(values) if len(values) else None
    if lengths is None:
        return count + _sampled_size(values, count)
    # Short values are common, and their longest is near enough.
    if (longest := int(lengths.max())) <= 32:
        return count * (4 + longest)
    return 4 * count + int(lengths[indexes_of(array)].sum(dtype=np.int64))


def _lengths(array: pa.Array) -> NDArray[np.integer] | None:
    """Each value's bytes, for strings and binary of any layout."""
    if isinstance(array, pa.StringArray | pa.BinaryArray | pa.LargeStringArray | pa.LargeBinaryArray):
        return np.diff(offsets_of(array))
    if isinstance(array, pa.StringViewArray | pa.BinaryViewArray):
        lengths: NDArray[np.integer] = numbers_of(array, "u4,V12")["f0"]
        return lengths
    return None
