"""What the footer tells of a row group's wanted leaves, and so how to decode them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pyarrow.parquet import FileMetaData

from ybload.formats.columnar.batches import ROW_BYTES
from ybload.formats.columnar.files import FileError
from ybload.parquet.schema import Leaf

MIN_DICTIONARY_ROWS = 4096
"""Each row group has its own dictionaries, which do not pay for fewer rows than this."""
_MAX_DICTIONARY_BYTES = 64 << 10
"""The largest stored dictionary to keep. A larger one may have overflowed into plain pages, whose values
pyarrow would hash and hold until the group ends."""
_REUSING = frozenset({"PLAIN_DICTIONARY", "RLE_DICTIONARY", "DELTA_BYTE_ARRAY"})
"""The encodings in which stored bytes may stand for many values."""


@dataclass(slots=True)
class RowGroup:
    index: int
    rows: int
    size: int
    """An estimate of the decoded bytes."""
    stored: int = 0
    """The stored bytes of the wanted leaves."""
    as_dictionary: set[int] = field(default_factory=set)
    """The leaves with few distinct strings. As dictionaries, lineitem's four cut its reading by a third."""
    max_bytes: dict[int, int] = field(default_factory=dict)
    """For each leaf of strings or in a list, the most bytes that it may decode to. That can be far above the
    estimate, because a long string can be stored once and used often."""
    largest_leaf: int = 0
    """The encoded bytes of the largest leaf of strings."""


def row_groups_of(footer: FileMetaData, leaves: Sequence[Leaf]) -> Iterator[RowGroup]:
    """The row groups that have rows."""
    for index in range(footer.num_row_groups):
        metadata = footer.row_group(index)
        group = RowGroup(index, metadata.num_rows, ROW_BYTES * metadata.num_rows)
        for leaf in leaves:
            _add_leaf(group, leaf, metadata.column(leaf.index))
        if group.rows:
            yield group


def check_values(group: int, rows: int, leaf: Leaf, chunk: Any) -> int:
    """Count a column chunk's values. pyarrow would drop any past the group's row count without a word."""
    values: int = chunk.num_values
    if values != rows and not (leaf.repeated and values > rows > 0):
        raise FileError(
            f"it is damaged: row group {group + 1} has {rows} rows, "
            f"but {values} values of {chunk.path_in_schema}"
        )
    return values


def _add_leaf(group: RowGroup, leaf: Leaf, chunk: Any) -> None:
    values = check_values(group.index, group.rows, leaf, chunk)
    group.size += values * leaf.width
    group.stored += max(0, chunk.total_compressed_size)
    if leaf.repeated or leaf.variable:
        group.max_bytes[leaf.index] = values * leaf.width
    if not leaf.variable:
        return
    encoded = max(0, chunk.total_uncompressed_size)
    group.size += encoded
    group.largest_leaf = max(group.largest_leaf, encoded)
    if leaf.is_string_field and values >= MIN_DICTIONARY_ROWS and _few_distinct(chunk):
        group.as_dictionary.add(leaf.index)
    reused = not leaf.is_dictionary and not _REUSING.isdisjoint(chunk.encodings)
    group.max_bytes[leaf.index] += values * encoded if reused else encoded


def _few_distinct(chunk: Any) -> bool:
    if not chunk.has_dictionary_page or any(name.startswith("DELTA") for name in chunk.encodings):
        return False
    dictionary = chunk.data_page_offset - chunk.dictionary_page_offset
    # A plain string takes 4 bytes for its length alone.
    return bool(
        0 < dictionary <= min(_MAX_DICTIONARY_BYTES, chunk.num_values)
        and chunk.total_uncompressed_size <= 4 * chunk.num_values
    )
