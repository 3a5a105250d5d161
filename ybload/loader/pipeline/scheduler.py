"""Handing the sources' units to the threads that read them."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from typing import NamedTuple

import pyarrow as pa

from ybload.formats.reader import BATCH_BYTES, Batch, Unit
from ybload.loader.pipeline.batches import SelectedBatch, make_chunk
from ybload.loader.pipeline.chunk import Chunk
from ybload.loader.plan.plan import Input, Plan
from ybload.row_ranges import END, RowRanges, position

WIDE_FIELDS = 200
"""A reader holds a page or two of each field, so large units of this many are read one at a time."""
_RELEASE_BYTES = 32 << 20
"""Past this size, the holes that a wide unit leaves in the heap go back to the system: few are reused."""
MAX_TESTED_CHUNKS = 1000

LazyChunks = Iterator[Chunk]
"""Chunks that are made by the one thread that iterates over them."""


class SelectedUnit(NamedTuple):
    """A unit, and which of its positions to load."""

    input: Input
    unit: Unit
    wanted: RowRanges


def select_units(plan: Plan, wanted: RowRanges) -> Iterator[SelectedUnit]:
    for index in dict.fromkeys(index for index, _, _ in wanted.by_source()):
        source = plan.inputs[index]
        last = wanted.within(position(index, 1), position(index, END))[-1][1]
        reached = 1
        for unit in source.units():
            if wanted.within(position(index, unit.start), position(index, unit.stop)):
                yield SelectedUnit(source, unit, wanted)
            reached = unit.stop
            if position(index, reached) >= last:
                break
        else:
            # The positions past the last row count as loaded, so that history knows the source is complete.
            yield SelectedUnit(source, Unit(reached, END, 0, 0, lambda: iter(())), wanted)


class Scheduler:
    """Gives out work strictly in source order, so that each connection stores its rows in that order."""

    def __init__(self, plan: Plan, wanted: RowRanges, connections: int = 1) -> None:
        self._lock = threading.Lock()
        self._bytes_left = plan.size or 0
        self._connections = connections
        self._tested = any(layout.filter or layout.deletion for layout in plan.copy_layouts)
        self._assignments = self._assign(select_units(plan, wanted))

    def work(self) -> Iterator[LazyChunks]:
        """Yield the work of one connection. Each connection makes its own call."""
        while True:
            with self._lock:
                assignment = next(self._assignments, None)
            if assignment is None:
                return
            yield from assignment

    def _assign(self, units: Iterator[SelectedUnit]) -> Iterator[Iterable[LazyChunks]]:
        """Group the work. Each group goes to one connection."""
        small: list[SelectedUnit] = []
        small_bytes = 0
        for selected in units:
            size, copy_layout = selected.unit.size, selected.input.copy_layout
            self._bytes_left -= size
            wide = len(copy_layout.places) >= WIDE_FIELDS
            apart = small and copy_layout is not small[0].input.copy_layout and not self._tested
            if small and (small_bytes + size > BATCH_BYTES or apart):
                yield [_by_layout(small)]
                small, small_bytes = [], 0
            if size <= 2 * BATCH_BYTES:
                small.append(selected)
                small_bytes += size
            elif not wide and size * (self._connections - 1) <= max(self._bytes_left, 0):
                yield _by_batch(selected)
            else:
                # All connections take its batches. Else they would be idle before one had finished this
                # unit, or each would hold a wide unit's pages.
                for chunks in _by_batch(selected):
                    yield [chunks]
                if wide and size > _RELEASE_BYTES:
                    pa.default_memory_pool().release_unused()
        if small:
            yield [_by_layout(small)]


def replay(plan: Plan, ranges: RowRanges) -> Iterator[Chunk]:
    """Read some rows of rereadable sources a second time."""
    for chunks in Scheduler(plan, ranges).work():
        yield from chunks


def _by_batch(selected: SelectedUnit) -> Iterator[LazyChunks]:
    """Read a large unit on whichever thread asks for work, and leave its batches for several to convert."""
    for batch in _batches(selected):
        yield map(make_chunk, [[batch]])


def _by_layout(units: list[SelectedUnit]) -> LazyChunks:
    """Each change of layout ends a chunk."""
    runs = [_combined(list(run)) for _, run in groupby(units, lambda unit: unit.input.copy_layout)]
    return _tested_together(chain(*runs)) if runs[1:] else runs[0]


def _tested_together(chunks: LazyChunks) -> LazyChunks:
    """Let small chunks share the round trips that --where and --delete-when take."""
    held: list[Chunk] = []
    size = 0
    try:
        for chunk in chunks:
            held.append(chunk)
            size += chunk.rows.nbytes + sum(column.nbytes for column in chunk.columns)
            if size > 2 * BATCH_BYTES or len(held) == MAX_TESTED_CHUNKS:
                yield from _sharing_questions(held)
                held, size = [], 0
    except Exception:
        # With --limit, the load may end before the source that cannot be read.
        yield from _sharing_questions(held)
        raise
    yield from _sharing_questions(held)


def _sharing_questions(chunks: Sequence[Chunk]) -> Iterator[Chunk]:
    questions = [chunk.untested.question for chunk in chunks if chunk.untested]
    for chunk in chunks:
        yield replace(chunk, untested=chunk.untested and chunk.untested._replace(asked_with=questions))


def _combined(units: list[SelectedUnit]) -> LazyChunks:
    """Put small units, even of many files, in one chunk, whose fixed cost is that of thousands of rows."""
    pending: list[SelectedBatch] = []
    values = size = 0
    for unit in units:
        for count, selected in enumerate(_batches(unit)):
            if batch := selected.batch:
                # A unit that goes on to another batch has filled the one before. So have many NULLs or
                # repeated long values, which a unit's size may not show.
                if count or values > BATCH_BYTES // 2 or size > 2 * BATCH_BYTES:
                    yield make_chunk(pending)
                    pending, values, size = [], 0, 0
                size += batch.size
                values += len(batch.numbers) * len(batch.columns)
            pending.append(selected)
    yield make_chunk(pending)


def _batches(selected: SelectedUnit) -> Iterator[SelectedBatch]:
    unit, index = selected.unit, selected.input.index
    start, reported = unit.start, 0

    def select(batch: Batch | None, stop: int) -> SelectedBatch:
        nonlocal start, reported
        stored = unit.stored * (stop - unit.start) // max(unit.stop - unit.start, 1)
        covered = position(index, start), position(index, stop)
        ranges = selected.wanted.within(*covered)
        added, start, reported = stored - reported, stop, stored
        return SelectedBatch(selected.input, batch if ranges else None, ranges, ranges == [covered], added)

    for batch in unit.read():
        lasts = [*batch.numbers[-1:].tolist(), *batch.padding[-1:].tolist()]
        last = max([*lasts, *(line.number for line in batch.malformed[-1:])], default=0)
        yield select(batch, max(last + 1, start))
    if start < unit.stop or reported < unit.stored:
        yield select(None, unit.stop)
