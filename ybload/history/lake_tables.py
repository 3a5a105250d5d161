"""Noticing that a lake table has had more than appends, which --skip-loaded cannot follow."""

from ybload.errors import SourceError
from ybload.history.compare import Comparison
from ybload.lake.find import LakeFinder

FILES_SHOWN = 5


def refuse_changed_tables(comparison: Comparison, finder: LakeFinder, *, allow_removed: bool) -> None:
    """Raise if a loaded data file has other live rows than it had then, or is no longer live."""
    changes = [
        f"{source.name} has other live rows than in load {file.load_id}"
        for file, source in comparison.changed.values()
        if source.lake_table
    ]
    if not allow_removed:
        changes += [
            f"{file.name} (load {file.load_id}) is no longer live"
            for file in comparison.absent
            if not file.is_empty and finder.is_dead(file.name, file.lake_table)
        ]
    if changes:
        raise SourceError(
            "Rows that were loaded have since been deleted, updated or compacted in the source table, and "
            "--skip-loaded can only add rows:",
            [
                *changes[:FILES_SHOWN],
                "To end with exactly the source's live rows, give --sync in place of --skip-loaded.",
            ],
        )
