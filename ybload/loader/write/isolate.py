"""Finding the rows that the server refuses, while storing all the others.

Rows are tried in order, a range at a time, each try under a savepoint. When a range fails, the rows
before the line that the error names are stored, and that line is tried alone; with no line, the range
is halved. A row is bad only once it has failed alone, so a wrong hint costs time and nothing else.
The range's length follows the distance between bad rows: a few bad rows cost about one more pass over the
data, and a file of nothing else costs one try a row.
"""

from collections.abc import Callable, Collection, Iterator
from functools import partial

from ybload.postgres.errors import ServerError
from ybload.postgres.session import Session

Store = Callable[[int, int], ServerError | None]
"""Stores the rows in [start, stop), or none of them and says why."""
Searched = tuple[int, list[tuple[int, ServerError]]]
Search = Callable[[int], Searched | None]
"""Settles many rows at once, from an index on. Gives the index that it reached and the refused rows,
or None if it could settle none."""

INPUT_ERRORS = ("42601", "42602", "42704", "42P01", "XX000")
"""Some types' input functions report bad text as a syntax error, an unknown name or an internal error."""
NOT_OF_ONE_ROW = ("42803", "42P20", "0A000")
"""An aggregate, a window function and a function that returns a set, each where it may not be."""


def attempt(
    session: Session, action: Callable[..., object], *arguments: object, also: Collection[str] = ()
) -> ServerError | None:
    """Call `action` under a savepoint. Return an error that is a row's fault or has a SQLSTATE in `also`."""
    return _tried(session, partial(action, *arguments), lambda error: error.blames_a_row(also))


def attempt_optional(
    session: Session, action: Callable[..., object], *arguments: object
) -> ServerError | None:
    """Like `attempt`, for optional work: any error is returned, unless it is retryable."""
    return _tried(session, partial(action, *arguments), lambda error: not error.retryable)


def _tried(
    session: Session, action: Callable[[], object], expected: Callable[[ServerError], bool]
) -> ServerError | None:
    session.savepoint()
    try:
        action()
    except ServerError as error:
        if not expected(error):
            raise
        session.undo()
        # Its traceback would keep whole chunks alive until the next garbage collection.
        return error.with_traceback(None)
    session.release()
    return None


class Isolator:
    def __init__(self) -> None:
        self._length = 4096
        self._gap = 0.0
        self._since_bad = 0

    def refusals(
        self, count: int, store: Store, search: Search | None = None
    ) -> Iterator[tuple[int, ServerError]]:
        start = 0
        while start < count and search and (searched := search(start)):
            start, refused = searched
            yield from refused
        while start < count:
            stop = min(count, start + self._length)
            refusal = store(start, stop)
            if refusal:
                suspect, refusal = _narrow(start, stop, refusal, store)
                stop = suspect + 1
            self._since_bad += stop - start
            start = stop
            if refusal:
                self._gap = (self._gap + self._since_bad) / 2
                self._length, self._since_bad = max(1, int(2 * self._gap - 0.5)), 0
                yield stop - 1, refusal
            else:
                self._length = min(2 * self._length, 1 << 30)


def _narrow(start: int, stop: int, refusal: ServerError, store: Store) -> tuple[int, ServerError | None]:
    """Store the rows before the first suspect, then try it. Return its index and any error."""
    alone, line = stop - start == 1, refusal.line
    while stop - start > 1 and line != 1:
        hinted = line is not None and 1 < line <= stop - start
        cut = start + line - 1 if hinted and line else (start + stop) // 2
        if again := store(start, cut):
            stop, refusal, line, alone = cut, again, again.line, cut - start == 1
        else:
            start, line = cut, 1 if hinted else None
    return start, refusal if alone else store(start, start + 1)
