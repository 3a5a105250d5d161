"""Writing one connection's rows to a series of files of limited size, in any format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, Self, TypeVar

from ybload.unloader.folders import OutputFile
from ybload.unloader.query import Part, Query


class Sliceable(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> Self: ...


Rows = TypeVar("Rows", bound=Sliceable)

_FULL = 0.9
"""A file this full is ended, rather than topped up with ever smaller row groups or compressed blocks."""


class RollingWriter(ABC, Generic[Rows]):
    """Starts a new file when one is full. A file exceeds `limit` only if its single row does."""

    def __init__(self, new_file: Callable[[], OutputFile], limit: int) -> None:
        self._new_file = new_file
        self.limit = limit
        self.files: list[OutputFile] = []
        self.rows = 0
        self._open = False

    @abstractmethod
    def write_chunk(self, data: bytearray, ends: list[int]) -> int:
        """Write COPY data, whose messages end at `ends`, by calling `put`. Return how many rows it held."""

    @abstractmethod
    def _begin(self, file: OutputFile) -> None: ...

    @abstractmethod
    def _write(self, file: OutputFile, rows: Rows, force: bool) -> bool:
        """Write the rows if they fit in the file or `force` is set, and return whether they were written."""

    @abstractmethod
    def _end(self, file: OutputFile) -> None: ...

    def put(self, rows: Rows) -> None:
        """Write the rows, halving them until they fit."""
        file = self.files[-1] if self._open else self.start_file()
        count = len(rows)
        if self._write(file, rows, force=count == 1 and not file.rows):
            file.rows += count
            self.rows += count
        elif file.rows and (count == 1 or file.size >= _FULL * self.limit):
            self._end_file()
            self.put(rows)
        else:
            self.put(rows[: count // 2])
            self.put(rows[count // 2 :])

    def start_file(self) -> OutputFile:
        self.files.append(file := self._new_file())
        self._open = True
        self._begin(file)
        return file

    def finish(self) -> None:
        if self._open:
            self._end_file()

    def _end_file(self) -> None:
        self._open = False
        self._end(self.files[-1])
        self.files[-1].finish()


class OutputFormat(Protocol):
    extension: str
    load_options: Sequence[str]
    """What ybload needs to read the files back exactly."""

    def copy_statement(self, query: Query, part: Part) -> str: ...

    def writer(self, query: Query, new_file: Callable[[], OutputFile]) -> RollingWriter[Any]: ...

    def retry_reason(self) -> str | None:
        """After the last row: why the unload must start again, or None."""
