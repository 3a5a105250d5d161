"""The file operations of an unload, behind one interface for local directories and object stores."""

import fcntl
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from ybload.errors import YbloadError
from ybload.storage.fsync import fsync_directory

_WRITE_BACK_BYTES = 8 << 20


class Folder(ABC):
    """Where an unload writes. Call its methods inside `explaining`, which turns failures into our errors."""

    shown: str

    @abstractmethod
    def explaining(self) -> AbstractContextManager[None]: ...

    def locked(self, name: str) -> AbstractContextManager[None]:
        """Create the folder and, where locks exist, keep out other unloads that lock the same name."""
        return nullcontext()

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def create(self, name: str) -> Any:
        """A new file, with `write` and `close`."""

    @abstractmethod
    def rename(self, old: str, new: str) -> None: ...

    @abstractmethod
    def remove(self, name: str) -> None: ...

    def written(self, file: Any, start: int, end: int) -> None:  # noqa: B027
        """Note that this range of a file is final, and may be sent to the disk."""

    def sync(self, file: Any = None) -> None:  # noqa: B027
        """Make a file, or with none the folder's names, survive a power cut. A store needs no such step."""


class OutputFile:
    """A file that is being written, with as much of a file object's interface as pyarrow needs."""

    closed = False

    def __init__(self, folder: Folder, name: str) -> None:
        self._folder, self.name = folder, name
        self.size = self.rows = self._written_back = 0
        with folder.explaining():
            self._stream = folder.create(name)

    def write(self, data: bytes | bytearray) -> None:
        # A Parquet writer that is dropped after a failure still writes its footer.
        if (stream := self._stream) is None:
            return
        with self._folder.explaining():
            stream.write(data)
            self.size += len(data)
            if self.size - self._written_back >= _WRITE_BACK_BYTES:
                self._folder.written(stream, self._written_back, self.size)
                self._written_back = self.size

    def finish(self) -> None:
        with self._folder.explaining():
            self._folder.sync(self._stream)
            self._stream.close()
        self._stream = None

    def abandon(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            with suppress(YbloadError), self._folder.explaining():
                stream.close()


class Directory(Folder):
    """A local directory."""

    def __init__(self, path: str) -> None:
        self.shown, self._path = path, Path(path)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise YbloadError(f"Cannot write to {self.shown}: {error.strerror}") from None

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        path = self._path / name
        with self.explaining():
            if os.path.exists(self._path) and not self._path.is_dir():
                raise YbloadError(f"{self.shown} is not a directory; -o names the directory for the files")
            missing = [folder for folder in (self._path, *self._path.parents) if not folder.exists()]
            self._path.mkdir(parents=True, exist_ok=True)
            for folder in missing:
                fsync_directory(folder.parent)
            lock = self._lock_file(path)
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()
            os.close(lock)

    def _lock_file(self, path: Path) -> int:
        lock = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed the file between our opening and locking it.
            if os.path.samestat(os.fstat(lock), path.stat()):
                return lock
        except (BlockingIOError, FileNotFoundError):
            pass
        except OSError:
            return lock  # The filesystem has no locks; go on without, as in an object store.
        os.close(lock)
        raise YbloadError(f"Another unload is writing to {self.shown}; wait for it, or give another --prefix")

    def names(self) -> list[str]:
        return os.listdir(self._path)

    def create(self, name: str) -> Any:
        return open(self._path / name, "xb")

    def rename(self, old: str, new: str) -> None:
        os.replace(self._path / old, self._path / new)

    def remove(self, name: str) -> None:
        (self._path / name).unlink(missing_ok=True)

    def written(self, file: Any, start: int, end: int) -> None:
        # On Linux this starts the disk writing now, which leaves little for the last fsync to wait for.
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(file.fileno(), start, end - start, os.POSIX_FADV_DONTNEED)

    def sync(self, file: Any = None) -> None:
        if file is not None:
            file.flush()
            os.fsync(file.fileno())
        else:
            fsync_directory(self._path)
