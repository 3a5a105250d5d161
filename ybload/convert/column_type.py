"""What a conversion needs to know of the column that it feeds."""

from dataclasses import dataclass, field

from ybload.options.load import ValueOptions


@dataclass(frozen=True)
class ColumnType:
    kind: str
    """With domains looked through: a built-in type's `typname` (int4, bpchar, timestamptz, int4range),
    or `enum`, `array`, `vector` (pgvector's) or `other`."""
    sql: str
    """The declared type as SQL spells it."""
    oid: int = 0
    """Of the declared type, which is what a binary array names as its element."""
    typmod: int = -1
    """As in `pg_attribute`, or from the domain. An array's element carries it too."""
    labels: tuple[str, ...] = ()
    element: "ColumnType | None" = None
    input_sql: str = ""
    """The type to cast text to so that assigning the result checks what text input checks."""


@dataclass(frozen=True)
class Rules:
    """What shapes a value besides the two types."""

    zone: str = "UTC"
    """`--time-zone`, or else the database's TimeZone setting."""
    values: ValueOptions = field(default_factory=ValueOptions)
    nested_as_text: bool = False
    """Whether `--serialize-nested-as-json` was given."""
