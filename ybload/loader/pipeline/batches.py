"""Joining the batches of one or more sources into the columns of a chunk."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import arrow_of
from ybload.arrow.layouts import plain
from ybload.badrows.row import BadRow
from ybload.convert.result import Fault
from ybload.convert.text.from_bytes import strings_of
from ybload.formats.columnar.batches import RecordColumns
from ybload.formats.reader import Batch
from ybload.loader.pipeline.chunk import Chunk, encode_chunk, position_of
from ybload.loader.plan.copy_layout import CopyLayout
from ybload.loader.plan.plan import Input
from ybload.row_ranges import RowRange, RowRanges, position


class SelectedBatch(NamedTuple):
    """A batch, and the positions that it accounts for."""

    input: Input
    batch: Batch | None
    ranges: list[RowRange]
    complete: bool
    """False if the batch may hold rows outside `ranges`."""
    stored: int


def make_chunk(selected: Sequence[SelectedBatch]) -> Chunk:
    copy_layout = selected[0].input.copy_layout
    inputs = {item.input.index: item.input for item in selected}
    ranges = RowRanges(row_range for item in selected for row_range in item.ranges)
    batches = [(item.input, item.batch) for item in selected if item.batch]
    malformed = [
        BadRow(source.origin, line.number, None, line.reason, None, line.text)
        for source, batch in batches
        for line in batch.malformed
        if ranges.within(place := position(source.index, line.number), place + 1)
    ]
    padded = [batch.padding + position(source.index, 0) for source, batch in batches if len(batch.padding)]
    batches = [(source, batch) for source, batch in batches if len(batch.numbers)]
    numbered = [batch.numbers + position(source.index, 0) for source, batch in batches]
    positions = np.concatenate([np.empty(0, np.int64), *numbered])
    wanted = None if all(item.complete for item in selected) else ranges.holds(positions)
    columns, faults = _columns(copy_layout, batches), list(_read_faults(batches))
    chunk = encode_chunk(copy_layout, inputs, columns, positions, faults, wanted)
    if padded:
        padding = np.concatenate(padded)
        chunk = replace(chunk, padding=padding if wanted is None else padding[ranges.holds(padding)])
    bad = sorted(chunk.bad + malformed, key=position_of)
    return replace(chunk, ranges=list(ranges), bad=bad, stored=sum(item.stored for item in selected))


def _columns(layout: CopyLayout, batches: Sequence[tuple[Input, Batch]]) -> list[pa.Array]:
    if not batches:
        return []
    columns = _joined_columns([batch.columns for _, batch in batches])
    for index in range(len(columns), len(layout.fields)):
        if layout.fields[index].numbers_rows:
            columns.append(arrow_of(np.concatenate([batch.numbers for _, batch in batches], dtype=np.int64)))
            continue
        values = strings_of(source.origin.constants[index] for source, _ in batches)
        counts = [len(batch.numbers) for _, batch in batches]
        columns.append(values.dictionary_encode().take(arrow_of(np.repeat(np.arange(len(batches)), counts))))
    return columns


def _joined_columns(parts: Sequence[Sequence[pa.Array]]) -> list[pa.Array]:
    records = [part.record for part in parts if isinstance(part, RecordColumns)]
    if len(records) == len(parts) > 1:
        with suppress(pa.ArrowInvalid):  # The files differ in what their schemas allow.
            return list(pa.concat_batches(records).columns)
    return [_joined(arrays) for arrays in zip(*parts, strict=True)]


def _joined(arrays: Sequence[pa.Array]) -> pa.Array:
    if len(arrays) == 1:
        return arrays[0]
    try:
        return pa.concat_arrays(arrays)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        # One file's field came as a dictionary and another's did not, or the dictionaries do not unite.
        return pa.concat_arrays([plain(array) for array in arrays])


def _read_faults(batches: Sequence[tuple[Input, Batch]]) -> Iterator[tuple[int, Fault]]:
    offset = 0
    for _, batch in batches:
        yield from ((index, Fault(fault.rows + offset, fault.reason)) for index, fault in batch.faults)
        offset += len(batch.numbers)
