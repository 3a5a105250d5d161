"""Noticing that a new file is a loaded one under another name, or a copy of one."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import chain, islice
from posixpath import basename, dirname

from ybload.errors import SourceError
from ybload.history.compare import SourceChanges, received_rows
from ybload.history.digests import Digests
from ybload.history.empty_files import had_no_rows
from ybload.history.files import LoadedFile, Rename
from ybload.row_ranges import RowRanges
from ybload.storage.compression import compression_of
from ybload.storage.find import Finder, searched_directory
from ybload.storage.lakes import ancestors
from ybload.storage.links import partitions_in, real_path
from ybload.storage.local import linked_inode, modified_at
from ybload.storage.source import Source

FILES_SHOWN = 5

TELLING_BYTES = 200
"""Two deliveries that are smaller than this, such as a status line, are often equal by chance."""

_RENAME_MARKS = re.compile(
    r"(?i)(\.(gz|gzip|bz2|zstd?|lz4|done|loaded|processed|archived|bak|old|orig)|~)(?=[. ]|$)"
)
"""What compressors and scripts add to a file's name."""
_COPY_MARKS = re.compile(r"(?i)^copy of |( ?\(\d+\)|( - |[ _-])copy( \d+)?| \(copy\))(?=[. ]|$)")
"""What browsers and file managers add to the name of another file, so it never shows a rename."""


class Lookalikes:
    """The loaded files that new sources resemble. A source is read only if its size or name is like one's."""

    def __init__(
        self,
        loaded: Sequence[LoadedFile],
        changes: SourceChanges,
        sources: Mapping[int, Source],
        finder: Finder,
        digests: Digests,
    ) -> None:
        """`sources` are the wanted ones. They and `digests` go by index."""
        self._changes, self._finder, self._digests = changes, finder, digests
        new = set(changes.new)
        self._new = {index: source for index, source in sources.items() if source in new}
        self._absent = {file.name for file in changes.absent}
        self._records: dict[str, list[LoadedFile]] = defaultdict(list)
        self._alike: dict[Hashable, list[LoadedFile]] = defaultdict(list)
        self._sizes = set[int | None]()
        sizes = {source.size for source in self._new.values()}
        times = {modified_at(source.stamp) for source in self._new.values()}
        # Version 1 of the history did not note that a file had no rows, but an equal file may since show it.
        empty = {file.digest for file in loaded if file.is_empty}
        # A lake table's metadata says that each of its files counts, however alike they are.
        tables = {source.lake_table for source in self._new.values() if source.lake_table}
        inside = tuple(f"{table}/" for table in tables)
        for file in loaded if self._new else ():
            self._records[file.name].append(file)
            in_table = file.lake_table in tables or file.name.startswith(inside)
            if in_table or not file.has_own_rows or file.digest in empty:
                continue
            keys = {("name", dirname(path), _unmarked(path)) for path in _paths(file)}
            if file.size in sizes and file.digest:
                self._sizes.add(file.size)
                self._alike["bytes", file.digest, _partitions(file)].append(file)
            if file.name.startswith("/") and (time := modified_at(file.stamp)) in times:
                keys |= {("time", time, file.digest or "")}
                keys |= {("time and name", time, _unmarked(path)) for path in _paths(file)}
            for key in keys:
                self._alike[key].append(file)
        digests.start(index for index, source in self._new.items() if source.size in self._sizes)

    def follow_renames(self) -> list[Rename]:
        """Count as loaded, in the changes, the sources that are loaded files under another name."""
        changes, renames = self._changes, {}
        for index, source in self._new.items():
            # A lake table's records must bear its name, or its later deletes would go unnoticed. A source
            # that was once empty has a record already.
            if source.lake_table or index in changes.latest:
                continue
            if file := next(filter(self._is_gone, self._originals(index)), None):
                self._absent.remove(file.name)
                renames[index] = Rename(self._records[file.name], source, self._digests.of(index))
        if renames:
            changes.latest |= {index: rename.records[-1] for index, rename in renames.items()}
            rows = (received_rows(index, rename.records) for index, rename in renames.items())
            changes.received |= RowRanges(chain.from_iterable(rows))
            changes.absent = [file for file in changes.absent if file.name in self._absent]
            known = {self._new.pop(index) for index in renames}
            changes.new = [source for source in changes.new if source not in known]
        return list(renames.values())

    def refuse_copies(self, *, keyed: bool) -> None:
        """Raise for a new source that may be a loaded file. In a `keyed` load, equal ones double no row."""
        found = [
            f"{source.name} is new, and {file.name} (load {file.load_id}) is "
            + ("gone" if self._is_gone(file) else "loaded")
            for index, source in self._new.items()
            for file in islice(
                (file for file in self._suspects(index, keyed=keyed) if not had_no_rows(file, source)), 1
            )
        ]
        if found:
            raise SourceError(
                f"{len(found)} new file(s) seem to be loaded ones that were copied, moved or compressed, so "
                "--skip-loaded would load their rows twice:",
                [
                    *found[:FILES_SHOWN],
                    "If they are the same files, keep them out of the sources: move them elsewhere, or start "
                    "their name or their directory's with _. If the whole directory has moved, make its old "
                    "name a link to the new one.",
                    "If they are deliveries of their own, whose rows should load, give --allow-equal-files.",
                ],
            )

    def _originals(self, index: int) -> Iterator[LoadedFile]:
        """Yield the files that a source surely is, if they are gone. It must have kept their name."""
        source = self._new[index]
        named = (file for file in self._of_its_name(index) if _keeps_name(source, file))
        for file in chain(named, self._moved(index)):
            if file.digest != self._records[file.name][-1].digest:
                continue
            compressed = compression_of(source.name) and not compression_of(file.name)
            if file.digest == self._digest(index) or (
                compressed and file.digest == self._digests.decompressed(index)
            ):
                yield file

    def _moved(self, index: int) -> Iterator[LoadedFile]:
        """Yield the file of a source's time and name, if there is only one.

        The time alone proves nothing, since `cp -p` and `tar` give equal deliveries one time too.
        """
        source = self._new[index]
        within = {searched_directory(source), dirname(source.name)}
        files = [
            file
            for file in self._of_its_time(index)
            if _is_telling(file)
            and _keeps_name(source, file)
            and _partitions(file) == _partitions(source)
            and not within.isdisjoint(ancestors(file.name))
        ]
        if len({file.name for file in files}) == 1:
            yield from files

    def _suspects(self, index: int, *, keyed: bool) -> Iterator[LoadedFile]:
        source, digest = self._new[index], self._digest(index)
        for file in self._of_its_name(index):
            if file.digest == digest or _compressions_differ(source, file):
                yield file
        yield from filter(self._is_gone, self._of_its_time(index))
        equal = self._alike.get(("bytes", digest, _partitions(source)), ())
        if _is_telling(source) and not keyed:
            yield from equal
        elif source.remote:
            # A move in a store keeps no time by which to know it.
            yield from filter(self._is_gone, equal)

    def _of_its_name(self, index: int) -> Iterator[LoadedFile]:
        """Yield the files of its partition with its name, marks apart, in its directory or above."""
        source = self._new[index]
        for path in _paths(source):
            name = _unmarked(path)
            for directory in ancestors(dirname(path)):
                files = self._alike.get(("name", directory, name), ())
                yield from (file for file in files if _partitions(file) == _partitions(source))

    def _of_its_time(self, index: int) -> Iterator[LoadedFile]:
        """Yield the files with its time on disk, and its bytes or, in another compression, its name."""
        source = self._new[index]
        if source.name.startswith("/"):
            time = modified_at(source.stamp)
            yield from self._alike.get(("time", time, self._digest(index)), ())
            files = self._alike.get(("time and name", time, _unmarked(source.name)), ())
            yield from (file for file in files if _compressions_differ(source, file))

    def _digest(self, index: int) -> str:
        return (self._new[index].size in self._sizes and self._digests.of(index)) or ""

    def _is_gone(self, file: LoadedFile) -> bool:
        return file.name in self._absent and self._finder.is_gone(file.name)


def _paths(file: LoadedFile | Source) -> list[str]:
    """Return a file's name, and its identity's if a link or a recorded rename makes that another."""
    # A hard link's name, such as latest.csv, passes from file to file.
    identity = file.identity if file.identity and not linked_inode(file.stamp) else file.name
    return list(dict.fromkeys((file.name, real_path(identity) if file.name.startswith("/") else identity)))


def _unmarked(path: str) -> str:
    return _COPY_MARKS.sub("", _RENAME_MARKS.sub("", basename(path)))


def _keeps_name(source: Source, file: LoadedFile) -> bool:
    new, old = ({_RENAME_MARKS.sub("", basename(path)) for path in _paths(each)} for each in (source, file))
    return not new.isdisjoint(old)


def _compressions_differ(source: Source, file: LoadedFile) -> bool:
    return compression_of(source.name) != compression_of(file.name)


def _partitions(file: LoadedFile | Source) -> frozenset[tuple[str, str]]:
    return frozenset(partitions_in(file.identity or file.name).items())


def _is_telling(file: LoadedFile | Source) -> bool:
    return (file.size or 0) >= TELLING_BYTES
