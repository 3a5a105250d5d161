"""Dividing a load into portions of about one size, each a run of units in source order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import NamedTuple

from ybload.cancel import CancelToken
from ybload.formats.delimited.part import TextPart
from ybload.formats.delimited.reader import DelimitedReader
from ybload.loader.plan.plan import Input, Plan
from ybload.row_ranges import END, RowRanges, position

# Opening a file costs about as much as loading this.
FILE_BYTES = 32 << 10
# A source smaller than this part of a portion stays whole: cutting it would gain less than it costs.
SMALLEST_CUT = 1 / 8


class Mark(NamedTuple):
    """A place at which a source can be cut."""

    source: int
    """Its index."""
    number: int
    byte: int
    """Only for text. The start of a file is 0, whatever precedes its first row."""
    size: float
    """From here to the next mark."""


def worth_cutting(plan: Plan, count: int) -> list[Input]:
    """The sources in which one of `count` portions should end. There are fewer than `count`."""
    portion, reached, found = sum(map(_size, plan.inputs.values())) / count, 0, []
    for each in plan.inputs.values():
        before, reached = reached, reached + _size(each)
        seekable = not isinstance(each.reader, DelimitedReader) or TextPart(each.reader).seekable
        if before // portion < (reached - 1) // portion and _size(each) > portion * SMALLEST_CUT and seekable:
            found.append(each)
    return found


def survey(each: Input, stop: CancelToken) -> tuple[Mark, ...]:
    """A mark for each unit. Text has to be read for it, as only that tells where rows start."""
    reader, marks = each.reader, list[Mark]()
    byte = TextPart(reader).first_byte() if isinstance(reader, DelimitedReader) else 0
    for unit in reader.units(each.copy_layout.places):
        stop.check()
        marks.append(Mark(each.index, unit.start, byte if marks else 0, unit.size))
        byte += unit.size
    # Other sources are weighed with all their fields.
    scale = _size(each) / (sum(mark.size for mark in marks) or 1)
    return tuple(mark._replace(size=mark.size * scale) for mark in marks)


def divide(
    plan: Plan, wanted: RowRanges, count: int, surveys: Mapping[int, Sequence[Mark]]
) -> Iterator[tuple[Plan, RowRanges]]:
    """At most `count` portions, none empty, each with a plan that has only its own inputs."""
    marks = [
        mark
        for index, each in plan.inputs.items()
        for mark in surveys.get(index) or [Mark(index, 1, 0, _size(each))]
    ]
    total, reached = sum(mark.size for mark in marks), 0.0

    def portion_of(mark: Mark) -> int:
        nonlocal reached
        reached += mark.size
        return min(int((reached - mark.size / 2) * count / total), count - 1)

    starts = [next(run) for _, run in groupby(marks, portion_of)]
    for start, stop in pairwise([*starts, Mark(marks[-1].source, END, 0, 0)]):
        ranges = RowRanges(
            wanted.within(position(start.source, start.number), position(stop.source, stop.number))
        )
        inputs = {index: _narrowed(plan.inputs[index], start, stop) for index, _, _ in ranges.by_source()}
        if ranges:
            yield replace(plan, inputs=inputs), ranges


def _narrowed(each: Input, start: Mark, stop: Mark) -> Input:
    ends = [
        (mark.number, mark.byte) if mark.source == each.index and mark.byte else None
        for mark in (start, stop)
    ]
    if isinstance(each.reader, DelimitedReader) and any(ends):
        return replace(each, reader=TextPart(each.reader, *ends))
    return each


def _size(each: Input) -> int:
    return (each.reader.size or 0) + FILE_BYTES
