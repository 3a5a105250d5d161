"""Files, directories and pipes on this machine."""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from ybload.errors import SourceError
from ybload.sources.partitions import partitions_of
from ybload.sources.source import Source
from ybload.sources.streams import Pipe
from ybload.sources.tree import Entry, Tree, changed


class LocalFile(Source):
    def __init__(self, path: str, status: os.stat_result) -> None:
        self.name = printable(path)
        # pyarrow takes a name that is not UTF-8 only as bytes, so others must open it through us.
        self.path = path if path == self.name else None
        self.size = status.st_size
        # ctime shows a rewrite that kept the size and put the old mtime back, as `cp -p` does.
        self.stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
        self.partitions = partitions_of(os.path.dirname(path))
        self._path = os.fsencode(path)
        self._modified = status.st_mtime_ns

    def __repr__(self) -> str:
        return f"LocalFile({self.name!r})"

    def head(self, size: int) -> bytes:
        with _reading(self.name), open(self._path, "rb") as file:
            return file.read(size)

    def open_stream(self) -> pa.NativeFile:
        return self.open_file()

    def open_file(self) -> pa.NativeFile:
        """Each unit opens the file anew, and must not find another one there."""
        with _reading(self.name):
            file = pa.OSFile(self._path)
            status = os.fstat(file.fileno())
        if (status.st_size, status.st_mtime_ns) != (self.size, self._modified):
            file.close()
            raise changed(self.name)
        return file


class Disk(Tree):
    def __init__(self, *, match_underscores: bool = False) -> None:
        self.match_underscores = match_underscores

    def find(self, path: str) -> dict[str, Source]:
        # Opening one of these again would rewind a redirected file, and fails for a socket.
        if found := re.fullmatch(r"-|/dev/stdin|/(?:dev|proc/self)/fd/(\d{1,9})", path):
            descriptor = int(found[1] or 0)
            name = path if descriptor else "stdin"
            with _reading(name):
                os.fstat(descriptor)
            return {f"descriptor {descriptor}": Pipe(name, descriptor)}
        return super().find(path) if path and "\0" not in path else {}

    def entry(self, path: str) -> Entry | None:
        with _reading(path):
            try:
                mode = os.stat(path or ".").st_mode
            except OSError as error:
                if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
                    _refuse_broken_links(path)
                    return None
                raise
            return Entry(_absolute(path), os.path.realpath(path), stat.S_ISDIR(mode), os.path.islink(path))

    def entries(self, directory: Entry, *, deep: bool) -> Iterator[Entry]:
        real = directory.identity.rstrip("/")
        with _reading(directory.path), os.scandir(directory.path) as listing:
            for each in listing:
                if each.is_symlink():
                    yield _link(each.path)
                else:
                    is_special = not (each.is_file() or each.is_dir())
                    yield Entry(each.path, f"{real}/{each.name}", each.is_dir(), False, is_special)

    def source(self, file: Entry) -> Source:
        with _reading(file.path):
            status = os.stat(file.path)
        if stat.S_ISREG(status.st_mode):
            return LocalFile(file.path, status)
        pipe = Pipe(printable(file.path), file.path)
        pipe.partitions = partitions_of(os.path.dirname(file.path))
        return pipe


def printable(path: str) -> str:
    """Text that can be logged and stored, with bytes that are not UTF-8 as escapes."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _link(path: str) -> Entry:
    """One that leads nowhere may be a missing file or directory, so it fails if either would be wanted."""
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return Entry(path, path, False, True, is_broken=True)
    is_special = not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))
    return Entry(path, os.path.realpath(path), stat.S_ISDIR(mode), True, is_special)


def _refuse_broken_links(path: str) -> None:
    """A path that is absent because of a link in it, as to an unmounted disk, is not just missing."""
    while path.strip("/") and not os.path.lexists(path):
        path = os.path.dirname(path)
    if os.path.islink(path):
        os.stat(path)


def _absolute(path: str) -> str:
    """Links keep their names, except before `..`, which leads up from where a link points."""
    before, up, after = f"/{path}/".rpartition("/../")
    if up:
        path = f"{os.path.realpath((before + up)[1:])}/{after}"
    return "/" + os.path.abspath(path).lstrip("/")


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        where = printable(os.fsdecode(error.filename or path))
        if error.errno == errno.ENOENT and os.path.islink(error.filename or path):
            cause = "it is a link to something that does not exist"
        raise SourceError(f"Cannot read {where}: {cause}") from None
