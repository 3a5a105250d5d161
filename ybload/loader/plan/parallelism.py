"""How many threads and connections a load gets."""

from typing import NamedTuple

from ybload.errors import UsageError
from ybload.loader.plan.plan import Plan
from ybload.options.load import ParallelOptions
from ybload.threads import core_count

MAX_THREADS = 16
# More than this mostly queue for the table's extension lock and the WAL, and crowd out other clients.
MAX_CONNECTIONS = 8
# A connection costs about 10 ms to open and to commit, which is the time to load 1 MB.
BYTES_PER_CONNECTION = 4 << 20


class Parallelism(NamedTuple):
    threads: int
    connections: int
    why_one: str | None = None
    """Why the load has one connection, if it would otherwise have had more."""


def thread_count(options: ParallelOptions) -> int:
    hinted = (options.num_readers or 1) * (options.num_parsers_per_reader or 1)
    hints_given = options.num_readers or options.num_parsers_per_reader
    threads = min(hinted if hints_given else core_count(), MAX_THREADS)
    when = (options.read_sources_concurrently or "ALLOW").upper()
    if when == "NEVER":
        threads = 1
    elif when.isdecimal() and int(when):
        threads = min(threads, int(when))
    elif when not in ("ALLOW", "ALWAYS"):
        raise UsageError(f"--read-sources-concurrently takes ALWAYS, ALLOW, NEVER or a number, not {when!r}")
    return options.num_cores or threads


def choose_parallelism(plan: Plan, obstacle: str | None) -> Parallelism:
    options = plan.target.settings.parallel
    threads = thread_count(options)
    by_size = MAX_CONNECTIONS if plan.size is None else plan.size // BYTES_PER_CONNECTION
    wanted = options.connections or max(1, min(threads, MAX_CONNECTIONS, by_size))
    why = obstacle or one_connection_reason(plan)
    return Parallelism(threads, 1, why) if why and wanted > 1 else Parallelism(threads, wanted)


def one_connection_reason(plan: Plan) -> str | None:
    """Why more connections would change the result, or could not work."""
    target = plan.target
    table, write = target.table, target.settings.write
    numbered = any(column.sequence for column in plan.defaulted) and not target.settings.parallel.connections
    # Two connections learn that they hold the same new key only by meeting in a unique index.
    unguarded = target.keys and target.inserts and not table.is_unique(target.keys)
    reasons = {
        "readers must see all of a sync or none of it": target.settings.cron.sync,
        "other connections cannot see the new columns": target.new_columns,
        "replacing the rows locks the table": write.truncate_before_insert,
        "--before-sql and --after-sql run in the load's transaction": write.before_sql or write.after_sql,
        "--limit counts the rows in source order": target.settings.rows.limit is not None,
        "it commits in steps": write.stepwise,
        "a source cannot be read twice": not plan.rereadable,
        "the table has triggers": table.triggers,
        "the table has rules": table.rules,
        "the table refers to itself": table.self_referencing,
        "a foreign key may cascade from one of its rows to another": plan.cascades_back,
        "the target is a view or a foreign table": table.kind not in "rp",
        # Two remote sessions could wait for each other where this server sees neither the wait nor its end.
        "a partition or child is a foreign table": table.has_foreign,
        "a sequence numbers the rows in source order (--connections overrides this)": numbered,
        "change files tend to repeat keys (--connections overrides this)": (
            target.delete_when and not target.settings.parallel.connections
        ),
        "no unique index covers the keys": unguarded,
        "the fixed rows compete with rows of the first load": plan.rivals or plan.baselines,
        "the role's privileges are on columns only": not table.privileges & {"INSERT", "UPDATE", "DELETE"},
    }
    return next((reason for reason, applies in reasons.items() if applies), None)
