"""A sync's safety checks: that it can manage the table, and does not delete suspiciously many rows."""

from ybload.counts import Counts
from ybload.errors import MismatchError, SourceError
from ybload.history.regions import Region
from ybload.loader.plan.target import Target
from ybload.loader.sync.table_rows import TableRows
from ybload.options.settings import Settings

UNGUARDED_LOSS = 1000
MAX_DELETE_RATIO = 0.5


def check_table(target: Target) -> None:
    table = target.table
    obstacles = {
        "it is a view or a foreign table": table.kind not in "rp",
        "row-level security may hide some of its rows": table.row_security,
    }
    for obstacle, applies in obstacles.items():
        if applies:
            raise MismatchError(f"--sync cannot keep {table.name} in step: {obstacle}")
    if not target.keys and (table.referenced_by or table.self_referencing):
        raise MismatchError(
            f"A foreign key points at {table.name}, which has no primary key, so --sync would delete rows "
            "that are referred to and put them back",
            ["Name the columns that are referred to with --key-field-names."],
        )
    needed = ["SELECT", "INSERT", "DELETE", *["UPDATE"] * bool(target.keys)]
    if lacking := [privilege for privilege in needed if privilege not in table.privileges]:
        raise MismatchError(f"Permission denied: --sync needs {', '.join(lacking)} on {table.name}")
    if "TEMP" not in table.privileges:
        raise MismatchError("Permission denied: --sync needs TEMPORARY on the database")


def check_loss(settings: Settings, scope: Region, rows: TableRows, counts: Counts) -> None:
    """Raise if the sync leaves no row, or far fewer. In a dry run, the table is still as it was."""
    write, given = settings.write, settings.cron.max_delete_ratio
    loss = counts.rows_deleted - counts.rows_inserted
    pending = loss if write.dryrun else 0
    if not counts.rows_inserted + counts.rows_updated and rows.count(pending + 1) == pending:
        if write.allow_empty:
            return
        raise SourceError(
            f"The sources hold no rows to load, so --sync would empty {scope}",
            ["Give --allow-empty if that is meant."],
        )
    ratio = MAX_DELETE_RATIO if given is None else given
    if loss > UNGUARDED_LOSS and ratio < 1:
        # Counting stops once there are enough rows to allow the loss.
        before = rows.count(int(loss / ratio) + 1 if ratio else None) - pending + loss
        if loss > ratio * before:
            raise SourceError(
                f"--sync would take {scope} from {before} rows to {before - loss}, "
                f"a greater loss than --max-delete-ratio {ratio} allows",
                ["Check that the sources are complete. If they are, run it once with --max-delete-ratio 1."],
            )
