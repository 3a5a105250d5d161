"""Dividing a load among Dask tasks: each gets about as many bytes, as consecutive units in source order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import NamedTuple

from ybload.cancel import CancelToken
from ybload.formats.lines.reader import LineReader, UnitStart
from ybload.loader.plan.plan import Input, Plan
from ybload.row_ranges import END, RowRanges, position

# Opening a file costs about as much as loading this many bytes.
FILE_BYTES = 32 << 10
# A source smaller than this fraction of a task's bytes stays whole: splitting it costs more than it gains.
SMALLEST_SPLIT = 1 / 8


class SplitPoint(NamedTuple):
    """A place at which a source can be split."""

    source: int
    """The source's index."""
    number: int
    byte: int
    """The offset in a text file. The start of a file is 0, whatever precedes its first row."""
    size: float
    """The bytes from here to the next point."""


def worth_splitting(plan: Plan, count: int) -> list[Input]:
    """The sources in which the rows of one of `count` tasks should end. There are fewer than `count`."""
    task_size, reached, found = sum(map(_size, plan.inputs.values())) / count, 0, []
    for planned in plan.inputs.values():
        before, reached = reached, reached + _size(planned)
        seekable = not isinstance(planned.reader, LineReader) or planned.reader.seekable
        ends_here = before // task_size < (reached - 1) // task_size
        if ends_here and seekable and _size(planned) > task_size * SMALLEST_SPLIT:
            found.append(planned)
    return found


def split_points(planned: Input, cancel_token: CancelToken) -> tuple[SplitPoint, ...]:
    """Return a point for each unit. Text has to be read for it, as only that tells where rows start."""
    reader, points = planned.reader, list[SplitPoint]()
    byte = reader.first_byte() if isinstance(reader, LineReader) else 0
    for unit in reader.units(planned.copy_layout.places):
        cancel_token.check()
        points.append(SplitPoint(planned.index, unit.start, byte if points else 0, unit.size))
        byte += unit.size
    # Other sources are weighed with all their fields.
    scale = _size(planned) / (sum(point.size for point in points) or 1)
    return tuple(point._replace(size=point.size * scale) for point in points)


def divide(
    plan: Plan, wanted: RowRanges, count: int, splits: Mapping[int, Sequence[SplitPoint]]
) -> Iterator[tuple[Plan, RowRanges]]:
    """Yield the rows of at most `count` tasks, each with a plan that has only their inputs."""
    points = [
        point
        for index, planned in plan.inputs.items()
        for point in splits.get(index) or [SplitPoint(index, 1, 0, _size(planned))]
    ]
    total, reached = sum(point.size for point in points), 0.0

    def task_of(point: SplitPoint) -> int:
        nonlocal reached
        reached += point.size
        return min(int((reached - point.size / 2) * count / total), count - 1)

    starts = [next(run) for _, run in groupby(points, task_of)]
    for start, stop in pairwise([*starts, SplitPoint(points[-1].source, END, 0, 0)]):
        ranges = RowRanges(
            wanted.within(position(start.source, start.number), position(stop.source, stop.number))
        )
        inputs = {index: _narrowed(plan.inputs[index], start, stop) for index, _, _ in ranges.by_source()}
        if ranges:
            yield replace(plan, inputs=inputs), ranges


def _narrowed(planned: Input, start: SplitPoint, stop: SplitPoint) -> Input:
    ends = [
        UnitStart(point.number, point.byte) if point.source == planned.index and point.byte else None
        for point in (start, stop)
    ]
    if isinstance(planned.reader, LineReader) and any(ends):
        return replace(planned, reader=planned.reader.between(*ends))
    return planned


def _size(planned: Input) -> int:
    return (planned.reader.size or 0) + FILE_BYTES
