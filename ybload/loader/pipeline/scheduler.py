"""Handing the sources' units to the threads that read them."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ybload.formats.reader import BATCH_BYTES, Batch, Unit
from ybload.loader.pipeline.chunk import Chunk, Part, make_chunk
from ybload.loader.plan.plan import Input, Plan
from ybload.row_ranges import END, RowRanges, position

Task = Iterator[Chunk]
"""Work for one thread, which happens as it is iterated."""


@dataclass(frozen=True)
class Piece:
    """A unit, and which of its positions to load."""

    input: Input
    unit: Unit
    wanted: RowRanges


def pieces_of(plan: Plan, wanted: RowRanges) -> Iterator[Piece]:
    for index in dict.fromkeys(index for index, _, _ in wanted.by_source()):
        each = plan.inputs[index]
        last = wanted.within(position(index, 1), position(index, END))[-1][1]
        reached = 1
        for unit in each.reader.units(each.copy_layout.places):
            if wanted.within(position(index, unit.start), position(index, unit.stop)):
                yield Piece(each, unit, wanted)
            reached = unit.stop
            if position(index, reached) >= last:
                break
        else:
            # What lies past the last row is loaded too, so that history can tell that a source is whole.
            yield Piece(each, Unit(reached, END, 0, 0, lambda: iter(())), wanted)


class Feed:
    """Gives out work strictly in source order, so that each connection stores its rows in that order."""

    def __init__(self, pieces: Iterable[Piece], size: int | None = None, connections: int = 1) -> None:
        self._lock = threading.Lock()
        self._left = size or 0
        self._connections = connections
        self._work = self._divide(iter(pieces))

    def tasks(self) -> Iterator[Task]:
        """One connection's work. Each call shares the feed with the others."""
        while True:
            with self._lock:
                work = next(self._work, None)
            if work is None:
                return
            yield from work

    def _divide(self, pieces: Iterator[Piece]) -> Iterator[Iterable[Task]]:
        small: list[Piece] = []
        size = 0
        for piece in pieces:
            self._left -= piece.unit.size
            if small and (
                size + piece.unit.size > BATCH_BYTES
                or piece.input.copy_layout is not small[0].input.copy_layout
            ):
                yield [_chunks(small)]
                small, size = [], 0
            if piece.unit.size <= 2 * BATCH_BYTES:
                small.append(piece)
                size += piece.unit.size
            elif piece.unit.size * (self._connections - 1) <= max(self._left, 0):
                yield _by_batch(piece)
            else:
                # The others would be idle before one connection got through it, so they all take its batches.
                for task in _by_batch(piece):
                    yield [task]
        if small:
            yield [_chunks(small)]


def replay(plan: Plan, ranges: RowRanges) -> Iterator[Chunk]:
    """Rows of rereadable sources, a second time."""
    for task in Feed(pieces_of(plan, ranges)).tasks():
        yield from task


def _by_batch(piece: Piece) -> Iterator[Task]:
    """A large unit is read by whoever asks for the next task, and converted by several threads."""
    for part in _parts(piece):
        yield map(make_chunk, [[part]])


def _chunks(pieces: list[Piece]) -> Task:
    """Small units, of many files even, share a chunk: its fixed cost is that of thousands of rows."""
    parts: list[Part] = []
    values = size = 0
    for piece in pieces:
        for count, part in enumerate(_parts(piece)):
            # A unit that goes on to another batch has filled the one before. So have many NULLs or
            # repeated long values, which a unit's size may not show.
            if part.batch and (count or values > BATCH_BYTES // 2 or size > 2 * BATCH_BYTES):
                yield make_chunk(parts)
                parts, values, size = [], 0, 0
            parts.append(part)
            size += part.batch.size if part.batch else 0
            values += len(part.batch.numbers) * len(part.batch.columns) if part.batch else 0
    yield make_chunk(parts)


def _parts(piece: Piece) -> Iterator[Part]:
    unit, index = piece.unit, piece.input.index
    start, reported = unit.start, 0

    def part(batch: Batch | None, stop: int) -> Part:
        nonlocal start, reported
        share = unit.stored * (stop - unit.start) // max(unit.stop - unit.start, 1)
        ranges = piece.wanted.within(position(index, start), position(index, stop))
        complete = ranges == [(position(index, start), position(index, stop))]
        made = Part(piece.input, batch if ranges else None, ranges, complete, share - reported)
        start, reported = stop, share
        return made

    for batch in unit.read():
        lasts = [*batch.numbers[-1:].tolist(), *batch.padding[-1:].tolist()]
        last = max([*lasts, *(line.number for line in batch.malformed[-1:])], default=0)
        yield part(batch, max(last + 1, start))
    if start < unit.stop or reported < unit.stored:
        yield part(None, unit.stop)
