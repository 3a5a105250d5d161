"""Asking for another attempt at a load."""

from dataclasses import dataclass
from enum import Flag, auto


class Precaution(Flag):
    """What later attempts do to avoid the failure of an earlier one."""

    NONE = 0
    ONE_CONNECTION = auto()
    KEEP_INDEXES = auto()
    MERGE = auto()
    """Stage and merge a keyed load's rows, even into an empty table."""
    CHECK_CONSTRAINTS_EARLY = auto()
    WAIT_FOR_TURN = auto()
    """Take the table's load lock at the start, so as to alter the table."""
    FIND_PARTITIONS = auto()
    """Read the rows' partition keys first, and create the missing partitions."""
    SCAN_NOTATIONS = auto()
    """Read the sources first, to find the notation of an ambiguous value."""
    OPEN_ALL_SOURCES = auto()
    """Rule out none by its partition values."""


@dataclass
class RetryLoad(Exception):
    """The attempt rolls back, and another can succeed."""

    reason: str
    precaution: Precaution = Precaution.NONE


@dataclass
class ListAgain(Exception):
    """A sync has committed since this one began, so it may have seen newer files than this one did."""

    latest_sync: int | None
