"""The counts of a load, its bad rows, and how many of those it may have."""

import math
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from ybload.badrows.row import BadRow
from ybload.badrows.writer import BadRowFile
from ybload.errors import TooManyBadRows
from ybload.options.load import BadRowOptions
from ybload.report.counts import Counts
from ybload.report.log import Log

# A load that must fail goes on this far, so that one run shows most of what is wrong.
ROWS_TO_SHOW = 100
ROWS_TO_LOG = 10


class Listener(Protocol):
    """What each connection tells as it goes. Either call may raise to end the load."""

    def count(self, counts: Counts) -> None: ...

    def refuse(self, rows: Sequence[BadRow]) -> None: ...


class Tally:
    def __init__(self, options: BadRowOptions, log: Log) -> None:
        self.counts = Counts()
        self.committed = Counts()
        self.file: BadRowFile | None = None
        self._options, self._log = options, log
        self._lock = threading.Lock()
        self._logged: set[tuple[int, int]] = set()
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
            self.counts += Counts(bad_rows=len(rows))
            assert self.file
            self.file.add(rows)
            for row in rows[:ROWS_TO_LOG]:
                self._log_once(row)
            if len(rows) == room:
                raise self._over_limit(f"At least {self.counts.bad_rows}")

    def check(self) -> None:
        """Before each commit."""
        bad, read, ratio = self.counts.bad_rows, self.counts.rows_read, self._options.max_bad_ratio
        if bad > self._limit:
            raise self._over_limit(str(bad))
        if ratio is not None and bad and bad / read > ratio:
            raise TooManyBadRows(f"{bad} of {read} rows are bad, more than --max-bad-ratio {ratio} allows")
        if bad and bad == read:
            raise TooManyBadRows(f"All {bad} row(s) are bad")

    def roll_back(self) -> None:
        """Forget what came after the last commit, which is about to be read again."""
        with self._lock:
            self.counts = self.committed
            if self.file:
                self.file.discard()

    def after_failure(self) -> Counts:
        kept = {
            name: getattr(self.committed, name) for name in ("rows_inserted", "rows_updated", "rows_deleted")
        }
        return replace(self.counts, rows_skipped=self.committed.rows_skipped, **kept)

    def _over_limit(self, count: str) -> TooManyBadRows:
        return TooManyBadRows(
            f"{count} bad row(s), more than --max-bad-rows {self._limit} allows",
            ["Fix the rows or the table, or raise --max-bad-rows to set them aside and load the rest."],
        )

    def _log_once(self, row: BadRow) -> None:
        if len(self._logged) < ROWS_TO_LOG and (row.origin.index, row.number) not in self._logged:
            self._logged.add((row.origin.index, row.number))
            column = f", column {row.column}" if row.column else ""
            self._log.warn(
                "bad_row",
                f"Bad row {row.number} of {row.origin.name}{column}: {row.reason}",
                source=row.origin.name,
                row=row.number,
                column=row.column,
                reason=row.reason,
            )
