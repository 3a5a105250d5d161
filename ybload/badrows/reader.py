"""Loading a `.bad` file again: which of its rows may load, with which options, and their batches."""

import re
import time
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from ybload.badrows import syntax
from ybload.badrows.contents import RowBlock, Section, is_json, read_sections
from ybload.badrows.destination import has_heading
from ybload.badrows.options import conflicts, line_repairs, reload_command, with_recorded
from ybload.badrows.row import BadFileLayout, DeclaredFields
from ybload.badrows.source import BadFileSource
from ybload.convert.choose import NUMERIC
from ybload.convert.notation import NOTATIONS, Clue
from ybload.convert.text.from_bytes import texts_of
from ybload.errors import SourceError, UsageError
from ybload.formats.reader import Baseline, Batch, FieldUse, Malformed, Reader, Rival, TableNeeds, Unit
from ybload.options.settings import Settings
from ybload.row_ranges import position
from ybload.storage.source import Source

Splitter = Callable[[bytes, Mapping[str, Any]], list[bytes | None]]
"""Splits a malformed line by its recorded layout, or raises ValueError."""


def is_bad_file(source: Source) -> bool:
    return has_heading(source.head(len(syntax.HEADING) + 3))


def reopen(
    sources: Sequence[Source], settings: Settings, committed: Callable[[int], bool | None]
) -> tuple[list[Reader], Settings]:
    """Open sources of which one is a `.bad` file: return readers, and the settings that its rows need.

    `committed` is asked about a transaction whose outcome the file does not tell, and gives None if unknown.
    """
    files = [source.spooled() for source in sources if is_bad_file(source)]
    contents = [read_sections(source, line_repairs(settings)) for source in files]
    loadable = [_committed(*file, committed) for file in zip(files, contents, strict=True)]
    recorded = loadable[0][0].options
    command = partial(reload_command, settings, "TABLE")
    if len(files) < len(sources):
        raise UsageError(
            f"{files[0].name} is a .bad file, which cannot be loaded together with other sources",
            ["Load it on its own:", command(recorded, [files[0].name])],
        )
    for source, sections in zip(files, loadable, strict=True):
        for section in sections:
            if found := conflicts(settings, section.options):
                raise UsageError(
                    f"{source.name} is a .bad file, and these options do not fit it",
                    [*found, "Load it with:", command(section.options, [source.name])],
                )
            if section.options != recorded:
                raise UsageError(
                    f"{source.name} holds rows that were loaded with other options than those before them",
                    ["Load the .bad file of each load on its own:", command(section.options, [source.name])],
                )
            if settings.values.decimal_comma and not recorded.get("decimal_comma"):
                _refuse_points(source, section)
    readers: list[Reader] = []
    rivals: list[Rival] = []
    # A later load's rows come later, in whatever order the files are named.
    by_time = sorted(
        zip(map(_baseline, loadable), files, contents, loadable, strict=True),
        key=lambda file: file[0].time if file[0] else 0,
    )
    for baseline, source, sections, kept in by_time:
        own = _readers(source, sections, kept)
        for reader in own:
            reader.baseline = baseline
            reader.source.merges = settings.write.write_op != "insert"
            reader.source.allows_stale = settings.bad_rows.allow_stale_rows
        # Without the line, the file is taken for the last one that was written under its name.
        own[0].source.origins = kept[0].origins or [(source.name, time.time())]
        rivals += _rivals(kept, own, len(readers))
        readers += own
    for each in readers:
        each.rivals = rivals
    settings = with_recorded(settings, recorded)
    if settings.values.decimal_comma and settings.values.decimal_point:
        raise UsageError(
            f"{files[0].name} is a .bad file whose rows were loaded with the other decimal mark",
            ["Write its numbers with that mark, and load it with:", command(recorded, [files[0].name])],
        )
    return readers, settings


def all_rows_readers(source: Source, *, lenient: bool) -> Sequence[Reader]:
    """Readers of all of a `.bad` file. `lenient` ones split a line with too many or few fields anyway."""
    sections = read_sections(
        source, {"remove_extra": True, "supply_missing": True, "lenient": True} if lenient else {}
    )
    return _readers(source, sections, sections)


def _baseline(sections: list[Section]) -> Baseline | None:
    first = next(filter(None, (section.baseline for section in sections)), None)
    return first and first._replace(states=[line for section in sections for line in section.states])


def _rivals(sections: list[Section], readers: list["BadFileReader"], first: int) -> Iterator[Rival]:
    """A file's rivals, with positions that order them among its rows. `first` is its first reader's index."""
    starts = [reader.first_line for reader in readers[1:]]
    for section in sections:
        for line, values in section.rivals.items():
            yield Rival(position(first + bisect(starts, line), line), values)


def _committed(
    source: Source, sections: list[Section], committed: Callable[[int], bool | None]
) -> list[Section]:
    """The sections whose good rows are in the table."""
    for section in sections:
        if section.options.get("dryrun"):
            section.outcome = "dry run"
        if section.outcome is None:
            section.outcome = _ask_outcome(source, section, committed)
    if kept := [section for section in sections if section.outcome == "committed"]:
        return kept
    if sections and sections[0].outcome == "dry run":
        cause, advice = "a dry run", "without --dryrun and with"
    else:
        cause, advice = "a load that rolled back", "with"
    rows = _row_count(sections)
    raise SourceError(
        f"{source.name} was left by {cause}, so the good rows of that load are not in the table either",
        [
            f"Fix the source or the table and run that command again, or run it {advice} --max-bad-rows N "
            f"(this file has {rows}; -1 is no limit) and then load the .bad file that it writes"
        ],
    )


def _row_count(sections: list[Section]) -> int:
    return sum(block.rows for section in sections for block in section.blocks)


def _ask_outcome(source: Source, section: Section, committed: Callable[[int], bool | None]) -> str:
    answer = None if section.transaction is None else committed(section.transaction)
    if answer is None:
        raise SourceError(
            f"Neither {source.name} nor the server tells whether the load that wrote it committed",
            [
                "Look in the table for the good rows of that load. If they are there, add the line "
                f"'#outcome: committed' after line {section.line}; if not, '#outcome: rolled back'"
            ],
        )
    return "committed" if answer else "rolled back"


def _refuse_points(source: Source, section: Section) -> None:
    if line := next(filter(None, (block.decimal_point_line for block in section.blocks)), None):
        raise UsageError(
            f"--decimal-comma could misread {source.name}: line {line} has a number with a decimal point",
            ["Write the other numbers in the file with a point too, and load it without that option"],
        )


def _readers(source: Source, sections: list[Section], kept: list[Section]) -> list["BadFileReader"]:
    # Where rows compete for keys their order matters, so only neighbours share a reader.
    ordered = bool(kept[0].options["keys"])
    groups: dict[tuple[DeclaredFields, int], list[RowBlock]] = {}
    every = (block for section in kept for block in section.blocks)
    for run, (fields, blocks) in enumerate(groupby(every, lambda block: block.fields)):
        groups.setdefault((fields, run if ordered else 0), []).extend(blocks)
    groups = groups or {(kept[0].fields, 0): []}  # Every row was deleted, and the load has nothing to do.
    readers = [
        BadFileReader(BadFileSource(source, number), fields, blocks)
        for number, ((fields, _), blocks) in enumerate(groups.items(), 1)
    ]
    if left := _row_count(sections) - _row_count(kept):
        note = f"Passing over {left} row(s) of a step that rolled back; finishing that load reads them again"
        readers[0].notes = [*readers[0].notes, note]
    return readers


class BadFileReader(Reader):
    """Reads the rows that have the same fields. A row's number is its line in the file."""

    format = ".bad"
    typed = False
    source: BadFileSource

    def __init__(self, source: BadFileSource, fields: DeclaredFields, blocks: list[RowBlock]) -> None:
        self.source = source
        self.schema = pa.schema([(name, pa.string()) for name in fields.names])
        self.size = sum(block.size for block in blocks)
        self.field_types = {name: kind for name, kind in zip(fields.names, fields.types, strict=True) if kind}
        # A few rows could seem to prove what their whole source contradicts, so only the record counts.
        self.notations = dict(enumerate(fields.notations))
        self.notes = [
            f"Field {name} has {NOTATIONS[notation].description}, as recorded in {source.name}"
            for name, notation in zip(fields.names, fields.notations, strict=True)
            if notation
        ]
        self._blocks = blocks
        self._uses: Mapping[int, FieldUse] = {}
        self.first_line = blocks[0].first_line if blocks else 1
        split = [block for block in blocks if block.layout]
        starts = [block.first_line for block in split]
        self.layout = BadFileLayout(fields, starts, [block.layout for block in split])

    def adapt_to(self, needs: TableNeeds) -> None:
        self._uses = needs.uses

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        start = 1
        for block in self._blocks:
            stop = block.last_line + 1
            yield Unit(start, stop, block.size, block.size, partial(self._read, block, fields))
            start = stop

    def _read(self, block: RowBlock, fields: Sequence[int]) -> Iterator[Batch]:
        try:
            with self.source.open_file() as file:
                data = file.read_at(block.size, block.offset)
        except OSError as error:
            raise SourceError(f"Cannot read {self.source.name}: {error}") from None
        split_rows, malformed = {}, []
        numbered = enumerate(data.split(b"\n"), block.first_line)
        lines = {number: line.removesuffix(b"\r") for number, line in numbered if syntax.is_row(line)}
        split = _json_splitter(list(lines.values()), block, self._uses) or _split_delimited
        for number, line in lines.items():
            try:
                split_rows[number] = _values(line, block, split)
            except ValueError as error:
                malformed.append(Malformed(number, line, str(error)))
        if block.layout and not is_json(block.layout):
            fixed = {
                number: row for number, row in split_rows.items() if lines[number].startswith(syntax.UNSPLIT)
            }
            for number, reason in self._open_points(fixed, block.layout):
                malformed.append(Malformed(number, lines[number], reason))
                del split_rows[number]
            malformed.sort()
        numbers, rows = list(split_rows), split_rows.values()
        if len(data) != block.size or len(rows) + len(malformed) != block.rows:
            raise SourceError(f"{self.source.name} changed during the load")
        columns = [texts_of(*(row[index] for row in rows)).view(pa.string()) for index in fields]
        yield Batch(columns, np.array(numbers, np.int64), malformed)

    def _open_points(
        self, rows: Mapping[int, Sequence[bytes | None]], layout: Mapping[str, Any]
    ) -> Iterator[tuple[int, str]]:
        """The fixed lines with a 1.234 that the first load would have doubted, had it split them."""

        def having(clue: Clue, values: Sequence[bytes | None], indexes: Iterable[int]) -> list[int]:
            return [index for index in indexes if re.match(clue.value.encode(), values[index] or b"")]

        numbers = [
            index
            for index, (column, rules) in self._uses.items()
            if column.kind in (*NUMERIC, "money")
            and not (rules.values.decimal_comma or rules.values.decimal_point or rules.values.like_gpload)
        ]
        doubted = {
            number: found[0]
            for number, row in rows.items()
            if (found := having(Clue.OPEN_POINT, row, numbers))
            and not having(Clue.DECIMAL_POINT, row, numbers)
        }
        mark = "," if "1.234,56" in self.notations.values() else layout.get("decimal_mark")
        if doubted and mark is None:
            amounts = (having(Clue.COMMA_AMOUNT, row, range(len(row))) for row in rows.values())
            mark = "," if layout["text"].get("delimiter") == ";" or any(amounts) else "."
        for number, index in doubted.items() if mark == "," else ():
            reason = "may separate thousands (give --decimal-comma if it does, or else --decimal-point)"
            yield number, f"the point in field {self.schema[index].name} {reason}"


def _values(line: bytes, block: RowBlock, split: Splitter) -> list[bytes | None]:
    if line.startswith(syntax.UNSPLIT):
        return _split_again(syntax.unescaped(line.removeprefix(syntax.UNSPLIT)), block.layout, split)
    values = syntax.row_values(line)
    if len(values) != len(block.fields.names):
        raise ValueError(f"{len(values)} value(s) between tabs, for {len(block.fields.names)} field(s)")
    return values


def _split_again(text: bytes, layout: dict[str, Any] | None, split: Splitter) -> list[bytes | None]:
    if layout is None:
        raise ValueError("no #layout: line above it says how to split it")
    try:
        own = split(text, layout["text"])
        return [
            own[index] if index is not None else None if constant is None else constant.encode()
            for index, constant in zip(layout["places"], layout["constants"], strict=True)
        ]
    except (TypeError, LookupError, AttributeError):
        raise ValueError("the #layout: line above it is damaged") from None


def _split_delimited(text: bytes, layout: Mapping[str, Any]) -> list[bytes | None]:
    from ybload.formats.delimited.reader import split_again

    return split_again(text, layout)


def _json_splitter(lines: list[bytes], block: RowBlock, uses: Mapping[int, FieldUse]) -> Splitter | None:
    """Split a block's lines of JSON all at once, which takes about as long as one of them."""
    if not block.layout or not is_json(block.layout):
        return None
    from ybload.formats.jsonl.layout import split_again

    texts, places = [], block.layout["places"]
    for line in lines:
        if line.startswith(syntax.UNSPLIT):
            with suppress(ValueError):
                texts.append(syntax.unescaped(line.removeprefix(syntax.UNSPLIT)))
    by_place = {places[index]: use for index, use in uses.items() if places[index] is not None}
    found = dict(zip(texts, split_again(texts, block.layout["text"], by_place) if texts else (), strict=True))

    def split(text: bytes, _: Mapping[str, Any]) -> list[bytes | None]:
        if isinstance(values := found[text], str):
            raise ValueError(values)
        return values

    return split
