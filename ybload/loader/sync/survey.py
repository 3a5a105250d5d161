"""The start of a sync: comparing the sources, the options and the table with what the last sync recorded."""

from dataclasses import replace
from typing import NamedTuple

from ybload.errors import DatabaseError
from ybload.history import syncs
from ybload.history.regions import Region
from ybload.history.syncs import SyncState
from ybload.loader.context import LoadContext
from ybload.loader.plan.target import Target
from ybload.loader.prepare import planning
from ybload.loader.retry import ListAgain
from ybload.loader.sync.guards import check_table
from ybload.loader.sync.partitions import Values, by_column, converted, source_partitions
from ybload.loader.sync.scope import scope_of
from ybload.loader.sync.selection import FileChanges, Selection, everything, file_changes, select
from ybload.loader.sync.signature import Signature, signature_of, varying_option
from ybload.postgres import catalog
from ybload.postgres.session import Session
from ybload.row_ranges import RowRanges, whole


class Survey(NamedTuple):
    """What a sync has to do."""

    target: Target
    scope: Region
    signature: Signature
    selection: Selection
    changes: FileChanges
    directories: dict[int, Values]
    """For each source to read, by its index, the values that its directories give to columns."""
    scans_notations: bool

    @property
    def wanted(self) -> RowRanges:
        return RowRanges(map(whole, self.directories))

    @property
    def has_work(self) -> bool:
        return bool(self.directories or self.selection.region)


def open_survey(
    load: LoadContext, session: Session, oid: int, *, scans_notations: bool, anew: bool = False
) -> Survey:
    """Decide what to read, and log it. The caller holds the load's locks.

    `anew` says that the load has just created the table or run --before-sql, and reads every source.
    """
    survey = _survey(load, session, oid, scans_notations, anew)
    if not anew:
        _log(load, survey)
    selection = survey.selection
    load.commits.earlier_rows = RowRanges(map(whole, selection.unread))
    if load.record and selection.state and survey.changes.touched and not survey.has_work:
        # With their new stamps recorded, no later sync reads the touched files.
        syncs.save_state(
            session, load.record.id, oid, replace(selection.state, files=list(selection.unread.values()))
        )
    return survey


def _survey(load: LoadContext, session: Session, oid: int, scans_notations: bool, anew: bool) -> Survey:
    target, _ = planning(session, load.settings, catalog.read_table(session, oid))
    check_table(target)
    if load.record and load.record.version == 1:
        raise DatabaseError(
            "--sync needs version 2 of the ybload schema, and this role cannot upgrade it",
            ["Have the role that owns it run this once on the database: ybjobs upgrade"],
        )
    # Run from an older listing, this sync would undo the one that it has waited for.
    listed = load.record and load.arguments and all(source.rereadable for source in load.sources)
    if (
        load.record
        and listed
        and (latest := syncs.latest_since(session, oid, load.record.id)) != load.seen_sync
    ):
        raise ListAgain(latest)
    scope = scope_of(session, target, load.arguments, load.sources)
    signature = signature_of(session, target, load.finder.tables)
    state = syncs.read_state(session, oid, scope)
    changes = file_changes(state, load.sources, load.digests) if state else FileChanges()

    def directories(selection: Selection) -> dict[int, Values]:
        indexes = [index for index in range(len(load.sources)) if index not in selection.unread]
        named = by_column(target, (source_partitions(load.sources[index]) for index in indexes))
        return dict(zip(indexes, converted(session, target, named), strict=True))

    if not state or anew:
        how = "as a whole" if scope.is_whole else "on its own"
        selection = everything(
            f"it has not been synced {how} before, or another load has written to it since"
        )
    elif reason := _distrust(load, session, target, state, signature):
        selection = everything(reason)
    elif changes.reordered and target.keys:
        selection = everything("the order of the sources has changed")
    else:
        if not state.reloaded and (signature.consults_tables or signature.storage != state.storage):
            # A bad row's parent row or partition may have come since.
            state = replace(state, overwritten=state.overwritten | state.unsettled)
        selection = select(state, changes, Region.of(load.contested))
    found = directories(selection)
    if selection.state and (found or selection.region):
        reasons = {
            "--before-sql may change the table": load.settings.write.before_sql,
            "the notation of dates or numbers is worked out from all of them (see --date-style and "
            "--decimal-comma)": scans_notations or selection.state.notations_scanned,
            "they are partitioned in a new way": any(
                not values.keys() >= {*selection.state.columns} for values in found.values()
            ),
        }
        if reason := _first(reasons):
            selection = everything(reason)
            found = directories(selection)
    return Survey(target, scope, signature, selection, changes, found, scans_notations)


def _distrust(
    load: LoadContext, session: Session, target: Target, state: SyncState, signature: Signature
) -> str | None:
    """Say why the table may differ from the sources even if no file has changed."""
    varying = varying_option(session, target)
    return _first(
        {
            "--full is given": load.settings.cron.full,
            "the options or the table's definition have changed": signature.digest != state.signature,
            "the table has been truncated or rewritten, or has lost a partition": any(
                signature.storage.get(oid) != node for oid, node in state.storage.items()
            ),
            f"{varying} depends on more than the files": varying,
            "one is a stream": not all(source.stamp for source in load.sources),
        }
    )


def _log(load: LoadContext, survey: Survey) -> None:
    selection, read = survey.selection, len(survey.directories)
    if selection.reason:
        what = f"reading all {read} source(s), because {selection.reason}"
    else:
        what = f"reading {read} of {len(load.sources)} source(s)"
        what += f", to replace {selection.region}" if selection.region else ""
    load.log.info(
        "sync",
        f"Syncing {survey.scope}: {what}",
        scope=survey.scope.to_json(),
        sources=read,
        sources_skipped=len(selection.unread),
        reason=selection.reason or None,
    )


def _first(reasons: dict[str, object]) -> str | None:
    return next((reason for reason, applies in reasons.items() if applies), None)
