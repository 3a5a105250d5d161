"""Noticing that a lake table has had more than appends, which --skip-loaded cannot follow."""

from ybload.errors import SourceError
from ybload.history.compare import SourceChanges
from ybload.lake.find import LakeFinder

FILES_SHOWN = 5


def refuse_changed_tables(changes: SourceChanges, finder: LakeFinder, *, allow_removed: bool) -> None:
    """Raise if a loaded data file has other live rows than it had then, or is no longer live.

    Files outside the arguments count too, since their rows may have moved to any other partition.
    """
    changed = [file for file, source in changes.changed.values() if source.lake_table]
    dead = []
    for live in finder.live_files:
        for file in changes.absent:
            if not (file.has_own_rows and live.holds(place := finder.place_of(file.name), file.lake_table)):
                continue
            if (now := live.file_at(place)) is None:
                dead.append(file)
            elif now.deletes != file.stamp.partition("+")[2]:
                changed.append(file)
    found = [f"{file.name} has other live rows than in load {file.load_id}" for file in changed]
    found += [f"{file.name} (load {file.load_id}) is no longer live" for file in dead if not allow_removed]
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
