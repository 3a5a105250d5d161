"""Ruling out whole sources by their partition values, before any is opened."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ybload.errors import MismatchError, SourceError
from ybload.formats.reader import Batch, Reader, Unit
from ybload.loader.pipeline.batches import SelectedBatch, make_chunk
from ybload.loader.pipeline.chunk import Chunk
from ybload.loader.plan.column_types import sql_type
from ybload.loader.plan.copy_layout import Condition, CopyLayout
from ybload.loader.plan.create_table import partition_types
from ybload.loader.plan.mapping import FieldMapping
from ybload.loader.plan.plan import Input
from ybload.loader.plan.pruning import Pruning
from ybload.loader.plan.target import Target, field_defs
from ybload.loader.prepare import open_readers, planning
from ybload.loader.write.row_filter import check_part, tested
from ybload.loader.write.writer import read_times_as
from ybload.options.settings import Settings
from ybload.postgres import catalog
from ybload.postgres.errors import ServerError
from ybload.postgres.session import Session
from ybload.postgres.volatility import Volatility, volatility_of
from ybload.row_ranges import ROW_BITS, RowRanges, whole
from ybload.sql import quote
from ybload.storage.source import Source


class _PartitionReader(Reader):
    """Stands for a source that has not been opened, and so has no fields but its partition values."""

    format = "partition"
    size = 0

    def __init__(self, source: Source, values: Mapping[str, pa.Scalar]) -> None:
        """`values` are those that a lake table's metadata holds."""
        self.source, self._values = source, list(values.values())
        self.schema = pa.schema([(key, value.type) for key, value in values.items()])

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        batch = Batch([pa.repeat(self._values[field], 1) for field in fields], np.ones(1, np.int64))
        yield Unit(1, 2, 0, 0, lambda: iter([batch]))


def prune(session: Session, settings: Settings, oid: int | None, sources: Sequence[Source]) -> Pruning:
    """Test each distinct partition once. Without an oid, the table is yet to be created."""
    if not any(source.partitions or source.partition_values for source in sources):
        return Pruning()
    renamed = bool(settings.columns.field_defs)
    session.savepoint()
    read_times_as(session, settings.values)
    if oid is None:
        oid, settings = _stand_in(session, settings, sources)
    target, named_type = planning(session, settings, catalog.read_table(session, oid))
    # --before-sql runs later, and may change what a condition reads.
    most = Volatility.CLOCK if settings.write.before_sql else Volatility.DATABASE
    target = replace(
        target, defs=[], where=[sql for sql in target.where if volatility_of(session, sql) <= most]
    )
    parts, types, ruled_out, all_tested = frozenset(target.where), set(), [], True
    for readers, members in _partitions(sources, renamed=renamed):
        copy_layout = FieldMapping(target, readers[min(readers)], named_type).copy_layout
        conditions = list(_on_partitions(session, target.table, copy_layout))
        failing: list[int] = []
        copy_layout = replace(copy_layout, conditions=conditions)
        if copy_layout.filter:
            chunk = tested(session, _chunk(copy_layout, readers))
            failing, all_tested = (chunk.ruled_out >> ROW_BITS).tolist(), all_tested and not chunk.bad
        if len(failing) < len(readers):
            parts &= set(copy_layout.filter)
        ruled_out += [whole(index) for first in failing for index in members[first]]
        types |= {
            (operand.name, operand.type.sql) for test in conditions if test.parts for operand in test.operands
        }
    session.undo()
    pruning = Pruning(RowRanges(ruled_out), parts, all_tested, frozenset(types))
    # `Pruning.fits` sees only opened sources. One is enough for each lake table, and for plain files.
    opened = {
        source.lake_table
        for index, source in enumerate(sources)
        if not pruning.ruled_out.within(*whole(index))
    }
    unseen = {source.lake_table: source for source in reversed(sources) if source.lake_table not in opened}
    hidden = any(_hides_directory(source, target, {name for name, _ in types}) for source in unseen.values())
    return Pruning() if hidden else pruning


def _hides_directory(source: Source, target: Target, tested: set[str]) -> bool:
    """Whether a file stores a field that has the name of a tested directory."""
    keys = {key.casefold() for key, _ in source.partitions} & set(map(str.casefold, tested))
    keys -= set(map(str.casefold, source.partition_values))
    if not keys or not source.rereadable:
        return False
    try:
        reader = open_readers({0: source}, target.settings, target.table)[0]
    except (MismatchError, SourceError):
        return False
    names = [field.name for field in field_defs(target.settings)] or reader.schema.names
    return not keys.isdisjoint(map(str.casefold, names))


def _exactly(value: pa.Scalar) -> Hashable:
    """A float's text tells 0 from -0, which are equal."""
    return str(value) if pa.types.is_floating(value.type) else value


def _partitions(
    sources: Sequence[Source], *, renamed: bool
) -> Iterator[tuple[dict[int, Reader], dict[int, list[int]]]]:
    """For each set of keys, yield a reader and the sources' indexes for each partition, by its first index.

    If the fields are `renamed`, only an open source tells the names of a lake table's partition fields.
    """
    by_keys: dict[Hashable, dict[Hashable, tuple[Reader, list[int]]]] = {}
    for index, source in enumerate(sources):
        values = {} if renamed else source.partition_values
        keys = (*dict(source.partitions), *((key, value.type) for key, value in values.items()))
        partitions = by_keys.setdefault(keys, {})
        partition = (*source.partitions, *map(_exactly, values.values()))
        if partition not in partitions:
            partitions[partition] = _PartitionReader(source, values), []
        partitions[partition][1].append(index)
    for partitions in by_keys.values():
        yield (
            {indexes[0]: reader for reader, indexes in partitions.values()},
            {indexes[0]: indexes for _, indexes in partitions.values()},
        )


def _stand_in(session: Session, settings: Settings, sources: Sequence[Source]) -> tuple[int, Settings]:
    """Make a table of the columns that --create-table will give to directories, and settings that fit it."""
    columns = ", ".join(f"{quote(key)} {sql_type(kind)}" for key, kind in partition_types(sources).items())
    session.run(f"CREATE TEMPORARY TABLE ybload$partitions ({columns})")
    oid = session.value("SELECT 'pg_temp.ybload$partitions'::regclass::oid")
    write = replace(settings.write, write_op="insert", duplicate_handler=None, key_field_names=None)
    return oid, replace(settings, write=write, columns=replace(settings.columns, set=(), field_defs=None))


def _on_partitions(session: Session, table: catalog.Table, copy_layout: CopyLayout) -> Iterator[Condition]:
    """The parts of --where that need no other fields. Only the server knows which words are fields."""
    for condition in copy_layout.conditions:
        operands, parts = condition.operands, []
        of_partitions = operands and not any(operand.field.provenance for operand in operands)
        for part in condition.parts if of_partitions else ():
            session.savepoint()
            # The server runs nothing of a request that has a syntax error in it.
            session.send_queued()
            try:
                check_part(session, table, part, operands)
                parts.append(part)
            except ServerError as error:
                if not error.code.startswith(("42", "22")):
                    raise
            session.undo()
        yield condition._replace(parts=parts)


def _chunk(copy_layout: CopyLayout, readers: Mapping[int, Reader]) -> Chunk:
    """One row for each reader."""
    return make_chunk(
        [
            SelectedBatch(Input(index, reader, copy_layout), batch, [whole(index)], True, 0)
            for index, reader in readers.items()
            for unit in reader.units(copy_layout.places)
            for batch in unit.read()
        ]
    )
