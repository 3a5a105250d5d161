"""Where a `.bad` file goes, and getting its bytes safely there."""

import errno
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import count

from ybload.badrows.syntax import HEADING
from ybload.errors import UsageError, YbloadError
from ybload.storage.fsync import fsync_directory
from ybload.storage.source import Source

_STEM_BYTES = 200
"""Leaves room for the time and a counter in a name of 255 bytes."""
_STANDARD = {"/dev/stdout": 1, "/dev/stderr": 2}


class Destination:
    """The file or stream for bad rows. It is not created, renamed or opened before the first `append`."""

    def __init__(self, given: str | None, sources: Sequence[Source], table: str, time: datetime) -> None:
        self._stamp = f"{time:%Y%m%d%H%M%S}"
        self._given = given is not None
        self._descriptor: int | None = None
        self.is_file = False
        """Whether this is a regular file that only we write, which can be synced and cut back."""
        if given is None:
            self._names = _unused_names(_default_stem(sources, table), self._stamp)
            self.path = next(self._names)
        else:
            self.path = os.path.abspath(given)
            try:
                self._check(sources)
            except (OSError, ValueError) as error:
                raise self.failure(error) from None

    def failure(self, error: Exception) -> YbloadError:
        cause = getattr(error, "strerror", None) or error
        advice = "Give --bad-row-file a place that can be written and has room"
        return YbloadError(f"Cannot write bad rows to {self.path}: {cause}", [advice])

    def append(self, blocks: Iterable[bytes]) -> None:
        """Write all of `blocks` through to the disk, or take back what was written."""
        size = None
        try:
            if self._descriptor is None:
                self._descriptor = self._open()
            if self.is_file:
                size = os.fstat(self._descriptor).st_size
            for block in blocks:
                rest = memoryview(block)
                while rest:
                    rest = rest[os.write(self._descriptor, rest) :]
            if self.is_file:
                os.fsync(self._descriptor)
                if not size:
                    fsync_directory(os.path.dirname(os.path.realpath(self.path)))
        except BaseException as error:
            if size is not None and self._descriptor is not None:
                with suppress(OSError):
                    os.ftruncate(self._descriptor, size)
            if isinstance(error, OSError):
                raise self.failure(error) from None
            raise

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _inherited(self) -> int | None:
        """The open descriptor that the path names. Opening it anew would write over a redirected log."""
        found = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,9})", self.path)
        return int(found[1]) if found else _STANDARD.get(self.path)

    def _check(self, sources: Sequence[Source]) -> None:
        if (descriptor := self._inherited()) is not None:
            os.fstat(descriptor)
            return
        needed = [folder := os.path.dirname(os.path.realpath(self.path))]
        if status := _status(self.path):
            if stat.S_ISDIR(status.st_mode):
                raise UsageError(f"--bad-row-file takes a file, and {self.path} is a directory")
            others = (_status(source.path) for source in sources if source.path)
            if any(other and os.path.samestat(other, status) for other in others):
                raise UsageError(f"--bad-row-file names {self.path}, which is a source of this load")
            if _is_earlier_file(status):
                self._refuse_foreign()
            else:
                needed = [self.path]
        elif not stat.S_ISDIR(os.stat(folder).st_mode):
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
        if not all(os.access(path, os.W_OK) for path in needed):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))

    def _refuse_foreign(self) -> None:
        with open(self.path, "rb") as file:
            if not has_heading(file.read(64)):
                raise UsageError(
                    f"--bad-row-file names {self.path}, which holds something other than bad rows",
                    ["Give another name, or remove that file"],
                )

    def _open(self) -> int:
        if (descriptor := self._inherited()) is not None:
            return os.dup(descriptor)
        if self._given and (status := _status(self.path)):
            if not _is_earlier_file(status):
                return self._open_existing(status)
            self._refuse_foreign()
            real = os.path.realpath(self.path)
            os.rename(real, next(_unused_names(real.removesuffix(".bad"), self._stamp)))
        while True:
            try:
                flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL
                descriptor = os.open(os.path.realpath(self.path) if self._given else self.path, flags, 0o600)
            except FileExistsError:
                if self._given:
                    raise
                self.path = next(self._names)  # Another load took the name in the same second.
            else:
                self.is_file = True
                return descriptor

    def _open_existing(self, status: os.stat_result) -> int:
        """Open a device, a pipe, or an empty file such as mktemp makes."""
        self.is_file = stat.S_ISREG(status.st_mode)
        if self.is_file:
            os.chmod(self.path, 0o600)
        # Without O_NONBLOCK, a pipe that nobody reads would hold the load and its locks for ever.
        descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK)
        os.set_blocking(descriptor, True)
        return descriptor


def has_heading(head: bytes) -> bool:
    return head.removeprefix(b"\xef\xbb\xbf").startswith(HEADING)


def _default_stem(sources: Sequence[Source], table: str) -> str:
    """The source's name; of several sources the first may be clean, so the table's name stands for them."""
    name = sources[0].name.rstrip("/").rpartition("/")[2] if len(sources) == 1 else table.replace('"', "")
    name = re.sub(r"[\x00-\x1f/]", "_", name) or "ybload"
    path = sources[0].path if len(sources) == 1 and sources[0].named else None
    if path and os.access(os.path.dirname(path), os.W_OK):
        return os.path.join(os.path.dirname(path), name)
    return os.path.abspath(name)


def _unused_names(stem: str, stamp: str) -> Iterator[str]:
    folder, name = os.path.split(stem)
    stem = os.path.join(folder, os.fsencode(name)[:_STEM_BYTES].decode(errors="ignore"))
    names = (f"{stem}.{stamp}{f'-{number}' if number > 1 else ''}.bad" for number in count(1))
    return (name for name in names if not os.path.lexists(name))


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


def _is_earlier_file(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and status.st_size > 0
