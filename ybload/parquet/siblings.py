"""Checking one more tiny file of a series by comparing its footer's bytes, with no parsing.

No row moves until every source has been checked. Footers that agree before their row count and after their
row group have the same fields, so the row group can wait until a thread parses it to decode the file.
"""

from collections.abc import Mapping
from typing import NamedTuple

from ybload.formats.columnar.files import FileError
from ybload.formats.columnar.varint import read_varint
from ybload.parquet.row_groups import MIN_DICTIONARY_ROWS
from ybload.parquet.schema import FileSchema
from ybload.parquet.thrift import field_ends

SERIES_FILES = 16
"""Finding the parts of a footer takes as long as parsing a few, so it waits for this many with one schema."""

# Thrift's tags for the fields of FileMetaData, each of which also tells the number of the field before it.
_SCHEMA, _ROW_GROUPS = 2, 4
_ROW_COUNT, _ONE_ROW_GROUP = b"\x16", b"\x19\x1c"
_KEYS_OR_WRITER = (b"\x19", b"\x28")


class Summary(NamedTuple):
    """What a load's plan needs of a footer."""

    schema: FileSchema
    rows: int
    encoded: int
    """The bytes of the rows before compression."""
    keys: Mapping[bytes, bytes]


class _Model(NamedTuple):
    head: bytes
    """The footer up to its row count."""
    tail: bytes
    """The footer after its row group."""
    summary: Summary
    file_size: int


class Siblings:
    """Follows one load's tiny files as they are checked. If threads race here, it only learns later."""

    def __init__(self) -> None:
        self._model: _Model | None = None
        self._schema: FileSchema | None = None
        self._count = 0

    def note(self, stored: bytes, summary: Summary, file_size: int) -> None:
        """Learn from a footer that has been parsed."""
        self._count = self._count + 1 if summary.schema is self._schema else 1
        self._schema = summary.schema
        if self._count != SERIES_FILES:
            return
        try:
            ends = dict(field_ends(stored))
        except (FileError, IndexError):  # pyarrow knows more of Thrift than we do.
            return
        tail = stored[ends[_ROW_GROUPS] :]
        if tail.startswith(_KEYS_OR_WRITER):
            self._model = _Model(stored[: ends[_SCHEMA]] + _ROW_COUNT, tail, summary, file_size)

    def summary_of(self, stored: bytes, file_size: int) -> Summary | None:
        """The summary of a footer that is like the model. Its `encoded` is an estimate."""
        model = self._model
        if not (model and stored.startswith(model.head) and stored.endswith(model.tail)):
            return None
        zigzag, at = read_varint(stored, len(model.head))
        rows, negative = divmod(zigzag, 2)
        if negative or not 0 < rows < MIN_DICTIONARY_ROWS or not stored.startswith(_ONE_ROW_GROUP, at):
            return None
        schema, _, encoded, keys = model.summary
        return Summary(schema, rows, encoded * file_size // model.file_size, keys)
