"""Readers that give a data file's live rows under the table's schema."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ybload.arrow.buffers import arrow_of
from ybload.convert.result import faults_where
from ybload.errors import SourceError
from ybload.formats.columnar.batches import decoded_size, rebatch
from ybload.formats.columnar.fields import Fields, check_depth
from ybload.formats.columnar.files import FileReader
from ybload.formats.columnar.fixups import apply_fixups
from ybload.formats.reader import Batch, Reader, Unit
from ybload.lake.conform import unmarked_variants
from ybload.lake.deleted import DeletedRows, without_deleted
from ybload.lake.projection import projection_of, unreadable_fields
from ybload.lake.source import TableFile
from ybload.row_ranges import END
from ybload.storage.source import Source

_EXPANSION = 4
"""A guess at the decoded bytes for each stored byte, where we read no footer."""


def open_table_file(source: TableFile, open_file: Callable[[Source, str], FileReader]) -> Reader:
    """Return a reader for a table's data file. `open_file` opens our own reader of the file's format."""
    if source.file.stream:
        return StreamedFileReader(source)
    return DataFileReader(source, open_file(source.stored, source.file.format))


class DataFileReader(Reader):
    """Our own reader of the file, with the table's deletes, partition values and schema applied on top."""

    source: TableFile

    def __init__(self, source: TableFile, file: FileReader) -> None:
        self.source, self.format, self._file = source, source.table.format, file
        self._projection = projection_of(source.table, file, source.partition_values)
        self.schema, self.unreadable = self._projection.schema, self._projection.unreadable
        self.size, self.rows, self.index_fields = file.size, file.rows, file.index_fields
        self._deleted = None
        if source.file.deleted_rows and len(positions := source.file.deleted_rows()):
            if positions[0] < 0 or positions[-1] >= file.rows:
                raise SourceError(
                    f"The {source.table} is damaged: it deletes row {positions[-1] + 1} of {source.name}, "
                    f"which has {file.rows} rows"
                )
            self._deleted = DeletedRows(positions, file.rows)
            self.rows -= len(positions)

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        stored = [place for field in fields if (place := self._projection.places[field]) is not None]
        bitmap = self._deleted.bitmap() if self._deleted else None
        for unit in self._file.units(stored):
            yield unit._replace(read=partial(self._read, unit, fields, bitmap))

    def _read(self, unit: Unit, fields: Sequence[int], bitmap: NDArray[np.uint8] | None) -> Iterator[Batch]:
        places = self._projection.places
        stored = [index for index, field in enumerate(fields) if places[field] is not None]
        for batch in unit.read():
            count, arrays = len(batch.numbers), dict(zip(stored, batch.columns, strict=True))
            faults = [(stored[index], fault) for index, fault in batch.faults]
            for index in stored:
                if fixups := self._projection.fixups.get(fields[index]):
                    arrays[index], errors = apply_fixups(arrays[index], fixups)
                    faults += [(index, fault) for bad, why in errors for fault in faults_where(bad, why)]
            columns = [
                self._conformed(field, arrays[index]) if index in arrays else self._constant(field, count)
                for index, field in enumerate(fields)
            ]
            batch = replace(batch, columns=columns, faults=faults)
            if bitmap is not None:
                batch = without_deleted(batch, bitmap)
            if len(batch.numbers):
                yield batch

    def _conformed(self, field: int, array: pa.Array) -> pa.Array:
        change = self._projection.changes[field]
        try:
            return change(array) if change else array
        except pa.ArrowInvalid as error:
            raise SourceError(
                f"Field {self.schema[field].name} of {self.source.name} does not fit its type in the "
                f"{self.source.table}: {error}"
            ) from None

    def _constant(self, field: int, count: int) -> pa.Array:
        """Repeat a partition value or a default, as a dictionary so that it is converted once."""
        name, kind = self.schema[field].name, self.schema[field].type
        value = self.source.partition_values.get(name, self.source.table.defaults.get(name))
        if value is None or not value.is_valid:
            return pa.nulls(count, kind)
        if pa.types.is_nested(kind):
            return pa.repeat(value, count).cast(kind)
        indices = arrow_of(np.zeros(count, np.int32))
        return pa.DictionaryArray.from_arrays(indices, pa.repeat(value, 1).cast(kind))


class StreamedFileReader(Reader):
    """Data files that only the format's library can read. Rows are numbered as it gives them."""

    source: TableFile

    def __init__(self, source: TableFile) -> None:
        check_depth(source.table.schema, source.name)
        self.source, self.format = source, source.table.format
        wanted = source.table.schema
        self._given = given = pa.schema(field.with_type(_encoded(field.type)) for field in wanted)
        variants = {
            index: np.flatnonzero(unmarked_variants(field.type, kind, kind)).tolist()
            for index, (field, kind) in enumerate(zip(wanted, given.types, strict=True))
        }
        self._fields = Fields(given, None, {}, variants)
        self.schema = self._fields.schema
        self.unreadable = self._fields.unreadable | unreadable_fields(source.table)
        self.size = source.file.size * _EXPANSION
        self.rows = None if source.size else 0

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        yield Unit(1, END, self.size or 0, self.source.size or 0, partial(self._read, fields))

    def _read(self, fields: Sequence[int]) -> Iterator[Batch]:
        assert self.source.file.stream
        # Rows can only be counted in some field.
        stored = self._fields.stored_among(fields) or [0]
        wanted = [self._given[field] for field in stored]
        names = [field.name for field in wanted]
        batches = (
            pa.record_batch([batch[field.name].cast(field.type) for field in wanted], names)
            for batch in self.source.file.stream(names)
        )
        sized = rebatch((batch, decoded_size(batch)) for batch in batches)
        return self._fields.to_batches(sized, stored, fields, 1)


def _encoded(kind: pa.DataType) -> pa.DataType:
    """Return the type in which a library gives a table's type: each VARIANT is still to be decoded."""
    if pa.types.is_struct(kind):
        return pa.struct(field.with_type(_encoded(field.type)) for field in kind)
    if pa.types.is_map(kind):
        return pa.map_(kind.key_field, kind.item_field.with_type(_encoded(kind.item_type)))
    if pa.types.is_list(kind):
        return pa.list_(kind.value_field.with_type(_encoded(kind.value_type)))
    return pa.struct({"value": pa.binary(), "metadata": pa.binary()}) if kind == pa.json_() else kind
