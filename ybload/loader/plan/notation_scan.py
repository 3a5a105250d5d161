"""The pass over a load's sources that settles the notation of each of their date and number fields."""

from collections.abc import Callable, Mapping, Sequence

from ybload.arrow.layouts import as_bytes, plain
from ybload.convert.choose import NUMERIC
from ybload.convert.notation import NOTATIONS, TEXT_CLUES, Clue, Evidence
from ybload.errors import SourceError
from ybload.formats.reader import Reader
from ybload.loader.plan.casts import INTEGERS
from ybload.loader.plan.notation_check import ambiguous_mark, ambiguous_point, clues_for, refuse_open_marks
from ybload.loader.plan.plan import Input, Plan
from ybload.loader.plan.point_watch import PointWatch, comma_in_text, number_places, text_places


def scan_notations(plan: Plan, check_cancelled: Callable[[], None]) -> list[str]:
    """Set each reader's `notations`, from all its rows whichever are to be loaded. Gives notes for the log.

    Every source and field is scanned at once, so that a load starts again only once.
    """
    findings: dict[tuple[str, str], list[tuple[str, str]]] = {}
    fields: dict[str, Evidence] = {}
    sources: list[tuple[Input, dict[int, Evidence]]] = []
    for source in plan.inputs.values():
        reader, settled = source.reader, dict(source.reader.notations)
        names = {field.place: field.name for field in source.copy_layout.fields}
        columns = source.copy_layout.converted_columns
        integers = {column.field.place for column in columns if column.type.kind in INTEGERS}
        clues = {
            column.field.place: clues_for(column)
            for column in columns
            if column.field.place is not None and clues_for(column)
        }
        found = _evidence(reader, clues, check_cancelled)
        sources.append((source, found))
        for place, evidence in found.items():
            name = f"{names[place]} of {reader.source.name}"
            fields[name] = evidence
            if evidence.ambiguous:
                raise ambiguous_point(name, evidence)
            if unclear := evidence.open_comma(semicolons=reader.semicolons, integers=place in integers):
                raise ambiguous_mark(name, *unclear)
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
    refuse_open_marks(fields)
    _refuse_unproved_points(sources, check_cancelled)
    return [
        f"Field {name} {finding}, as shown by {values} in {first}"
        + (f", and likewise in {len(others)} more source(s)" if others else "")
        for (name, finding), ((first, values), *others) in findings.items()
    ]


def _refuse_unproved_points(
    sources: Sequence[tuple[Input, dict[int, Evidence]]], check: Callable[[], None]
) -> None:
    """Raise for a 1.234 in a source that proves no decimal point, and has a sign of decimal commas."""

    def proves_point(fields: dict[int, Evidence]) -> bool:
        return any(Clue.DECIMAL_POINT in evidence.found for evidence in fields.values())

    plain_semicolons = any(source.reader.semicolons and proves_point(fields) for source, fields in sources)
    for source, fields in sources:
        reader = source.reader
        doubted = [place for place, evidence in fields.items() if evidence.found.keys() == {Clue.OPEN_POINT}]
        if not doubted or proves_point(fields):
            continue
        numbers = number_places(source.copy_layout)
        others = _evidence(reader, dict.fromkeys([*text_places(source), *numbers], TEXT_CLUES), check)
        sign = comma_in_text(reader, others) or "semicolons" * (reader.semicolons and not plain_semicolons)
        if sign:
            name = f"{numbers[doubted[0]]} of {reader.source.name}"
            raise ambiguous_mark(name, fields[doubted[0]].found[Clue.OPEN_POINT], sign)


def shown_mark(plan: Plan, check_cancelled: Callable[[], None], index: int) -> str | None:
    """The decimal mark that a source's rows show, which settles a 1.234 in one of its malformed lines."""
    source, values = plan.inputs[index], plan.target.settings.values
    reader, uses = source.reader, source.copy_layout.needs.uses
    numbers = [place for place, use in uses.items() if use.type.kind in (*NUMERIC, "money")]
    given = values.decimal_comma or values.decimal_point or values.like_gpload
    if given or not numbers or reader.format == ".bad" or not reader.layout or reader.layout.typed:
        return None
    if not plan.rereadable and isinstance(source.read_units, PointWatch):
        return source.read_units.shown_mark(reader)
    if not reader.source.rereadable:
        return None
    clues = dict.fromkeys(text_places(source), TEXT_CLUES)
    try:
        points = dict.fromkeys(numbers, (Clue.DECIMAL_POINT,))
        if any(
            found.found for found in _evidence(reader, points, check_cancelled, any_will_do=True).values()
        ):
            return "."
        others = _evidence(reader, clues | dict.fromkeys(numbers, TEXT_CLUES), check_cancelled)
    except SourceError:
        return ","  # The fault is in rows that were not loaded, which might have shown one.
    return "," if comma_in_text(reader, others) else None


def _evidence(
    reader: Reader,
    clues: Mapping[int, Sequence[Clue]],
    check_cancelled: Callable[[], None],
    *,
    any_will_do: bool = False,
) -> dict[int, Evidence]:
    """Read a source, and return which of the clues the fields at these places have."""
    found = {place: Evidence() for place in sorted(clues)}
    for unit in reader.units(list(found)) if found else ():
        for batch in unit.read():
            check_cancelled()
            for (place, evidence), column in zip(found.items(), batch.columns, strict=True):
                evidence.add(as_bytes(plain(column)), clues[place])
            if any_will_do and any(evidence.found for evidence in found.values()):
                return found
    return found
