"""Loading again the rows of followers that the server lost between the leader's commit and their own."""

from collections.abc import Sequence

from ybload.badrows.row import BadRow
from ybload.counts import Counts
from ybload.errors import MismatchError, TooManyBadRows, UnknownOutcome, YbloadError
from ybload.loader.context import LoadContext
from ybload.loader.pipeline.scheduler import replay
from ybload.loader.plan.plan import Plan
from ybload.loader.prepare import reopen_table, rows_left
from ybload.loader.resume import partly_committed, unknown_commit
from ybload.loader.workers.connection_loader import ConnectionLoader
from ybload.loader.workers.protocol import TransactionResult
from ybload.postgres.transactions import Transaction, commit, reconnect
from ybload.row_ranges import RowRanges


class _RepairListener:
    """The rows of a repair have been counted already, and its bad ones left out."""

    def count(self, counts: Counts) -> None:
        pass

    def refuse(self, rows: Sequence[BadRow]) -> None:
        raise TooManyBadRows(
            f"row {rows[0].number} of {rows[0].origin.name} is now refused: {rows[0].reason}"
        )


def repair(load: LoadContext, plan: Plan, lost: Sequence[TransactionResult]) -> None:
    load.log.warn(
        "repair", f"The server lost {len(lost)} connection(s) during the commit. Loading their rows again"
    )
    ranges = RowRanges(row_range for result in lost for row_range in result.ranges)
    missing = RowRanges(row_range for result in lost for row_range in result.good)
    try:
        _load_again(load, plan, ranges, missing)
    except UnknownOutcome:
        raise
    except YbloadError as error:
        if not missing:
            return
        load.commits.rows -= ranges
        for result in lost:
            load.tally.committed -= result.counts
        cause = YbloadError(
            f"A connection was lost in the commit, and its rows failed again: {error.message}"
        )
        raise partly_committed(load, cause, missing) from None


def _load_again(load: LoadContext, plan: Plan, ranges: RowRanges, missing: RowRanges) -> None:
    table = plan.target.table
    with reconnect(load.endpoint) as session:
        transaction = Transaction.begin(session)
        if not reopen_table(load, session, table):
            raise MismatchError(f"table {table.name} has been altered")
        # An overlapping run may have found the gap first.
        missing = rows_left(load, session, table.oid, missing)
        connection_loader = ConnectionLoader(session, plan, _RepairListener(), transaction.id)
        connection_loader.load(replay(plan, missing))
        load.check_sources(missing)
        if load.record:
            connection_loader.record(load.record.id, ranges)
        try:
            commit(session, transaction)
        except UnknownOutcome as unknown:
            raise unknown_commit(load, unknown, {transaction.id: missing}) from None
