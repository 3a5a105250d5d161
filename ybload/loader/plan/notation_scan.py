"""The pass over a load's sources that settles the notation of each of their date and number fields."""

from collections.abc import Callable

from ybload.arrow.layouts import as_bytes, is_bytes, plain, plain_type
from ybload.convert.notation import NOTATIONS, Clue, Evidence
from ybload.errors import SourceError
from ybload.loader.plan.casts import INTEGERS
from ybload.loader.plan.notation_check import ambiguous_mark, ambiguous_point, clues_for, decimal_comma_among
from ybload.loader.plan.plan import Input, Plan


def scan_notations(plan: Plan, check_cancelled: Callable[[], None]) -> list[str]:
    """Set each reader's `notations`, from all its rows whichever are to be loaded. Gives notes for the log.

    Every source and field is scanned at once, so that a load starts again only once.
    """
    findings: dict[tuple[str, str], list[tuple[str, str]]] = {}
    fields: dict[str, Evidence] = {}
    unproved: list[SourceError] = []
    for source in plan.inputs.values():
        reader, settled = source.reader, dict(source.reader.notations)
        names = {field.place: field.name for field in source.copy_layout.fields}
        columns = source.copy_layout.converted_columns
        integers = {column.field.place for column in columns if column.type.kind in INTEGERS}
        for place, evidence in _evidence(source, check_cancelled).items():
            name = f"{names[place]} of {reader.source.name}"
            fields[name] = evidence
            if evidence.ambiguous:
                raise ambiguous_point(name, evidence)
            if unclear := evidence.open_comma(semicolons=reader.semicolons, integers=place in integers):
                raise ambiguous_mark(name, *unclear)
            if reader.semicolons and evidence.found.keys() == {Clue.OPEN_POINT}:
                unproved.append(ambiguous_mark(name, evidence.found[Clue.OPEN_POINT], "semicolons"))
            settled[place] = None
            if evidence.proof:
                settled[place], value = evidence.proof
                finding, values = f"has {NOTATIONS[evidence.proof[0]].description}", value
            elif evidence.conflict:
                finding, values = "mixes notations", " and ".join(evidence.conflict)
            else:
                continue
            findings.setdefault((names[place], finding), []).append((reader.source.name, values))
        reader.notations = settled
    if comma := decimal_comma_among(fields):
        _refuse_money(plan, comma)
    if unproved and not any(Clue.DECIMAL_POINT in evidence.found for evidence in fields.values()):
        raise unproved[0]
    return [
        f"Field {name} {finding}, as shown by {values} in {first}"
        + (f", and likewise in {len(others)} more source(s)" if others else "")
        for (name, finding), ((first, values), *others) in findings.items()
    ]


def _refuse_money(plan: Plan, comma: str) -> None:
    """The server parses `money` by its own locale, in which 1,50 may be 150."""
    for copy_layout in plan.copy_layouts:
        for column in copy_layout.converted_columns:
            if column.type.kind == "money" and is_bytes(plain_type(column.field.type)):
                raise SourceError(
                    f"The server may misread field {column.field.name} as money, since there is {comma}",
                    ["Give --decimal-comma if all numbers are written like 1.234,56."],
                )


def _evidence(source: Input, check_cancelled: Callable[[], None]) -> dict[int, Evidence]:
    """Read a source, and return what its values show about each field, by the field's place."""
    clues: dict[int, tuple[Clue, ...]] = {}
    for copy_column in source.copy_layout.converted_columns:
        if copy_column.field.place is not None and clues_for(copy_column):
            clues[copy_column.field.place] = clues_for(copy_column)
    found = {place: Evidence() for place in sorted(clues)}
    for unit in source.reader.units(list(found)) if found else ():
        for batch in unit.read():
            check_cancelled()
            for (place, evidence), column in zip(found.items(), batch.columns, strict=True):
                evidence.add(as_bytes(plain(column)), clues[place])
    return found
