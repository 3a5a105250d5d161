"""The values that partition directories give to columns, and whether the rows really have them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from ybload.arrow.layouts import plain
from ybload.convert.copy_rows import encode_rows, payload
from ybload.convert.result import Converted, Unconvertible
from ybload.convert.text.from_bytes import strings_of
from ybload.history.regions import Partition, partition_of
from ybload.loader.pipeline.chunk import Chunk, pick
from ybload.loader.plan.column_text import text_sql
from ybload.loader.plan.copy_layout import POSITION, CopyColumn, CopyLayout
from ybload.loader.plan.fields import Field
from ybload.loader.plan.plan import Plan
from ybload.loader.plan.target import Target
from ybload.loader.write.isolate import INPUT_ERRORS, attempt
from ybload.loader.write.stage import Stage
from ybload.names import match_names
from ybload.postgres.catalog import Column
from ybload.postgres.session import Session
from ybload.row_ranges import whole
from ybload.storage.partitions import Partitions
from ybload.storage.source import Source

Values = dict[str, str | None]
"""Some columns' values, as the server writes them."""


def source_partitions(source: Source) -> Partitions:
    """Return a source's partition directories and, for a file of a lake table, its partition values."""
    return (*source.partitions, *as_partitions(source.partition_values))


def as_partitions(values: Mapping[str, pa.Scalar]) -> Partitions:
    return tuple((name, _text(value)) for name, value in values.items())


def _text(value: pa.Scalar) -> str | None:
    """Return a partition value as text. Its exact form is not critical: the rows are checked against it."""
    return str(value.as_py()) if value.is_valid else None


def by_column(target: Target, directories: Iterable[Partitions]) -> list[Values]:
    """Return each path's partition values by column name, without the keys that match no column."""

    @cache
    def columns(keys: tuple[str, ...]) -> dict[str, str]:
        claims = match_names(keys, target.table.column_names)
        return {name: keys[claimed[0]] for name, claimed in claims.items()}

    return [
        {name: values[key] for name, key in columns(tuple(values)).items()}
        for values in map(dict, directories)
    ]


def converted(session: Session, target: Target, directories: Sequence[Values]) -> list[Values]:
    """Convert directories' text as a load does. A column that cannot take all its values is left out."""
    texts = {}
    for name in {name for values in directories for name in values}:
        column = target.table.column(name)
        distinct = list({values[name] for values in directories if name in values})
        copy_column = CopyColumn(name, Field(name, pa.string(), None), column.type, target.rules)
        if found := _stored_texts(session, column, copy_column, strings_of(distinct)):
            texts[name] = dict(zip(distinct, found, strict=True))
    return [
        {name: texts[name][raw] for name, raw in values.items() if name in texts} for values in directories
    ]


class PartitionCheck:
    """Watches the chunks to find the partition columns in which all of a source's rows have one value.

    A directory's name does not settle that, since a field of the same name in the file is loaded instead.
    """

    def __init__(self, plan: Plan, columns: Collection[str]) -> None:
        self._plan = plan
        self._fillers = {layout: self._fillers_of(layout, columns) for layout in plan.copy_layouts}
        self._seen: dict[int, dict[str, pa.Array | None]] = {}
        """For each source with rows, the value in each column that a field fills. None if it has several."""

    def found(self, session: Session, directories: dict[int, Values]) -> dict[int, Partition]:
        """Return, for each source with rows, the columns in which they all have one value."""
        found: dict[int, Values] = {index: {} for index in self._seen}
        for layout, fillers in self._fillers.items():
            indexes = [index for index in found if self._plan.inputs[index].copy_layout is layout]
            for name, number in fillers.items():
                if layout.copy_columns[number].field.place is None:
                    texts = {
                        index: directories[index][name] for index in indexes if name in directories[index]
                    }
                else:
                    texts = self._field_texts(session, layout.copy_columns[number], indexes)
                for index, text in texts.items():
                    found[index][name] = text
        return {index: partition_of(values, values) for index, values in found.items()}

    def _fillers_of(self, layout: CopyLayout, columns: Collection[str]) -> dict[str, int]:
        """Return the number of the COPY column that goes, as it is, into each of the table's columns."""
        target = self._plan.target
        return {
            column.name: number
            for number, column in enumerate(layout.copy_columns)
            if column.name in columns
            and not column.for_sql
            and column.type == target.table.column(column.name).type
            and not pa.types.is_nested(column.field.type)
        }

    def note(self, chunk: Chunk) -> None:
        layout = chunk.copy_layout
        for index in chunk.inputs:
            first, stop = chunk.positions.searchsorted(whole(index))
            if first == stop:
                continue
            seen = self._seen.setdefault(index, {})
            for name, number in self._fillers[layout].items():
                if layout.copy_columns[number].field.place is not None:
                    rows = chunk.offsets[first:stop]
                    values = plain(pick(chunk.columns[layout.field_indexes[number]], rows))
                    value = pick(values, np.arange(1))
                    # Each value equals the one after it only if all are the same.
                    same = values[1:].equals(values[:-1]) and seen.get(name, value) == value
                    seen[name] = value if same else None

    def _field_texts(self, session: Session, filler: CopyColumn, indexes: list[int]) -> dict[int, str | None]:
        values = {index: value for index in indexes if (value := self._seen[index][filler.name]) is not None}
        if not values:
            return {}
        column = self._plan.target.table.column(filler.name)
        texts = _stored_texts(session, column, filler, pa.concat_arrays(list(values.values())))
        return dict(zip(values, texts, strict=True)) if texts else {}


def _stored_texts(
    session: Session, column: Column, copy_column: CopyColumn, values: pa.Array
) -> list[str | None] | None:
    """Return the text of the values that the column would store, or None if it refuses one."""
    try:
        result = copy_column.conversion.convert(values)
    except Unconvertible:
        return None
    if any(len(fault.rows) for fault in result.faults):
        return None
    parsed = copy_column.conversion.parsed_by_server
    value = f"value::{column.type.input_sql}::{column.type.sql}" if parsed else "value"
    texts: list[str | None] = []

    def store() -> None:
        stage = Stage(session, "ybload$values", [f"value {'text' if parsed else column.type.sql}"])
        rows = encode_rows([Converted(np.arange(len(values))), result], len(values))
        stage.copy_in(payload(rows))
        query = f"SELECT array_agg({text_sql(column, value)} ORDER BY {POSITION}) FROM {stage.sql}"
        texts.extend(session.value(query))
        session.run(f"DROP TABLE {stage.sql}")

    return None if attempt(session, store, also=INPUT_ERRORS) else texts
