"""Arrow data that is already in this process, as a reader."""

import mmap
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import IO, NamedTuple

import pyarrow as pa

from ybload.errors import SourceError, YbloadError
from ybload.formats.columnar.batches import (
    Sized,
    decoded_size,
    group_by_size,
    join_batches,
    rebatch,
    split_batch,
)
from ybload.formats.columnar.fields import Fields, check_depth
from ybload.formats.columnar.pandas_index import RangeIndex, pandas_index
from ybload.formats.reader import Batch, Reader, Unit
from ybload.redact import redact
from ybload.storage.source import Source


class ArrowSource(Source):
    """A name for data that has no stored bytes."""

    def __init__(self, name: str, *, rereadable: bool) -> None:
        self.name = name
        self.rereadable = rereadable

    def open_file(self) -> pa.NativeFile:
        raise SourceError(f"The {self.name} is not a file, so its content cannot be recognised again")


class ArrowReader(Reader):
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


class TableReader(ArrowReader):
    def __init__(self, table: pa.Table) -> None:
        super().__init__(ArrowSource("Arrow table", rereadable=True), table.schema)
        self._table = table
        self.rows = table.num_rows
        self.size = self.source.size = table.nbytes
        self.unreadable = self._fields.unreadable_with(table.num_rows)

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        table = self._table.select(self._fields.stored_among(fields))
        batches = (split for sized in measured(table.to_batches()) for split in split_batch(*sized))
        start, size, total = 1, self.size or 0, self._table.num_rows
        for group, decoded in group_by_size((sized, sized[1]) for sized in batches):
            stop = start + sum(batch.num_rows for batch, _ in group)
            stored = size * (stop - 1) // total - size * (start - 1) // total
            yield Unit(start, stop, decoded, stored, partial(self._read, group, fields, start))
            start = stop


class StreamReader(ArrowReader):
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
        for batch, size in rebatch(measured(batches)):
            stop = start + batch.num_rows
            yield Unit(start, stop, size, size, partial(self._read, [(batch, size)], fields, start))
            start = stop

    def spooled(self) -> Reader:
        assert self._stream
        spool = Spool(self.source.name, self._stream.schema)
        for batch in self._batches():
            spool.add(batch)
        return spool.readers()[0]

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
        with callers_code("the Arrow stream"):
            yield from stream


class _Piece(NamedTuple):
    """One batch in a spool's file, as a whole IPC stream."""

    offset: int
    end: int
    rows: int
    size: int


class Spool:
    """Batches in a temporary file, which can be read many times and by many threads."""

    def __init__(self, name: str, schema: pa.Schema | None = None) -> None:
        self._name, self.rows = name, 0
        self._readers: list[_SpoolReader] = []
        self._file: IO[bytes] | None = None
        if schema is not None:
            self._readers.append(_SpoolReader(self, name, schema, only=True))

    def add(self, batch: pa.RecordBatch) -> None:
        """Write the batch at once, since its owner may reuse the memory."""
        if not self._readers or not self._readers[-1].continues_with(batch.schema):
            name = f"{self._name} from row {self.rows + 1}" if self._readers else self._name
            self._readers.append(_SpoolReader(self, name, batch.schema))
        if not batch.num_rows:
            return
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115  # It lives as long as the readers.
                weakref.finalize(self, self._file.close)
            offset = self._file.tell()
            with pa.ipc.new_stream(self._file, batch.schema) as writer:
                writer.write_batch(batch)
            self._file.flush()
        except OSError as error:
            raise SourceError(
                f"Cannot keep the {self._name} in {tempfile.gettempdir()}: {error.strerror or error}",
                ["Free some space there, or set TMPDIR."],
            ) from None
        self._readers[-1].add(_Piece(offset, self._file.tell(), batch.num_rows, decoded_size(batch)))
        self.rows += batch.num_rows

    def readers(self) -> list[Reader]:
        """Return a reader for each run of batches with one schema. The spool keeps no reference to them."""
        readers, self._readers = self._readers, []
        return [*readers]

    def batches(self, pieces: Sequence[_Piece]) -> Iterator[pa.RecordBatch]:
        """Map only these pieces, which are adjacent, so that the pages that were read do not add up."""
        assert self._file
        base = pieces[0].offset - pieces[0].offset % mmap.ALLOCATIONGRANULARITY
        mapped = mmap.mmap(self._file.fileno(), pieces[-1].end - base, access=mmap.ACCESS_READ, offset=base)
        for piece in pieces:
            yield from pa.ipc.open_stream(pa.py_buffer(mapped)[piece.offset - base : piece.end - base])


class _SpoolReader(ArrowReader):
    rows: int
    size: int

    def __init__(self, spool: Spool, name: str, schema: pa.Schema, *, only: bool = False) -> None:
        super().__init__(ArrowSource(name, rereadable=True), schema)
        self._spool, self._only = spool, only
        self._pieces: list[_Piece] = []
        self.rows = self.size = self.source.size = 0

    def continues_with(self, schema: pa.Schema) -> bool:
        if self._only:
            return True
        if (index := self._fields.range_index) and self.rows >= len(index.values):
            return False
        ours, theirs = (_without_pandas(each) for each in (self._fields.stored, schema))
        same_index = pandas_index(schema.metadata, schema.names) == (self.index_fields, index)
        return same_index and ours.equals(theirs, check_metadata=True)

    def add(self, piece: _Piece) -> None:
        self._pieces.append(piece)
        self.rows += piece.rows
        self.size = self.source.size = self.size + piece.size
        self.unreadable = self._fields.unreadable_with(self.rows)

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        start = 1
        for pieces, size in group_by_size((piece, piece.size) for piece in self._pieces):
            stop = start + sum(piece.rows for piece in pieces)
            yield Unit(start, stop, size, size, partial(self._read_pieces, pieces, fields, start))
            start = stop

    def _read_pieces(self, pieces: Sequence[_Piece], fields: Sequence[int], start: int) -> Iterator[Batch]:
        stored = self._fields.stored_among(fields)
        batches = rebatch(measured(batch.select(stored) for batch in self._spool.batches(pieces)))
        return self._fields.to_batches(batches, stored, fields, start)


def _without_pandas(schema: pa.Schema) -> pa.Schema:
    """Drop pandas' schema metadata, which holds row numbers and so differs from frame to frame."""
    return schema.with_metadata(
        {key: value for key, value in (schema.metadata or {}).items() if key != b"pandas"}
    )


def measured(batches: Iterable[pa.RecordBatch]) -> Iterator[Sized]:
    return ((batch, decoded_size(batch)) for batch in batches if batch.num_rows)


@contextmanager
def callers_code(what: str) -> Iterator[None]:
    """Turn any exception from the caller's own code into a SourceError that has it as its cause."""
    try:
        yield
    except YbloadError:
        raise
    except Exception as error:
        raise SourceError(f"Cannot read {what}: {redact(str(error)) or type(error).__name__}") from error
