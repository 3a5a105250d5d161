"""What a conversion needs to know of the column that it feeds."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ybload.options.load import ValueOptions


@dataclass(frozen=True)
class ColumnType:
    kind: str
    """The base type, past any domain: a built-in `typname` (int4, bpchar, int4range),
    or `enum`, `array`, `vector` (pgvector's) or `other`."""
    sql: str
    """The declared type as written in SQL."""
    oid: int = 0
    """The declared type's OID, which a binary array names as its element type."""
    typmod: int = -1
    """The modifier from `pg_attribute` or the domain. An array's element carries it too."""
    labels: tuple[str, ...] = ()
    element: "ColumnType | None" = None
    input_sql: str = ""
    """The type to cast text to so that assigning the result checks what text input checks."""
    family: str = ""
    """For those `other` types that some fields convert to without the server's text input: `composite`,
    `halfvec`, `hstore`, `geometry` or `geography`."""
    attributes: "tuple[tuple[str, ColumnType], ...]" = ()
    """A composite type's names and types."""


class CatalogType(NamedTuple):
    """A PostgreSQL type as a file names it. It is untrusted, and must never be written into SQL as a name."""

    schema: str
    name: str
    typmod: int


@dataclass(frozen=True)
class Rules:
    """The settings that affect a conversion."""

    zone: str = "UTC"
    """`--time-zone`, or else the database's TimeZone setting."""
    values: ValueOptions = field(default_factory=ValueOptions)
    nested_as_text: bool = False
    """Whether `--serialize-nested-as-json` was given."""
    allow_unmatched: bool = False
    """Whether `--allow-unmatched-fields` was given."""
    text_for_server: bool = False
    """Whether the server, and not a conversion of strings, reads what `Conversion.to_text` gives."""
