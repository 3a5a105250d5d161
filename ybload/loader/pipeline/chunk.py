"""Columns to COPY data: converted, cleared of the rows that do not fit, and encoded."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ybload.arrow.buffers import arrow_of
from ybload.badrows.row import BadRow
from ybload.convert.copy_rows import encode_rows, payload
from ybload.convert.result import Converted, Fault, Mask, faults_where
from ybload.convert.text.from_bytes import texts_of
from ybload.loader.plan.copy_layout import CopyLayout
from ybload.loader.plan.plan import Input
from ybload.row_ranges import END, ROW_BITS, RowRange, RowRanges, position

Positions = NDArray[np.int64]
Blame = tuple[str | None, str]
"""The column at fault, if one is, and the reason."""
ColumnFault = tuple[int | None, Fault]
"""A fault, and the index of its converted column if it has one."""


@dataclass
class Question:
    """What the server must say of a chunk's rows. It fills in `passing`, `deleting` and `errors`."""

    copy_layout: CopyLayout
    positions: Positions
    operands: list[tuple[pa.Array, Mask]]
    """For each test, a COPY tuple of each row's position and operands, and whether those are sound."""
    passing: Mask
    deleting: Mask
    errors: dict[int, str] = field(default_factory=dict)
    answered: bool = False


class Untested(NamedTuple):
    """What a chunk holds until the server has said which of its rows meet --where and --delete-when."""

    wanted: Mask
    question: Question
    faults: list[ColumnFault]
    select: Callable[["Chunk", list[ColumnFault], Mask], "Chunk"]
    """Makes a chunk of some of the rows."""
    deleting_rows: pa.Array | None
    """With --delete-when, the COPY tuple that each row has if it deletes."""
    asked_with: Sequence[Question] = ()
    """The questions to ask at once, in source order, if there are others than this chunk's."""


@dataclass(frozen=True)
class Chunk:
    """Rows encoded for COPY, with the bad rows that were found among them."""

    copy_layout: CopyLayout
    inputs: dict[int, Input]
    rows: pa.Array
    """One COPY tuple for each good row."""
    positions: Positions
    columns: Sequence[pa.Array]
    """The source's values for each field of the layout. They may include bad and unwanted rows."""
    offsets: NDArray[np.intp]
    """For each good row, its index in `columns`."""
    ranges: list[RowRange] = field(default_factory=list)
    bad: list[BadRow] = field(default_factory=list)
    stored: int = 0
    extremes: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The least and greatest value given to each column that has a sequence."""
    padding: Positions = field(default_factory=lambda: np.empty(0, np.int64))
    """The positions of skipped lines that held only delimiters."""
    ruled_out: Positions = field(default_factory=lambda: np.empty(0, np.int64))
    """The positions of the rows that do not meet --where."""
    deleting: Positions = field(default_factory=lambda: np.empty(0, np.int64))
    """The positions of the rows that meet --delete-when."""
    untested: Untested | None = None
    """While this is set, `rows` and `positions` still include the bad and unwanted rows."""

    def __len__(self) -> int:
        return len(self.positions)

    def data(self, start: int = 0, stop: int | None = None) -> memoryview:
        return payload(self.rows[start:stop])

    def split(self, count: int) -> tuple["Chunk", "Chunk"]:
        """Split the chunk after `count` good rows."""
        cut = int(self.positions[count])
        return self.between(0, cut), self.between(cut, self.ranges[-1][1])

    def between(self, start: int, stop: int) -> "Chunk":
        """Return the part of the chunk from one position up to another."""

        def within(positions: Positions) -> slice:
            return slice(*positions.searchsorted([start, stop]).tolist())

        rows = within(self.positions)
        return replace(
            self,
            rows=self.rows[rows],
            positions=self.positions[rows],
            offsets=self.offsets[rows],
            ranges=RowRanges(self.ranges).within(start, stop),
            bad=[row for row in self.bad if start <= position_of(row) < stop],
            padding=self.padding[within(self.padding)],
            ruled_out=self.ruled_out[within(self.ruled_out)],
            deleting=self.deleting[within(self.deleting)],
            stored=self.stored * len(self.positions[rows]) // max(len(self), 1),
            extremes=self._extremes_of(self.offsets[rows]),
        )

    def with_only(self, passing: Mask, deleting: Mask, errors: Mapping[int, str]) -> "Chunk":
        """Complete an untested chunk. `errors` says, by a row's index, why it could not be tested."""
        assert self.untested
        failures = [(None, Fault(np.array([row]), reason)) for row, reason in errors.items()]
        rows, faults = self.rows, self.untested.faults
        if deleting.any():
            rows = pc.if_else(arrow_of(deleting), self.untested.deleting_rows, rows)
            faults = [
                (number, Fault(fault.rows[~deleting[fault.rows]], fault.reason))
                if number in self.copy_layout.blanked
                else (number, fault)
                for number, fault in faults
            ]
        whole = replace(self, rows=rows, bad=[], untested=None)
        chunk = self.untested.select(whole, [*faults, *failures], passing & self.untested.wanted)
        return replace(
            chunk,
            bad=sorted(chunk.bad + self.bad, key=position_of),
            deleting=self.positions[deleting],
            ruled_out=self.positions[self.untested.wanted & ~passing],
        )

    def _extremes_of(self, offsets: NDArray[np.intp]) -> dict[str, tuple[int, int]]:
        ids = {}
        layout = self.copy_layout
        for column, index in zip(layout.converted_columns, layout.field_indexes, strict=True):
            if column.sequenced and len(offsets):
                ids[column.name] = _present(column.conversion.convert(pick(self.columns[index], offsets)))
        return _extremes(ids)

    def refused(self, blames: dict[int, Blame]) -> list[BadRow]:
        """Make bad rows of the rows, given by index, that the server refused."""
        rows = np.array(sorted(blames), np.intp)
        values = _texts(self.copy_layout, self.columns, self.offsets[rows])
        return _bad_rows(self.inputs, self.positions[rows], [blames[row] for row in rows.tolist()], values)


def position_of(row: BadRow) -> int:
    return position(row.origin.index, row.number)


def encode_chunk(
    layout: CopyLayout,
    inputs: dict[int, Input],
    columns: Sequence[pa.Array],
    positions: Positions,
    read_faults: Sequence[tuple[int, Fault]] = (),
    wanted: NDArray[np.bool_] | None = None,
) -> Chunk:
    count = len(positions)
    if not count:
        return Chunk(layout, inputs, texts_of(), positions, columns, np.arange(0))
    converted = [
        column.conversion.convert(columns[index])
        for column, index in zip(layout.converted_columns, layout.field_indexes, strict=True)
    ]
    if layout.check_notation:
        layout.check_notation(columns, converted)
    faults: list[ColumnFault] = [(layout.field_indexes.index(index), fault) for index, fault in read_faults]
    for number, (column, result) in enumerate(zip(layout.converted_columns, converted, strict=True)):
        faults += [(number, fault) for fault in result.faults]
        if column.null_reason and result.valid is not None:
            faults += [(number, fault) for fault in faults_where(~result.valid, column.null_reason)]
    copied = converted[: len(layout.copy_columns)]
    rows = _encode(layout, positions, copied, deleting=False)
    chunk = Chunk(layout, inputs, rows, positions, columns, np.arange(count))
    select = partial(_select, copied)
    if not (layout.filter or layout.deletion):
        return select(chunk, faults, wanted)
    operands = list(_encode_operands(layout, converted, positions, read_faults))
    wanted = np.ones(count, np.bool_) if wanted is None else wanted
    deleting_rows = _encode(layout, positions, copied, deleting=True) if layout.deletion else None
    question = Question(layout, positions, operands, wanted.copy(), np.zeros_like(wanted))
    return replace(chunk, untested=Untested(wanted, question, faults, select, deleting_rows))


def _encode(
    layout: CopyLayout, positions: Positions, copied: Sequence[Converted], *, deleting: bool
) -> pa.Array:
    count = len(positions)
    first = [Converted(positions)] if layout.positioned else []
    if layout.deletion:
        first.append(Converted(np.full(count, deleting, np.uint8)))
    null = Converted(positions, np.zeros(count, np.bool_))
    if deleting:
        copied = [null if number in layout.blanked else column for number, column in enumerate(copied)]
    if layout.shared_names:
        own = dict(zip(layout.own_names, copied, strict=True))
        own |= {
            name: Converted(pa.repeat(texts_of(value)[0], count))
            for name, value in layout.sent_defaults.items()
        }
        copied = [own.get(name, null) for name in layout.shared_names]
    return encode_rows([*first, *copied], count)


def _encode_operands(
    layout: CopyLayout,
    converted: Sequence[Converted],
    positions: Positions,
    read_faults: Sequence[tuple[int, Fault]],
) -> Iterator[tuple[pa.Array, Mask]]:
    start = len(layout.copy_columns)
    for condition in layout.tests:
        own = slice(start, start := start + len(condition.operands))
        faults = [fault for index, fault in read_faults if index in layout.field_indexes[own]]
        readable = np.ones(len(positions), np.bool_)
        for fault in faults + [fault for operand in converted[own] for fault in operand.faults]:
            readable[fault.rows] = False
        yield encode_rows([Converted(positions), *converted[own]], len(positions)), readable


def _select(
    copied: Sequence[Converted], chunk: Chunk, faults: list[ColumnFault], wanted: Mask | None
) -> Chunk:
    """Keep the wanted rows of a chunk that still has all those of its batches, and set the faulty aside."""
    layout, inputs, columns, positions = chunk.copy_layout, chunk.inputs, chunk.columns, chunk.positions
    good, bad = wanted, []
    if faults:
        # Each row is blamed on its first fault.
        blame = np.full(len(chunk), -1, np.intp)
        for number in reversed(range(len(faults))):
            blame[faults[number][1].rows] = number
        faulty = np.flatnonzero(blame >= 0 if wanted is None else (blame >= 0) & wanted)
        good = blame < 0 if wanted is None else (blame < 0) & wanted
        values = _texts(layout, columns, faulty)
        first_faults = (faults[number] for number in blame[faulty].tolist())
        blames = [_blame(layout, found, row) for found, row in zip(first_faults, values, strict=True)]
        bad = _bad_rows(inputs, positions[faulty], blames, values)
    pairs = zip(layout.copy_columns, copied, strict=True)
    extremes = _extremes({column.name: _present(ids, good) for column, ids in pairs if column.sequenced})
    if good is None:
        return replace(chunk, extremes=extremes)
    kept = np.flatnonzero(good)
    rows = chunk.rows.filter(arrow_of(good))
    return replace(chunk, rows=rows, positions=positions[kept], offsets=kept, bad=bad, extremes=extremes)


def pick(array: pa.Array, rows: NDArray[np.intp]) -> pa.Array:
    try:
        return array.take(arrow_of(rows))
    except pa.ArrowNotImplementedError:
        # Arrow cannot take from every layout, but it can slice and join any.
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1) if len(rows) else []
        return pa.concat_arrays([array[:0], *(array.slice(run[0], len(run)) for run in runs)])


def _extremes(ids: dict[str, NDArray[Any]]) -> dict[str, tuple[int, int]]:
    return {name: (int(values.min()), int(values.max())) for name, values in ids.items() if len(values)}


def _present(column: Converted, good: NDArray[np.bool_] | None = None) -> NDArray[Any]:
    masks = [mask for mask in (column.valid, good) if mask is not None]
    values = column.values
    if not isinstance(values, np.ndarray):
        values = np.array([int.from_bytes(raw or b"", signed=True) for raw in values.to_pylist()], np.int64)
    return values[np.logical_and.reduce(masks)] if masks else values


def _texts(
    layout: CopyLayout, columns: Sequence[pa.Array], rows: NDArray[np.intp]
) -> list[tuple[bytes | None, ...]]:
    texts = [layout.to_text(index, pick(column, rows)).to_pylist() for index, column in enumerate(columns)]
    return list(zip(*texts, strict=True))


def _blame(layout: CopyLayout, found: ColumnFault, values: Sequence[bytes | None]) -> Blame:
    number, fault = found
    if number is None:
        return None, fault.reason
    name, value = layout.converted_columns[number].name, values[layout.field_indexes[number]]
    if value is None:
        return name, f"NULL, but {fault.reason}"
    shown = value[:60].decode(errors="backslashreplace") + "..." * (len(value) > 60)
    return name, f"{fault.reason}: '{shown}'"


def _bad_rows(
    inputs: dict[int, Input],
    positions: Positions,
    blames: Sequence[Blame],
    values: Sequence[Sequence[bytes | None]],
) -> list[BadRow]:
    return [
        BadRow(inputs[place >> ROW_BITS].origin, place % END, *blame, row)
        for place, blame, row in zip(positions.tolist(), blames, values, strict=True)
    ]
