"""The start of a load's transaction: its locks, its table, what is left to load, and the checked plan."""

import resource
import zlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import islice

from ybload.badrows.writer import BadRowFile
from ybload.convert.column_type import ColumnType
from ybload.errors import DatabaseError, MismatchError
from ybload.formats.reader import Reader
from ybload.history import files, schema
from ybload.history.compare import compare, refuse_changed, refuse_doubtful
from ybload.history.digests import Digests
from ybload.history.downloads import refuse_other_queries
from ybload.history.lake_tables import refuse_changed_tables
from ybload.history.renames import Lookalikes
from ybload.history.rewrites import refuse_rewrites
from ybload.history.row_filters import refuse_changed_filter
from ybload.loader.context import LoadContext
from ybload.loader.plan.mapping import fillable
from ybload.loader.plan.notation_check import add_notation_checks
from ybload.loader.plan.plan import Plan, make_plan
from ybload.loader.plan.point_watch import add_point_watches
from ybload.loader.plan.pruning import Pruning
from ybload.loader.plan.shared_copy import share_copy
from ybload.loader.plan.target import Target, target_of
from ybload.loader.readers import new_siblings, open_reader, with_members
from ybload.loader.resume import only_rows_arguments
from ybload.options.settings import Settings
from ybload.options.where import parse_where
from ybload.postgres import catalog
from ybload.postgres.catalog import Table
from ybload.postgres.locks import Lock, acquire_load_lock, job_key
from ybload.postgres.partitions import descendants
from ybload.postgres.session import Session
from ybload.postgres.transactions import altered_unseen
from ybload.row_ranges import RowRanges
from ybload.sql import clipped, parse_names, quote, table_name
from ybload.storage.source import Source

# Files that keep us waiting are opened by many threads. For files in the page cache, a second thread only
# competes for the GIL: 2,000 footers take 0.35 s on one, and 0.55 s on two.
OPENERS, FIRST_FILES = 16, 100


def open_table(load: LoadContext, session: Session, *, alters: bool = False) -> int | None:
    """Take the load's locks, which keep the table from being altered. Return its oid if it exists."""
    write, cron = load.settings.write, load.settings.cron
    name = table_name(write.table)
    # Such loads decide what to write by what the table holds, so two at once would go wrong.
    exclusive = write.keyed or write.truncate_before_insert or write.runs_sql or cron.skip_loaded or cron.sync
    found = catalog.find_table(session, name)
    if not found and write.create_table:
        session.queue(Lock.CREATE.take(creation_key(session, name)))
        # Only a lock on a relation makes the server look at what others have created meanwhile.
        session.queue("SELECT 1 FROM pg_class LIMIT 0")
        found = catalog.find_table(session, name)
    while found:
        oid, lockable = found.oid, found.lockable
        if not write.dryrun:
            session.queue(Lock.JOB.take(job_key(found), shared=True))
        if (exclusive or alters) and not write.dryrun:
            acquire_load_lock(session, found)
        if lockable and not write.dryrun:
            session.queue(f"LOCK TABLE {name} IN ROW EXCLUSIVE MODE")
        # In these cases, the table is not the next thing to be read.
        if not (cron.skip_loaded or load.commits.count):
            session.read_ahead(*catalog.table_queries(oid))
        # The table may have been swapped for another while we waited.
        found = catalog.find_table(session, name)
        if found and (found.oid, found.lockable) == (oid, lockable):
            if not write.dryrun and altered_unseen(session, oid):
                raise DatabaseError(
                    f"Table {write.table} has been altered since the connection's transaction began",
                    ["Roll back, and load in a new transaction."],
                ).transient()
            return oid
    return None


def creation_key(session: Session, name: str) -> int:
    """The key of the lock for creating a table, which is the same however its name is spelt."""
    *schemas, table = parse_names(name, ".", "--table")
    namespace = schemas[-1] if schemas else session.value("SELECT current_schema()") or ""
    return zlib.crc32(quote(clipped(namespace), clipped(table)).encode())


@contextmanager
def lock_across_steps(load: LoadContext, session: Session) -> Iterator[None]:
    """Keep other loads' SQL from running between the steps of a load that runs SQL of its own.

    Each commit frees the load's locks, so an idle second connection holds this one. It goes by the bare names
    of the table and its partitions, since the table may not exist yet.
    """
    write = load.settings.write
    with ExitStack() as stack:
        if write.runs_sql and write.stepwise:
            session = stack.enter_context(Session(load.endpoint, session.cancel_token))
            session.begin()
        if write.runs_sql:
            names = {parse_names(write.table or "", ".", "--table")[-1]}
            if found := catalog.find_table(session, table_name(write.table)):
                below = f"SELECT relname::text FROM pg_class WHERE oid = ANY ({descendants(found.oid)})"
                names |= {name for (name,) in session.rows(below)}
            keys = sorted(zlib.crc32(name.encode(errors="replace")) for name in names)
            session.run("; ".join(Lock.STEPS.take(key, shared=not write.stepwise) for key in keys))
        yield


def reopen_table(load: LoadContext, session: Session, table: Table) -> bool:
    """`open_table` for a later transaction. False if the table has been altered or replaced."""
    return (
        open_table(load, session) == table.oid and catalog.revision_of(session, table.sql) == table.revision
    )


def rows_left(load: LoadContext, session: Session, oid: int | None, wanted: RowRanges) -> RowRanges:
    """Return the wanted rows, less those that --skip-loaded finds in history."""
    if oid is None or not load.settings.cron.skip_loaded or not schema.exists(session):
        return wanted
    loaded = files.loaded_files(session, oid)
    changes = compare(loaded, load.sources, load.finder, load.digests)
    # The others may be ruled out by --where, and are judged once a load wants them.
    sources, cron = load.sources_of(wanted), load.settings.cron
    load.commits.earlier_rows = changes.received
    refuse_changed_tables(changes, load.finder, allow_removed=cron.allow_removed_files)
    refuse_changed(changes, wanted, partial(only_rows_arguments, load))
    # A load that resumes must not take its own files for the originals of its others.
    earlier = [file for file in loaded if not (load.record and file.load_id == load.record.id)]
    lookalikes = Lookalikes(earlier, changes, sources, load.finder, load.digests)
    renames = lookalikes.follow_renames()
    load.commits.earlier_rows = changes.received
    if renames:
        shown = f"{renames[0].source.name}, which was {renames[0].records[-1].name}"
        load.log_notes([f"Passing over the loaded rows of {len(renames)} renamed file(s), such as {shown}"])
    names = {source.name for source in sources.values()}
    changes.new = [source for source in changes.new if source.name in names]
    if not cron.allow_changed_where:
        latest = [file for index, file in changes.latest.items() if index in sources]
        refuse_changed_filter(latest, parse_where(load.settings.rows.where))
    digests = Digests(changes.new, load.cancel_token)
    refuse_other_queries(changes)
    if changes.new and (doubtful := files.doubtful_files(session, oid)):
        refuse_doubtful(doubtful, changes.new, load.finder, digests)
    if not cron.allow_removed_files:
        refuse_rewrites(loaded, load.sources, changes, load.finder)
    if not cron.allow_equal_files:
        lookalikes.refuse_copies(keyed=load.settings.write.keyed)
    if load.record:
        files.restamp(session, changes.touched)
        files.record_renames(session, renames)
    return wanted - changes.received


def open_readers(
    sources: Mapping[int, Source], settings: Settings, table: Table | None, *, loading: bool = False
) -> dict[int, Reader]:
    """Open and check the sources. `loading` says that their rows are to be read too."""
    siblings = cache(new_siblings) if loading else None

    @cache
    def columns(keys: tuple[str, ...]) -> list[str] | None:
        return fillable(table.columns, keys, not settings.columns.skip_serials) if table else None

    def open_one(source: Source) -> Reader:
        names = columns(tuple(dict(source.partitions)))
        return with_members(open_reader(source, settings, names, siblings), settings)

    left, before = iter(sources.values()), _waits()
    remote = len(sources) > 1 and any(source.remote for source in sources.values())
    readers = [] if remote else list(map(open_one, islice(left, FIRST_FILES)))
    with ThreadPoolExecutor(OPENERS) as pool:
        readers += (pool.map if _waits() - before >= len(readers) else map)(open_one, left)
    return dict(zip(sources, readers, strict=True))


def _waits() -> int:
    """How often this process has had to wait, as for a disk."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw


def planning(
    session: Session, settings: Settings, table: Table
) -> tuple[Target, Callable[[str], ColumnType]]:
    """Return what a plan needs from the server: the target, and a look-up of types by name."""

    @cache
    def named_type(name: str) -> ColumnType:
        return catalog.named_types(session, [name])[name]

    zone = settings.values.time_zone or table.time_zone
    return target_of(settings, table, zone), named_type


def prepare(
    load: LoadContext,
    session: Session,
    oid: int | None,
    wanted: RowRanges,
    pruning: Pruning,
    *,
    scan_first: bool,
) -> Plan:
    """Open the readers and plan the load. Without an oid, first create the table in this transaction."""
    table = None if oid is None else catalog.read_table(session, oid)
    indexes = dict.fromkeys(index for index, _, _ in wanted.by_source())
    unopened = {index: load.sources[index] for index in indexes if index not in load.readers}
    adds_columns = load.settings.columns.on_new_field == "ADD"
    # In a caller's transaction, it takes an attempt to find out a constraint's mode.
    shared = load.shared
    probes = shared and shared.callers and (shared.left_deferred or load.settings.bad_rows.allows_any)
    repeats = probes and table and table.deferrable
    if table is None or adds_columns or load.settings.write.create_partitions or repeats:
        # A column's type must suit the last row of a stream too, and partitions come before the first.
        unopened = {index: source.spooled() for index, source in unopened.items()}
    load.readers.update(open_readers(unopened, load.settings, table, loading=True))
    if table is None:
        from ybload.loader.plan.create_table import create_table

        table, statement = create_table(
            session, [load.readers[index] for index in indexes], load.sources, load.settings
        )
        if not load.reporter.checked:
            load.log.info(
                "create_table", f"Creating table {load.settings.write.table}:", statement.splitlines()
            )
        # An empty text file takes its fields from the table.
        empty = {index: source for index, source in unopened.items() if not load.readers[index].schema}
        load.readers.update(open_readers(empty, load.settings, table))
    target, named_type = planning(session, load.settings, table)
    target = pruning.applied_to(target)
    if load.job:
        target = replace(
            target,
            emptied_by_job=load.job.empties,
            postponed=load.job.postponed,
            exposed=load.job.exposed,
        )
    readers = {index: load.readers[index] for index in indexes}
    if adds_columns:
        from ybload.loader.plan.new_fields import with_new_columns

        target = with_new_columns(session, target, readers, named_type)
    plan = make_plan(target, readers, named_type)
    if scan_first:
        from ybload.loader.plan.notation_scan import scan_notations

        load.log_notes(scan_notations(plan, session.cancel_token.check))
        plan = make_plan(target, readers, named_type)
    share_copy(session, plan)
    add_notation_checks(plan, wanted)
    add_point_watches(plan)
    return plan


def no_such_table(session: Session, settings: Settings) -> MismatchError:
    text = settings.write.table or ""
    similar = catalog.similar_tables(session, parse_names(text, ".", "--table")[-1])
    hints = [f"There is a table {name}; names follow SQL's quoting." for name in similar]
    return MismatchError(
        f"Table {text} does not exist in database {session.value('SELECT current_database()')}",
        hints or ["Check the name, or give --create-table."],
    )


def announce(load: LoadContext, plan: Plan, warned: set[str]) -> None:
    """Log the plan's warnings and notes and open the `.bad` file, unless an earlier attempt has.

    `warned` has the warnings of earlier attempts, which may not have known all the fields, and gains these.
    """
    log, target, zone = load.log, plan.target, plan.target.rules.zone
    for warning in dict.fromkeys(plan.warnings):
        if warning not in warned:
            log.warn("columns", warning)
    warned.update(plan.warnings)
    if load.tally.file:
        return
    load.log_notes(plan.notes)
    zoned = any(
        copy_column.conversion.uses_zone
        for copy_layout in plan.copy_layouts
        for copy_column in copy_layout.converted_columns
    )
    if zoned and not load.settings.values.time_zone:
        message = f"Times that need a zone get the database's, {zone} (see --time-zone)"
        log.info("time_zone", message, zone=zone)
    table = load.settings.write.table or ""
    file = BadRowFile(target.settings, load.sources, table, target.keys, zone)
    load.tally.file = load.resources.enter_context(file)
    log.info("bad_row_file", f"Bad rows will be written to {file.path}", path=file.path)
    sizes = [planned.reader.source.size for planned in plan.inputs.values()]
    load.reporter.meter.total_bytes = None if None in sizes else sum(filter(None, sizes))
    load.count_sources(len(sizes))
