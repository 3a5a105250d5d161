"""Binary COPY into one relation, setting aside the rows that the server refuses."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ybload.badrows.row import BadRow
from ybload.convert.copy_rows import HEADER, TRAILER
from ybload.loader.pipeline.chunk import Blame, Chunk
from ybload.loader.write.isolate import Isolator, attempt
from ybload.postgres.errors import ServerError
from ybload.postgres.session import Session
from ybload.row_ranges import RowRange, RowRanges

# A refusal undoes all rows since the last savepoint. Each covers half as much again as the last, so at most
# a third of the work is done twice, and a petabyte stays under the 64 savepoints past which the server slows.
FIRST_SAVEPOINT_BYTES = 16 << 20
GROWTH = 1.5
# The server's refusal is heard only when a COPY ends, and no query can run before that.
COPY_SECONDS = 1.0
# Often enough that a load that is over its limit stops early.
REPORT_ROWS = 100


class Copier:
    def __init__(
        self,
        session: Session,
        replay: Callable[[RowRanges], Iterator[Chunk]],
        refuse: Callable[[Sequence[BadRow]], None],
        max_savepoint_bytes: float,
    ) -> None:
        self.stored = 0
        self._session, self._replay, self._refuse = session, replay, refuse
        self._largest = max_savepoint_bytes
        self._limit: float = FIRST_SAVEPOINT_BYTES
        self._statement = ""
        self._copying_since: float | None = None
        self._pending: list[RowRange] = []
        """The rows sent since the last savepoint."""
        self._pending_bytes = self._pending_rows = 0
        self._isolator: Isolator | None = None
        """Set by the first refusal. More are likely, so from then on each chunk is settled by itself."""

    @property
    def idle(self) -> bool:
        """Whether the connection can take a query."""
        return self._copying_since is None

    @property
    def settled(self) -> bool:
        """Whether every row sent so far is stored or refused for good."""
        return not self._pending

    def send(self, statement: str, chunk: Chunk) -> None:
        if statement != self._statement:
            self.settle()
            self._statement = statement
        if self._isolator:
            self._isolate(self._isolator, chunk)
            return
        if not self._pending:
            self._session.savepoint()
        if self._copying_since is None:
            self._start()
            self._copying_since = time.monotonic()
        data = chunk.data()
        self._session.put(data)
        self._pending += chunk.ranges
        self._pending_bytes += len(data)
        if self._pending_bytes >= self._limit:
            self._limit = min(self._limit * GROWTH, self._largest)
            self.settle()
        elif time.monotonic() - self._copying_since > COPY_SECONDS:
            self.end_copy()

    def settle(self) -> None:
        self.end_copy()
        if self._pending:
            self._session.release()
            self.stored += self._pending_rows
        self._pending, self._pending_bytes, self._pending_rows = [], 0, 0

    def _start(self) -> None:
        self._session.start_copy(self._statement)
        self._session.put(HEADER)

    def _end(self) -> int:
        self._session.put(TRAILER)
        return self._session.end_copy()

    def end_copy(self) -> None:
        """Leave the connection free to take a query."""
        if self._copying_since is None:
            return
        self._copying_since = None
        try:
            self._pending_rows += self._end()
        except ServerError as error:
            if not error.blames_a_row():
                raise
            self._session.undo()
            ranges, self._pending, self._pending_bytes, self._pending_rows = self._pending, [], 0, 0
            self._isolator = Isolator()
            for chunk in self._replay(RowRanges(ranges)):
                self._isolate(self._isolator, chunk)

    def _isolate(self, isolator: Isolator, chunk: Chunk) -> None:
        def copy(start: int, stop: int) -> None:
            self._start()
            self._session.put(chunk.data(start, stop))
            self.stored += self._end()

        blames: dict[int, Blame] = {}
        for row, error in isolator.refusals(len(chunk), partial(attempt, self._session, copy)):
            blames[row] = error.column, error.reason
            if len(blames) == REPORT_ROWS:
                self._refuse(chunk.refused(blames))
                blames = {}
        if blames:
            self._refuse(chunk.refused(blames))
