"""Arrow data that is already in this process, as a reader."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

import pyarrow as pa

from ybload.errors import SourceError, UsageError, YbloadError
from ybload.formats.columnar.batches import Sized, cut, decoded_size, evened, joined, runs
from ybload.formats.columnar.extensions import meaning_of
from ybload.formats.columnar.leaves import Mends, as_batches, mended_field
from ybload.formats.columnar.pandas_index import RangeIndex, pandas_index, split_fields, with_range_index
from ybload.formats.columnar.schemas import check_depth, shown_schema
from ybload.formats.reader import Batch, Reader, Unit
from ybload.storage.source import Source


def arrow_reader(data: Any) -> Reader:
    """For a Table, a RecordBatch, or anything with `__arrow_c_stream__`, as polars and DuckDB have."""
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

    def head(self, size: int) -> bytes:
        self._refuse()

    def open_stream(self) -> pa.NativeFile:
        self._refuse()

    def open_file(self) -> pa.NativeFile:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise SourceError(f"The {self.name} is not a file, so its content cannot be recognised again")


class _ArrowReader(Reader):
    format = "Arrow"

    def __init__(self, source: Source, schema: pa.Schema) -> None:
        check_depth(schema, source.name)
        self.source = source
        self._stored_count = len(schema)
        self._mends: dict[int, Mends] = {}
        fields, unreadable = list(schema), {}
        for place, field in enumerate(schema):
            meaning = meaning_of(field)
            if meaning.unreadable:
                unreadable[place] = meaning.unreadable
            if any(meaning.mends):
                self._mends[place] = meaning.mends
                fields[place] = mended_field(field, meaning.mends)
        pandas = pandas_index(schema.metadata, schema.names)
        self._range = pandas.range
        self.schema = shown_schema(pa.schema([*fields, self._range.field] if self._range else fields))
        self.index_fields = pandas.names
        self.unreadable = unreadable

    def _unit(
        self, fields: Sequence[int], rows: range, size: int, stored: int, read: Callable[[], Iterable[Sized]]
    ) -> Unit:
        """A unit of these row numbers. `read` gives those of the fields that are stored."""
        fields, index_places = split_fields(fields, self._stored_count)
        mends = {place: self._mends[field] for place, field in enumerate(fields) if field in self._mends}

        def batches() -> Iterator[Batch]:
            numbered = as_batches(read(), rows.start, range(len(fields)), mends)
            return with_range_index(numbered, self._range, index_places)

        return Unit(rows.start, rows.stop, size, stored, batches)


class TableReader(_ArrowReader):
    def __init__(self, table: pa.Table) -> None:
        super().__init__(ArrowSource("Arrow table", rereadable=True), table.schema)
        self._table = table
        self.rows = table.num_rows
        self.size = self.source.size = table.nbytes
        if self._range and (mismatch := self._range.mismatch(table.num_rows)):
            self.unreadable = {**self.unreadable, self._stored_count: mismatch}

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        table = self._table.select(split_fields(fields, self._stored_count)[0])
        pieces = (piece for sized in _measured(table.to_batches()) for piece in cut(*sized))
        start, size, total = 1, self.size or 0, self._table.num_rows
        for run, decoded in runs((piece, piece[1]) for piece in pieces):
            stop = start + sum(batch.num_rows for batch, _ in run)
            stored = size * (stop - 1) // total - size * (start - 1) // total
            yield self._unit(fields, range(start, stop), decoded, stored, partial(joined, run))
            start = stop


class StreamReader(_ArrowReader):
    size = None

    def __init__(self, stream: pa.RecordBatchReader) -> None:
        super().__init__(ArrowSource("Arrow stream", rereadable=False), stream.schema)
        self._stream: pa.RecordBatchReader | None = stream

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        stored, index_places = split_fields(fields, self._stored_count)
        batches: Iterable[pa.RecordBatch] = (batch.select(stored) for batch in self._batches())
        if self._range and index_places:
            batches = self._counted(batches, self._range)
        start = 1
        for batch, size in evened(_measured(batches)):
            rows = range(start, start + batch.num_rows)
            yield self._unit(fields, rows, size, size, partial(list, [(batch, size)]))
            start = rows.stop

    def _counted(self, batches: Iterable[pa.RecordBatch], index: RangeIndex) -> list[pa.RecordBatch]:
        """All the batches, since the index is right for none of them unless it has a value for each row.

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
    """The stream is the caller's code, which may raise anything."""
    try:
        yield
    except YbloadError:
        raise
    except Exception as error:
        raise SourceError(f"Cannot read the Arrow stream: {error}") from error
