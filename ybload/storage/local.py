"""Files, directories and pipes on this machine."""

import errno
import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import pyarrow as pa

from ybload.errors import SourceError
from ybload.storage.links import Links, real_path
from ybload.storage.partitions import partitions_of
from ybload.storage.source import Source
from ybload.storage.streams import Pipe
from ybload.storage.tree import Entry, Tree, Visit, changed


class LocalFile(Source):
    def __init__(self, path: str, status: os.stat_result) -> None:
        self.name = printable(path)
        # pyarrow takes a name that is not UTF-8 only as bytes, so others must open it through us.
        self.path = path if path == self.name else None
        self.size = status.st_size
        self.stamp, self.inode = stamp_of(status), _inode_of(status)
        self.partitions = partitions_of(os.path.dirname(path))
        self._path = os.fsencode(path)
        self._modified = status.st_mtime_ns

    def head(self, size: int) -> bytes:
        with _reading(self.name), open(self._path, "rb") as file:
            return file.read(size)

    def open_file(self) -> pa.NativeFile:
        """Each unit opens the file anew, and must not find another one there."""
        with _reading(self.name):
            file = pa.OSFile(self._path)
            status = os.fstat(file.fileno())
        if (status.st_size, status.st_mtime_ns) != (self.size, self._modified):
            file.close()
            raise changed(self.name)
        return file

    def check_unchanged(self) -> None:
        with _reading(self.name):
            try:
                status = os.stat(self._path)
            except FileNotFoundError:
                raise changed(self.name, "was removed") from None
        if stamp_of(status) != self.stamp:
            raise changed(self.name)


class Disk(Tree):
    """This machine's filesystem."""

    def __init__(self, *, match_underscores: bool = False) -> None:
        self.match_underscores = match_underscores
        self._links = Links()
        self._subdirectories: dict[str, set[str]] = {}
        self._names: dict[str, set[str] | None] = {}

    def files(self, path: str, visits: list[Visit] | None = None) -> list[Entry]:
        return super().files(path, visits) if path and "\0" not in path else []

    def entry(self, path: str) -> Entry | None:
        with _reading(path):
            try:
                mode = os.stat(path or ".").st_mode
            except OSError as error:
                if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
                    _refuse_broken_links(path)
                    return None
                raise
            absolute, is_directory = _absolute(path), stat.S_ISDIR(mode)
            identity = self._links.identity(absolute, is_directory=is_directory)
            return Entry(absolute, identity, is_directory, os.path.islink(path))

    def entries(self, directory: Entry, *, deep: bool) -> list[Entry]:
        with _reading(directory.path), os.scandir(directory.path) as listing:
            entries = [self._entry_of(item) for item in listing]
        self._subdirectories[directory.path] = {entry.path for entry in entries if entry.is_directory}
        return entries

    def source(self, file: Entry) -> Source:
        with _reading(file.path):
            status = os.stat(file.path)
        if stat.S_ISREG(status.st_mode):
            return LocalFile(file.path, status)
        pipe = Pipe(printable(file.path), file.path)
        pipe.partitions = partitions_of(os.path.dirname(file.path))
        return pipe

    def name_of(self, path: str) -> str:
        return printable(path or "/")

    def identity_of(self, path: str) -> str:
        return printable(self._links.identity(path))

    def has_directory(self, parent: str, name: str) -> bool:
        known, path = self._subdirectories.get(parent), self.join(parent, name)
        return os.path.isdir(path) if known is None else path in known

    def names_in(self, directory: str) -> Collection[str] | None:
        if directory not in self._names:
            with _reading(directory):
                try:
                    self._names[directory] = set(map(printable, os.listdir(directory or "/")))
                except (FileNotFoundError, NotADirectoryError):
                    self._names[directory] = set()
                except PermissionError:
                    self._names[directory] = None
        return self._names[directory]

    def real_path(self, entry: Entry) -> str:
        return real_path(entry.identity)

    def _entry_of(self, item: os.DirEntry[str]) -> Entry:
        is_link = item.is_symlink()
        # A link that leads nowhere may be a missing file or directory, so it fails if either would be wanted.
        if is_link and not os.path.exists(item.path):
            return Entry(item.path, item.path, False, True, is_broken=True)
        is_directory = item.is_dir()
        identity = self._links.identity(item.path, is_directory=is_directory, may_be_link=is_link)
        return Entry(item.path, identity, is_directory, is_link, not (is_directory or item.is_file()))


def inherited_stream(path: str) -> Source | None:
    """Return the stream for `-` or a descriptor's path.

    Opening such a path again would rewind a redirected file, and fails for a socket.
    """
    if not (found := re.fullmatch(r"-|/dev/stdin|/(?:dev|proc/self)/fd/(\d{1,9})", path)):
        return None
    descriptor = int(found[1] or 0)
    pipe = Pipe(path if descriptor else "stdin", descriptor)
    with _reading(pipe.name):
        os.fstat(descriptor)
    pipe.identity = f"descriptor {descriptor}"
    return pipe


def stamp_of(status: os.stat_result) -> str:
    # ctime shows a rewrite that kept the size and put the old mtime back, as `cp -p` does.
    stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    # A deleted file's inode is soon another's, so it is noted only for a file that may outlive its name.
    return f"{stamp}@{_inode_of(status)}" if status.st_nlink > 1 else stamp


def modified_at(stamp: str) -> str:
    """Return the part of a file's stamp that tells when its content was written."""
    return stamp.partition(":")[2].partition(":")[0]


def linked_inode(stamp: str | None) -> str:
    """Return the inode of a file that had several hard links when it was stamped, or else nothing."""
    return (stamp or "").partition("@")[2]


def _inode_of(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


def printable(path: str) -> str:
    """Text that can be logged and stored, with bytes that are not UTF-8 as escapes."""
    return os.fsencode(path).decode(errors="backslashreplace")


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
