"""Decoding the row groups of a unit, a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
from pyarrow.parquet import FileMetaData

from ybload.formats.columnar.batches import Sized, buffer_size, decoded_size, indexes_of, rows_per_batch
from ybload.formats.columnar.files import FileError
from ybload.formats.reader import BATCH_BYTES
from ybload.parquet.batch_limits import BatchLimits
from ybload.parquet.footer import decoder
from ybload.parquet.long_strings import HUGE_PAGE_BYTES, LongStrings, huge_pages
from ybload.parquet.pages import longest_entry, pages_of, range_of
from ybload.parquet.row_groups import MIN_DICTIONARY_ROWS, RowGroup
from ybload.parquet.schema import Leaf
from ybload.storage.remote import prefetched
from ybload.storage.source import Source

_LOCAL_READ_BYTES = 16 << 20
"""Up to this much stored data is read at once; more is read through a buffer for each leaf."""
_REMOTE_READ_BYTES = 64 << 20
_REMOTE_STRING_BYTES = 128 << 20
"""Strings and lists are prefetched up to this size, or each page's header would take a request."""
_BUFFER_BYTES = 64 << 10
_LOCAL_BUFFER_BYTES = 4 << 10
"""Local reads are cheap, so a larger buffer would only take memory, in each of maybe 500 leaves."""
_WIDE_LEAVES = 50
_SHORT_ENTRY_BYTES = 32
_FIRST_ROWS, _GROWTH = 32, 16
"""Where the size of rows is uncertain, batches start short and grow while the rows prove small."""


class UnitRequest(NamedTuple):
    """The wanted leaves of a unit's row groups."""

    footer: FileMetaData
    groups: Sequence[RowGroup]
    leaves: Sequence[Leaf]
    start: int
    """The number of the unit's first row."""
    refuse_over_limit: bool
    """Whether a value that is too long to load fails the file, which spares reading it as a bad row."""


def decode(file: pa.NativeFile, request: UnitRequest, source: Source) -> Iterator[Sized]:
    limit = _REMOTE_READ_BYTES if source.remote else _LOCAL_READ_BYTES
    whole = sum(group.stored for group in request.groups) <= limit
    if not source.remote or isinstance(file, pa.BufferReader):
        yield from _decode(file, request, 0 if whole else _LOCAL_BUFFER_BYTES)
        return
    buffer = _BUFFER_BYTES if whole else max(_BUFFER_BYTES, limit // max(8, len(request.leaves)))
    ranges = [
        range_of(request.footer.row_group(group.index).column(leaf.index))
        for group in request.groups
        for leaf in request.leaves
        if whole or leaf.index in group.max_bytes
    ]
    if not whole and not 0 < sum(stop - start for start, stop in ranges) <= _REMOTE_STRING_BYTES:
        yield from _decode(file, request, buffer)
        return
    with prefetched(source, file, ranges) as fetched:
        yield from _decode(fetched, request, buffer)


def _decode(file: pa.NativeFile, request: UnitRequest, buffer: int) -> Iterator[Sized]:
    """Decode through a buffer of this size for each leaf. With 0, pyarrow reads a column chunk whole."""
    long: dict[int, LongStrings] = {}
    # A row group this large is alone in its unit.
    if request.groups[0].largest_leaf > HUGE_PAGE_BYTES:
        metadata = request.footer.row_group(request.groups[0].index)
        for leaf in request.leaves:
            chunk = metadata.column(leaf.index)
            if pages := huge_pages(file, chunk, leaf):
                long[leaf.index] = LongStrings(file, chunk, leaf, pages, request.refuse_over_limit)
    if long:
        return _with_long_strings(file, request, buffer, long)
    return _decode_with_pyarrow(file, request, buffer)


def _decode_with_pyarrow(file: pa.NativeFile, request: UnitRequest, buffer: int) -> Iterator[Sized]:
    """Yield pyarrow's batches, choosing the length of each from the sizes of those before it."""
    groups, leaves = request.groups, request.leaves
    rows, done = sum(group.rows for group in groups), 0
    # Each column has a fixed cost in each batch, so a wide table's bytes count for less.
    weight = 0.7 if len(leaves) >= _WIDE_LEAVES else 1
    planned = rows_per_batch(rows, int(weight * sum(group.size for group in groups)))

    columns = [leaf.index for leaf in leaves]
    dictionaries = few_distinct = set(columns).intersection(*(group.as_dictionary for group in groups))
    if len(leaves) >= _WIDE_LEAVES and planned < MIN_DICTIONARY_ROWS:
        # Converting a dictionary for so few rows costs more than it saves, unless it keeps long values small.
        dictionaries = {index for index in few_distinct if not _has_short_entries(file, request, index)}
    reader = decoder(file, request.footer, read_dictionary=dictionaries, buffer_size=buffer)
    has_dictionaries = dictionaries or any(leaf.is_dictionary for leaf in leaves)
    measure = decoded_size if has_dictionaries or any(leaf.nested for leaf in leaves) else buffer_size
    uneven = [leaf for leaf in leaves if leaf.index in groups[0].max_bytes and leaf.index not in few_distinct]
    limits = BatchLimits(file, request.footer, groups, uneven)

    length = limits.safe_rows(0, min(planned, _FIRST_ROWS) if limits.unsure else planned)

    # pyarrow cannot make one nested array from the dictionaries of two row groups.
    apart = any(leaf.is_dictionary and not leaf.is_string_field for leaf in leaves)
    indexes = [group.index for group in groups]
    for together in [[index] for index in indexes] if apart else [indexes]:
        for batch in reader.iter_batches(length, together, columns, use_threads=False):
            if has_dictionaries:
                _check_indexes(batch.columns)
            size = int(weight * measure(batch))
            done += batch.num_rows
            left = rows - done
            length = min(length * _GROWTH, rows_per_batch(left, left * size // batch.num_rows))
            if size < BATCH_BYTES:  # Small rows so far do not mean that the footer's total is wrong.
                length = min(length, planned)
            length = limits.safe_rows(done, length)
            reader.set_batch_size(length)
            yield batch, size


def _has_short_entries(file: pa.NativeFile, request: UnitRequest, leaf: int) -> bool:
    """Whether the leaf's dictionary in each row group holds only short strings."""
    for group in request.groups:
        chunk = request.footer.row_group(group.index).column(leaf)
        page = next(pages_of(file, chunk))
        if not page.is_dictionary or longest_entry(file, chunk, page) > _SHORT_ENTRY_BYTES:
            return False
    return True


def _with_long_strings(
    file: pa.NativeFile, request: UnitRequest, buffer: int, long: dict[int, LongStrings]
) -> Iterator[Sized]:
    """The batches of one row group, in which some fields come from `long` and the rest from pyarrow."""
    group = request.groups[0]
    metadata = request.footer.row_group(group.index)
    long_bytes = sum(metadata.column(index).total_uncompressed_size for index in long)
    others = [leaf for leaf in request.leaves if leaf.index not in long]
    rest = request._replace(groups=[replace(group, size=group.size - long_bytes)], leaves=others)
    schema = decoder(file, request.footer).schema_arrow
    wanted = sorted({leaf.field for leaf in request.leaves})
    long_fields = {leaf.field: long[leaf.index] for leaf in request.leaves if leaf.index in long}
    number = request.start
    for batch, _ in _decode_with_pyarrow(file, rest, buffer):
        while batch.num_rows:
            rows = batch.num_rows
            for strings in long_fields.values():
                rows = min(rows, strings.ready_rows(number))
            head, batch = iter(batch.slice(0, rows).columns), batch.slice(rows)
            columns = [
                _as_type(long_fields[field].take(rows), schema[field].type)
                if field in long_fields
                else next(head)
                for field in wanted
            ]
            joined = pa.RecordBatch.from_arrays(columns, [schema[field].name for field in wanted])
            number += rows
            yield joined, decoded_size(joined)


def _as_type(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Bytes as a field's type of string or binary. Whether they are UTF-8 is for a conversion to check."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    is_text = kind in (pa.string(), pa.large_string(), pa.string_view())
    return (values.view(pa.string()) if is_text else values).cast(kind)


def _check_indexes(arrays: Iterable[pa.Array]) -> None:
    """pyarrow checks a dictionary's indexes only when it looks them up itself."""
    for array in arrays:
        if isinstance(array, pa.DictionaryArray):
            indexes = indexes_of(array)
            if len(indexes) and not 0 <= indexes.min() <= indexes.max() < len(array.dictionary):
                raise FileError("it is damaged: a value lies outside its dictionary")
        elif isinstance(array, pa.StructArray):
            _check_indexes(array.field(index) for index in range(array.type.num_fields))
        elif pa.types.is_nested(array.type):
            _check_indexes([array.values])
