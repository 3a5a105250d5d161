"""What history shows of the loads that came after the one that left a `.bad` file."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from ybload.errors import SourceError
from ybload.history.schema import VERSION, exists, version_of
from ybload.postgres.partitions import lineage
from ybload.postgres.session import Session
from ybload.sql import literal
from ybload.storage.source import Source

BAD_FILE_NAME = r"\.bad(#[0-9]+)?$"
"""How a `.bad` file's name ends in history. Each further set of fields in it is a source, with a number."""


@runtime_checkable
class FixedRows(Protocol):
    """A source that is a `.bad` file. `badrows` says what these hold."""

    name: str
    origins: Sequence[tuple[str, float]]
    merges: bool
    allows_stale: bool


class LaterLoads(NamedTuple):
    """The first later load that did each thing, to keys that history does not note."""

    wrote: int | None = None
    left_equal: int | None = None
    """It brought values that the table had already."""
    deleted: int | None = None
    """It deleted a row, or may have been told to delete one that the table lacked."""


def later_loads(
    session: Session, table: int, name: str, time: float, *, deletes: bool, skips: bool
) -> LaterLoads:
    """Look at the recorded loads into a table since a load that had bad rows at `time`.

    A delete that finds no row counts as skipped, and history does not note a load's operation. So that is
    judged by the first load: whether it `deletes`, and whether it `skips` rows for other reasons.
    """
    if not exists(session) or version_of(session) < VERSION:
        return LaterLoads()
    then = f"to_timestamp({time})"
    files = "SELECT load_id FROM ybload.files WHERE stamp <> '' AND"
    committed = (
        f"SELECT * FROM ybload.load_records WHERE coalesce(finished_at, handed_over_at) > {then} "
        f"AND (state = 'succeeded' AND table_name = {literal(name)} "
        f"OR synced_table = ANY ({lineage(table)}) OR id IN ({files} table_id = ANY ({lineage(table)})))"
    )
    own = f"SELECT id FROM committed WHERE started_at < {then} AND rows_bad > 0 ORDER BY finished_at LIMIT 1"
    content = "SELECT source, sha256 FROM ybload.files WHERE load_id"
    brought_more = f"EXISTS ({content} = committed.id EXCEPT {content} IN ({own}) AND sha256 <> '')"
    missed = "true" if deletes else "false" if skips else "rows_loaded = 0"
    [found] = session.rows(
        f"WITH committed AS ({committed}) SELECT min(id) FILTER (WHERE rows_loaded > rows_unchanged), "
        f"min(id) FILTER (WHERE rows_unchanged > 0 AND {brought_more}), "
        f"min(id) FILTER (WHERE rows_deleted > 0 OR rows_skipped > 0 AND {missed}) FROM committed "
        f"WHERE id NOT IN ({own}) AND NOT EXISTS ({files} load_id = id AND source ~ {literal(BAD_FILE_NAME)})"
    )
    return LaterLoads(*found)


def refuse_superseded(session: Session, table: int, sources: Iterable[Source]) -> None:
    """Raise for a `.bad` file if a sync or --truncate-before-insert has replaced the rows of its load.

    Rows that merge by key cannot be doubled, so for them a source may have been read again unchanged.
    """
    for source in sources:
        if isinstance(source, FixedRows) and not source.allows_stale and exists(session):
            for path, time in source.origins:
                query = _superseded(table, path, time, merges=source.merges, version=version_of(session))
                for load, name, newer in session.rows(query):
                    raise SourceError(
                        f"{source.name} is out of date: a later load has replaced the rows that load {load} "
                        f"took from {name}",
                        [
                            "Its rows could double or undo the later load's. Those that are still bad are "
                            f"in {newer or 'the .bad file of that load, if it left one'}.",
                            "To load this file anyway, give --allow-stale-rows.",
                        ],
                    )


def _superseded(table: int, path: str, time: float, *, merges: bool, version: int) -> str:
    """A query for the load that wrote a `.bad` file, a replaced source of it, and the latest `.bad` file."""
    origin = (
        f"SELECT id, table_name FROM ybload.load_records WHERE bad_row_file = {literal(path)} "
        f"ORDER BY abs(extract(epoch FROM started_at) - {literal(str(time))}) LIMIT 1"
    )
    replaced, latest = "table_id IS NULL", "NULL"
    if version > 1:
        # A sync of one partition that has lost its state does not know which records to drop.
        syncs = f"ybload.load_records sync WHERE synced_table = ANY ({lineage(table)})"
        replaced += (
            f" OR EXISTS (SELECT FROM {syncs} AND sync.id > origin.id) AND source NOT IN "
            f"(SELECT jsonb_array_elements(sync_state -> 'files') ->> 0 FROM {syncs})"
        )
        latest = (
            "(SELECT bad_row_file FROM ybload.load_records WHERE table_name = origin.table_name "
            "AND id > origin.id AND state = 'succeeded' AND sources_read > 0 ORDER BY id DESC LIMIT 1)"
        )
    read_again = (
        "SELECT FROM ybload.files WHERE source = old.source AND sha256 = old.sha256 "
        f"AND table_id = ANY ({lineage(table)}) AND load_id > origin.id AND {merges}"
    )
    return (
        f"SELECT id, source, {latest} FROM ({origin}) origin JOIN ybload.files old ON load_id = id "
        f"JOIN ybload.file_rows USING (load_id, source) WHERE ({replaced}) "
        f"AND source !~ {literal(BAD_FILE_NAME)} AND NOT EXISTS ({read_again}) LIMIT 1"
    )
