"""Arrow data that is already in this process, as a reader."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

import pyarrow as pa

from ybload.columnar.batches import Sized, cut, decoded_size, evened, joined, runs
from ybload.columnar.leaves import as_batches
from ybload.columnar.schemas import check_depth, pandas_index, shown_schema
from ybload.errors import SourceError, UsageError, YbloadError
from ybload.reader import Batch, Reader, Unit
from ybload.sources.source import Source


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
        self.schema = shown_schema(schema)
        self.index_fields = pandas_index(schema.metadata)


class TableReader(_ArrowReader):
    def __init__(self, table: pa.Table) -> None:
        super().__init__(ArrowSource("Arrow table", rereadable=True), table.schema)
        self._table = table
        self.rows = table.num_rows
        self.size = self.source.size = table.nbytes

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        pieces = (
            piece for each in _measured(self._table.select(fields).to_batches()) for piece in cut(*each)
        )
        start, size, total = 1, self.size or 0, self._table.num_rows
        for run, decoded in runs((piece, piece[1]) for piece in pieces):
            stop = start + sum(batch.num_rows for batch, _ in run)
            stored = size * (stop - 1) // total - size * (start - 1) // total
            yield _unit(start, stop, decoded, stored, len(fields), partial(joined, run))
            start = stop


class StreamReader(_ArrowReader):
    size = None

    def __init__(self, stream: pa.RecordBatchReader) -> None:
        super().__init__(ArrowSource("Arrow stream", rereadable=False), stream.schema)
        self._stream: pa.RecordBatchReader | None = stream

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        start = 1
        for batch, size in evened(_measured(each.select(fields) for each in self._batches())):
            yield _unit(
                start, start + batch.num_rows, size, size, len(fields), partial(list, [(batch, size)])
            )
            start += batch.num_rows

    def _batches(self) -> Iterator[pa.RecordBatch]:
        stream, self._stream = self._stream, None
        if stream is None:
            raise SourceError("The Arrow stream has already been read")
        with _streaming():
            yield from stream


def _measured(batches: Iterable[pa.RecordBatch]) -> Iterator[Sized]:
    return ((batch, decoded_size(batch)) for batch in batches if batch.num_rows)


def _unit(
    start: int, stop: int, size: int, stored: int, width: int, read: Callable[[], Iterable[Sized]]
) -> Unit:
    def batches() -> Iterator[Batch]:
        return as_batches(read(), start, range(width), {})

    return Unit(start, stop, size, stored, batches)


@contextmanager
def _streaming() -> Iterator[None]:
    """The stream is the caller's code, which may raise anything."""
    try:
        yield
    except YbloadError:
        raise
    except Exception as error:
        raise SourceError(f"Cannot read the Arrow stream: {error}") from error
