"""A bad row, and what it shares with the other rows of its source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Origin:
    index: int
    """The source's place in the load."""
    name: str
    fields: tuple[str, ...]
    """The names of the loaded fields, after `--field-defs`."""
    types: tuple[str | None, ...]
    """The SQL type of each field that is staged under a type of its own."""
    places: tuple[int | None, ...]
    """Each field's index among the source's own; None for a partition field."""
    constants: tuple[str | None, ...]
    """The value of each partition field."""
    layout: Mapping[str, Any] | None
    """The reader's."""
    notations: tuple[str | None, ...] = ()
    """The notation that each field's values proved, which its bad rows alone might not."""


@dataclass(frozen=True)
class BadRow:
    origin: Origin
    number: int
    column: str | None
    reason: str
    values: Sequence[bytes | None] | None
    """One spelled value for each of the origin's fields; None for a malformed line."""
    text: bytes | None = None
    """The malformed line."""


@dataclass(frozen=True)
class Rival:
    """A good row that won a key which a bad row has too."""

    position: int
    values: Mapping[str, str | None]
    """Its key and what rows are ranked by, as the server writes them."""
