"""A file that is one batch at worst, and so is decoded with no plan and no look at its column chunks first.

Decoding then makes the checks of `check_column_chunks`. Planning would take a third as long as decoding.
"""

from collections.abc import Iterator, Sequence

from pyarrow.parquet import FileMetaData, ParquetReader

from ybload.formats.columnar.batches import Sized, buffer_size, split_batch
from ybload.parquet.row_groups import MIN_DICTIONARY_ROWS, check_values
from ybload.parquet.schema import FileSchema, Leaf

_MAX_DECODED_BYTES = 64 << 20


def is_tiny(footer: FileMetaData, schema: FileSchema, stored_bytes: int) -> bool:
    """Whether a file that is small enough to be read whole is tiny."""
    # A spatial column's type is inferred from its column chunks.
    if footer.num_row_groups != 1 or not schema.flat_leaves or schema.has_spatial:
        return False
    group = footer.row_group(0)
    # Each row may repeat a string that is as long as the whole row group.
    worst = group.num_rows * (max(group.total_byte_size, stored_bytes) + schema.row_width)
    few = 0 < group.num_rows < MIN_DICTIONARY_ROWS
    return bool(few and group.total_byte_size > 0 and worst <= _MAX_DECODED_BYTES)


def decode_tiny(reader: ParquetReader, leaves: Sequence[Leaf]) -> Iterator[Sized]:
    """Decode all the leaves of a tiny file."""
    group = reader.metadata.row_group(0)
    rows = group.num_rows
    for batch in reader.iter_batches(rows, [0], use_threads=False):
        for leaf in leaves:
            check_values(0, rows, leaf, group.column(leaf.index))
        yield from split_batch(batch, buffer_size(batch))
