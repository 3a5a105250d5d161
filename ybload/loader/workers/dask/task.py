"""What a task does: it joins the load, may survey a source, loads its portion and waits at the gate."""

from dataclasses import dataclass

from ybload.cancel import CancelToken
from ybload.loader.plan.parallelism import Parallelism
from ybload.loader.plan.plan import Input
from ybload.loader.workers.connection_loader import TransactionResult
from ybload.loader.workers.dask.mailbox import Mailbox
from ybload.loader.workers.dask.portions import survey
from ybload.loader.workers.follower import Follower, FollowerConfig
from ybload.loader.workers.threads import ThreadWorkers
from ybload.postgres.barrier import CommitBarrier
from ybload.postgres.catalog import Table
from ybload.postgres.endpoint import Endpoint
from ybload.postgres.session import Session
from ybload.row_ranges import RowRanges
from ybload.sql import literal


@dataclass(frozen=True)
class JoinRequest:
    """The first order. The rows are divided only among the tasks that answer it."""

    endpoint: Endpoint
    barrier: CommitBarrier
    table: Table
    zone: str
    threads: int


@dataclass(frozen=True)
class Assignment:
    """The last order. Its plan has only the inputs that these rows come from."""

    orders: FollowerConfig
    ranges: RowRanges


def follow(mailbox: Mailbox) -> None:
    summons: JoinRequest = mailbox.order()
    with Session(summons.endpoint, mailbox.cancel_token) as session:
        # The follower will join again, which cannot fail once its locks are held.
        transaction = summons.barrier.join(session, summons.table)
        # PGTZ may differ between the machines.
        session.run(f"SET LOCAL TimeZone = {literal(summons.zone)}")
        mailbox.tell(transaction)
        while isinstance(order := mailbox.order(), Input):
            mailbox.tell(survey(order, mailbox.cancel_token))
        _load(session, order, summons.threads, mailbox)


def _load(session: Session, assignment: Assignment, threads: int, mailbox: Mailbox) -> None:
    def ready(share: TransactionResult) -> None:
        # From here the leader may commit at any moment, so not even the driver's death may cancel us.
        session.cancel_token = CancelToken()
        mailbox.tell(share)

    plan = assignment.orders.plan
    for each in plan.inputs.values():
        if not each.reader.source.remote:
            # A file that is missing or different here must not come to light only after hours.
            each.reader.source.open_file().close()
    with ThreadWorkers(plan, assignment.ranges, Parallelism(threads, 1), mailbox.cancel_token) as crew:
        Follower(session, assignment.orders, mailbox).follow(crew.chunks(), ready)
