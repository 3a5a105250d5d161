"""A file that is opened many times: once for its footer, then once for each unit."""

import os
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from ybload.errors import SourceError
from ybload.formats.columnar.batches import group_by_size
from ybload.formats.columnar.fields import Fields
from ybload.formats.reader import Batch, Reader, Unit
from ybload.storage.source import Source
from ybload.storage.tree import changed

Decode = Callable[[pa.NativeFile, list[Any], int], Iterator[Batch]]
"""Reads some row groups or stripes of a file, given the number of their first row."""


class FileError(Exception):
    """Why a file cannot be read. Its reader adds the file's name."""


class FileReader(Reader):
    """A reader that finds the same content whenever it opens its file, and names the file in errors."""

    rows: int
    _fields: Fields

    def __init__(self, source: Source) -> None:
        self.source = source
        self._version: tuple[int, ...] = ()

    @property
    def stored_schema(self) -> pa.Schema:
        """The fields before any correction, with the ids that a table format gave them."""
        return self._fields.stored

    @abstractmethod
    def explain(self, message: str) -> str:
        """The cause of a failure, from what pyarrow said of it."""

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (FileError, pa.ArrowException, OSError, UnicodeDecodeError) as error:
            cause = error if isinstance(error, FileError) else self.explain(" ".join(str(error).split()))
            raise SourceError(f"Cannot read {self.source.name} as {self.format}: {cause}") from None

    @contextmanager
    def opened(self) -> Iterator[pa.NativeFile]:
        with self.explaining_errors(), self.source.open_file() as file:
            self._check_unchanged(file)
            if not self._version[0]:
                raise FileError("it is empty (0 bytes). Its writer may have failed, or may not have finished")
            try:
                yield file
            except Exception:
                self._check_unchanged(file)  # A file that is being rewritten looks damaged.
                raise

    def make_units(self, sized: Iterable[tuple[Any, int]], decode: Decode) -> Iterator[Unit]:
        """Group row groups or stripes, each with its `rows` and an estimate of its bytes, into units."""
        start, total = 1, self.source.size or 0
        for group, size in group_by_size(sized):
            stop = start + sum(item.rows for item in group)
            stored = total * (stop - 1) // self.rows - total * (start - 1) // self.rows
            yield Unit(start, stop, size, stored, partial(self._read, decode, group, start, stop - start))
            start = stop

    def _read(self, decode: Decode, group: list[Any], start: int, rows: int) -> Iterator[Batch]:
        with self.opened() as file:
            count = 0
            for batch in decode(file, group, start):
                self._check_unchanged(file)
                count += len(batch.numbers)
                if count > rows:
                    break
                yield batch
            if count != rows:
                raise FileError(
                    f"it is damaged: its footer promises {rows} rows from row {start}, "
                    f"and the data holds {count if count < rows else 'more'}"
                )

    def _check_unchanged(self, file: pa.NativeFile) -> None:
        version = _version(file)
        if not self._version and self.source.size in (None, version[0]):
            self._version = version
        if version != self._version:
            raise changed(self.source.name)


def _version(file: pa.NativeFile) -> tuple[int, ...]:
    """The size, then whatever else shows a change. An object in a store checks its own version."""
    if not isinstance(file, pa.OSFile):
        return (file.size(),)
    # The inode number is left out because Dask workers may mount the same file under different ones.
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
