"""Arrow data that is already in this process, as a reader."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from ybload.errors import SourceError, UsageError, YbloadError
from ybload.formats.columnar.batches import (
    Sized,
    decoded_size,
    group_by_size,
    join_batches,
    rebatch,
    split_batch,
)
from ybload.formats.columnar.fields import Fields, check_depth
from ybload.formats.columnar.pandas_index import RangeIndex
from ybload.formats.reader import Batch, Reader, Unit
from ybload.storage.source import Source


def arrow_reader(data: Any) -> Reader:
    """Open a Table, a RecordBatch, or anything with `__arrow_c_stream__`, as polars and DuckDB have."""
    if isinstance(data, pa.RecordBatch):
        data = pa.Table.from_batches([data])
    if isinstance(data, pa.Table):
        return TableReader(data)
    if not hasattr(data, "__arrow_c_stream__"):
        raise UsageError(f"Cannot load a {type(data).__name__}: give paths, or an Arrow table or stream")
    with _streaming():
        stream = data if isinstance(data, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(data)
    return StreamReader(stream)


class ArrowSource(Source):
    """A name for data that has no stored bytes."""

    def __init__(self, name: str, *, rereadable: bool) -> None:
        self.name = name
        self.rereadable = rereadable

    def open_file(self) -> pa.NativeFile:
        raise SourceError(f"The {self.name} is not a file, so its content cannot be recognised again")


class _ArrowReader(Reader):
    format = "Arrow"

    def __init__(self, source: Source, schema: pa.Schema) -> None:
        check_depth(schema, source.name)
        self.source = source
        self._fields = Fields(schema, schema.metadata, {})
        self.schema, self.index_fields = self._fields.schema, self._fields.index_names
        self.notes = self._fields.notes
        self.unreadable = self._fields.unreadable

    def _read(self, group: Sequence[Sized], fields: Sequence[int], start: int) -> Iterator[Batch]:
        yield from self._fields.to_batches(
            join_batches(group), self._fields.stored_among(fields), fields, start
        )


class TableReader(_ArrowReader):
    def __init__(self, table: pa.Table) -> None:
        super().__init__(ArrowSource("Arrow table", rereadable=True), table.schema)
        self._table = table
        self.rows = table.num_rows
        self.size = self.source.size = table.nbytes
        self.unreadable = self._fields.unreadable_with(table.num_rows)

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        table = self._table.select(self._fields.stored_among(fields))
        batches = (split for sized in _measured(table.to_batches()) for split in split_batch(*sized))
        start, size, total = 1, self.size or 0, self._table.num_rows
        for group, decoded in group_by_size((sized, sized[1]) for sized in batches):
            stop = start + sum(batch.num_rows for batch, _ in group)
            stored = size * (stop - 1) // total - size * (start - 1) // total
            yield Unit(start, stop, decoded, stored, partial(self._read, group, fields, start))
            start = stop


class StreamReader(_ArrowReader):
    size = None

    def __init__(self, stream: pa.RecordBatchReader) -> None:
        super().__init__(ArrowSource("Arrow stream", rereadable=False), stream.schema)
        self._stream: pa.RecordBatchReader | None = stream

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        stored, index = self._fields.stored_among(fields), self._fields.range_index
        batches: Iterable[pa.RecordBatch] = (batch.select(stored) for batch in self._batches())
        if index and len(self.schema) - 1 in fields:
            batches = self._counted(batches, index)
        start = 1
        for batch, size in rebatch(_measured(batches)):
            stop = start + batch.num_rows
            yield Unit(start, stop, size, size, partial(self._read, [(batch, size)], fields, start))
            start = stop

    def spooled(self) -> Reader:
        assert self._stream
        try:
            with tempfile.TemporaryFile() as file:
                with pa.ipc.new_stream(file, self._stream.schema) as writer:
                    for batch in self._batches():
                        writer.write_batch(batch)
                file.flush()
                mapped = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except OSError as error:
            raise SourceError(
                f"Cannot keep the Arrow stream in {tempfile.gettempdir()}: {error.strerror or error}",
                ["Free some space there, or set TMPDIR."],
            ) from None
        reader = TableReader(pa.ipc.open_stream(mapped).read_all())
        reader.source.name = self.source.name
        return reader

    def _counted(self, batches: Iterable[pa.RecordBatch], index: RangeIndex) -> list[pa.RecordBatch]:
        """Collect all the batches, since the index is right only if it has one value for each row.

        They are never much more than the frame that the index was taken from.
        """
        held, rows = [], 0
        for batch in batches:
            held.append(batch)
            rows += batch.num_rows
            if rows > len(index.values):
                break
        if mismatch := index.mismatch(rows, or_more=rows > len(index.values)):
            raise SourceError(f"Field {index.name} of the {self.source.name} cannot be loaded: {mismatch}")
        return held

    def _batches(self) -> Iterator[pa.RecordBatch]:
        stream, self._stream = self._stream, None
        if stream is None:
            raise SourceError("The Arrow stream has already been read")
        with _streaming():
            yield from stream


def _measured(batches: Iterable[pa.RecordBatch]) -> Iterator[Sized]:
    return ((batch, decoded_size(batch)) for batch in batches if batch.num_rows)


@contextmanager
def _streaming() -> Iterator[None]:
    """Report any error as a SourceError, since the stream runs the caller's code."""
    try:
        yield
    except YbloadError:
        raise
    except Exception as error:
        raise SourceError(f"Cannot read the Arrow stream: {error}") from error
