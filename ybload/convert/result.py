"""The types that describe a conversion and its result."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
AMBIGUOUS_DATE = "the order of day, month and year is not known (give --date-style DMY, MDY or YMD)"


class Fault(NamedTuple):
    """Rows of one column that do not fit, all for one reason."""

    rows: NDArray[np.intp]
    """Ascending indexes; never empty, and never of a NULL."""
    reason: str
    """Such as "out of range for smallint". The caller adds the value and the column."""


class Converted(NamedTuple):
    """A column in the form that the server's binary input takes. NULL and faulty rows hold anything."""

    values: NDArray[Any] | pa.Array
    """One element a row: numpy for a fixed width (plain or structured, in any byte order: the encoder
    makes it big-endian), else an Arrow binary array of the bytes to send, or a dictionary array of one."""
    valid: Mask | None = None
    """False for NULL; None when no row is."""
    faults: Sequence[Fault] = ()


Convert = Callable[[pa.Array], Converted]


class Conversion(NamedTuple):
    """How one field reaches one column. It is chosen once, and used by many threads."""

    convert: Convert
    to_text: Callable[[pa.Array], pa.Array]
    """The source's values as a binary array of text, for the `.bad` file. A string field that holds this
    text converts to the same column with the same result."""
    fixed_width: bool = False
    """All values have one width. Such columns encode fastest side by side."""
    parsed_by_server: bool = False
    """`convert` gives text, which the server must cast to the column's type."""
    uses_zone: bool = False
    """The result may depend on `Rules.zone`."""
    spare_members: Sequence[str] = ()
    """The members of a struct that no attribute of the column takes, such as `address.floor`."""


class Unconvertible(Exception):
    """No value of the field's type makes sense in the column. The argument says why."""


FIELD = "\0"
"""Stands for the field in the SQL that an Unconvertible suggests. No name or type can hold it."""


def faults_where(bad: Mask, reason: str, valid: Mask | None = None) -> list[Fault]:
    rows = np.flatnonzero(bad if valid is None else bad & valid)
    return [Fault(rows, reason)] if len(rows) else []
