"""From a command's arguments to sources, a database and a record of the load."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from ybload.cancel import CancelToken
from ybload.errors import UsageError
from ybload.formats.reader import Reader
from ybload.history.digests import Digests
from ybload.history.record import Record
from ybload.history.schema import open_schema
from ybload.loader.context import LoadContext
from ybload.loader.plan.parallelism import thread_count
from ybload.loader.plan.selection import listed_names
from ybload.loader.plan.target import named_keys
from ybload.loader.readers import source_finder, with_members
from ybload.loader.reporter import Reporter
from ybload.loader.resume import requested_rows
from ybload.options.field_defs import parse_set
from ybload.options.settings import Settings
from ybload.options.where import parse_where
from ybload.postgres.endpoint import open_endpoint
from ybload.postgres.lock_waits import LockWaitLog
from ybload.postgres.session import Session
from ybload.postgres.transactions import status_of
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


def start_load(
    settings: Settings, cancel_token: CancelToken, reporter: Reporter, resources: ExitStack, dask_client: Any
) -> LoadContext:
    """Reach the database and start the load's record in history. The context has no sources yet."""
    dryrun, record, finder = settings.write.dryrun, None, source_finder(settings)
    endpoint = resources.enter_context(
        open_endpoint(settings.connection, writes=not dryrun, lock_waits=LockWaitLog(reporter.log))
    )
    if settings.job.recorded and not dryrun:
        with Session(endpoint, cancel_token) as session:
            record = Record.start(session, shown_table(settings.write.table or ""), settings.job.label)
        reporter.job_id = record.id
    elif settings.job.skip_loaded or settings.job.sync:
        with Session(endpoint, cancel_token) as session:
            open_schema(session, create=False)
    digests = Digests([], cancel_token)
    return LoadContext(
        settings, cancel_token, reporter, resources, endpoint, record, dask_client, finder, digests
    )


def publish_progress(load: LoadContext) -> None:
    """Keep the load's record in history up to date until the load ends."""
    if load.record:
        load.log.info("job", f"Recorded in ybload.loads as job {load.record.id}", job_id=load.record.id)
        reporting = load.record.reporting(
            load.endpoint,
            load.cancel_token,
            progress=lambda: (load.tally.after_failure(), load.reporter.fraction_done),
            begun=lambda: load.commits.transaction is not None,
        )
        load.resources.enter_context(reporting)


def with_sources(load: LoadContext, given: Sequence[str] | Sequence[Reader]) -> LoadContext:
    """Find the sources, and return the context that has them."""
    load.log.info("gathering", "Gathering metadata on input files")
    if readers := [reader for reader in given if isinstance(reader, Reader)]:
        if load.settings.write.create_partitions:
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
    streams = [source.name for source in load.sources if load.settings.job.skip_loaded and not source.stamp]
    if streams:
        raise UsageError(f"--skip-loaded works on files: {streams[0]} could not be recognised a second time")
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
        with Session(load.endpoint, load.cancel_token) as session:
            return {"committed": True, "aborted": False}.get(status_of(session, transaction) or "")

    if not any(map(is_bad_file, suspects)):
        return load
    if load.settings.job.sync:
        raise UsageError(
            "A .bad file cannot be synced: it holds only some of the rows",
            ["Load it with the command that the sync's log gives, or fix the rows in their sources."],
        )
    if load.settings.write.verify:
        raise UsageError("--verify cannot take a .bad file: it holds only some of the rows")
    readers, settings = reopen(load.sources, load.settings, committed)
    sources = [reader.source for reader in readers]
    return replace(load, settings=settings, sources=sources, readers=dict(enumerate(readers)))
