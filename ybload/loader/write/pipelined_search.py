"""The search for refused rows with many tries in one round trip, which needs no privilege beyond the write.

The server runs the tries in order, keeps each that succeeds and skips all after one that fails. So one round
trip finds a block with a refused row, and the next finds the row. As in isolate.py, it must fail alone.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from itertools import chain, groupby, pairwise
from typing import NamedTuple

import pyarrow as pa

from ybload.loader.plan.shared_copy import PARAMETER_ROWS_A_SECOND
from ybload.loader.write.isolate import Search, Searched
from ybload.postgres.errors import ServerError
from ybload.postgres.session import Session
from ybload.postgres.wire import Statement

_MIN_WINDOW, _MAX_BLOCK = 1024, 128
_DENSE_GAP = 64
"""Where refused rows are no further apart than this, each row is tried alone from the start."""
_MAX_PARAMETERS = 65535


def pipelined_search(
    session: Session,
    rows: int,
    statements: Callable[[int, int], list[Statement]],
    count: Callable[[Sequence[Sequence[int]]], None],
    *,
    also: Collection[str] = (),
    max_gap: float = math.inf,
) -> Search:
    """`statements` store the rows in [start, stop), and `count` gets their counts for each try that is kept.

    The search gives up once it has stored `max_gap` rows without refusing one.
    """
    alone, window, last_bad = 0, _MIN_WINDOW, -1
    narrowing = False

    def search(first: int) -> Searched | None:
        nonlocal alone, window, last_bad, narrowing
        if first - last_bad > max_gap and not narrowing:
            return None
        blocks, stop = min(rows, first + alone), min(rows, first + alone + (0 if narrowing else window))
        cuts = [*range(first, blocks), *range(blocks, stop, min(math.isqrt(window), _MAX_BLOCK)), stop]
        kept, error = session.try_in_turn([statements(*ends) for ends in pairwise(cuts)])
        if error and not error.blames_a_row(also):
            raise error
        for counts in kept:
            count(counts)
        reached, narrowing = cuts[len(kept)], False
        if not error:
            alone, window = 0, 2 * window
            return reached, []
        if (alone := cuts[len(kept) + 1] - reached) > 1:
            narrowing = True
            return reached, []
        gap, last_bad = reached - last_bad, reached
        alone = 2 * _DENSE_GAP if gap <= _DENSE_GAP else 0
        window = max(_MIN_WINDOW, 4 * gap, window * 7 // 8)
        return reached + 1, [(reached, error)]

    return search


class Into(NamedTuple):
    """Where an INSERT puts the cells of COPY tuples."""

    columns: str
    """The relation and its list of columns."""
    rest: str = ""
    """SQL that follows the cells of each row."""


def parameter_search(
    session: Session, into: Into, tuples: pa.Array, count: Callable[[Sequence[int]], None]
) -> Search:
    """Search COPY tuples that cannot be staged."""
    # COPY finds a refused row in six round trips, which is quicker where such rows are far apart.
    max_gap = max(4 * _MIN_WINDOW, 6 * session.latency * PARAMETER_ROWS_A_SECOND)
    statements = _inserts([into] * len(tuples), tuples)
    return pipelined_search(session, len(tuples), statements, partial(_sum, count), max_gap=max_gap)


def insert_in_turn(
    session: Session, intos: Sequence[Into], tuples: pa.Array, count: Callable[[Sequence[int]], None]
) -> Iterator[tuple[int, ServerError]]:
    """Store COPY tuples that each have their own columns, and yield the refused. All go in one round trip."""
    statements = _inserts(intos, tuples)
    kept, error = session.try_in_turn([statements(0, len(tuples))])
    if not error:
        _sum(count, kept[0])
        return
    if not error.blames_a_row():
        raise error
    search, done = pipelined_search(session, len(tuples), statements, partial(_sum, count)), 0
    while done < len(tuples) and (searched := search(done)):
        done, refused = searched
        yield from refused


def _sum(count: Callable[[Sequence[int]], None], counts: Sequence[Sequence[int]]) -> None:
    count([rows for (rows,) in counts])


def _inserts(intos: Sequence[Into], tuples: pa.Array) -> Callable[[int, int], list[Statement]]:
    """Send the cells as binary parameters, which the server reads just as it reads them in a COPY."""

    @cache
    def insert(into: Into, width: int, rows: int) -> str:
        numbers = (range(1 + row * width, 1 + (row + 1) * width) for row in range(rows))
        values = ", ".join(f"({', '.join(f'${number}' for number in row)}{into.rest})" for row in numbers)
        return f"INSERT INTO {into.columns} OVERRIDING SYSTEM VALUE VALUES {values}"

    @cache
    def cells(row: int) -> list[bytes | None]:
        return list(_cells(tuples[row].as_py()))

    def statements(start: int, stop: int) -> list[Statement]:
        made = []
        for into, run in groupby(range(start, stop), intos.__getitem__):
            rows = list(map(cells, run))
            most = min(_MAX_BLOCK, _MAX_PARAMETERS // (width := len(rows[0])))
            blocks = (rows[first : first + most] for first in range(0, len(rows), most))
            made += [Statement(insert(into, width, len(block)), [*chain(*block)]) for block in blocks]
        return made

    return statements


def _cells(row: bytes) -> Iterator[bytes | None]:
    """The cells of a COPY tuple."""
    end = 2
    while end < len(row):
        start = end + 4
        length = int.from_bytes(row[end:start], signed=True)
        end = start + max(length, 0)
        yield None if length < 0 else row[start:end]
