"""Which sources are new, loaded or changed, and which loaded files are not among them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from posixpath import basename

from ybload.errors import SourceError
from ybload.history.digests import Digests
from ybload.history.empty_files import had_no_rows
from ybload.history.files import LoadedFile
from ybload.row_ranges import RowRange, RowRanges, range_of, whole
from ybload.storage.find import Finder
from ybload.storage.links import partitions_differ, partitions_in, real_path
from ybload.storage.local import linked_inode
from ybload.storage.source import Source

FILES_SHOWN = 20


@dataclass
class SourceChanges:
    """The sources of a load against a table's history."""

    received: RowRanges = field(default_factory=RowRanges)
    """The sources' rows that the table has."""
    new: list[Source] = field(default_factory=list)
    """Sources that the table has no row of."""
    changed: dict[int, tuple[LoadedFile, Source]] = field(default_factory=dict)
    """Sources whose content is not what was loaded, by index. `received` has their rows as they were."""
    touched: list[tuple[LoadedFile, Source]] = field(default_factory=list)
    """Sources with the content that was loaded, under another stamp or identity."""
    absent: list[LoadedFile] = field(default_factory=list)
    """Loaded files that are no source of this load. `Finder.is_gone` tells whether they still exist."""
    latest: dict[int, LoadedFile] = field(default_factory=dict)
    """The last record of each source that has one, by its index."""


def compare(
    files: Sequence[LoadedFile], sources: Sequence[Source], finder: Finder, digests: Digests
) -> SourceChanges:
    """Compare sources with history, reading only those that have their old size and a new stamp."""
    changes = SourceChanges()
    records, changes.absent = _match(files, sources, finder, digests)
    # A plain --history load may have loaded a file again after it changed: its latest content counts.
    digests.start(
        index
        for index, (*_, latest) in records.items()
        if latest.stamp != sources[index].stamp and latest.size == sources[index].size
    )
    received: list[RowRange] = []
    for index, source in enumerate(sources):
        if index not in records:
            changes.new.append(source)
            continue
        latest = changes.latest[index] = records[index][-1]
        if latest.stamp == source.stamp or (
            latest.size == source.size and latest.digest == digests.of(index)
        ):
            received += received_rows(index, records[index])
            if (latest.stamp, latest.identity) != (source.stamp, source.identity):
                changes.touched.append((latest, source))
        elif all(had_no_rows(file, source) for file in records[index]):
            changes.new.append(source)
        else:
            received += received_rows(index, records[index])
            changes.changed[index] = latest, source
    changes.received = RowRanges(received)
    return changes


def received_rows(index: int, records: Sequence[LoadedFile]) -> RowRanges:
    """Return the rows of a source that the table has, by the numbers of its latest content.

    A load of changed content that began past the first row took up where the earlier loads had stopped.
    """
    by_digest: dict[str | None, RowRanges] = {}
    rows = RowRanges()
    for file in records:
        own = RowRanges(range_of(index, *numbers) for numbers in file.rows)
        if file.digest in by_digest:
            rows = by_digest[file.digest]
        elif _overlap(rows, own):
            rows -= RowRanges([range_of(index, min(first for first, _ in file.rows), None)])
        rows = by_digest[file.digest] = rows | own
    return rows


def _overlap(ranges: RowRanges, others: RowRanges) -> bool:
    return any(others.within(*row_range) for row_range in ranges)


def refuse_changed(changes: SourceChanges, wanted: RowRanges, arguments: Callable[[RowRanges], str]) -> None:
    """Raise if loaded rows of a changed source are wanted. `arguments` spells rows as --only-rows."""
    changed = {
        index: f"{source.name} (load {file.load_id})"
        for index, (file, source) in changes.changed.items()
        if _overlap(RowRanges(changes.received.within(*whole(index))), wanted)
    }
    if not changed:
        return
    advice = (
        "Give new data a new file name. To load a changed file whole, on top of its old rows, run it "
        "once with --history in place of --skip-loaded. If the sources hold all the rows that the table "
        "should have, give --sync in place of --skip-loaded."
    )
    if left := RowRanges(map(whole, changed)) - changes.received:
        advice = (
            "Only part was loaded. If the loaded rows are as they were, and in the same places, load the "
            f"rest before the next usual run. To finish, run the same command with: {arguments(left)}"
        )
    raise SourceError(
        f"The content of {len(changed)} file(s) has changed since they were loaded:",
        [*list(changed.values())[:FILES_SHOWN], advice],
    )


def refuse_doubtful(
    doubtful: tuple[Sequence[LoadedFile], Sequence[LoadedFile]],
    new: Sequence[Source],
    finder: Finder,
    digests: Digests,
) -> None:
    """Raise for new sources whose rows the table may hold. `doubtful` is from `doubtful_files`."""
    parents, partitions = (
        _match([file for file in files if not file.is_empty], new, finder, digests)[0] if files else {}
        for files in doubtful
    )
    if records := parents:
        where = (
            "a parent, but this table has since been detached, created or replaced (or history cannot tell)"
        )
        if_held = "leave those files out."
    elif records := partitions:
        where = "a partition under version 1 of the history, which did not note if its parent was replaced"
        loads = ", ".join(map(str, sorted({file.load_id for files in records.values() for file in files})))
        if_held = (
            "run ybjobs upgrade as the history's owner, and then this SQL: "
            f"UPDATE ybload.files SET counts_for_parents = true WHERE load_id IN ({loads})"
        )
    else:
        return
    names = [f"{new[index].name} (load {files[-1].load_id})" for index, files in records.items()]
    raise SourceError(
        f"The table may or may not hold the rows of {len(names)} file(s). They were loaded into {where}:",
        [
            *names[:FILES_SHOWN],
            "If it lacks their rows, load those files once with --history in place of --skip-loaded.",
            f"If it holds them, {if_held}",
        ],
    )


def _has_moved_on(file: LoadedFile, identity: str, now: str, finder: Finder, *, by_name: bool) -> bool:
    """Tell whether a record's name, which led to `identity`, now leads to another file, not a new edition."""
    if partitions_differ(identity, now):
        return True
    if basename(identity) in (basename(file.name), basename(now)):
        return False
    # A file that was renamed has left its name to one that is no link.
    if basename(now) == basename(file.name) and not linked_inode(finder.stamp_of(file.name)):
        return False
    # A link such as latest.csv stands for the file it leads to. In a partition, or once its old target is
    # deleted, it may as well be the lasting name of content that is stored by its hash.
    return not (by_name and (partitions_in(file.name) or finder.stamp_of(real_path(identity)) is None))


def _match(
    files: Sequence[LoadedFile], sources: Sequence[Source], finder: Finder, digests: Digests
) -> tuple[dict[int, list[LoadedFile]], list[LoadedFile]]:
    """Return the records of each source, by its index, and the records of no source."""
    by_identity = {source.identity: index for index, source in enumerate(sources)}
    by_name = {source.name: index for index, source in enumerate(sources)}
    by_stamp, by_inode = defaultdict(list), defaultdict(list)
    for index, source in enumerate(sources):
        by_stamp[source.stamp].append(index)
        by_inode[source.inode].append(index)
    any_linked = any(linked_inode(source.stamp) for source in sources)

    def hard_link(stamp: str | None, identity: str) -> int | None:
        """Return the source that is another name of a file, in the same partition."""
        links = by_inode.get(inode, ()) if (inode := linked_inode(stamp)) else ()
        same = (index for index in links if partitions_in(sources[index].identity) == partitions_in(identity))
        return next(same, None)

    def indexes_of(file: LoadedFile) -> set[int]:
        if (index := hard_link(file.stamp, file.identity or file.name)) is not None:
            return {index}
        # The name counts too: it is all that version 1 recorded, and a folder may have moved behind a link.
        index = by_name.get(file.name)
        now = finder.identity_of(file.name) if index is None else sources[index].identity
        index = by_identity.get(now, index)
        if index is None and any_linked:
            index = hard_link(finder.stamp_of(file.name), now)
        if file.identity:
            named = file.name in by_name
            if now != file.identity and _has_moved_on(file, file.identity, now, finder, by_name=named):
                index = None
            return {found for found in (by_identity.get(file.identity), index) if found is not None}
        if now != file.name and finder.stamp_of(file.name) not in (None, file.stamp):
            # Version 1 did not record where a link led. If it leads elsewhere now, the stamp still tells.
            candidates = [*by_stamp.get(file.stamp, ()), *([] if index is None else [index])]
            index = next((found for found in candidates if digests.of(found) == file.digest), index)
        return set() if index is None else {index}

    records: dict[int, list[LoadedFile]] = defaultdict(list)
    absent = []
    for file in files:
        if not (indexes := indexes_of(file)):
            absent.append(file)
        for index in indexes:
            records[index].append(file)
    return records, absent
