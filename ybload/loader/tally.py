"""The counts of a load, its bad rows, and how many of those it may have."""

import math
import re
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ybload.badrows.row import BadRow
from ybload.badrows.writer import BadRowFile
from ybload.counts import Counts
from ybload.errors import TooManyBadRows
from ybload.loader.pipeline.chunk import position_of
from ybload.options.load import BadRowOptions
from ybload.report.log import Log

# A load that must fail goes on this far, so that one run shows most of what is wrong.
ROWS_TO_SHOW = 100
CAUSES_LOGGED = 10
# What differs between two rows with one cause: quoted or bracketed values, and numbers.
_VALUE = re.compile(r"""(?s): '.*|: ".*|=\(.*|contains \(.*|value ".*?"|\b\d+\b""")

Cause = tuple[str | None, str]
"""A column, and a reason without the row's values."""


class Tally:
    """Collects what the connections report. It is their `Listener`."""

    def __init__(self, options: BadRowOptions, log: Log) -> None:
        self.counts = Counts()
        self.committed = Counts()
        self.file: BadRowFile | None = None
        self.bad_sources: set[int] = set()
        """The indexes of the sources in which the latest attempt found a bad row."""
        self.reads_all = True
        """False if a sync passes over some sources, whose good rows the table has."""
        self._first_causes: dict[int, Cause] | None = None
        self._options, self._log = options, log
        self._lock = threading.Lock()
        self._first_of: dict[Cause, BadRow] = {}
        self._earliest: BadRow | None = None
        self._causes: Counter[Cause] = Counter()
        self._committed_causes = self._causes.copy()
        limit = options.max_bad_rows
        unlimited = limit == -1 or (limit is None and options.max_bad_ratio is not None)
        self._limit = math.inf if unlimited else limit or 0

    def count(self, counts: Counts) -> None:
        with self._lock:
            self.counts += counts

    def refuse(self, rows: Sequence[BadRow]) -> None:
        with self._lock:
            room = max(self._limit + 1, ROWS_TO_SHOW) - self.counts.bad_rows
            rows = rows[: int(min(room, len(rows)))]
            if self._first_causes is not None:
                rows = [_with_first_cause(row, self._first_causes) for row in rows]
            self.counts += Counts(bad_rows=len(rows))
            assert self.file
            self.file.add(rows)
            for row in rows:
                self._count_cause(row)
                self.bad_sources.add(row.origin.index)
            if rows:
                earliest = min([*rows, self._earliest or rows[0]], key=position_of)
                self._earliest = earliest._replace(values=None, text=None)
            if len(rows) == room:
                raise self._over_limit(f"At least {self.counts.bad_rows}")

    def keep_causes(self) -> None:
        """From now on, report a row that is bad in several attempts with its first cause.

        An attempt that does without a partition of only bad rows would blame them for having none.
        """
        self._first_causes = self._first_causes or {}

    def check(self) -> None:
        """Raise if there are too many bad rows to commit."""
        bad, read, ratio = self.counts.bad_rows, self.counts.filled_rows, self._options.max_bad_ratio
        if bad > self._limit:
            raise self._over_limit(str(bad))
        if ratio is not None and bad and bad / read > ratio:
            raise TooManyBadRows(f"{bad} of {read} rows are bad, more than --max-bad-ratio {ratio} allows")
        if bad and bad == read and self.reads_all:
            raise TooManyBadRows(f"All {bad} row(s) are bad")

    @property
    def path(self) -> str | None:
        """The path of the `.bad` file, once a row has been written to it."""
        return self.file.path if self.file and self.file.written else None

    @property
    def first_bad_row(self) -> str | None:
        """Where the earliest bad row so far is, in source order, and why it is bad."""
        return _described(self._earliest) if self._earliest and self.counts.bad_rows else None

    def repeated_causes(self) -> list[str]:
        """A line for each cause of more than one bad row, and one for the causes that the log left out."""
        lines = [
            f"{self._causes[cause]} rows are bad like {_described(row)}"
            for cause, row in self._first_of.items()
            if self._causes[cause] > 1
        ]
        others = self.counts.bad_rows - self._causes.total()
        return lines + [f"{others} row(s) are bad for other reasons"] * (others > 0)

    def mark_committed(self, counts: Counts) -> None:
        self.committed, self._committed_causes = counts, self._causes.copy()

    def roll_back(self) -> None:
        """Forget what came after the last commit, which is about to be read again."""
        with self._lock:
            self.counts, self._causes = self.committed, self._committed_causes.copy()
            self.bad_sources.clear()
            if self.file:
                self.file.discard()

    def after_failure(self) -> Counts:
        """Return the counts with only what has been committed as loaded or skipped."""
        names = (
            "rows_inserted",
            "rows_updated",
            "rows_unchanged",
            "rows_deleted",
            "rows_absent",
            "rows_skipped",
        )
        return replace(self.counts, **{name: getattr(self.committed, name) for name in names})

    def _over_limit(self, count: str) -> TooManyBadRows:
        return TooManyBadRows(
            f"{count} bad row(s), more than --max-bad-rows {self._limit} allows",
            ["Fix the rows or the table, or raise --max-bad-rows to set them aside and load the rest."],
        )

    def _count_cause(self, row: BadRow) -> None:
        """The first row of each cause is logged at once, and the others only counted."""
        cause = row.column, _VALUE.sub("", row.reason)
        if cause not in self._first_of and len(self._first_of) < CAUSES_LOGGED:
            self._first_of[cause] = row._replace(values=None, text=None)
            self._log.warn(
                "bad_row",
                f"Bad {_described(row)}",
                source=row.origin.name,
                row=row.number,
                column=row.column,
                reason=row.reason,
            )
        if cause in self._first_of:
            self._causes[cause] += 1


def _with_first_cause(row: BadRow, causes: dict[int, Cause]) -> BadRow:
    column, reason = causes.setdefault(position_of(row), (row.column, row.reason))
    return row._replace(column=column, reason=reason)


def _described(row: BadRow) -> str:
    column = f", column {row.column}" if row.column else ""
    return f"row {row.number} of {row.origin.name}{column}: {row.reason}"
