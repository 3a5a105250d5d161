"""Parquet files, all with one schema.

Each column starts with its native type. If a value then has no equal in that type, the rest of the rows are
only searched for more such columns, and the unload starts again with those as text.
"""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from ybload.options.unload import FileOptions
from ybload.parquet import postgres_types
from ybload.sql import shown
from ybload.unloader import blocks
from ybload.unloader.decode import AS_TEXT, Decoder, Unrepresentable, columns_of, decoder_for
from ybload.unloader.folders import OutputFile
from ybload.unloader.query import Part, Query
from ybload.unloader.rolling import RollingWriter

ROW_GROUP_BYTES = 16 << 20
"""The decoded size of a row group: about the 120,000 rows of TPC-H that DuckDB puts in one."""
_DICTIONARY_BYTES = 128 << 10
"""Giving up on a dictionary here, rather than at 1 MB, wrote TPC-H's rows 14% sooner and 6% smaller."""
_GROWTH = 4
"""No encoding makes values this much larger: at worst a smallint takes four bytes and a dictionary index."""
_COLUMN_METADATA_BYTES = 20 << 10
"""The most that a footer says of one column of a row group: pyarrow keeps four statistics of up to 4 KB."""
_OFFSET_BYTES = 40
"""What the offsets of one column of a row group can add to a footer by lying further into the file."""


class ParquetFormat:
    extension = ".parquet"
    load_options: Sequence[str] = ()

    def __init__(self, options: FileOptions) -> None:
        self._limit, self._codec = options.max_bytes, options.compress or "snappy"
        self._as_text: set[str] = set()
        self._joins_text = True
        self.found_mark = False
        """Whether a value held the character that ends text in a block."""
        self.unrepresentable: dict[str, str] = {}
        """What was found in each column that its type cannot hold."""

    def copy_statement(self, query: Query, part: Part) -> str:
        decoders = list(self._decoders(query).values())
        if blocks.can_fetch(query, decoders):
            return blocks.copy_statement(query, part, decoders)
        sql, aliases = part.sql, [f"c{index}" for index in range(len(query.names))]
        wanted = [decoder.select.format(alias) for decoder, alias in zip(decoders, aliases, strict=True)]
        if wanted != aliases:
            sql = f"SELECT {', '.join(wanted)} FROM ({sql}) unloaded ({', '.join(aliases)})"
        return f"COPY ({sql}) TO STDOUT (FORMAT binary)"

    def writer(self, query: Query, new_file: Callable[[], OutputFile]) -> "ParquetFileWriter":
        return ParquetFileWriter(self, query, self._decoders(query), new_file, self._limit)

    def retry_reason(self) -> str | None:
        found, self.unrepresentable = self.unrepresentable, {}
        self._as_text.update(found)
        if self.found_mark:
            self._joins_text = self.found_mark = False
            if not found:
                return "Starting again in a slower way, since a value holds the control character U+0010"
        reasons = "; ".join(f"{shown(name)} holds {what}" for name, what in found.items())
        return f"Starting again, with text for what Parquet's types cannot hold: {reasons}" if found else None

    def open_file(self, sink: Any, schema: pa.Schema, types: bytes) -> parquet.ParquetWriter:
        # Without Arrow's own schema, every reader goes by the same Parquet types.
        writer = parquet.ParquetWriter(
            sink,
            schema,
            compression=self._codec,
            store_schema=False,
            store_decimal_as_integer=True,
            write_page_checksum=True,
            dictionary_pagesize_limit=_DICTIONARY_BYTES,
        )
        writer.add_key_value_metadata({postgres_types.KEY: types})
        return writer

    def _decoders(self, query: Query) -> dict[str, Decoder]:
        columns = zip(query.names, query.types, strict=True)
        found = {name: AS_TEXT if name in self._as_text else decoder_for(column) for name, column in columns}
        if self._joins_text:
            return {name: blocks.with_joined_text(decoder) for name, decoder in found.items()}
        return found


class ParquetFileWriter(RollingWriter[pa.Table]):
    def __init__(
        self,
        format: ParquetFormat,
        query: Query,
        decoders: dict[str, Decoder],
        new_file: Callable[[], OutputFile],
        limit: int,
    ) -> None:
        super().__init__(new_file, limit)
        self._format, self._decoders = format, decoders
        self._in_blocks = blocks.can_fetch(query, list(decoders.values()))
        self._schema = pa.schema((name, decoder.type) for name, decoder in decoders.items())
        self._types = postgres_types.encode(self._schema, query.catalog_types)
        self._empty_footer = self._measure(None)[1]
        self._batches: list[pa.RecordBatch] = []
        self._buffered_bytes = 0

    def write_chunk(self, data: bytearray, ends: list[int]) -> int:
        try:
            return self._write_rows(data, ends)
        except blocks.EndMarkInText:
            self._format.found_mark = True
            return 0

    def _write_rows(self, data: bytearray, ends: list[int]) -> int:
        arrays, unrepresentable, decoders = [], self._format.unrepresentable, list(self._decoders.values())
        columns = (
            blocks.columns_in(data, ends, decoders)
            if self._in_blocks
            else columns_of(data, ends, len(decoders))
        )
        for (name, decoder), cells in zip(self._decoders.items(), columns, strict=True):
            try:
                arrays.append(decoder(cells))
            except Unrepresentable as found:
                unrepresentable[name] = str(found)
        if not (unrepresentable or self._format.found_mark):
            self._batches.append(pa.RecordBatch.from_arrays(arrays, schema=self._schema))
            self._buffered_bytes += self._batches[-1].get_total_buffer_size()
            if self._buffered_bytes >= min(ROW_GROUP_BYTES, _GROWTH * self.limit):
                self._flush()
        return len(cells.starts)

    def finish(self) -> None:
        self._flush()
        super().finish()

    def _flush(self) -> None:
        table = pa.Table.from_batches(self._batches, self._schema)
        self._batches, self._buffered_bytes = [], 0
        if len(table):
            self.put(table)

    def _begin(self, file: OutputFile) -> None:
        self._writer = self._format.open_file(pa.PythonFile(file, "w"), self._schema, self._types)
        self._footer = self._empty_footer
        """An upper bound on the footer's size."""

    def _write(self, file: OutputFile, rows: pa.Table, force: bool) -> bool:
        """Only near the end of a file is it worth encoding the rows twice to learn their size."""
        room = self.limit - file.size - self._footer
        footer = _COLUMN_METADATA_BYTES * rows.num_columns
        if _GROWTH * rows.nbytes + 2 * footer > room or self._footer + footer > self.limit // 50:
            body, footer = self._measure(rows)
            footer += _OFFSET_BYTES * rows.num_columns - self._empty_footer
            if body + footer > room and not force:
                return False
        self._writer.write_table(rows, row_group_size=len(rows))
        self._footer += footer
        return True

    def _end(self, file: OutputFile) -> None:
        self._writer.close()

    def _measure(self, rows: pa.Table | None) -> tuple[int, int]:
        """The sizes of the body and of the footer of a file with only these rows."""
        sink = pa.MockOutputStream()
        with self._format.open_file(sink, self._schema, self._types) as writer:
            if rows is not None:
                writer.write_table(rows, row_group_size=len(rows))
            body = sink.size()
        return body, sink.size() - body
