"""The fields of Parquet, ORC or Arrow data as a load sees them, and record batches as its batches."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from ybload.arrow.layouts import plain_type
from ybload.convert.result import faults_where
from ybload.errors import SourceError
from ybload.formats.columnar.batches import RecordColumns, Sized, trim_dictionary
from ybload.formats.columnar.extensions import extension_fixups
from ybload.formats.columnar.fixups import Fixups, apply_fixups, without_nested_dictionaries
from ybload.formats.columnar.pandas_index import pandas_index
from ybload.formats.columnar.spatial import geoparquet_fixup
from ybload.formats.reader import Batch

_SIMPLE_ARRAYS = {
    *(pa.Int32Array, pa.Int64Array, pa.FloatArray, pa.DoubleArray, pa.Decimal128Array),
    *(pa.BooleanArray, pa.StringArray, pa.Date32Array, pa.TimestampArray),
}
"""Arrays that need no normalizing. Asking thousands of small batches for their types would add up."""


class Fields:
    """The stored fields with their types corrected, then pandas' range index if `metadata` has one.

    `format_fixups` has the corrections that the file format calls for, by field, and `variant_leaves`
    the leaves that it marks as a VARIANT's metadata.
    """

    def __init__(
        self,
        stored: pa.Schema,
        metadata: Mapping[bytes, bytes] | None,
        format_fixups: Mapping[int, Fixups],
        variant_leaves: Mapping[int, Collection[int]] | None = None,
    ) -> None:
        self.stored = stored
        self.unreadable: dict[int, str] = {}
        self._stored_count = len(stored)
        self._fixups: dict[int, Fixups] = {}
        fields = []
        for index, field in enumerate(stored):
            fixups, unreadable = extension_fixups(field, (variant_leaves or {}).get(index, ()))
            if listed := geoparquet_fixup(field, metadata or {}):
                fixups = [listed]
            if unreadable:
                self.unreadable[index] = unreadable
            if index in format_fixups:
                fixups = [other or own for own, other in zip(fixups, format_fixups[index], strict=True)]
            if any(fixups):
                self._fixups[index] = fixups
                corrected, _ = apply_fixups(pa.nulls(0, field.type), fixups)
                field = field.with_type(corrected.type).remove_metadata()  # That described the stored type.
            fields.append(field.with_type(normalized_type(field.type)))
        self.index_names, self.range_index = pandas_index(metadata, stored.names)
        self.notes: Sequence[str] = ()
        if self.range_index:
            fields.append(pa.field(name := self.range_index.name, pa.int64()))
            self.notes = (
                f"Field {name} is a pandas range index, whose values go to the rows in stored order",
            )
        self.schema = _interned(pa.schema(fields))
        self._needs_no_work = not self._fixups and all(_is_simple(field.type) for field in stored)

    def unreadable_with(self, rows: int) -> Mapping[int, str]:
        """Return why fields cannot be loaded, once the number of rows is known."""
        mismatch = self.range_index and self.range_index.mismatch(rows)
        return {**self.unreadable, self._stored_count: mismatch} if mismatch else self.unreadable

    def is_as_stored(self, field: int) -> bool:
        """Whether a field needs no correction, which would take all its leaves."""
        return field < self._stored_count and field not in self._fixups

    def stored_among(self, fields: Iterable[int]) -> list[int]:
        """Return the fields that must be decoded to get these, in stored order and each once."""
        return sorted(set(fields) - {self._stored_count})

    def to_batches(
        self, decoded: Iterable[Sized], decoded_fields: Sequence[int], fields: Sequence[int], start: int
    ) -> Iterator[Batch]:
        """Turn record batches of `decoded_fields` into batches of `fields`, numbering rows from `start`."""
        for batch, size in decoded:
            numbers = np.arange(start, start + batch.num_rows, dtype=np.int64)
            start += batch.num_rows
            if self._needs_no_work and fields == decoded_fields and batch.schema == self.stored:
                yield Batch(RecordColumns(batch), numbers, size=size)
                continue
            arrays = dict(zip(decoded_fields, batch.columns, strict=True))
            if self.range_index and self._stored_count in fields:
                arrays[self._stored_count] = self.range_index.values_at(numbers)
            columns, faults = [], []
            for place, field in enumerate(fields):
                column = arrays[field]
                if type(column) not in _SIMPLE_ARRAYS:
                    column = normalized(column)
                if field in self._fixups:
                    column, errors = apply_fixups(column, self._fixups[field])
                    faults += [(place, fault) for bad, why in errors for fault in faults_where(bad, why)]
                columns.append(column)
            yield Batch(columns, numbers, faults=faults, size=size)


def _is_simple(kind: pa.DataType) -> bool:
    return bool(pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_string(kind))


def check_depth(schema: pa.Schema, source: str) -> None:
    """Refuse what would overflow the stack of the code that walks a field."""
    for field in schema:
        if pa.types.is_nested(plain_type(field.type)):
            from ybload.convert.json.columns import MAX_DEPTH, depth

            if depth(field.type) > MAX_DEPTH:
                raise SourceError(
                    f'Field "{field.name}" of {source} is nested deeper than the limit of {MAX_DEPTH} levels'
                )


def normalized_type(kind: pa.DataType) -> pa.DataType:
    """The type without its dictionary, which a batch may or may not have."""
    if pa.types.is_dictionary(kind):
        return normalized_type(kind.value_type)
    # Types that are defined in Python, as pandas' are, mean nothing to a conversion and cannot be hashed.
    return normalized_type(kind.storage_type) if isinstance(kind, pa.ExtensionType) else kind


def normalized(column: pa.Array) -> pa.Array:
    """The column as an array of its normalized type, or as a dictionary array of that."""
    if isinstance(column, pa.ExtensionArray) and isinstance(column.type, pa.ExtensionType):
        return normalized(column.storage)
    return without_nested_dictionaries(trim_dictionary(column))


@lru_cache(maxsize=64)
def _interned(schema: pa.Schema) -> pa.Schema:
    """One object for all equal schemas, since thousands of readers exist at once."""
    return schema
