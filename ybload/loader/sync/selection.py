"""Which files a sync must read, given what it read before.

The table holds the winning row of each key among the old files. Files that are new can be read alone. Where
a file has changed or gone, its partition is replaced from all the files that it has now. That is enough as
long as no key of the partition is in another one, so the partitions that share keys are replaced together.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ybload.history.digests import Digests
from ybload.history.regions import WHOLE, Region
from ybload.history.syncs import SyncedFile, SyncState
from ybload.storage.source import Source


@dataclass
class FileChanges:
    """How the sources differ from the files that the last sync read."""

    unchanged: dict[int, SyncedFile] = field(default_factory=dict)
    """The unchanged files by their source's index, each with its current stamp."""
    fresh: list[int] = field(default_factory=list)
    """The indexes of the sources that are new or have changed."""
    outdated: list[SyncedFile] = field(default_factory=list)
    """The files that have changed or gone."""
    touched: bool = False
    """True if an unchanged file has a new stamp."""
    reordered: bool = False


def file_changes(state: SyncState, sources: Sequence[Source], digests: Digests) -> FileChanges:
    """Compare the sources with the last sync's files, hashing those with their old size and a new stamp."""
    old = {file.name: file for file in state.files}
    suspects = {
        index
        for index, source in enumerate(sources)
        if (file := old.get(source.name))
        and file.digest
        and file.stamp != source.stamp
        and file.size == source.size
    }
    digests.start(sorted(suspects))
    changes = FileChanges()
    for index, source in enumerate(sources):
        file = old.get(source.name)
        if file and source.stamp and file.stamp == source.stamp:
            changes.unchanged[index] = file
        elif file and index in suspects and file.digest == digests.of(index):
            changes.unchanged[index], changes.touched = file._replace(stamp=source.stamp), True
        else:
            changes.fresh.append(index)
    order = [file.name for file in changes.unchanged.values()]
    kept = set(order)
    changes.outdated = [file for file in state.files if file.name not in kept]
    changes.reordered = order != [name for name in old if name in kept]
    return changes


@dataclass(frozen=True)
class Selection:
    """What one attempt at a sync reads and replaces."""

    region: Region
    """Where the table's rows are replaced. Elsewhere, rows are only added or updated."""
    unread: dict[int, SyncedFile] = field(default_factory=dict)
    """The files that are passed over, by the source's index."""
    state: SyncState | None = None
    """The state that the sync builds on. None if it reads everything."""
    reason: str = ""
    """Why it reads everything."""


def everything(reason: str) -> Selection:
    return Selection(WHOLE, reason=reason)


def select(state: SyncState, changes: FileChanges, contested: Region) -> Selection:
    """Choose the partitions to replace, and the files that need not be read.

    `contested` is where an earlier attempt could not tell which of two rows with one key is the later.
    """
    region = Region.of(file.partition for file in changes.outdated) | state.overwritten | contested
    if region:
        # A bad row may have kept a row elsewhere, or been refused because of one.
        region |= state.unsettled
    if any(map(region.holds, state.shared.partitions)):
        region |= state.shared
    if contested.is_whole:
        return everything("the new files could not be read alone")
    if region.is_whole:
        return everything("some rows are out of date, and no partition column tells which")
    unread = {index: file for index, file in changes.unchanged.items() if not region.holds(file.partition)}
    return Selection(region, unread, state)
