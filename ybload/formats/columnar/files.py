"""A file that is opened many times: once for its footer, then once for each unit."""

import os
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pyarrow as pa

from ybload.errors import SourceError
from ybload.formats.reader import Batch, Reader, Unit
from ybload.storage.source import Source
from ybload.storage.tree import changed


class Damaged(Exception):
    """What is wrong with a file, without its name."""


class FileReader(Reader):
    """Makes sure that every opening sees the same content, and that every failure names the file."""

    rows: int

    def __init__(self, source: Source) -> None:
        self.source = source
        self._version: tuple[int, ...] = ()

    @abstractmethod
    def explain(self, message: str) -> str:
        """The cause of a failure, from what pyarrow said of it."""

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except (Damaged, pa.ArrowException, OSError, UnicodeDecodeError) as error:
            cause = error if isinstance(error, Damaged) else self.explain(" ".join(str(error).split()))
            raise SourceError(f"Cannot read {self.source.name} as {self.format}: {cause}") from None

    @contextmanager
    def opened(self) -> Iterator[pa.NativeFile]:
        with self.failures(), self.source.open_file() as file:
            self._check(file)
            if not self._version[0]:
                raise Damaged("it is empty (0 bytes). Its writer may have failed, or may not have finished")
            try:
                yield file
            except Exception:
                self._check(file)  # A file that is being rewritten looks damaged.
                raise

    def unit(
        self, start: int, rows: int, size: int, decode: Callable[[pa.NativeFile], Iterator[Batch]]
    ) -> Unit:
        def read() -> Iterator[Batch]:
            with self.opened() as file:
                count = 0
                for batch in decode(file):
                    self._check(file)
                    count += len(batch.numbers)
                    if count > rows:
                        break
                    yield batch
                if count != rows:
                    raise Damaged(
                        f"it is damaged: its footer promises {rows} rows from row {start}, "
                        f"and the data holds {count if count < rows else 'more'}"
                    )

        before, after = (
            (self.source.size or 0) * done // self.rows for done in (start - 1, start - 1 + rows)
        )
        return Unit(start, start + rows, size, after - before, read)

    def _check(self, file: pa.NativeFile) -> None:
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
