"""Loading a `.bad` file again: which of its rows may load, with which options, and their batches."""

from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from ybload.badrows import syntax
from ybload.badrows.contents import Section, Stretch, read_sections
from ybload.badrows.destination import has_heading
from ybload.badrows.options import adopted, line_repairs, objections, reload_command
from ybload.badrows.row import BadFileLayout, Fields
from ybload.convert.notation import NOTATIONS
from ybload.errors import SourceError, UsageError
from ybload.formats.reader import Batch, Malformed, Reader, Rival, Unit
from ybload.options.settings import Settings
from ybload.row_ranges import position
from ybload.storage.source import Source


def is_bad_file(source: Source) -> bool:
    return has_heading(source.head(len(syntax.HEADING) + 3))


def reopen(
    sources: Sequence[Source], settings: Settings, committed: Callable[[int], bool | None]
) -> tuple[list[Reader], Settings]:
    """The readers of sources among which is a `.bad` file, and the settings that its rows need.

    `committed` is asked about a transaction whose outcome the file does not tell, and gives None if unknown.
    """
    files = [source.spooled() for source in sources if is_bad_file(source)]
    contents = [read_sections(source) for source in files]
    settled = [_settled(*each, committed) for each in zip(files, contents, strict=True)]
    recorded = settled[0][0].options
    repairs = line_repairs(settings)
    command = partial(reload_command, settings, "TABLE")
    if len(files) < len(sources):
        raise UsageError(
            f"{files[0].name} is a .bad file, which cannot be loaded together with other sources",
            ["Load it on its own:", command(recorded, [files[0].name])],
        )
    for source, sections in zip(files, settled, strict=True):
        for section in sections:
            if found := objections(settings, section.options):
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
            for stretch in section.stretches:
                if stretch.layout:
                    stretch.layout["text"] |= repairs
    readers: list[Reader] = []
    rivals: list[Rival] = []
    for source, sections, kept in zip(files, contents, settled, strict=True):
        own = _readers(source, sections, kept)
        rivals += _placed_rivals(kept, own, len(readers))
        readers += own
    for reader in readers:
        reader.rivals = rivals
    settings = adopted(settings, recorded)
    if settings.values.decimal_comma and settings.values.decimal_point:
        raise UsageError(
            f"{files[0].name} is a .bad file whose rows were loaded with the other decimal mark",
            ["Write its numbers with that mark, and load it with:", command(recorded, [files[0].name])],
        )
    return readers, settings


def lenient_readers(source: Source) -> Sequence[Reader]:
    """Readers of all the rows of a `.bad` file, which split a line with too many or few fields anyway."""
    sections = read_sections(source)
    for section in sections:
        for stretch in section.stretches:
            if stretch.layout:
                stretch.layout["text"] |= {"remove_extra": True, "supply_missing": True}
    return _readers(source, sections, sections)


def _placed_rivals(sections: list[Section], readers: list["BadFileReader"], first: int) -> Iterator[Rival]:
    """A file's rivals, with positions that order them among its rows. `first` is its first reader's index."""
    starts = [reader.first_line for reader in readers[1:]]
    for section in sections:
        for line, values in section.rivals.items():
            yield Rival(position(first + bisect(starts, line), line), values)


def _settled(
    source: Source, sections: list[Section], committed: Callable[[int], bool | None]
) -> list[Section]:
    """The sections whose good rows are in the table."""
    for section in sections:
        if section.options.get("dryrun"):
            section.outcome = "dry run"
        if section.outcome is None:
            section.outcome = _learned(source, section, committed)
    if kept := [section for section in sections if section.outcome == "committed"]:
        return kept
    if sections and sections[0].outcome == "dry run":
        cause, advice = "a dry run", "without --dryrun and with"
    else:
        cause, advice = "a load that rolled back", "with"
    rows = sum(stretch.rows for section in sections for stretch in section.stretches)
    raise SourceError(
        f"{source.name} was left by {cause}, so the good rows of that load are not in the table either",
        [
            f"Fix the source or the table and run that command again, or run it {advice} --max-bad-rows N "
            f"(this file has {rows}; -1 is no limit) and then load the .bad file that it writes"
        ],
    )


def _learned(source: Source, section: Section, committed: Callable[[int], bool | None]) -> str:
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
    if line := next((each.pointed_line for each in section.stretches if each.pointed_line), None):
        raise UsageError(
            f"--decimal-comma could misread {source.name}: line {line} has a number with a decimal point",
            ["Write the other numbers in the file with a point too, and load it without that option"],
        )


def _readers(source: Source, sections: list[Section], kept: list[Section]) -> list["BadFileReader"]:
    # Where rows compete for keys their order matters, so only neighbours share a reader.
    ordered = bool(kept[0].options["keys"])
    groups: dict[tuple[Fields, int], list[Stretch]] = {}
    every = (stretch for section in kept for stretch in section.stretches)
    for run, (fields, stretches) in enumerate(groupby(every, lambda stretch: stretch.fields)):
        groups.setdefault((fields, run if ordered else 0), []).extend(stretches)
    groups = groups or {(kept[0].fields, 0): []}  # Every row was deleted, and the load has nothing to do.
    readers = [
        BadFileReader(_Share(source, number), fields, stretches)
        for number, ((fields, _), stretches) in enumerate(groups.items(), 1)
    ]
    left = sum(
        each.rows for section in sections if section.outcome != "committed" for each in section.stretches
    )
    if left:
        readers[0].notes = [
            *readers[0].notes,
            f"Passing over {left} row(s) of a step that rolled back; finishing that load reads them again",
        ]
    return readers


class _Share(Source):
    """The file under a name of its own for each list of fields. Its rows hold their partition values."""

    def __init__(self, whole: Source, number: int) -> None:
        self._whole = whole
        self.name = whole.name if number == 1 else f"{whole.name}#{number}"
        self.size, self.stamp, self.path, self.remote = whole.size, whole.stamp, whole.path, whole.remote

    def head(self, size: int) -> bytes:
        return self._whole.head(size)

    def open_stream(self) -> pa.NativeFile:
        return self._whole.open_stream()

    def open_file(self) -> pa.NativeFile:
        return self._whole.open_file()


class BadFileReader(Reader):
    """The rows that share a list of fields. A row's number is its line in the file."""

    format = ".bad"
    typed = False

    def __init__(self, source: Source, fields: Fields, stretches: list[Stretch]) -> None:
        self.source = source
        self.schema = pa.schema([(name, pa.string()) for name in fields.names])
        self.size = sum(stretch.size for stretch in stretches)
        self.field_types = {name: kind for name, kind in zip(fields.names, fields.types, strict=True) if kind}
        # A few rows could seem to prove what their whole source contradicts, so only the record counts.
        self.notations = dict(enumerate(fields.notations))
        self.notes = [
            f"Field {name} has {NOTATIONS[notation].description}, as recorded in {source.name}"
            for name, notation in zip(fields.names, fields.notations, strict=True)
            if notation
        ]
        self._stretches = stretches
        self.first_line = stretches[0].first_line if stretches else 1
        split = [stretch for stretch in stretches if stretch.layout]
        starts = [stretch.first_line for stretch in split]
        self.layout = BadFileLayout(fields, starts, [stretch.layout for stretch in split])

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        start = 1
        for stretch in self._stretches:
            stop = stretch.last_line + 1
            yield Unit(start, stop, stretch.size, stretch.size, partial(self._read, stretch, fields))
            start = stop

    def _read(self, stretch: Stretch, fields: Sequence[int]) -> Iterator[Batch]:
        try:
            with self.source.open_file() as file:
                data = file.read_at(stretch.size, stretch.offset)
        except OSError as error:
            raise SourceError(f"Cannot read {self.source.name}: {error}") from None
        rows, numbers, malformed = [], [], []
        for number, line in enumerate(data.split(b"\n"), stretch.first_line):
            if syntax.is_row(line):
                line = line.removesuffix(b"\r")
                try:
                    rows.append(_values(line, stretch))
                    numbers.append(number)
                except ValueError as error:
                    malformed.append(Malformed(number, line, str(error)))
        if len(data) != stretch.size or len(rows) + len(malformed) != stretch.rows:
            raise SourceError(f"{self.source.name} changed during the load")
        columns = [pa.array([row[index] for row in rows], pa.binary()).view(pa.string()) for index in fields]
        yield Batch(columns, np.array(numbers, np.int64), malformed)


def _values(line: bytes, stretch: Stretch) -> list[bytes | None]:
    if line.startswith(syntax.UNSPLIT):
        return _split_again(syntax.unescaped(line.removeprefix(syntax.UNSPLIT)), stretch.layout)
    values = syntax.row_values(line)
    if len(values) != len(stretch.fields.names):
        raise ValueError(f"{len(values)} value(s) between tabs, for {len(stretch.fields.names)} field(s)")
    return values


def _split_again(text: bytes, layout: dict[str, Any] | None) -> list[bytes | None]:
    from ybload.formats.delimited.reader import split_again

    if layout is None:
        raise ValueError("no #layout: line above it says how to split it")
    try:
        own = split_again(text, layout["text"])
        return [
            own[place] if place is not None else None if constant is None else constant.encode()
            for place, constant in zip(layout["places"], layout["constants"], strict=True)
        ]
    except (TypeError, LookupError, AttributeError):
        raise ValueError("the #layout: line above it is damaged") from None
