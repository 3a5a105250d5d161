"""One Parquet file as units of row groups."""

import threading
import weakref
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from ybload.formats.columnar.batches import evened, runs
from ybload.formats.columnar.files import Damaged, FileReader
from ybload.formats.columnar.leaves import as_batches
from ybload.formats.columnar.pandas_index import split_fields, with_range_index
from ybload.formats.reader import Batch, Unit
from ybload.parquet.decode import Request, decode
from ybload.parquet.fields import Fields, fields_of
from ybload.parquet.footer import Footer, read_footer
from ybload.parquet.retype import WORTHWHILE_ROWS, retyped, with_raw_int96
from ybload.parquet.row_groups import Group, groups_of
from ybload.storage.source import Source


class _Allowance:
    """How many stored bytes of footers may stay parsed between the check of a load and its reading."""

    def __init__(self, size: int) -> None:
        self._left = size
        self._lock = threading.RLock()

    def take(self, size: int) -> bool:
        with self._lock:
            granted = size <= self._left
            self._left -= size * granted
            return granted

    def give_back(self, size: int) -> None:
        with self._lock:
            self._left += size


_footers = _Allowance(8 << 20)
"""Parsing again would add a fifth to a small file's time, but a parsed footer is 5 times its stored size."""


class ParquetReader(FileReader):
    format = "Parquet"
    _footer: Footer | None = None

    def __init__(self, source: Source, calendar: str = "auto", *, refuse_over_limit: bool = False) -> None:
        super().__init__(source)
        self._calendar = calendar
        self._refuse_over_limit = refuse_over_limit
        with self.opened() as file:
            footer, self._fields = self._read_footer(file)
            self.rows, encoded = _totals(footer)
        self.schema = self._fields.schema
        self.index_fields = self._fields.index.names
        self.unreadable = self._fields.unreadable
        if (index := self._fields.index.range) and (mismatch := index.mismatch(self.rows)):
            self.unreadable = {**self.unreadable, len(self._fields.leaves): mismatch}
        self.size = max(encoded, self.rows * self._fields.row_width)
        if _footers.take(footer.serialized_size):
            self._footer = footer
            weakref.finalize(self, _footers.give_back, footer.serialized_size).atexit = False

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_footer": None}

    def _read_footer(self, file: pa.NativeFile) -> tuple[Footer, Fields]:
        footer, stored = read_footer(file)
        fields = fields_of(file, footer, stored, self._calendar, self.source.name)
        if fields.quicker is not None and footer.num_rows >= WORTHWHILE_ROWS * max(1, footer.num_row_groups):
            footer, stored = retyped(footer, stored, fields.quicker)
            fields = fields_of(file, footer, stored, self._calendar, self.source.name)
        return with_raw_int96(stored) if fields.has_int96 else footer, fields

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        fields, index_places = split_fields(fields, len(self._fields.leaves))
        wanted = sorted(set(fields))
        places = {field: place for place, field in enumerate(wanted)}
        order = [places[field] for field in fields]
        leaves = [leaf for field in wanted for leaf in self._fields.leaves[field]]
        known = self._fields.mends
        mends = {place: known[field] for place, field in enumerate(fields) if field in known}

        footer = self._footer
        if footer is None:
            with self.opened() as file:
                footer, _ = self._read_footer(file)
        with self.failures():
            groups = [(group, group.size) for group in groups_of(footer, leaves)]

        def batches(run: list[Group], start: int, file: pa.NativeFile) -> Iterator[Batch]:
            request = Request(footer, run, leaves, start, self._refuse_over_limit)
            read = as_batches(evened(decode(file, request, self.source)), start, order, mends)
            return with_range_index(read, self._fields.index.range, index_places)

        start = 1
        for run, size in runs(groups):
            rows = sum(group.rows for group in run)
            yield self.unit(start, rows, size, partial(batches, run, start))
            start += rows

    def describe_field(self, index: int) -> Sequence[str]:
        from ybload.parquet.schema_text import declarations

        declared = declarations(self._fields.printed)
        # A name with a line break can pass for a declaration.
        known = index < len(declared) == len(self._fields.leaves)
        return declared[index] if known else super().describe_field(index)

    def explain(self, message: str) -> str:
        if "CRC" in message:
            return "it is damaged: a page does not match its checksum"
        if "too deep" in message:
            from ybload.convert.json.columns import MAX_DEPTH

            return f"a field is nested deeper than the limit of {MAX_DEPTH} levels"
        return f"it is damaged, or uses a feature that cannot be read ({message})"


def _totals(footer: Footer) -> tuple[int, int]:
    """The rows of all row groups, and their bytes before compression."""
    rows = encoded = 0
    for index in range(footer.num_row_groups):
        group = footer.row_group(index)
        if group.num_rows < 0 or group.num_columns != footer.num_columns:
            raise Damaged(f"it is damaged: row group {index + 1} does not fit the schema")
        rows += group.num_rows
        encoded += group.total_byte_size
    # Early versions of parquet-rs left the total at zero.
    if footer.num_rows not in (0, rows):
        raise Damaged(f"it is damaged: its footer counts {footer.num_rows} rows, and its row groups {rows}")
    return rows, encoded
