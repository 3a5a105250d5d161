"""From a command's arguments to sources, a database and a record of the load."""

from collections.abc import Sequence

from ybload.errors import UsageError
from ybload.formats.reader import Reader
from ybload.history.digests import Digests
from ybload.history.record import Record
from ybload.history.schema import open_schema
from ybload.loader.plan.parallelism import thread_count
from ybload.loader.plan.target import named_keys
from ybload.loader.resume import requested_rows
from ybload.loader.state import Load
from ybload.options.field_defs import parse_set
from ybload.options.settings import Settings
from ybload.postgres.endpoint import open_endpoint
from ybload.postgres.lock_waits import LockWaitLog
from ybload.postgres.session import Session
from ybload.postgres.transactions import status_of
from ybload.sql import shown_table, table_name
from ybload.storage.find import Finder


def check_options(settings: Settings) -> None:
    """Wrong usage is told before any file or server is touched."""
    table_name(settings.write.table)
    named_keys(settings)
    parse_set(settings.columns.set)
    thread_count(settings.parallel)
    if settings.values.time_zone is not None:
        from ybload.convert.temporal.zones import check_zone

        check_zone(settings.values.time_zone)


def start(load: Load, given: Sequence[str] | Reader) -> None:
    settings = load.settings
    check_options(settings)
    load.endpoint = load.resources.enter_context(
        open_endpoint(settings.connection, writes=not settings.write.dryrun, lock_waits=LockWaitLog(load.log))
    )
    if settings.job.recorded and not settings.write.dryrun:
        table = shown_table(settings.write.table or "")
        with Session(load.endpoint, load.cancel_token) as session:
            load.record = Record.start(session, table, settings.job.label)
        load.log.info("job", f"Recorded in ybload.loads as job {load.record.id}", job_id=load.record.id)
        progress = load.record.reporting(
            load.endpoint,
            load.cancel_token,
            progress=lambda: (load.tally.after_failure(), load.share),
            begun=lambda: load.transaction is not None,
        )
        load.resources.enter_context(progress)
    elif settings.job.skip_loaded:
        with Session(load.endpoint, load.cancel_token) as session:
            open_schema(session, create=False)
    load.log.info("gathering", "Gathering metadata on input files")
    load.finder = Finder(settings)
    if isinstance(given, Reader):
        load.sources, load.readers = [given.source], {0: given}
    else:
        load.sources = load.finder.find(given)
        load.log_notes(load.finder.notes)
        _reopen_bad_files(load, named_one_by_one=len(load.sources) <= len(given))
    if settings.job.skip_loaded and (streams := [each.name for each in load.sources if not each.stamp]):
        raise UsageError(f"--skip-loaded works on files: {streams[0]} could not be recognised a second time")
    load.digests = Digests(load.sources, load.cancel_token)
    load.wanted = requested_rows(settings.source.only_rows, load.sources)


def _reopen_bad_files(load: Load, *, named_one_by_one: bool) -> None:
    # Directories pass over them, and looking into thousands of files would slow a run that finds nothing new.
    suspects = [
        source
        for source in load.sources
        if source.name.endswith(".bad")
        or (named_one_by_one and not source.name.endswith((".parquet", ".orc")))
    ]
    if not suspects:
        return
    from ybload.badrows.reader import is_bad_file, reopen

    def committed(transaction: int) -> bool | None:
        with Session(load.endpoint, load.cancel_token) as session:
            return {"committed": True, "aborted": False}.get(status_of(session, transaction) or "")

    if any(map(is_bad_file, suspects)):
        readers, load.settings = reopen(load.sources, load.settings, committed)
        load.sources, load.readers = [reader.source for reader in readers], dict(enumerate(readers))
