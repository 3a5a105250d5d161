"""Cutting one connection's rows into files of a greatest size, in any format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, Self, TypeVar

from ybload.unloader.folders import Part
from ybload.unloader.query import Query


class Sliceable(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> Self: ...


Rows = TypeVar("Rows", bound=Sliceable)

_FULL = 0.9
"""A file this full is ended, rather than topped up with ever smaller row groups or compressed blocks."""


class Parts(ABC, Generic[Rows]):
    """A file passes `limit` only if it holds one row that is too large for any file."""

    def __init__(self, new_part: Callable[[], Part], limit: int) -> None:
        self._new_part = new_part
        self.limit = limit
        self.parts: list[Part] = []
        self.rows = 0
        self._open = False

    @abstractmethod
    def take(self, data: bytearray, ends: list[int]) -> None:
        """Write a run of COPY's messages, by way of `put`."""

    @abstractmethod
    def _begin(self, part: Part) -> None: ...

    @abstractmethod
    def _write(self, part: Part, rows: Rows, force: bool) -> bool:
        """Write the rows if they fit, or are forced to."""

    @abstractmethod
    def _end(self, part: Part) -> None: ...

    def put(self, rows: Rows) -> None:
        part = self.parts[-1] if self._open else self.start_part()
        size = len(rows)
        if self._write(part, rows, force=size == 1 and not part.rows):
            part.rows += size
            self.rows += size
        elif part.rows and (size == 1 or part.size >= _FULL * self.limit):
            self._end_part()
            self.put(rows)
        else:
            self.put(rows[: size // 2])
            self.put(rows[size // 2 :])

    def start_part(self) -> Part:
        self.parts.append(part := self._new_part())
        self._open = True
        self._begin(part)
        return part

    def finish(self) -> None:
        if self._open:
            self._end_part()

    def _end_part(self) -> None:
        self._open = False
        self._end(self.parts[-1])
        self.parts[-1].finish()


class Format(Protocol):
    extension: str
    load_options: Sequence[str]
    """What ybload needs to read the files back exactly."""

    def copy(self, query: Query, sql: str) -> str:
        """The COPY statement for `sql`, which is the query or a share of it."""

    def parts(self, query: Query, new_part: Callable[[], Part]) -> Parts[Any]: ...

    def again(self) -> str | None:
        """Once all the rows have come: why they must be fetched and written once more, if so."""
