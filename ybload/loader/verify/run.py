"""One attempt at --verify: staging the rows that a load would store, and reporting how the table differs."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from ybload.errors import TableDiffers
from ybload.history.regions import Region
from ybload.loader.context import LoadContext
from ybload.loader.pipeline.replay import ReplayBuffer
from ybload.loader.plan.parallelism import Parallelism, thread_count
from ybload.loader.plan.plan import Plan
from ybload.loader.plan.target import named_keys
from ybload.loader.prepare import announce, no_such_table, open_table, prepare
from ybload.loader.retry import Precaution
from ybload.loader.sync.scope import scope_of
from ybload.loader.table_load import check_filter, find_pruning
from ybload.loader.verify.columns import check_access, expected_values, unrepeatable_columns
from ybload.loader.verify.compare import Comparison, Difference
from ybload.loader.workers.connection_loader import read_counts
from ybload.loader.workers.threads import ThreadWorkers
from ybload.loader.write.stage import Stage, stage_columns
from ybload.loader.write.writer import Writer
from ybload.options.settings import Settings
from ybload.postgres.errors import blame_option
from ybload.postgres.session import Session
from ybload.row_ranges import END, ROW_BITS, RowRanges
from ybload.sql import quote, shown

_STAGE = "ybload$expected"
_HEADINGS = {"missing": "Missing from the table", "extra": "Extra in the table", "different": "Different"}


def verify(load: LoadContext, session: Session, precautions: Precaution, warned: set[str]) -> None:
    """Return if the table holds just the sources' rows, and else raise TableDiffers."""
    if (oid := open_table(load, session)) is None:
        raise no_such_table(session, load.settings)
    pruning = find_pruning(load, session, oid, precautions)
    wanted, scan_first = load.wanted - pruning.ruled_out, Precaution.SCAN_NOTATIONS in precautions

    def planned(settings: Settings) -> Plan:
        return prepare(replace(load, settings=settings), session, oid, wanted, pruning, scan_first=scan_first)

    plan = _keyed_if_possible(session, load.settings, planned)
    check_filter(load, session, plan, pruning)
    target, unrepeatable = plan.target, unrepeatable_columns(session, plan)
    expected = expected_values(plan, unrepeatable)
    check_access(plan, list(expected))
    for layout in plan.copy_layouts:
        # Such SQL may draw from a sequence, so it must not run. No domain gets to check this NULL.
        nulls = {name: f"(SELECT {quote(name)} FROM pg_temp.{_STAGE} LIMIT 0)" for name in unrepeatable}
        layout.computed = {**layout.computed, **nulls}
    scope = scope_of(session, target, load.arguments, load.sources)
    stage = Stage.of(session, _STAGE, stage_columns(session, plan, expected))
    comparison = Comparison(session, plan, stage, scope, expected)
    with blame_option("--duplicate-handler" if target.ranking else None):
        comparison.check()
    if not load.reporter.checked:
        _log_method(load, plan, scope, [name for name in target.table.column_names if name not in expected])
    announce(load, plan, warned)
    _stage_rows(load, session, plan, wanted, stage)
    differences = comparison.differences()
    load.check_sources(wanted)
    load.commits.finished = True
    _report(load, plan, differences)


def _keyed_if_possible(session: Session, settings: Settings, planned: Callable[[Settings], Plan]) -> Plan:
    """Plan the load as an upsert if it has a key, so that only each key's last row is compared.

    The primary key is not used if the sources do not give all its columns.
    """
    if settings.write.keyed or not named_keys(settings):
        plan = planned(settings)
        key, unrepeatable = plan.target.table.primary_key, unrepeatable_columns(session, plan)
        filled = all({*key} <= {*layout.columns} - {*layout.reset} for layout in plan.copy_layouts)
        if settings.write.keyed or not key or not filled or unrepeatable & {*key}:
            return plan
    return planned(replace(settings, write=replace(settings.write, write_op="upsert")))


def _log_method(load: LoadContext, plan: Plan, scope: Region, left_out: list[str]) -> None:
    keys = plan.target.keys
    method = f"by key ({', '.join(map(shown, keys))})" if keys else "as whole rows, since there is no key"
    message = f"Comparing the sources with {scope}, {method}"
    if left_out:
        message += f". The sources do not decide {', '.join(map(shown, left_out))}, so that is not compared"
    load.log.info("verify", message, scope=scope.to_json(), keys=keys, not_compared=left_out)
    if load.settings.parallel.dask_scheduler is not None:
        load.log_notes(
            ["--verify runs on threads and not on Dask, because one connection must see all the rows"]
        )


def _stage_rows(load: LoadContext, session: Session, plan: Plan, wanted: RowRanges, stage: Stage) -> None:
    tally, parallelism = load.tally, Parallelism(thread_count(load.settings.parallel), connections=1)
    with closing(ReplayBuffer(plan)) as replay_buffer:
        writer = Writer(session, plan, replay_buffer, tally.refuse, into=stage)
        load.reporter.passed_checks()
        with ThreadWorkers(plan, wanted, parallelism, session.cancel_token) as workers:
            for chunk in map(writer.tested, workers.leader_chunks()):
                tally.count(read_counts(chunk))
                if chunk.bad:
                    tally.refuse(chunk.bad)
                if len(chunk):
                    writer.send(chunk)
                del chunk
        writer.finish()
    tally.check()


def _report(load: LoadContext, plan: Plan, differences: list[Difference]) -> None:
    totals = dict.fromkeys(_HEADINGS, 0) | {found.kind: found.total for found in differences}
    counts, bad = {f"rows_{kind}": total for kind, total in totals.items()}, load.tally.counts.bad_rows
    summary = ", ".join(f"{total} {kind}" for kind, total in totals.items())
    load.log.info("compared", f"Rows: {summary}", (), **counts)
    if not differences and not bad:
        return
    lines = [f"{_HEADINGS[found.kind]}: {found.text}{_origin(load, found)}" for found in differences]
    verdict = "differs from the sources" if differences else "cannot be shown to agree with the sources"
    unread = f"; {bad} bad row(s) could not be compared" if bad else ""
    error = TableDiffers(f"Table {plan.target.table.name} {verdict}: {summary}{unread}", lines)
    error.rows_missing, error.rows_extra, error.rows_different = totals.values()
    error.bad_rows = bad
    raise error


def _origin(load: LoadContext, difference: Difference) -> str:
    place = difference.position
    return "" if place is None else f" (row {place % END} of {load.sources[place >> ROW_BITS].name})"
