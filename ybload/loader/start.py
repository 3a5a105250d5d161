"""From a command's arguments to sources, a database and a record of the load."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from typing import Any

from ybload.errors import UsageError
from ybload.formats.reader import Reader
from ybload.history.digests import Digests
from ybload.history.encoding import check_names, doubtful_names
from ybload.history.record import Progress, Record, reporting
from ybload.history.schema import open_schema
from ybload.loader.context import LoadContext
from ybload.loader.plan.parallelism import thread_count
from ybload.loader.plan.selection import listed_names
from ybload.loader.plan.target import named_keys
from ybload.loader.readers import with_members
from ybload.loader.resume import requested_rows
from ybload.options.field_defs import parse_set
from ybload.options.settings import Settings
from ybload.options.where import parse_where
from ybload.postgres.endpoint import Endpoint, open_endpoint
from ybload.postgres.lock_waits import LockWaitLog
from ybload.postgres.shared import SharedConnection
from ybload.postgres.transactions import keeps_snapshot, status_of
from ybload.report.log import Log
from ybload.sql import shown_table, table_name


def check_options(settings: Settings) -> None:
    """Refuse wrong usage before any file or server is touched."""
    table_name(settings.write.table)
    named_keys(settings)
    parse_set(settings.columns.set)
    parse_where(settings.rows.where)
    listed_names(settings)
    thread_count(settings.parallel)
    if settings.values.time_zone is not None:
        from ybload.convert.temporal.zones import check_zone

        check_zone(settings.values.time_zone)


def open_database(
    settings: Settings, log: Log, resources: ExitStack, connection: Any
) -> tuple[Endpoint, SharedConnection | None]:
    """Return where the database is, and the caller's `connection` if there is one."""
    writes, lock_waits = not settings.write.dryrun, LockWaitLog(log)
    if connection is None:
        return resources.enter_context(
            open_endpoint(settings.connection, writes=writes, lock_waits=lock_waits)
        ), None
    from ybload.postgres.borrow import borrow

    if settings.write.stepwise:
        raise UsageError("A load on the caller's connection is one transaction, so it cannot commit in steps")
    shared = resources.enter_context(
        borrow(connection, settings.connection, writes=writes, lock_waits=lock_waits)
    )
    return shared.endpoint, shared


def with_record(load: LoadContext) -> LoadContext:
    """Start the load's record in history, and return the context that has it."""
    cron, write = load.settings.cron, load.settings.write
    records, reads_history = cron.recorded and not write.dryrun, cron.skip_loaded or cron.sync
    if not (records or reads_history):
        return load
    with load.connect(load.cancel_token) as session:
        if reads_history and keeps_snapshot(session):
            raise UsageError(
                f"{'--sync' if cron.sync else '--skip-loaded'} must see what other loads have committed, "
                "so it needs a transaction at the isolation level READ COMMITTED"
            )
        if not records:
            open_schema(session, create=False)
            return load
        record = Record.start(session, shown_table(write.table or ""), cron.label)
    load.reporter.job_id = record.id
    load.log.info("job", f"Recorded in ybload.loads as job {record.id}", job_id=record.id)
    return replace(load, record=record)


def published_progress(load: LoadContext) -> AbstractContextManager[None]:
    """Keep the load's record in history up to date, unless only the caller's transaction can see it."""
    if not load.record or load.shared:
        return nullcontext()
    return reporting(
        [load.record],
        load.endpoint,
        load.cancel_token,
        progress=lambda: progress_of(load),
        begun=lambda: load.commits.transaction is not None,
    )


def progress_of(load: LoadContext) -> Progress | None:
    if not load.record:
        return None
    return Progress(load.record, load.tally.after_failure(), load.reporter.fraction_done)


def with_sources(load: LoadContext, given: Sequence[str] | Sequence[Reader]) -> LoadContext:
    """Find the sources, and return the context that has them."""
    load.log.info("gathering", "Gathering metadata on input files")
    if readers := [reader for reader in given if isinstance(reader, Reader)]:
        # A stream may be fed by the caller's connection, which can do only one thing at a time.
        if load.settings.write.create_partitions or load.shared:
            readers = [reader.spooled() for reader in readers]
        opened = {index: with_members(reader, load.settings) for index, reader in enumerate(readers)}
        load = replace(load, sources=[reader.source for reader in readers], readers=opened)
    else:
        names = [name for name in given if isinstance(name, str)]
        load = replace(load, arguments=names, sources=load.finder.find(names))
        for table in load.finder.tables:
            load.log.info("snapshot", f"Reading the {table}", source=table.name, snapshot=table.snapshot_id)
        if load.record:
            snapshots = {table.name: table.snapshot_id for table in load.finder.tables}
            load = replace(load, record=replace(load.record, snapshots=snapshots))
        load.log_notes(load.finder.notes)
        load = _reopen_bad_files(load, named_one_by_one=len(load.sources) <= len(given))
    if load.settings.bad_rows.allow_stale_rows and not load.reloads:
        raise UsageError("--allow-stale-rows applies only to a .bad file")
    streams = [source.name for source in load.sources if load.settings.cron.skip_loaded and not source.stamp]
    if streams:
        raise UsageError(f"--skip-loaded works on files: {streams[0]} could not be recognised a second time")
    if load.record and (doubtful := doubtful_names(load.sources, load.record.encoding)):
        with load.connect(load.cancel_token) as session:
            check_names(session, doubtful)
    wanted = requested_rows(load.settings.source.only_rows, load.sources)
    return replace(load, wanted=wanted, digests=Digests(load.sources, load.cancel_token))


def _reopen_bad_files(load: LoadContext, *, named_one_by_one: bool) -> LoadContext:
    # Directories skip `.bad` files, and opening thousands of files would slow a run that finds nothing new.
    suspects = [
        source
        for source in load.sources
        if source.name.endswith(".bad")
        or (named_one_by_one and not source.name.endswith((".parquet", ".orc")))
    ]
    if not suspects:
        return load
    from ybload.badrows.reader import is_bad_file, reopen

    def committed(transaction: int) -> bool | None:
        with load.connect(load.cancel_token) as session:
            return {"committed": True, "aborted": False}.get(status_of(session, transaction) or "")

    if not any(map(is_bad_file, suspects)):
        return load
    if load.settings.cron.sync:
        raise UsageError(
            "A .bad file cannot be synced: it holds only some of the rows",
            ["Load it with the command that the sync's log gives, or fix the rows in their sources."],
        )
    if load.settings.write.verify:
        raise UsageError("--verify cannot take a .bad file: it holds only some of the rows")
    readers, settings = reopen(load.sources, load.settings, committed)
    sources = [reader.source for reader in readers]
    return replace(load, settings=settings, sources=sources, readers=dict(enumerate(readers)))
