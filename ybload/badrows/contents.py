"""One pass over a `.bad` file, which notes where its rows are and keeps none of them."""

import io
import json
import re
from dataclasses import dataclass, field
from typing import Any

from ybload.badrows import syntax
from ybload.badrows.options import checked_options
from ybload.badrows.row import Fields
from ybload.convert.notation import NOTATIONS
from ybload.errors import SourceError, UsageError
from ybload.storage.source import Source

_STRETCH_BYTES = 1 << 20
"""Small, because a stretch is split into Python objects, which take many times its size."""
_DIRECTIVE = re.compile(rb"#(options|transaction|fields|layout|rival|outcome):(.*)", re.DOTALL)
_POINTED_NUMBER = re.compile(rb'(?:^|\t)(?:-?\d+\.\d+(?:e[-+]?\d+)?(?:\t|\r?$)|[{\[][^\t"]*\d\.\d)')
_NO_FIELDS = Fields((), (), False)


@dataclass
class Stretch:
    """Consecutive lines under the same declarations."""

    fields: Fields
    layout: dict[str, Any] | None
    first_line: int
    last_line: int
    offset: int
    size: int = 0
    rows: int = 0
    pointed_line: int | None = None
    """The first that has a typed number with a decimal point."""


@dataclass
class Section:
    """The rows that one transaction set aside."""

    line: int
    options: dict[str, Any]
    transaction: int | None
    outcome: str | None = None
    fields: Fields = _NO_FIELDS
    """The last that it declares."""
    stretches: list[Stretch] = field(default_factory=list)
    rivals: dict[int, dict[str, str | None]] = field(default_factory=dict)
    """The values of each #rival: line, by its number."""


def read_sections(source: Source) -> list[Section]:
    scan = _Scan(source.name)
    offset = 0
    try:
        with io.BufferedReader(source.open_stream()) as file:
            for number, line in enumerate(file, 1):
                if number > 1:
                    scan.take(line, number, offset)
                offset += len(line)
    except OSError as error:
        raise SourceError(f"Cannot read {source.name}: {error}") from None
    if scan.options is None:
        raise scan.damaged(2, "the #options: line is missing")
    return scan.sections


class _Scan:
    def __init__(self, name: str) -> None:
        self.name = name
        self.sections: list[Section] = []
        self.options: dict[str, Any] | None = None
        self._fields: Fields | None = None
        self._layout: dict[str, Any] | None = None
        self._stretch: Stretch | None = None

    def damaged(self, number: int, cause: str) -> SourceError:
        return SourceError(
            f"{self.name}, line {number}: {cause}",
            ["In a .bad file, change only the rows, and keep the lines that start with #"],
        )

    def take(self, line: bytes, number: int, offset: int) -> None:
        if syntax.is_row(line):
            self._row(line, number, offset)
        elif found := _DIRECTIVE.match(line):
            name = found[1].decode()
            if name != "rival":
                self._stretch = None
            try:
                self._directive(name, found[2].decode().strip(), number)
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError, UsageError):
                # A last line that is cut short is what a client leaves when it is killed while writing.
                if line.endswith(b"\n"):
                    raise self.damaged(number, f"the #{name}: line is damaged") from None

    def _row(self, line: bytes, number: int, offset: int) -> None:
        if self.options is None:
            raise self.damaged(number, "the #options: line is missing")
        if not self._fields or not self.sections:
            raise self.damaged(number, "a row has no #transaction: and #fields: lines above it")
        if not self._stretch or self._stretch.size > _STRETCH_BYTES:
            self._stretch = Stretch(self._fields, self._layout, number, number, offset)
            self.sections[-1].stretches.append(self._stretch)
        stretch = self._stretch
        stretch.last_line, stretch.size = number, offset + len(line) - stretch.offset
        stretch.rows += 1
        if stretch.fields.typed and not stretch.pointed_line and _POINTED_NUMBER.search(line):
            stretch.pointed_line = number

    def _directive(self, name: str, text: str, number: int) -> None:
        if name == "outcome":
            if self.sections[-1].outcome:
                raise ValueError("The #transaction: line between two outcomes is gone.")
            self.sections[-1].outcome = syntax.OUTCOMES[syntax.OUTCOMES.index(text)]
            return
        value = json.loads(text)
        if name == "options":
            if value["version"] > syntax.VERSION:
                raise SourceError(
                    f"{self.name} is a .bad file of version {value['version']}, and this ybload reads "
                    f"version {syntax.VERSION}. Load it with the ybload that wrote it"
                )
            self.options = checked_options(value)
        elif name == "transaction":
            if self.options is None:
                raise self.damaged(number, "the #options: line is missing")
            self.sections.append(Section(number, self.options, None if value is None else int(value)))
        elif name == "rival":
            if not all(isinstance(text, str | None) for text in value.values()):
                raise TypeError
            self.sections[-1].rivals[number] = value
        elif name == "fields":
            self._fields = self.sections[-1].fields = _fields(value)
            self._layout = None
        else:
            self._layout = _layout(value, self._fields)


def _fields(declared: dict[str, Any]) -> Fields:
    names = tuple(declared["names"])
    types = tuple(declared.get("types") or [None] * len(names))
    notations = tuple(declared.get("notations") or [None] * len(names))
    for name, kind, notation in zip(names, types, notations, strict=True):
        if notation is not None and notation not in NOTATIONS:
            raise ValueError
        (name + (kind or "")).encode()  # Raises unless both are text.
    return Fields(names, types, bool(declared.get("typed")), notations)


def _layout(declared: dict[str, Any], fields: Fields | None) -> dict[str, Any]:
    for _, place, constant in zip(
        fields.names if fields else (), declared["places"], declared["constants"], strict=True
    ):
        if not isinstance(place, int | None) or not isinstance(constant, str | None):
            raise TypeError
    return {**declared, "text": dict(declared["text"])}
