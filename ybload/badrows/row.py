"""A bad row, and what it shares with the other rows of its source."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ybload.formats.reader import LineLayout


class DeclaredFields(NamedTuple):
    """What a `#fields:` line declares about the rows below it."""

    names: tuple[str, ...]
    types: tuple[str | None, ...]
    typed: bool
    """Whether the rows come from a format with types, whose numbers we turned into text ourselves."""
    notations: tuple[str | None, ...] = ()


@dataclass(frozen=True)
class BadFileLayout(LineLayout):
    """The declarations in a `.bad` file, which still hold for a line that is set aside again."""

    fields: DeclaredFields
    starts: Sequence[int]
    """The line from which each of `layouts` applies."""
    layouts: Sequence[Mapping[str, Any] | None]

    def recorded(self, line: int) -> Mapping[str, Any] | None:
        index = bisect(self.starts, line)
        return self.layouts[index - 1] if index else None


@dataclass(frozen=True)
class Origin:
    """The source that a bad row came from, and the fields that were loaded from it."""

    index: int
    """The source's index in the load."""
    name: str
    fields: tuple[str, ...]
    """The names of the loaded fields, after `--field-defs`."""
    types: tuple[str | None, ...]
    """Each field's SQL type, where --field-defs or the user's SQL gave it one other than its column's."""
    places: tuple[int | None, ...]
    """Each field's index among the source's own; None for a partition field."""
    constants: tuple[str | None, ...]
    """The value of each field that is not the source's own, if all its rows share one."""
    layout: LineLayout | None
    notations: tuple[str | None, ...] = ()
    """Each field's notation, which the bad rows alone might not show."""
    numbering: tuple[int, ...] = ()
    """The indexes of the fields that hold the row's number."""


class BadRow(NamedTuple):
    origin: Origin
    number: int
    column: str | None
    reason: str
    values: Sequence[bytes | None] | None
    """The text of each of the origin's fields; None for a malformed line."""
    text: bytes | None = None
    """The malformed line."""
