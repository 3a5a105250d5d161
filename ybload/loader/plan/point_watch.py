"""Watching a source for a 1.234 that nothing shows to have a decimal point.

Such a value converts without a fault, though it may mean 1234. The source's delimiter, or its fields that do
not go to number columns, may be all that tells.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import pyarrow as pa

from ybload.arrow.layouts import as_bytes, is_bytes, plain, plain_type
from ybload.convert.notation import NUMBER_CLUES, TEXT_CLUES, Clue, Evidence
from ybload.formats.reader import Batch, Reader, Unit
from ybload.loader.plan.copy_layout import CopyLayout
from ybload.loader.plan.notation_check import NotationUnknown, ambiguous_mark, clues_for
from ybload.loader.plan.plan import Input, Plan

_JOINED_BYTES = 256 << 10
"""Fields this small are first searched as one array, since each search has a fixed cost."""


def number_places(copy_layout: CopyLayout) -> dict[int, str]:
    """The names of the fields whose marks are not known yet, by their places."""
    columns = (column for column in copy_layout.converted_columns if clues_for(column) is NUMBER_CLUES)
    return {column.field.place: column.field.name for column in columns if column.field.place is not None}


def text_places(source: Input) -> list[int]:
    """The places of the fields that load as text or not at all, in which a decimal comma is no fault."""
    reader = source.reader
    if reader.layout and reader.layout.typed:
        return []  # JSON's numbers have a point whatever its strings hold.
    parsed = {*source.copy_layout.needs.never_empty, *reader.unreadable}
    texts = (place for place, field in enumerate(reader.schema) if is_bytes(plain_type(field.type)))
    return [place for place in texts if place not in parsed]


def comma_in_text(reader: Reader, others: Mapping[int, Evidence]) -> str | None:
    """Return where one of the other fields has an amount with a decimal comma, and no sign against it."""
    shown = (
        f"{evidence.found[Clue.COMMA_AMOUNT]} in field {reader.schema[place].name}"
        for place, evidence in others.items()
        if evidence.found.keys() == {Clue.COMMA_AMOUNT}
    )
    return next(shown, None)


class PointWatch:
    """Reads one source's units, and looks at their batches until a number proves a decimal point."""

    def __init__(
        self, numbers: Mapping[int, str], texts: Sequence[int], *, rereadable: bool, stepwise: bool
    ) -> None:
        self._numbers, self._rereadable, self._stepwise = numbers, rereadable, stepwise
        self._others = {} if rereadable else {place: Evidence() for place in texts}
        self._proved = False
        self._doubted: tuple[str, str] | None = None

    def __call__(self, reader: Reader, places: Sequence[int]) -> Iterator[Unit]:
        more = [place for place in self._others if place not in places]
        for unit in reader.units([*places, *more]):
            read: Callable[[], Iterator[Batch]] = partial(self._read, reader, unit, places, more)
            if not (self._proved or reader.source.rereadable):
                # Here, unlike in the threads that read units, a proof and a doubt are met in source order.
                batches = read()
                read = partial(chain, list(islice(batches, 1)), batches)
            yield unit._replace(read=read)

    def shown_mark(self, reader: Reader) -> str | None:
        """The decimal mark that a stream has shown so far. Until it ends, a comma is not ruled out."""
        return "." if self._proved else "," if self._stepwise or comma_in_text(reader, self._others) else None

    def _read(
        self, reader: Reader, unit: Unit, places: Sequence[int], more: Sequence[int]
    ) -> Iterator[Batch]:
        for batch in unit.read():
            if not self._proved:
                self._look_at(reader, dict(zip([*places, *more], batch.columns, strict=True)))
            faults = [fault for fault in batch.faults if fault[0] < len(places)]
            yield replace(batch, columns=batch.columns[: len(places)], faults=faults) if more else batch

    def _look_at(self, reader: Reader, columns: Mapping[int, pa.Array]) -> None:
        texts = {
            name: as_bytes(plain(columns[place]))
            for place, name in self._numbers.items()
            if place in columns and columns[place].null_count < len(columns[place])
        }
        doubted = self._doubted or _first(texts, Clue.OPEN_POINT)
        # In a file, look for a proof only once a value is ambiguous. A stream cannot be read again later.
        if (doubted or not self._rereadable) and _first(texts, Clue.DECIMAL_POINT):
            self._proved = True
        if self._proved:
            return
        if doubted and self._rereadable:
            raise NotationUnknown.of(doubted[0])
        self._doubted = self._doubted or doubted
        for place, evidence in self._others.items():
            evidence.add(as_bytes(plain(columns[place])), TEXT_CLUES)
        sign = "semicolons" if reader.semicolons else comma_in_text(reader, self._others)
        if self._stepwise and not sign:
            sign = "no number that proves its decimal mark before a step of this stream is committed"
        if self._doubted and sign:
            raise ambiguous_mark(*self._doubted, sign)


def _first(texts: Mapping[str, pa.Array], clue: Clue) -> tuple[str, str] | None:
    """The name of the first field that has the clue, and the value."""
    evidence = Evidence()
    if len(texts) > 1 and sum(text.get_total_buffer_size() for text in texts.values()) <= _JOINED_BYTES:
        evidence.add(pa.concat_arrays(list(texts.values())), [clue])
        if not evidence.found:
            return None
        evidence = Evidence()
    for name, text in texts.items():
        evidence.add(text, [clue])
        if evidence.found:
            return name, evidence.found[clue]
    return None


def add_point_watches(plan: Plan) -> None:
    numbers = {copy_layout: number_places(copy_layout) for copy_layout in plan.copy_layouts}
    stepwise = plan.target.settings.write.stepwise
    for source in plan.inputs.values():
        reader, own = source.reader, numbers[source.copy_layout]
        if not own or (reader.layout and reader.layout.typed):
            continue
        if (texts := text_places(source)) or reader.semicolons or (stepwise and not plan.rereadable):
            source.read_units = PointWatch(own, texts, rereadable=plan.rereadable, stepwise=stepwise)
