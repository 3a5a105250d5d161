"""Noticing that a loaded file has come back under another name, which --skip-loaded would take for new."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ybload.errors import SourceError
from ybload.history.digests import Digests
from ybload.history.files import LoadedFile
from ybload.storage.find import Finder
from ybload.storage.links import partitions_differ
from ybload.storage.local import modified_at
from ybload.storage.source import Source

FILES_SHOWN = 5


def refuse_renamed(
    absent: Sequence[LoadedFile], new: Mapping[int, Source], finder: Finder, digests: Digests
) -> None:
    """Raise if a loaded file is gone, and a new source looks like it. `new` and `digests` go by index."""
    if not new:
        return
    found = {
        source.name: f"{file.name} (load {file.load_id}) is gone, and {source.name} is new"
        for file, source in _lookalikes([file for file in absent if file.has_own_rows], new, digests)
        if finder.is_gone(file.name)
    }
    if found:
        raise SourceError(
            f"{len(found)} loaded file(s) seem to have been renamed, moved or compressed, so --skip-loaded "
            "would load their rows twice:",
            [
                *list(found.values())[:FILES_SHOWN],
                "If they are the same files, keep them out of the sources: move them elsewhere, or start "
                "their name or their directory's with _. If the whole directory has moved, make its old name "
                "a link to the new one.",
                "If they hold new rows, give --allow-removed-files.",
            ],
        )


def _lookalikes(
    files: Sequence[LoadedFile], new: Mapping[int, Source], digests: Digests
) -> Iterator[tuple[LoadedFile, Source]]:
    """Pair the files and sources that have the same bytes, or whose names differ only by a compression."""
    by_name = {_bare(file.name): file for file in files}
    by_outline = defaultdict(list)
    for file in files:
        by_outline[_outline(file)].append(file)
    digests.start(index for index, source in new.items() if _outline(source) in by_outline)
    for index, source in new.items():
        if (named := by_name.get(_bare(source.name))) and named.name != source.name:
            yield named, source
        for file in by_outline.get(_outline(source), ()):
            # With no time to go by, equal bytes in another partition are that partition's own rows.
            apart = source.remote and partitions_differ(file.name, source.name)
            if file.digest == digests.of(index) and not apart:
                yield file, source


def _bare(name: str) -> str:
    return re.sub(r"(?i)\.(gz|gzip|bz2|zstd?|lz4)$", "", name)


def _outline(file: LoadedFile | Source) -> tuple[int | None, str]:
    """Return what a move keeps. On disk that includes the time, which tells it from an equal delivery."""
    return file.size, modified_at(file.stamp) if file.name.startswith("/") else ""
