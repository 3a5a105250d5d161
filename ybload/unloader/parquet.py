"""Parquet files, all with one schema.

A column gets its native type on trust. If a value then has no equal in that type, the rest of the rows are
only searched for more such columns, and the unload starts again with those as text.
"""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from ybload.options.unload import FileOptions
from ybload.sql import shown
from ybload.unloader.decode import AS_TEXT, Decoder, Unfit, columns_of, decoder_for
from ybload.unloader.folders import Part
from ybload.unloader.parts import Parts
from ybload.unloader.query import Query

GROUP_BYTES = 16 << 20
"""Of decoded rows in a row group: about the 120,000 rows of TPC-H that DuckDB puts in one."""
_DICTIONARY_BYTES = 128 << 10
"""Giving up on a dictionary here, rather than at 1 MB, wrote TPC-H's rows 14% sooner and 6% smaller."""
_GROWTH = 4
"""No encoding makes values this much larger: at worst a smallint takes four bytes and a dictionary index."""
_CHUNK_BYTES = 20 << 10
"""The most that a footer says of one column of a row group: pyarrow keeps four statistics of up to 4 KB."""
_OFFSET_BYTES = 40
"""What the offsets of one column of a row group can add to a footer by lying further into the file."""


class ParquetFormat:
    extension = ".parquet"
    load_options: Sequence[str] = ()

    def __init__(self, options: FileOptions) -> None:
        self._limit, self._codec = options.max_bytes, options.compress or "snappy"
        self._as_text: set[str] = set()
        self.unfit: dict[str, str] = {}
        """What was found in each column that its type cannot hold."""

    def copy(self, query: Query, sql: str) -> str:
        aliases = [f"c{place}" for place in range(len(query.names))]
        wanted = [
            each.select.format(alias) for each, alias in zip(self._decoders(query), aliases, strict=True)
        ]
        if wanted != aliases:
            sql = f"SELECT {', '.join(wanted)} FROM ({sql}) unloaded ({', '.join(aliases)})"
        return f"COPY ({sql}) TO STDOUT (FORMAT binary)"

    def parts(self, query: Query, new_part: Callable[[], Part]) -> "ParquetParts":
        return ParquetParts(
            self, dict(zip(query.names, self._decoders(query), strict=True)), new_part, self._limit
        )

    def again(self) -> str | None:
        found, self.unfit = self.unfit, {}
        self._as_text.update(found)
        reasons = "; ".join(f"{shown(name)} holds {what}" for name, what in found.items())
        return f"Starting again, with text for what Parquet's types cannot hold: {reasons}" if found else None

    def writer(self, sink: Any, schema: pa.Schema) -> parquet.ParquetWriter:
        # Without Arrow's own schema, every reader goes by the same Parquet types.
        return parquet.ParquetWriter(
            sink,
            schema,
            compression=self._codec,
            store_schema=False,
            store_decimal_as_integer=True,
            write_page_checksum=True,
            dictionary_pagesize_limit=_DICTIONARY_BYTES,
        )

    def _decoders(self, query: Query) -> list[Decoder]:
        columns = zip(query.names, query.types, strict=True)
        return [AS_TEXT if name in self._as_text else decoder_for(column) for name, column in columns]


class ParquetParts(Parts[pa.Table]):
    def __init__(
        self, format: ParquetFormat, decoders: dict[str, Decoder], new_part: Callable[[], Part], limit: int
    ) -> None:
        super().__init__(new_part, limit)
        self._format, self._decoders = format, decoders
        self._schema = pa.schema((name, decoder.type) for name, decoder in decoders.items())
        self._bare_footer = self._measure(None)[1]
        self._batches: list[pa.RecordBatch] = []
        self._held = 0

    def take(self, data: bytearray, ends: list[int]) -> None:
        arrays, unfit = [], self._format.unfit
        columns = columns_of(data, ends, len(self._decoders))
        for (name, decoder), cells in zip(self._decoders.items(), columns, strict=True):
            try:
                arrays.append(decoder(cells))
            except Unfit as found:
                unfit[name] = str(found)
        if not unfit:
            self._batches.append(pa.RecordBatch.from_arrays(arrays, schema=self._schema))
            self._held += self._batches[-1].get_total_buffer_size()
            if self._held >= min(GROUP_BYTES, _GROWTH * self.limit):
                self._put_held()

    def finish(self) -> None:
        self._put_held()
        super().finish()

    def _put_held(self) -> None:
        table = pa.Table.from_batches(self._batches, self._schema)
        self._batches, self._held = [], 0
        if len(table):
            self.put(table)

    def _begin(self, part: Part) -> None:
        self._writer = self._format.writer(pa.PythonFile(part, "w"), self._schema)
        self._footer = self._bare_footer
        """No less than the footer will take."""

    def _write(self, part: Part, rows: pa.Table, force: bool) -> bool:
        """Only near the end of a file is it worth encoding the rows twice to learn their size."""
        room = self.limit - part.size - self._footer
        footer = _CHUNK_BYTES * rows.num_columns
        if _GROWTH * rows.nbytes + 2 * footer > room or self._footer + footer > self.limit // 50:
            body, footer = self._measure(rows)
            footer += _OFFSET_BYTES * rows.num_columns - self._bare_footer
            if body + footer > room and not force:
                return False
        self._writer.write_table(rows, row_group_size=len(rows))
        self._footer += footer
        return True

    def _end(self, part: Part) -> None:
        self._writer.close()

    def _measure(self, rows: pa.Table | None) -> tuple[int, int]:
        """The bytes before the footer and in it, of a file with only these rows."""
        sink = pa.MockOutputStream()
        with self._format.writer(sink, self._schema) as writer:
            if rows is not None:
                writer.write_table(rows, row_group_size=len(rows))
            body = sink.size()
        return body, sink.size() - body
