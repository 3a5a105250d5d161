"""One pass over a `.bad` file, which notes where its rows are and keeps none of them."""

import io
import json
import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from ybload.badrows import syntax
from ybload.badrows.options import checked_options
from ybload.badrows.row import DeclaredFields
from ybload.badrows.source import Origin
from ybload.convert.notation import NOTATIONS
from ybload.errors import SourceError, UsageError
from ybload.formats.reader import UNRECORDED, Baseline
from ybload.storage.source import Source

_BLOCK_BYTES = 1 << 20
"""Small, because a block is split into Python objects, which take many times its size."""
_DIRECTIVE = re.compile(
    rb"#(options|origins|transaction|fields|layout|rival|baseline|held|outcome):(.*)", re.DOTALL
)
_DECIMAL_POINT = re.compile(rb'(?:^|\t)(?:-?\d+\.\d+(?:e[-+]?\d+)?(?:\t|\r?$)|[{\[][^\t"]*\d\.\d)')
_STATES = re.compile(r"(?:[0-9a-f]{16}:(?:[0-9a-f]{16}(?:@[0-9]+)?|[-?])(?: |$))+")
_NO_FIELDS = DeclaredFields((), (), False)


@dataclass
class RowBlock:
    """Consecutive lines under the same declarations, which are read as one unit."""

    fields: DeclaredFields
    layout: dict[str, Any] | None
    first_line: int
    last_line: int
    offset: int
    size: int = 0
    rows: int = 0
    decimal_point_line: int | None = None
    """The first line with a decimal point in a number that came from a typed format."""


@dataclass
class Section:
    """The rows that one transaction set aside."""

    line: int
    options: dict[str, Any]
    transaction: int | None
    origins: list[Origin]
    outcome: str | None = None
    fields: DeclaredFields = _NO_FIELDS
    """The last fields that it declares."""
    blocks: list[RowBlock] = field(default_factory=list)
    rivals: dict[int, dict[str, str | None]] = field(default_factory=dict)
    """The values of each #rival: line, by its number."""
    baseline: Baseline | None = None
    states: list[str] = field(default_factory=list)


def read_sections(source: Source, repairs: dict[str, bool]) -> list[Section]:
    """`repairs` override the recorded rules for splitting malformed lines."""
    parser = _Parser(source.name, repairs)
    offset = 0
    try:
        with io.BufferedReader(source.open_stream()) as file:
            for number, line in enumerate(file, 1):
                if number > 1:
                    parser.take(line, number, offset)
                else:
                    parser.heading = line
                offset += len(line)
    except OSError as error:
        raise SourceError(f"Cannot read {source.name}: {error}") from None
    if parser.options is None:
        raise parser.damaged(2, "the #options: line is missing")
    return parser.sections


class _Parser:
    def __init__(self, name: str, repairs: dict[str, bool]) -> None:
        self.name, self._repairs = name, repairs
        self.sections: list[Section] = []
        self.options: dict[str, Any] | None = None
        self.heading = b""
        self._version = syntax.VERSION
        self._origins: list[Origin] = []
        self._fields: DeclaredFields | None = None
        self._layout: dict[str, Any] | None = None
        self._block: RowBlock | None = None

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
                self._block = None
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
        fields, layout = self._fields, self._layout
        if layout and is_json(layout) and line.startswith(syntax.UNSPLIT):
            fields, layout = _with_new_keys(fields, layout, line)
        if not self._block or self._block.size > _BLOCK_BYTES or self._block.layout != layout:
            self._block = RowBlock(fields, layout, number, number, offset)
            self.sections[-1].blocks.append(self._block)
        block = self._block
        block.last_line, block.size = number, offset + len(line) - block.offset
        block.rows += 1
        if block.fields.typed and not block.decimal_point_line and _DECIMAL_POINT.search(line):
            block.decimal_point_line = number

    def _directive(self, name: str, text: str, number: int) -> None:
        if name == "outcome":
            if self.sections[-1].outcome:
                raise ValueError("The #transaction: line between two outcomes is gone.")
            self.sections[-1].outcome = syntax.OUTCOMES[syntax.OUTCOMES.index(text)]
            return
        if name == "held":
            if not _STATES.fullmatch(text):
                raise ValueError
            self.sections[-1].states.append(text)
            return
        value = json.loads(text)
        if name == "options":
            if value["version"] > syntax.VERSION:
                raise SourceError(
                    f"{self.name} is a .bad file of version {value['version']}, and this ybload reads "
                    f"version {syntax.VERSION}. Load it with the ybload that wrote it"
                )
            self.options, self._version = checked_options(value), value["version"]
        elif name == "origins":
            self._origins += [(str(path), float(time)) for path, time in value]
        elif name == "transaction":
            if self.options is None:
                raise self.damaged(number, "the #options: line is missing")
            transaction = None if value is None else int(value)
            self.sections.append(Section(number, self.options, transaction, self._origins))
            if self._version == 1 and self.options["keys"] and transaction:
                self.sections[-1].baseline = _unrecorded_baseline(self.heading, transaction)
        elif name == "rival":
            if not all(isinstance(text, str | None) for text in value.values()):
                raise TypeError
            self.sections[-1].rivals[number] = value
        elif name == "baseline":
            self.sections[-1].baseline = _baseline(value)
        elif name == "fields":
            self._fields = self.sections[-1].fields = _fields(value)
            self._layout = None
        else:
            _check_layout(value, self._fields)
            self._layout = {**value, "text": dict(value["text"]) | self._repairs}


def is_json(layout: dict[str, Any]) -> bool:
    return bool(layout["text"].get("format") == "jsonl")


def _with_new_keys(
    fields: DeclaredFields, layout: dict[str, Any], line: bytes
) -> tuple[DeclaredFields, dict[str, Any]]:
    """The declarations for a fixed line of JSON, which may have keys that no other line had."""
    from ybload.formats.jsonl.layout import keys_with_those_of

    known = layout["text"]["keys"]
    try:
        keys = keys_with_those_of(syntax.unescaped(line.removeprefix(syntax.UNSPLIT)), layout["text"])
    except ValueError:
        return fields, layout
    new = keys[len(known) :]
    blank = (None,) * len(new)
    fields = DeclaredFields(
        (*fields.names, *new), fields.types + blank, fields.typed, fields.notations + blank
    )
    return fields, {
        "places": [*layout["places"], *range(len(known), len(keys))],
        "constants": [*layout["constants"], *blank],
        "text": layout["text"] | {"keys": keys},
    }


def _fields(declared: dict[str, Any]) -> DeclaredFields:
    names = tuple(declared["names"])
    types = tuple(declared.get("types") or [None] * len(names))
    notations = tuple(declared.get("notations") or [None] * len(names))
    for name, kind, notation in zip(names, types, notations, strict=True):
        if notation is not None and notation not in NOTATIONS:
            raise ValueError
        (name + (kind or "")).encode()  # Raises unless both are text.
    return DeclaredFields(names, types, bool(declared.get("typed")), notations)


def _baseline(declared: dict[str, Any]) -> Baseline:
    if not re.fullmatch(r"[0-9]+:[0-9]+:[0-9,]*", snapshot := declared["snapshot"]):
        raise ValueError
    columns, time = list(map(str, declared["columns"])), float(declared["time"])
    return Baseline(columns, time, declared["server"], snapshot, int(declared["transaction"]), [])


def _unrecorded_baseline(heading: bytes, transaction: int) -> Baseline | None:
    """With no hashes, only a row version from before the load's transaction shows that nothing is undone."""
    try:
        time = datetime.fromisoformat(heading.rpartition(b" at ")[2].decode().strip()).timestamp()
    except ValueError:
        return None
    return Baseline([], time, UNRECORDED, f"{transaction}:{transaction}:", transaction, [])


def _check_layout(declared: dict[str, Any], fields: DeclaredFields | None) -> None:
    names = fields.names if fields else ()
    if is_json(declared):
        "".join(declared["text"]["keys"]).encode()  # Raises unless all are text.
    for _, index, constant in zip(names, declared["places"], declared["constants"], strict=True):
        if not isinstance(index, int | None) or not isinstance(constant, str | None):
            raise TypeError
