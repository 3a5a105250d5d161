"""Which sources are new, loaded or changed, and which loaded files are not among them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from posixpath import basename

from ybload.errors import SourceError
from ybload.history.digests import Digests
from ybload.history.files import LoadedFile
from ybload.row_ranges import RowRanges, range_of
from ybload.storage.find import Finder
from ybload.storage.source import Source

FILES_SHOWN = 20


@dataclass
class Comparison:
    """The sources of a load against a table's history."""

    received: RowRanges = field(default_factory=RowRanges)
    """The sources' rows that the table has."""
    new: list[Source] = field(default_factory=list)
    """Sources that the table has no row of."""
    changed: list[tuple[LoadedFile, Source]] = field(default_factory=list)
    """Sources whose content is not what was loaded."""
    touched: list[tuple[LoadedFile, Source]] = field(default_factory=list)
    """Sources with the content that was loaded, under another stamp or identity."""
    absent: list[LoadedFile] = field(default_factory=list)
    """Loaded files that are no source of this load. `Finder.is_gone` tells whether they still exist."""


def compare(
    files: Sequence[LoadedFile], sources: Sequence[Source], finder: Finder, digests: Digests
) -> Comparison:
    """Compare sources with history, reading only those that have their old size and a new stamp."""
    comparison = Comparison()
    records, comparison.absent = _match(files, sources, finder, digests)
    # A plain --history load may have loaded a file again after it changed: its latest content counts.
    digests.start(
        index
        for index, (*_, latest) in records.items()
        if latest.stamp != sources[index].stamp and latest.size == sources[index].size
    )
    received = []
    for index, source in enumerate(sources):
        if index not in records:
            comparison.new.append(source)
            continue
        latest = records[index][-1]
        if latest.stamp == source.stamp or (
            latest.size == source.size and latest.digest == digests.of(index)
        ):
            same = (file for file in records[index] if file.digest == latest.digest)
            received += [range_of(index, *rows) for file in same for rows in file.rows]
            if (latest.stamp, latest.identity) != (source.stamp, source.identity):
                comparison.touched.append((latest, source))
        elif all(file.is_empty for file in records[index]):
            comparison.new.append(source)
        else:
            comparison.changed.append((latest, source))
    comparison.received = RowRanges(received)
    return comparison


def refuse_changed(comparison: Comparison) -> None:
    if changed := comparison.changed:
        raise SourceError(
            f"The content of {len(changed)} file(s) has changed since they were loaded:",
            [
                *(f"{source.name} (load {file.load_id})" for file, source in changed[:FILES_SHOWN]),
                "Give new data a new file name. To load a changed file whole, on top of its old rows, run it "
                "once with --history in place of --skip-loaded.",
            ],
        )


def refuse_loaded_via_parent(
    former: Sequence[LoadedFile], new: Sequence[Source], finder: Finder, digests: Digests
) -> None:
    """Raise for new sources that were loaded into a parent while the table was its partition."""
    records, _ = _match([file for file in former if not file.is_empty], new, finder, digests)
    if names := [f"{new[index].name} (load {files[-1].load_id})" for index, files in records.items()]:
        raise SourceError(
            f"{len(names)} file(s) were loaded into a parent from which this table has since been detached, "
            "so it may already hold their rows:",
            [
                *names[:FILES_SHOWN],
                "If it does, leave those files out. If not, load them once with --history in place of "
                "--skip-loaded.",
            ],
        )


def _match(
    files: Sequence[LoadedFile], sources: Sequence[Source], finder: Finder, digests: Digests
) -> tuple[dict[int, list[LoadedFile]], list[LoadedFile]]:
    """Return the records of each source, by its index, and the records of no source."""
    by_identity = {source.identity: index for index, source in enumerate(sources)}
    by_name = {source.name: index for index, source in enumerate(sources)}
    by_stamp = defaultdict(list)
    for index, source in enumerate(sources):
        by_stamp[source.stamp].append(index)

    def indexes_of(file: LoadedFile) -> set[int]:
        # The name counts too: it is all that version 1 recorded, and a folder may have moved behind a link.
        index = by_name.get(file.name)
        now = finder.identity_of(file.name) if index is None else sources[index].identity
        index = by_identity.get(now, index)
        if file.identity:
            # A link such as latest.csv that now leads to a file of another name stands for that file.
            was_link = basename(file.identity) != basename(file.name)
            if was_link and basename(file.identity) != basename(now):
                index = None
            return {found for found in (by_identity.get(file.identity), index) if found is not None}
        if now != file.name and finder.stamp_of(file.name) not in (None, file.stamp):
            # Version 1 did not record where a link led. If it leads elsewhere now, the stamp still tells.
            candidates = [*([] if index is None else [index]), *by_stamp.get(file.stamp, ())]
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
