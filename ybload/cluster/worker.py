"""What a task does: it joins the load, may survey a source, loads its portion and waits at the gate."""

from dataclasses import dataclass

from ybload.cluster.mailbox import Mailbox
from ybload.cluster.portions import survey
from ybload.database.catalog import Table
from ybload.database.endpoint import Endpoint
from ybload.database.gate import Gate
from ybload.database.session import Session
from ybload.database.sql import literal
from ybload.plan.parallelism import Parallelism
from ybload.plan.plan import Input
from ybload.plan.spans import Spans
from ybload.run.crew import Crew
from ybload.run.follower import Follower, Orders
from ybload.run.lane import Share
from ybload.stop import Stop


@dataclass(frozen=True)
class Summons:
    """The first order. The rows are divided only among the tasks that answer it."""

    endpoint: Endpoint
    gate: Gate
    table: Table
    zone: str
    threads: int


@dataclass(frozen=True)
class Assignment:
    """The last order. Its plan has only the inputs that these rows come from."""

    orders: Orders
    spans: Spans


def follow(mailbox: Mailbox) -> None:
    summons: Summons = mailbox.order()
    with Session(summons.endpoint, mailbox.stop) as session:
        # The follower will join again, which cannot fail once its locks are held.
        transaction = summons.gate.join(session, summons.table)
        # PGTZ may differ between the machines.
        session.run(f"SET LOCAL TimeZone = {literal(summons.zone)}")
        mailbox.tell(transaction)
        while isinstance(order := mailbox.order(), Input):
            mailbox.tell(survey(order, mailbox.stop))
        _load(session, order, summons.threads, mailbox)


def _load(session: Session, assignment: Assignment, threads: int, mailbox: Mailbox) -> None:
    def ready(share: Share) -> None:
        # From here the leader may commit at any moment, so not even the driver's death may cancel us.
        session.stop = Stop()
        mailbox.tell(share)

    plan = assignment.orders.plan
    for each in plan.inputs.values():
        if not each.reader.source.remote:
            # A file that is missing or different here must not come to light only after hours.
            each.reader.source.open_file().close()
    with Crew(plan, assignment.spans, Parallelism(threads, 1), mailbox.stop) as crew:
        Follower(session, assignment.orders, mailbox).follow(crew.chunks(), ready)
