"""A file that is one batch at worst, and so is decoded with no plan and no look at its column chunks first.

Decoding then makes the checks of `check_column_chunks`. Planning would take a third as long as decoding.
"""

from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyarrow.parquet import FileMetaData

from ybload.formats.columnar.batches import Sized, buffer_size, split_batch
from ybload.parquet.footer import decoder
from ybload.parquet.row_groups import MIN_DICTIONARY_ROWS, check_values
from ybload.parquet.schema import FileSchema, Leaf

_MAX_STORED_BYTES = 128 << 10
_MAX_DECODED_BYTES = 64 << 20


def is_tiny(footer: FileMetaData, schema: FileSchema, stored_bytes: int) -> bool:
    # A spatial column's type is inferred from its column chunks.
    flat = schema.flat_leaves and not schema.has_spatial
    if stored_bytes > _MAX_STORED_BYTES or footer.num_row_groups != 1 or not flat:
        return False
    group = footer.row_group(0)
    # Each row may repeat a string that is as long as the whole row group.
    worst = group.num_rows * (max(group.total_byte_size, stored_bytes) + schema.row_width)
    few = 0 < group.num_rows < MIN_DICTIONARY_ROWS
    return bool(few and group.total_byte_size > 0 and worst <= _MAX_DECODED_BYTES)


def decode_tiny(file: pa.NativeFile, footer: FileMetaData, leaves: Sequence[Leaf]) -> Iterator[Sized]:
    """Decode all the leaves of a tiny file."""
    group = footer.row_group(0)
    reader = decoder(pa.BufferReader(file.read_at(file.size(), 0)), footer)
    for batch in reader.iter_batches(group.num_rows, [0], use_threads=False):
        for leaf in leaves:
            check_values(0, group.num_rows, leaf, group.column(leaf.index))
        yield from split_batch(batch, buffer_size(batch))
