"""Loading again the rows of followers that the server lost between the leader's commit and their own."""

from collections.abc import Sequence

from ybload.badrows.row import BadRow
from ybload.database.outcome import Transaction, commit, reconnect
from ybload.errors import MismatchError, TooManyBadRows, UnknownOutcome, YbloadError
from ybload.feed.tasks import replay
from ybload.plan.plan import Plan
from ybload.plan.spans import Spans
from ybload.report.counts import Counts
from ybload.run.lane import Lane, Share
from ybload.run.load import Load
from ybload.run.prepare import reopen_table, rows_left
from ybload.run.resume import in_doubt, partly_committed


class _NoNews:
    """The rows of a repair have been counted already, and its bad ones left out."""

    def count(self, counts: Counts) -> None:
        pass

    def refuse(self, rows: Sequence[BadRow]) -> None:
        raise TooManyBadRows(
            f"row {rows[0].number} of {rows[0].origin.name} is now refused: {rows[0].reason}"
        )


def repair(load: Load, plan: Plan, lost: Sequence[Share]) -> None:
    load.log.warn(
        "repair", f"The server lost {len(lost)} connection(s) during the commit. Loading their rows again"
    )
    spans = Spans(span for share in lost for span in share.spans)
    missing = Spans(span for share in lost for span in share.good)
    try:
        _load_again(load, plan, spans, missing)
    except UnknownOutcome:
        raise
    except YbloadError as error:
        if not missing:
            return
        load.committed -= spans
        for share in lost:
            load.tally.committed -= share.counts
        cause = YbloadError(
            f"A connection was lost in the commit, and its rows failed again: {error.message}"
        )
        raise partly_committed(load, cause, missing) from None


def _load_again(load: Load, plan: Plan, spans: Spans, missing: Spans) -> None:
    table = plan.intent.table
    with reconnect(load.endpoint) as session:
        transaction = Transaction.begin(session)
        if not reopen_table(load, session, table):
            raise MismatchError(f"table {table.name} has been altered")
        # An overlapping run may have found the gap first.
        missing = rows_left(load, session, table.oid, missing)
        lane = Lane(session, plan, _NoNews(), transaction.id)
        lane.load(replay(plan, missing))
        load.check_sources(missing)
        if load.record:
            lane.record(load.record.id, spans)
        try:
            commit(session, transaction)
        except UnknownOutcome as unknown:
            raise in_doubt(load, unknown, {transaction.id: missing}) from None
