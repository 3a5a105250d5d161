"""A pandas frame as a reader. Its columns of Python objects are converted only as their rows are read."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ybload.formats.columnar.batches import decoded_size, rebatch, rows_per_batch
from ybload.formats.memory import ArrowReader, ArrowSource, measured
from ybload.formats.python_objects import ObjectColumn
from ybload.formats.reader import Batch, Unit

SAMPLE_ROWS = 500


class PandasFrame:
    """The table that `to_parquet` would write, so that the index is treated as a file's is."""

    def __init__(self, frame: Any, *, flatten: bool) -> None:
        columns = [column for _, column in frame.items()]
        light = frame.copy(deep=False)
        for index, column in enumerate(columns):
            if column.dtype == object:
                light.isetitem(index, np.zeros(len(frame), bool))
        if frame.index.dtype == object:
            columns += map(frame.index.get_level_values, range(frame.index.nlevels))
        self._table = pa.Table.from_pandas(light)
        self.schema, self.rows = self._table.schema, self._table.num_rows
        self.objects: dict[int, ObjectColumn] = {}
        for index, (field, column) in enumerate(zip(self._table.schema, columns, strict=False)):
            if column.dtype == object:
                self.objects[index] = ObjectColumn(field.name, column.to_numpy(), flatten=flatten)
                self.schema = self.schema.set(index, field.with_type(self.objects[index].type))
        sample = slice(None, None, max(1, self.rows // SAMPLE_ROWS))
        samples = [pa.table([column.convert(sample)], ["sample"]) for column in self.objects.values()]
        sampled = sum(decoded_size(batch) for table in samples for batch in table.to_batches())
        self.size: int = self._table.nbytes + sampled * sample.step
        """An estimate of the bytes in Arrow."""

    def forget_guessed_floats(self) -> None:
        """pandas gives floats for any column that has no value in one chunk of a file."""
        for index, column in enumerate(self._table.columns):
            if column.type == pa.float64() and 0 < column.null_count == self.rows:
                field = self.schema.field(index).with_type(pa.null())
                self._table = self._table.set_column(index, field, pa.nulls(self.rows))
                self.schema = self.schema.set(index, field)

    def slices(self) -> Iterator[slice]:
        length = rows_per_batch(self.rows, self.size)
        return (slice(start, min(start + length, self.rows)) for start in range(0, self.rows, length))

    def convert(self, rows: slice, fields: Sequence[int] | None = None) -> pa.Table:
        """Return these rows of the fields, or of all."""
        fields = range(len(self.schema)) if fields is None else fields
        table = self._table[rows].select(fields)
        for place, index in enumerate(fields):
            if column := self.objects.get(index):
                table = table.set_column(place, self.schema.field(index), column.convert(rows))
        return table


class PandasReader(ArrowReader):
    def __init__(self, frame: PandasFrame) -> None:
        super().__init__(ArrowSource("Arrow table", rereadable=True), frame.schema)
        self._frame = frame
        self.rows = frame.rows
        self.size = self.source.size = frame.size

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        size, total = self._frame.size, self._frame.rows
        for rows in self._frame.slices():
            share = size * rows.stop // total - size * rows.start // total
            yield Unit(rows.start + 1, rows.stop + 1, share, share, partial(self._read_rows, rows, fields))

    def _read_rows(self, rows: slice, fields: Sequence[int]) -> Iterator[Batch]:
        stored = self._fields.stored_among(fields)
        batches = rebatch(measured(self._frame.convert(rows, stored).to_batches()))
        yield from self._fields.to_batches(batches, stored, fields, rows.start + 1)
