"""One Parquet file as units of row groups."""

import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from pyarrow.parquet import FileMetaData

from ybload.convert.column_type import CatalogType
from ybload.formats.columnar.batches import Sized, rebatch
from ybload.formats.columnar.files import FileError, FileReader
from ybload.formats.columnar.varint import BAD_METADATA
from ybload.formats.reader import Batch, Unit
from ybload.parquet import postgres_types
from ybload.parquet.decode import UnitRequest, decode
from ybload.parquet.dimensions import with_dimensions
from ybload.parquet.footer import check_column_chunks, decoder, find_footer, parse_footer
from ybload.parquet.logical_types import footer_keys
from ybload.parquet.retype import MIN_RETYPE_ROWS, retyped, with_raw_int96
from ybload.parquet.row_groups import RowGroup, row_groups_of
from ybload.parquet.schema import FileSchema, Leaf, schema_of
from ybload.parquet.schema_text import declarations
from ybload.parquet.siblings import Siblings, Summary
from ybload.parquet.tiny import decode_tiny, is_tiny
from ybload.storage.source import Source

_SMALL_FILE_BYTES = 128 << 10
"""A local file this small is read whole. A read for each column would add a fifth to its decoding."""

_Decode = Callable[[pa.NativeFile, list[RowGroup], int], Iterator[Sized]]


class _FooterBudget:
    """How many stored bytes of footers may stay parsed between the check of a load and its reading."""

    def __init__(self, size: int) -> None:
        self._left = size
        self._lock = threading.RLock()

    def reserve(self, size: int) -> bool:
        with self._lock:
            granted = size <= self._left
            self._left -= size * granted
            return granted

    def release(self, size: int) -> None:
        with self._lock:
            self._left += size


_footers = _FooterBudget(8 << 20)
"""Parsing again would add a fifth to a small file's time, but a parsed footer is 5 times its stored size."""


class ParquetReader(FileReader):
    format = "Parquet"
    size: int
    _footer: FileMetaData | None = None
    _assumed_keys: Mapping[bytes, bytes] | None = None
    """A sibling's keys, if the footer was only compared with that file's."""

    def __init__(
        self,
        source: Source,
        calendar: str = "auto",
        *,
        refuse_over_limit: bool = False,
        siblings: Siblings | None = None,
    ) -> None:
        """Given `siblings`, damage to a tiny file's row group may show only when the rows are read."""
        super().__init__(source)
        self._calendar = calendar
        self._refuse_over_limit = refuse_over_limit
        with self.opened() as file:
            self._file_schema, self.rows, encoded, keys = self._summarize(file, siblings)
        self._has_types = postgres_types.KEY in keys
        self._fields = self._file_schema.fields
        self.schema, self.index_fields = self._fields.schema, self._fields.index_names
        self.notes = self._fields.notes
        self.unreadable = self._fields.unreadable_with(self.rows)
        self.size = max(encoded, self.rows * self._file_schema.row_width)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_footer": None}

    @property
    def _is_small(self) -> bool:
        return not self.source.remote and self._version[0] <= _SMALL_FILE_BYTES

    def _summarize(self, file: pa.NativeFile, siblings: Siblings | None) -> Summary:
        stored, size = find_footer(file), self._version[0]
        if siblings and self._is_small and (like := siblings.summary_of(stored, size)):
            self._tiny, self._assumed_keys = True, like.keys
            return like
        footer, schema = self._parse_footer(stored, file)
        summary = Summary(schema, *_totals(footer), footer_keys(footer))
        if siblings and self._tiny and not schema.has_int96 and footer.serialized_size == len(stored):
            siblings.note(stored, summary, size)
        if _footers.reserve(footer.serialized_size):
            self._footer = footer
            weakref.finalize(self, _footers.release, footer.serialized_size).atexit = False
        return summary

    def _parse_footer(self, found: bytes, file: pa.NativeFile) -> tuple[FileMetaData, FileSchema]:
        footer, stored = parse_footer(found)
        schema = schema_of(file, footer, stored, self._calendar, self.source.name)
        self._tiny = self._is_small and is_tiny(footer, schema, self._version[0])
        if not self._tiny:
            check_column_chunks(footer, self._version[0])
        if schema.quicker is not None and footer.num_rows >= MIN_RETYPE_ROWS * max(1, footer.num_row_groups):
            footer, stored = retyped(footer, stored, schema.quicker)
            schema = schema_of(file, footer, stored, self._calendar, self.source.name)
        return with_raw_int96(stored) if schema.has_int96 else footer, schema

    def _parsed_footer(self) -> FileMetaData:
        if self._footer is not None:
            return self._footer
        with self.opened() as file:
            footer, _ = self._parse_footer(find_footer(file), file)
            self._confirm(footer)
            return footer

    def _confirm(self, footer: FileMetaData) -> None:
        """Make the checks that comparing the footer's bytes left out."""
        if self._assumed_keys is not None and (
            _totals(footer)[0] != self.rows or footer_keys(footer) != self._assumed_keys
        ):
            raise FileError(BAD_METADATA)

    def inferred_schema(self) -> pa.Schema:
        if not self._file_schema.has_spatial:
            return self.schema
        return with_dimensions(self._file_schema, self._parsed_footer())

    def original_types(self) -> Mapping[int, tuple[CatalogType, ...]]:
        if not self._has_types:
            return {}
        return postgres_types.decode(self._parsed_footer().metadata, self._fields.stored)

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        return self._units(fields, {})

    def leaf_units(self, leaves: Mapping[int, Collection[int]]) -> Iterator[Unit]:
        in_part = {field: needed for field, needed in leaves.items() if self._fields.is_as_stored(field)}
        return self._units(list(leaves), in_part)

    def _units(self, fields: Sequence[int], in_part: Mapping[int, Collection[int]]) -> Iterator[Unit]:
        wanted = self._fields.stored_among(fields)
        if self._tiny and len(wanted) == len(self._file_schema.leaves):
            sized = [(RowGroup(0, self.rows, self.size), self.size)]
            decoded: _Decode = self._decode_tiny
        else:
            leaves = [
                leaf
                for field in wanted
                for number, leaf in enumerate(self._file_schema.leaves[field])
                if field not in in_part or number in in_part[field]
            ]
            footer = self._parsed_footer()
            with self.explaining_errors():
                if self._tiny:
                    check_column_chunks(footer, self._version[0])
                sized = [(group, group.size) for group in row_groups_of(footer, leaves)]
            decoded = partial(self._decode, footer, leaves)

        def batches(file: pa.NativeFile, groups: list[RowGroup], start: int) -> Iterator[Batch]:
            if self._is_small:
                file = pa.BufferReader(file.read_at(self._version[0], 0))
            return self._fields.to_batches(decoded(file, groups, start), wanted, fields, start)

        yield from self.make_units(sized, batches)

    def _decode(
        self,
        footer: FileMetaData,
        leaves: Sequence[Leaf],
        file: pa.NativeFile,
        groups: list[RowGroup],
        start: int,
    ) -> Iterator[Sized]:
        request = UnitRequest(footer, groups, leaves, start, self._refuse_over_limit)
        return rebatch(decode(file, request, self.source))

    def _decode_tiny(self, file: pa.NativeFile, _groups: list[RowGroup], start: int) -> Iterator[Sized]:
        """Decode all the fields."""
        schema, size = self._file_schema, self._version[0]
        # Given no footer, pyarrow parses the file's own.
        reader = decoder(file, self._parsed_footer() if schema.has_int96 else self._footer)
        footer, leaves = reader.metadata, schema.flat_leaves
        self._confirm(footer)
        if is_tiny(footer, schema, size):
            return decode_tiny(reader, leaves)
        # It only looked like its tiny siblings.
        check_column_chunks(footer, size)
        return self._decode(footer, leaves, file, list(row_groups_of(footer, leaves)), start)

    def describe_field(self, index: int) -> Sequence[str]:
        declared = declarations(self._file_schema.printed)
        # A name with a line break can pass for a declaration.
        known = index < len(declared) == len(self._file_schema.leaves)
        return declared[index] if known else super().describe_field(index)

    def explain(self, message: str) -> str:
        if "CRC" in message:
            return "it is damaged: a page does not match its checksum"
        if "too deep" in message:
            from ybload.convert.json.columns import MAX_DEPTH

            return f"a field is nested deeper than the limit of {MAX_DEPTH} levels"
        return f"it is damaged, or uses a feature that cannot be read ({message})"


def _totals(footer: FileMetaData) -> tuple[int, int]:
    """The rows of all row groups, and their bytes before compression."""
    rows = encoded = 0
    for index in range(footer.num_row_groups):
        group = footer.row_group(index)
        if group.num_rows < 0 or group.num_columns != footer.num_columns:
            raise FileError(f"it is damaged: row group {index + 1} does not fit the schema")
        rows += group.num_rows
        encoded += group.total_byte_size
    # Early versions of parquet-rs left the total at zero.
    if footer.num_rows not in (0, rows):
        raise FileError(f"it is damaged: its footer counts {footer.num_rows} rows, and its row groups {rows}")
    return rows, encoded
