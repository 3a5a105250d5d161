"""Noticing that a lake table has had more than appends, which --skip-loaded cannot follow."""

from collections.abc import Iterator, Sequence

from ybload.errors import SourceError
from ybload.history.compare import SourceChanges
from ybload.history.files import LoadedFile
from ybload.lake.find import LakeFinder
from ybload.postgres.session import Session
from ybload.sql import literal

FILES_SHOWN = 5


def refuse_changed_tables(
    session: Session,
    loaded: Sequence[LoadedFile],
    changes: SourceChanges,
    finder: LakeFinder,
    *,
    allow_removed: bool,
) -> None:
    """Raise if a loaded data file has other live rows than it had then, or is no longer live."""
    found = [
        f"{source.name} has other live rows than in load {file.load_id}"
        for file, source in changes.changed.values()
        if source.lake_table
    ]
    if finder.tables and not allow_removed:
        absent = [file for file in changes.absent if file.has_own_rows]
        found += [
            f"{file.name} (load {file.load_id}) is no longer live"
            for file in absent
            if finder.is_dead(file.name, file.lake_table)
        ]
        found = found or list(_moved_from(session, loaded, absent, changes, finder))
    if found:
        raise SourceError(
            "Rows that were loaded have since been deleted, updated or compacted in the source table, and "
            "--skip-loaded can only add rows:",
            [
                *found[:FILES_SHOWN],
                "To end with exactly the source's live rows, name the table's own directory and give --sync "
                "in place of --skip-loaded.",
            ],
        )


def _moved_from(
    session: Session,
    loaded: Sequence[LoadedFile],
    absent: Sequence[LoadedFile],
    changes: SourceChanges,
    finder: LakeFinder,
) -> Iterator[str]:
    """Describe the files outside the arguments from which an update may have moved rows into new ones."""
    for live in finder.live_files:
        name = live.table.name
        if not any(source.lake_table == name for source in changes.new):
            continue
        lost = [
            f"{file.name} (load {file.load_id}) has lost rows, which may have moved to this partition"
            for file in absent
            if live.has_lost_rows(finder.place_of(file.name), file.lake_table, file.stamp.partition("+")[2])
        ]
        if not lost:
            continue
        # The last load has looked at the commits up to its own snapshot.
        last = next((file.load_id for file in reversed(loaded) if file.lake_table == name), None)
        query = f"SELECT snapshots ->> {literal(name)} FROM ybload.load_records WHERE id = {last}"
        rows = session.rows(query) if last else []
        if not rows or rows[0][0] is None or live.updated_since(int(rows[0][0])):
            yield from lost
