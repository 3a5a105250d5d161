"""What every format's reader provides: a schema, units, and their batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ybload.convert.column_type import CatalogType, ColumnType, Rules
from ybload.convert.result import Fault
from ybload.errors import SourceError
from ybload.storage.source import Source

BATCH_BYTES = 4 << 20
"""The decoded size that readers aim at for a batch. At 2.5 MB, TPC-H's lineitem table takes a quarter more
CPU, and at 5 MB float arrays sometimes take over 400 MB of memory."""

FOOTER_REASON = (
    "looks like a total or a note below the rows (--footer skip passes over it, and --footer load stores it)"
)


class Malformed(NamedTuple):
    """A line of text that could not be split into the file's fields."""

    number: int
    text: bytes
    """The line as it was, in UTF-8 where it was valid, without its line end."""
    reason: str


@dataclass(frozen=True)
class Batch:
    columns: Sequence[pa.Array]
    """The requested fields, in the requested order. Any may be a dictionary array of the field's type."""
    numbers: NDArray[np.int64]
    """Each row's 1-based number in its source, ascending: for text, the line on which it starts."""
    malformed: Sequence[Malformed] = ()
    faults: Sequence[tuple[int, Fault]] = ()
    """Values that the reader knows to be wrong, each with its index in `columns`."""
    size: int = 0
    """Its decoded bytes, where the reader measured them. They can be far above its unit's estimate."""
    padding: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp))
    """The numbers of the lines of only delimiters that were skipped, ascending."""


class LineLayout(ABC):
    """How the reader of a text format splits lines into fields."""

    typed = False
    """True if the format itself says how numbers are written."""

    @abstractmethod
    def recorded(self, line: int) -> Mapping[str, Any] | None:
        """What a `.bad` file must record, as JSON, to split this malformed line again."""


class Rival(NamedTuple):
    """A good row that was loaded, and has the same key as a bad row."""

    position: int
    values: Mapping[str, str | None]
    """Its key and the columns that rows are ranked by, as the server writes them."""


UNRECORDED = ""
"""The server of the baseline that stands in for the one that a `.bad` file of version 1 lacks."""


class Baseline(NamedTuple):
    """What a table held for the keys of a load's bad rows, when that load committed."""

    columns: list[str]
    time: float
    server: str | None
    snapshot: str
    transaction: int
    states: list[str]
    """Lines of KEY:STATE, which are hashes of a key and of `columns` in its rows. A key's last one counts."""


class FieldsUnknown(SourceError):
    """A row has a field that the schema lacks. The load calls `find_all_fields`, and starts again."""


class FieldUse(NamedTuple):
    """The type that a field is converted to, and the rules for that."""

    type: ColumnType
    rules: Rules


@dataclass(frozen=True)
class TableNeeds:
    """What the table requires of a source's fields, which settles some ambiguities of text."""

    typed: bool
    """Some field goes to a column that is not plain text, so a header's name would be a bad value there."""
    never_empty: tuple[int, ...]
    """The indexes of the fields whose type has no empty value."""
    needs_a_value: bool
    """A row of NULLs would be a bad row."""
    uses: Mapping[int, FieldUse] = field(default_factory=dict)
    """By the index of each field that is loaded."""


class Unit(NamedTuple):
    """A part of a source that one thread can read: row groups, a stripe or a block of lines."""

    start: int
    stop: int
    """The unit holds the row numbers in [start, stop). Each unit starts where the one before stops."""
    size: int
    """An estimate of its decoded bytes."""
    stored: int
    """How many of the source's stored bytes it covers, for progress."""
    read: Callable[[], Iterator[Batch]]
    """Decodes the unit, in any thread, while other units are read. Raises SourceError."""


class Reader(ABC):
    """One source, opened and checked. It holds no open file between calls unless the source is a stream.

    Thousands exist at once, so they are small. Those of rereadable sources can be pickled, and give each
    row the same number every time.
    """

    source: Source
    schema: pa.Schema
    format: str
    """The format's name in messages: Parquet, ORC, CSV."""
    size: int | None
    """An estimate of the decoded bytes; unknown for a stream."""
    rows: int | None = None
    """Known where the format has a footer; `units` then reads no data."""
    named: bool = True
    """False for text with no header, whose fields go by position."""
    typed: bool = True
    """False where every field is text whatever it holds."""
    blank: bool = False
    """True for text with no header and no row, whose fields are therefore unknown."""
    semicolons: bool = False
    """True for text that is separated by semicolons, which is a sign of decimal commas."""
    index_fields: frozenset[str] = frozenset()
    """Fields that hold a pandas index."""
    unreadable: Mapping[int, str] = {}
    """By a field's index: why its true values cannot be read. A load that would use the field is refused."""
    nested: Mapping[int, int] = {}
    """By the index of each text field that holds only JSON objects or arrays: which of the two it has."""
    notes: Sequence[str] = ()
    """What the reader decided that the log should tell, such as a skipped title."""
    layout: LineLayout | None = None
    """None unless the format is text."""
    field_types: Mapping[str, str] = {}
    """For a `.bad` file: the SQL types that fields had in the load that wrote it."""
    rivals: Sequence[Rival] = ()
    """For a `.bad` file: the loaded rows that have its rows' keys. A load's readers share one list."""
    baseline: Baseline | None = None
    """For the `.bad` file of a keyed load. One file's readers share one object."""
    notations: Mapping[int, str | None] = {}
    """By a field's index, once known: the key in `NOTATIONS` that its values are written in, if any."""

    @abstractmethod
    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        """The source in order, from row number 1, reading only the fields at these indexes."""

    def leaf_units(self, leaves: Mapping[int, Collection[int]]) -> Iterator[Unit]:
        """As `units`, given each field's index and the leaves that are needed of it, counted depth first.

        A struct may then lack the members that have none of those leaves.
        """
        return self.units(list(leaves))

    def spooled(self) -> "Reader":
        """Return a reader of the same rows that can be read again. For a pipe, spool the source first."""
        return self

    def find_all_fields(self) -> bool:
        """Complete a schema that was taken from the first rows. Return whether that changed it."""
        return False

    def check_use(self, index: int, use: FieldUse) -> None:  # noqa: B027
        """Raise Unconvertible for a field that makes no sense in a column, though its type would."""

    def adapt_to(self, needs: TableNeeds) -> None:  # noqa: B027
        """Called once the fields are matched with columns, before any unit is read. Raises SourceError."""

    def inferred_schema(self) -> pa.Schema:
        """The schema with the types that a new table should be made from."""
        return self.schema

    def original_types(self) -> Mapping[int, tuple[CatalogType, ...]]:
        """By a field's index: the type of the column that it was unloaded from, then any to fall back on."""
        return {}

    def describe_field(self, index: int) -> Sequence[str]:
        """A field's declaration in the format's own notation, a line at a time."""
        return [f"{self.schema[index].name}: {self.schema[index].type}"]
