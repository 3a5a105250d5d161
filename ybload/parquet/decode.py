"""Decoding a run of row groups, a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from ybload.columnar.batches import Sized, buffer_size, decoded_size, indexes_of, rows_per_batch
from ybload.columnar.files import Damaged
from ybload.parquet.fields import Leaf
from ybload.parquet.footer import Footer, decoder
from ybload.parquet.groups import Group
from ybload.reader import BATCH_BYTES
from ybload.sources.source import Source

_HELD_BYTES = 16 << 20
"""Up to this much stored data is read at once; more is read through a buffer for each leaf."""
_HELD_REMOTE_BYTES = 64 << 20
_BUFFER_BYTES = 64 << 10
_WIDE_LEAVES = 50
_FIRST_ROWS, _GROWTH = 32, 16
"""Rows of unknown size are read in steps that grow only while the rows prove small."""


def decode(
    file: pa.NativeFile, footer: Footer, groups: Sequence[Group], leaves: Sequence[Leaf], source: Source
) -> Iterator[Sized]:
    held = _HELD_REMOTE_BYTES if source.remote else _HELD_BYTES
    if sum(group.stored for group in groups) > held:
        yield from _decode(file, footer, groups, leaves, max(_BUFFER_BYTES, held // max(8, len(leaves))))
    elif source.remote and not isinstance(file, pa.BufferReader):
        from ybload.columnar.remote import prefetched

        described = (footer.row_group(group.index) for group in groups)
        spans = [_span(group.column(leaf.index)) for group in described for leaf in leaves]
        with prefetched(source, spans, all_needed=True) as fetched:
            yield from _decode(fetched, footer, groups, leaves, _BUFFER_BYTES)
    else:
        yield from _decode(file, footer, groups, leaves, 0)


def _decode(
    file: pa.NativeFile, footer: Footer, groups: Sequence[Group], leaves: Sequence[Leaf], buffer: int
) -> Iterator[Sized]:
    """Each leaf gets a buffer of this size. With none, pyarrow reads a leaf's chunk whole."""
    shared = set.intersection(*(group.shared for group in groups))
    reader = decoder(file, footer, read_dictionary=shared, buffer_size=buffer)
    indexed = shared or any(leaf.shared for leaf in leaves)
    measure = decoded_size if indexed or any(leaf.nested for leaf in leaves) else buffer_size
    rows = sum(group.rows for group in groups)
    # Each column has a fixed cost in each batch, so a wide table's bytes count for less.
    discount = 2 if len(leaves) >= _WIDE_LEAVES else 1
    planned = rows_per_batch(rows, sum(group.size for group in groups) // discount)
    wary = any(group.may_swell or group.shared != shared for group in groups)
    step = min(planned, _FIRST_ROWS) if wary else planned

    # pyarrow cannot make one nested array from the dictionaries of two row groups.
    apart = any(leaf.shared and not leaf.may_share for leaf in leaves)
    indexes = [group.index for group in groups]
    for span in [[index] for index in indexes] if apart else [indexes]:
        for batch in reader.iter_batches(step, span, [leaf.index for leaf in leaves], use_threads=False):
            if indexed:
                _check_indexes(batch.columns)
            size = measure(batch) // discount
            rows -= batch.num_rows
            step = min(step * _GROWTH, rows_per_batch(rows, rows * size // batch.num_rows))
            if size < BATCH_BYTES:  # Small rows so far do not mean that the footer's total is wrong.
                step = min(step, planned)
            reader.set_batch_size(step)
            yield batch, size


def _check_indexes(arrays: Iterable[pa.Array]) -> None:
    """pyarrow checks a dictionary's indexes only when it looks them up itself."""
    for array in arrays:
        if isinstance(array, pa.DictionaryArray):
            indexes = indexes_of(array)
            if len(indexes) and not 0 <= indexes.min() <= indexes.max() < len(array.dictionary):
                raise Damaged("it is damaged: a value lies outside its dictionary")
        elif isinstance(array, pa.StructArray):
            _check_indexes(array.field(index) for index in range(array.type.num_fields))
        elif pa.types.is_nested(array.type):
            _check_indexes([array.values])


def _span(chunk: Any) -> tuple[int, int]:
    start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    return start, start + chunk.total_compressed_size
