"""The end of a transaction: all that must be true before it commits."""

from collections.abc import Sequence

from ybload.database.gate import FollowerLost, Gate
from ybload.database.outcome import Transaction, commit, lost_followers
from ybload.database.session import Session
from ybload.errors import UnknownOutcome
from ybload.history.files import record_files
from ybload.plan.plan import Plan
from ybload.plan.spans import Spans
from ybload.run.lane import Lane, Share
from ybload.run.load import Load
from ybload.run.repair import repair
from ybload.run.resume import how_to_finish, in_doubt

# How long a follower on a busy machine may take to report why its transaction ended.
EXPLAIN_SECONDS = 3.0


def commit_nothing(load: Load, session: Session, transaction: Transaction) -> None:
    load.passed_checks()
    cause = "Every source has been loaded before" if load.sources else "There is no source"
    load.log.info("nothing_to_load", f"{cause}, so the table is left as it is")
    if load.record:
        load.record.save(session, load.tally.counts, state="succeeded", progress=1)
        with load.stop.committing(last=True), session.stop.committing(last=True):
            commit(session, transaction)
    load.finished = True


def commit_step(
    load: Load,
    session: Session,
    plan: Plan,
    transaction: Transaction,
    lane: Lane,
    followers: Sequence[Share],
    gate: Gate | None,
    *,
    last: bool,
) -> None:
    log, tally, table, number = load.log, load.tally, plan.intent.table, load.transactions + 1
    assert tally.file
    shares = [lane.share, *followers]
    spans = Spans(span for share in shares for span in share.spans)
    counts = tally.counts
    rows, where = counts.rows_loaded - tally.committed.rows_loaded, f"transaction #{number} for {table.name}"
    if last:
        log.info(
            "flushing", f"Flushing last {rows} rows (of {counts.rows_loaded} total) in {where}", rows=rows
        )
    session.run("SET CONSTRAINTS ALL IMMEDIATE")
    tally.file.flush(transaction.id)
    if load.record:
        with_rows = {index for share in shares for index in share.sources_with_rows}
        record_files(session, load.record.id, table.oid, load.sources_of(spans), load.digests, with_rows)
        lane.record(load.record.id, lane.share.spans)
    # After the digests, which read the sources too.
    load.check_sources(spans)
    log.info("committing", f"Committing {rows} rows into {where} ...", rows=rows, transaction=number)
    if load.record:
        ending = {"state": "succeeded", "progress": 1.0} if last else {"progress": load.share}
        load.record.save(
            session, counts, bad_row_file=load.bad_row_file, first_bad_row=tally.first_bad_row, **ending
        )
        load.record.hand_over(session)
    # Nothing that could wait comes between seeing the followers at the gate and the commit.
    ids = [share.transaction for share in followers]
    if gate:
        _await_followers(session, gate, ids)
    with load.stop.committing(last=last), session.stop.committing(last=last):
        try:
            commit(session, transaction)
            tally.mark_committed(counts)
            load.transactions, load.finished = number, last
            load.committed |= spans
            tally.file.outcome("committed")
            lost = lost_followers(session, ids)
        except UnknownOutcome as unknown:
            if not last:
                raise _step_in_doubt(load, unknown, spans) from None
            raise in_doubt(load, unknown, {share.transaction: share.good for share in followers}) from None
        if lost:
            repair(load, plan, [share for share in followers if share.transaction in lost])
    log.info(
        "committed",
        f"Committed transaction #{number} after a total of {counts.bytes_written} bytes "
        f"and {counts.rows_loaded} good rows for {table.name}",
        transaction=number,
        bytes=counts.bytes_written,
        rows=counts.rows_loaded,
    )


def _await_followers(session: Session, gate: Gate, ids: list[int]) -> None:
    try:
        while not gate.all_waiting(session, ids):
            session.stop.sleep(0.001)
    except FollowerLost:
        # The follower's own error ends this sleep. If it was a deadlock's victim, the load can start again.
        session.stop.sleep(EXPLAIN_SECONDS)
        raise


def _step_in_doubt(load: Load, unknown: UnknownOutcome, step: Spans) -> UnknownOutcome:
    finish = how_to_finish(load, load.wanted - load.committed - step)
    without = " leave out --before-sql and" if load.settings.write.before_sql else ""
    return UnknownOutcome(unknown.message, [*unknown.details, f"If that step committed,{without} {finish}"])
