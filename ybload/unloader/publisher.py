"""Publishing a set of files in a folder, so that a load finds all of them or none.

The files are written under names that loads skip. No filesystem or store can then rename several at
once, so meanwhile the folder holds a guard: a file that sorts before them and that no reader can read.
Whatever ends the run, a load of the folder gets the old files, the new files or an error.
"""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from ybload.errors import PartlyCommitted, YbloadError
from ybload.options.unload import FileOptions
from ybload.report.lines import first_and_count
from ybload.report.log import Log
from ybload.unloader.folders import Folder, OutputFile

# Not gzip, whatever its name says, and not Parquet or ORC.
_GUARD_TEXT = b"ybunload stopped while it was putting its files in place. Run it again with --overwrite.\n"


class Publisher:
    """Creates the hidden files of an unload, and at the end renames or removes them."""

    def __init__(self, folder: Folder, options: FileOptions) -> None:
        self._folder, self._prefix, self._overwrite = folder, options.prefix, options.overwrite
        self._guard = f"{self._prefix}_0-INCOMPLETE.gz"
        prefix = re.escape(self._prefix)
        self._is_data = re.compile(rf"{prefix}_\d{{5,}}\.(parquet|(csv|txt)(\.gz|\.bz2|\.zst)?)").fullmatch
        self._is_hidden = re.compile(rf"_{prefix}\.[0-9a-f]{{12}}-\d+\.part").fullmatch
        self._run_id, self._numbers = os.urandom(6).hex(), itertools.count(1)
        self._hidden: dict[str, OutputFile] = {}

    @contextmanager
    def locked(self, log: Log) -> Iterator[None]:
        """Lock the folder and check its files. Whatever is not published inside the block is removed."""
        folder = self._folder
        with folder.locked(f"_{self._prefix}.lock"):
            with folder.explaining():
                names = folder.names()
                replaced = self._replaced(names)
                for leftover in filter(self._is_hidden, names):
                    folder.remove(leftover)
            if others := sorted(name for name in set(names).difference(replaced) if name[0] not in "_."):
                holds = f"{folder.shown} also holds {first_and_count(others)}"
                log.warn("other_files", f"{holds}, which a load of all of it would read too")
            try:
                yield
            finally:
                self.discard()

    def new_file(self) -> OutputFile:
        file = OutputFile(self._folder, f"_{self._prefix}.{self._run_id}-{next(self._numbers)}.part")
        self._hidden[file.name] = file
        return file

    def discard(self) -> None:
        files, self._hidden = list(self._hidden.values()), {}
        for file in files:
            file.abandon()
        # What cannot be removed now is hidden, and the next unload removes it.
        with suppress(YbloadError), self._folder.explaining():
            for file in files:
                self._folder.remove(file.name)

    def publish(self, files: Sequence[OutputFile], extension: str) -> list[str]:
        """Give finished files their names, in this order."""
        folder, digits = self._folder, max(5, len(str(len(files))))
        new = [f"{self._prefix}_{number:0{digits}}{extension}" for number in range(1, len(files) + 1)]
        with folder.explaining():
            names = set(folder.names())
        old = self._replaced(names)
        if not names.issuperset(file.name for file in files):
            raise YbloadError(f"Another unload with the same --prefix has started in {folder.shown}")
        guarded = len({*old, *new}) > 1
        touched = False
        try:
            with folder.explaining():
                if guarded and self._guard not in old:
                    self._put_guard()
                touched = True
                for file, name in zip(files, new, strict=True):
                    folder.rename(file.name, name)
                    del self._hidden[file.name]
                for name in old.difference(new, [self._guard]):
                    folder.remove(name)
                folder.sync()
                if guarded:
                    folder.remove(self._guard)
                    folder.sync()
        except YbloadError as error:
            # Old files that have been replaced cannot be brought back.
            if not (touched and old) and self._withdraw(new if touched else [], self._guard not in old):
                raise
            advice = "Some of the files may be in place. Run the unload again with --overwrite."
            raise PartlyCommitted(error.message, [*error.details, advice]) from None
        return new

    def _replaced(self, names: Iterable[str]) -> set[str]:
        found = {name for name in names if self._is_data(name) or name == self._guard}
        if found and not self._overwrite:
            raise YbloadError(
                f"{self._folder.shown} already holds {first_and_count(sorted(found))}",
                ["Give --overwrite to replace that unload, or another -o or --prefix."],
            )
        return found

    def _put_guard(self) -> None:
        # The guard is renamed into place too, since an empty file would load as no rows.
        guard = self.new_file()
        guard.write(_GUARD_TEXT)
        guard.finish()
        self._folder.rename(guard.name, self._guard)
        del self._hidden[guard.name]
        self._folder.sync()

    def _withdraw(self, names: Sequence[str], guard_too: bool) -> bool:
        """Remove the published files after a failure, and return whether that worked."""
        with suppress(YbloadError), self._folder.explaining():
            for name in names:
                self._folder.remove(name)
            self._folder.sync()
            if guard_too:
                self._folder.remove(self._guard)
            return True
        return False
