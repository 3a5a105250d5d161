"""Noticing, as rows are converted, that a field's notation has to be worked out.

A load starts out reading dates as ISO and numbers as plain, so that clean sources are read only once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import take
from ybload.arrow.layouts import as_bytes, is_bytes, plain, plain_type
from ybload.convert.choose import NUMERIC, TEMPORAL
from ybload.convert.notation import DATE_CLUES, NUMBER_CLUES, Clue, Evidence
from ybload.convert.result import AMBIGUOUS_DATE, Converted, Fault
from ybload.errors import SourceError
from ybload.loader.plan.copy_layout import CopyColumn, CopyLayout
from ybload.loader.plan.plan import Plan
from ybload.row_ranges import RowRanges

_COMMAS = (Clue.DECIMAL_COMMA, Clue.COMMA_AMOUNT)


class NotationUnknown(SourceError):
    """A value cannot be read until its whole field has been seen. The load scans it, and starts again."""

    @classmethod
    def of(cls, name: str) -> "NotationUnknown":
        return cls(
            f"Field {name} may not be in the usual notation. Reading all its values to find out, and "
            "starting again"
        )


def clues_for(copy_column: CopyColumn) -> tuple[Clue, ...]:
    """Return the clues that could change how a column is read: none once its notation is known."""
    values, kind = copy_column.rules.values, copy_column.type.kind
    if values.like_gpload or copy_column.field.settled or not is_bytes(plain_type(copy_column.field.type)):
        return ()
    if kind in (*NUMERIC, "money") and not (values.decimal_comma or values.decimal_point):
        return NUMBER_CLUES
    return DATE_CLUES if kind in TEMPORAL and kind != "interval" and not values.date_style else ()


def ambiguous_mark(name: str, value: str, beside: str) -> SourceError:
    return SourceError(
        f"Field {name} has {value} beside {beside}, so its mark may be the decimal mark "
        "or may separate thousands",
        ["Give --decimal-comma if numbers are written like 1.234,56, or --decimal-point if like 1,234.56."],
    )


def ambiguous_point(name: str, evidence: Evidence) -> SourceError:
    found = evidence.found
    comma = found.get(Clue.THOUSANDS_POINT, found[Clue.DECIMAL_COMMA])
    others = f"{comma} and {found[Clue.DECIMAL_POINT]}" if Clue.DECIMAL_POINT in found else comma
    return ambiguous_mark(name, found[Clue.OPEN_POINT], others)


def refuse_open_marks(fields: Mapping[str, Evidence]) -> None:
    """Raise if one of the fields shows a decimal comma, and another has only such as 1.234 or 1,234."""
    shown = (
        f"{evidence.found[Clue.DECIMAL_COMMA]} in field {name}"
        for name, evidence in fields.items()
        if Clue.DECIMAL_COMMA in evidence.found and Clue.DECIMAL_POINT not in evidence.found
    )
    comma = next(shown, None)
    for name, evidence in fields.items() if comma else ():
        if evidence.found and evidence.found.keys() <= {Clue.OPEN_POINT, Clue.GROUPING_COMMA}:
            raise ambiguous_mark(name, next(iter(evidence.found.values())), str(comma))


@dataclass
class NotationCheck:
    """Checks each converted batch of one COPY layout for dates and numbers in another notation."""

    copy_layout: CopyLayout
    rereadable: bool
    whole: bool
    """True if a 1.234 may load as it is: any value that contradicts it comes before the commit."""
    streamed: dict[Clue, tuple[str, str]]
    """For sources that cannot be read twice: a field and a value for each clue that the load has met."""

    def __call__(self, columns: Sequence[pa.Array], converted: Sequence[Converted]) -> None:
        for number, copy_column in enumerate(self.copy_layout.converted_columns):
            faults = converted[number].faults
            if (self.rereadable and self.whole and not faults) or not (clues := clues_for(copy_column)):
                continue
            column = columns[self.copy_layout.field_indexes[number]]
            if clues is DATE_CLUES:
                unknown = self.rereadable and any(fault.reason == AMBIGUOUS_DATE for fault in faults)
            elif self.rereadable:
                unknown = self._marks_matter(as_bytes(plain(column)), faults)
            else:
                self._guard_stream(copy_column.field.name, as_bytes(plain(column)), faults)
                continue
            if unknown:
                raise NotationUnknown.of(copy_column.field.name)

    def _marks_matter(self, text: pa.Array, faults: Sequence[Fault]) -> bool:
        evidence = Evidence()
        if faults:
            evidence.add(_faulty(text, faults), [*_COMMAS, Clue.GROUPING_COMMA, Clue.OPEN_POINT])
        if not self.whole:
            evidence.add(text, [Clue.OPEN_POINT])
        return bool(evidence.found)

    def _guard_stream(self, name: str, text: pa.Array, faults: Sequence[Fault]) -> None:
        """A stream's commas are bad rows that name an option, but a 1.234 beside them must not load.

        No other value excuses the pair, since batches come here in any order.
        """
        evidence = Evidence()
        evidence.add(text, {Clue.OPEN_POINT} - self.streamed.keys())
        if faults:
            evidence.add(_faulty(text, faults), _COMMAS)
        self.streamed.update((clue, (name, value)) for clue, value in evidence.found.items())
        commas = [self.streamed[clue] for clue in _COMMAS if clue in self.streamed]
        if commas and Clue.OPEN_POINT in self.streamed:
            other, comma = commas[0]
            raise ambiguous_mark(*self.streamed[Clue.OPEN_POINT], f"{comma} in field {other}")


def add_notation_checks(plan: Plan, wanted: RowRanges) -> None:
    some_rows = any((first, last) != (1, None) for _, first, last in wanted.by_source())
    settings = plan.target.settings
    whole = not (some_rows or settings.write.stepwise or settings.rows.limit is not None)
    streamed: dict[Clue, tuple[str, str]] = {}
    for copy_layout in plan.copy_layouts:
        if any(map(clues_for, copy_layout.converted_columns)):
            copy_layout.check_notation = NotationCheck(copy_layout, plan.rereadable, whole, streamed)


def _faulty(text: pa.Array, faults: Sequence[Fault]) -> pa.Array:
    return take(text, np.concatenate([fault.rows for fault in faults]))
