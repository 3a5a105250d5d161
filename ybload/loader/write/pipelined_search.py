"""The search for refused rows with many tries in one round trip, which needs no privilege beyond the write.

The server runs the tries in order, keeps each that succeeds and skips all after one that fails. So one round
trip finds a block with a refused row, and the next finds the row. As in isolate.py, it must fail alone.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from itertools import pairwise

import pyarrow as pa

from ybload.loader.write.isolate import Search, Searched
from ybload.postgres.session import Session
from ybload.postgres.wire import Statement

_MIN_WINDOW, _MAX_BLOCK = 1024, 128
_DENSE_GAP = 64
"""Where refused rows are no further apart than this, each row is tried alone from the start."""
_MAX_PARAMETERS = 65535
_ROWS_A_SECOND = 50_000
"""About how fast rows are inserted as parameters."""


def pipelined_search(
    session: Session,
    rows: int,
    statements: Callable[[int, int], list[Statement]],
    count: Callable[[Sequence[Sequence[int]]], None],
    *,
    also: Collection[str] = (),
    max_block: int = _MAX_BLOCK,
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
        cuts = [*range(first, blocks), *range(blocks, stop, min(math.isqrt(window), max_block)), stop]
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


def parameter_search(
    session: Session, into: str, tuples: pa.Array, count: Callable[[Sequence[int]], None], rest: str = ""
) -> Search:
    """Search COPY tuples that cannot be staged, by sending their cells as the parameters of an INSERT.

    The server reads a binary parameter just as it reads a cell of a binary COPY. `rest` is SQL that
    follows the cells of each row.
    """
    width = int.from_bytes(tuples[0].as_py()[:2])

    @cache
    def insert(rows: int) -> str:
        numbers = (range(1 + row * width, 1 + (row + 1) * width) for row in range(rows))
        values = ", ".join(f"({', '.join(f'${number}' for number in row)}{rest})" for row in numbers)
        return f"INSERT INTO {into} OVERRIDING SYSTEM VALUE VALUES {values}"

    @cache
    def cells(row: int) -> list[bytes | None]:
        return list(_cells(tuples[row].as_py()))

    def statements(start: int, stop: int) -> list[Statement]:
        return [Statement(insert(stop - start), [cell for row in range(start, stop) for cell in cells(row)])]

    return pipelined_search(
        session,
        len(tuples),
        statements,
        lambda counts: count(counts[0]),
        max_block=min(_MAX_BLOCK, _MAX_PARAMETERS // width),
        # COPY finds a refused row in six round trips, which is quicker where such rows are far apart.
        max_gap=max(4 * _MIN_WINDOW, 6 * session.latency * _ROWS_A_SECOND),
    )


def _cells(row: bytes) -> Iterator[bytes | None]:
    """The cells of a COPY tuple."""
    end = 2
    while end < len(row):
        start = end + 4
        length = int.from_bytes(row[end:start], signed=True)
        end = start + max(length, 0)
        yield None if length < 0 else row[start:end]
