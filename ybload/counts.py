"""The row and byte counts of a run."""

from dataclasses import dataclass
from typing import Self


@dataclass
class Counts:
    """At the end of a load, rows read = rows loaded + bad rows + rows skipped."""

    rows_read: int = 0
    bad_rows: int = 0
    rows_inserted: int = 0
    rows_updated: int = 0
    rows_deleted: int = 0
    rows_skipped: int = 0
    bytes_read: int = 0
    bytes_written: int = 0
    empty_rows: int = 0
    """Lines of only delimiters, which count as read and skipped."""
    rows_ruled_out: int = 0
    """Rows that do not meet --where, which count as read and skipped."""
    rows_unchanged: int = 0
    """The updated rows that the table held already, and that were not written again."""
    rows_absent: int = 0
    """The rows that a sync deleted because no source has them. They count as deleted, but not as loaded."""

    @property
    def filled_rows(self) -> int:
        """The rows read, less the lines of only delimiters."""
        return self.rows_read - self.empty_rows

    @property
    def chosen_rows(self) -> int:
        """The rows, good or bad, that --where has not ruled out."""
        return self.filled_rows - self.rows_ruled_out

    @property
    def good_rows(self) -> int:
        return self.chosen_rows - self.bad_rows

    @property
    def rows_loaded(self) -> int:
        return self.rows_inserted + self.rows_updated + self.rows_deleted - self.rows_absent

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, name) + getattr(other, name) for name in vars(self)))

    def __sub__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, name) - getattr(other, name) for name in vars(self)))
