"""Binary COPY into one relation, setting aside the rows that the server refuses."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from ybload.badrows.row import BadRow
from ybload.convert.copy_rows import HEADER, TRAILER
from ybload.loader.pipeline.chunk import Blame, Chunk
from ybload.loader.pipeline.joined import JoinedChunks
from ybload.loader.write.foreign_keys.check import missing_parent_error
from ybload.loader.write.foreign_keys.copied import CopiedKeys
from ybload.loader.write.isolate import Isolator, attempt
from ybload.loader.write.pipelined_search import insert_in_turn
from ybload.loader.write.server_search import CopyTarget, chunk_search, into_table
from ybload.postgres.catalog import Table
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
HELD_BYTES, HELD_CHUNKS = 4 << 20, 1000


class Copier:
    def __init__(
        self,
        session: Session,
        table: Table,
        replay: Callable[[RowRanges], Iterator[Chunk]],
        refuse: Callable[[Sequence[BadRow]], None],
        max_savepoint_bytes: float,
    ) -> None:
        self.stored = 0
        self._table = table
        self._session, self._replay, self._refuse = session, replay, refuse
        self._largest = max_savepoint_bytes
        self._limit: float = FIRST_SAVEPOINT_BYTES
        self._target = CopyTarget("", "")
        self._keys: CopiedKeys | None = None
        self._copying_since: float | None = None
        self._pending: list[RowRange] = []
        """The rows sent since the last savepoint."""
        self._pending_bytes = self._pending_rows = 0
        self._isolator: Isolator | None = None
        """Set by the first refusal. More are likely, so from then on each chunk is settled by itself."""
        self._held: list[Chunk] = []
        """Small chunks that wait to be settled together."""
        self._held_bytes = 0
        self._suspect_isolator = Isolator()
        self._expects_refusal = True
        """False once a search of a chunk has found no refused row."""

    @property
    def idle(self) -> bool:
        """Whether the connection can take a query."""
        return self._copying_since is None

    @property
    def settled(self) -> bool:
        """Whether every row sent so far is stored or refused for good."""
        return not (self._pending or self._held)

    def send(self, target: CopyTarget, chunk: Chunk, keys: CopiedKeys | None = None) -> None:
        """Given `keys`, check the foreign keys by them, and send the rows with the triggers off."""
        if target != self._target:
            self.settle()
            self._target, self._keys = target, keys
        if self._isolator or not target.columns:
            self._hold(chunk)
            return
        if not self._pending:
            self._session.savepoint()
        if self._copying_since is None:
            self._start(keys)
            self._copying_since = time.monotonic()
        data = chunk.data()
        self._session.put(data)
        if keys:
            keys.note(chunk)
        self._pending += chunk.ranges
        self._pending_bytes += len(data)
        if self._pending_bytes >= self._limit:
            self._limit = min(self._limit * GROWTH, self._largest)
            self.settle()
        elif time.monotonic() - self._copying_since > COPY_SECONDS or (keys and keys.full):
            self.end_copy()

    def settle(self) -> None:
        self.end_copy()
        self._isolate()
        if self._pending:
            self._session.release()
            self.stored += self._pending_rows
        self._pending, self._pending_bytes, self._pending_rows = [], 0, 0

    def _start(self, keys: CopiedKeys | None) -> None:
        statement = f"COPY {self._target.relation} ({self._target.columns}) FROM STDIN (FORMAT binary)"
        self._session.start_copy(keys.check.switch_off + statement if keys else statement)
        self._session.put(HEADER)

    def _end(self, keys: CopiedKeys | None) -> int:
        self._session.put(TRAILER)
        count = self._session.end_copy()
        if keys:
            keys.check.switch_on()
        return count

    def end_copy(self) -> None:
        """Leave the connection free to take a query."""
        if self._copying_since is None:
            return
        self._copying_since = None
        try:
            self._pending_rows += self._end(self._keys)
            if self._keys and not self._keys.lock_noted():
                raise missing_parent_error()
        except ServerError as error:
            if not error.blames_a_row():
                raise
            self._session.undo()
            if self._keys:
                self._keys.forget()
            ranges, self._pending, self._pending_bytes, self._pending_rows = self._pending, [], 0, 0
            self._isolator = Isolator()
            for chunk in self._replay(RowRanges(ranges)):
                self._hold(chunk)

    def _hold(self, chunk: Chunk) -> None:
        """Each change of schema ends a chunk, and must not cost the round trips of settling one."""
        self._held += filter(len, [chunk])
        self._held_bytes += len(chunk.data())
        shares = chunk.copy_layout.shared_names or not self._target.columns
        if self._held_bytes >= HELD_BYTES or len(self._held) >= HELD_CHUNKS or not shares:
            self._isolate()

    def _isolate(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        if not held:
            return
        chunk = JoinedChunks(held)
        blames: dict[int, Blame] = {}
        for row, error in self._refusals(self._isolator or Isolator(), chunk):
            blames[row] = error.column, error.reason
            if len(blames) == REPORT_ROWS:
                self._refuse(chunk.refused(blames))
                blames = {}
        if blames:
            self._refuse(chunk.refused(blames))

    def _refusals(self, isolator: Isolator, chunk: JoinedChunks) -> Iterator[tuple[int, ServerError]]:
        """Store the rows in order, and yield the refused.

        Triggers are on only where a parent may be absent.
        """

        def copy(keys: CopiedKeys | None, first: int, start: int, stop: int) -> None:
            self._start(keys)
            self._session.put(chunk.data(first + start, first + stop))
            self.stored += self._end(keys)

        def count(rows: Sequence[int]) -> None:
            self.stored += sum(rows)

        if not self._target.columns:
            intos = []
            for part in chunk.chunks:
                into = into_table(self._table, part.copy_layout)
                assert into
                intos += [into] * len(part)
            yield from insert_in_turn(self._session, intos, chunk.rows, count)
            return
        suspects = np.zeros(len(chunk), np.bool_)
        if self._keys:
            # The first look-up then locks the parents of all.
            for part in chunk.chunks[1:]:
                self._keys.note(part)
            suspects = np.concatenate([self._keys.suspects(part) for part in chunk.chunks])
        # COPY finds a refused row in six round trips. The other searches need fewer, but do more work.
        if self._session.distant:
            expected, self._expects_refusal = self._expects_refusal or suspects.any(), False
            if expected or attempt(self._session, copy, self._keys, 0, 0, len(chunk)):
                search = chunk_search(self._session, self._table, self._target, chunk, count)
                store = partial(attempt, self._session, copy, None, 0)
                for refusal in isolator.refusals(len(chunk), store, search):
                    self._expects_refusal = True
                    yield refusal
            return
        for first, stop in pairwise([0, *(np.flatnonzero(np.diff(suspects)) + 1).tolist(), len(chunk)]):
            finder, keys = (self._suspect_isolator, None) if suspects[first] else (isolator, self._keys)
            for row, error in finder.refusals(
                stop - first, partial(attempt, self._session, copy, keys, first)
            ):
                yield first + row, error
