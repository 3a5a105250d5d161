"""A connection that loads part of the rows, and commits if and when the leader does."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ybload.loader.pipeline.chunk import Chunk
from ybload.loader.plan.plan import Plan
from ybload.loader.tally import Listener
from ybload.loader.workers.connection_loader import ConnectionLoader, TransactionResult
from ybload.postgres.barrier import CommitBarrier
from ybload.postgres.endpoint import Endpoint
from ybload.postgres.session import Session


@dataclass(frozen=True)
class FollowerConfig:
    """All that a follower needs to know. It can be pickled."""

    endpoint: Endpoint
    plan: Plan
    barrier: CommitBarrier
    load_id: int | None


class Follower:
    """Making one joins the load. Until it is given rows, the load can do without it."""

    def __init__(self, session: Session, orders: FollowerConfig, listener: Listener) -> None:
        self._session, self._orders = session, orders
        transaction = orders.barrier.join(session, orders.plan.target.table)
        self._connection_loader = ConnectionLoader(session, orders.plan, listener, transaction)

    def follow(self, chunks: Iterable[Chunk], ready: Callable[[TransactionResult], None]) -> None:
        """Load the chunks, hand the share to `ready`, and wait at the gate until the leader has decided."""
        share = self._connection_loader.load(chunks, self._orders.barrier)
        if self._orders.load_id is not None:
            self._connection_loader.record(self._orders.load_id, share.ranges)
        self._session.run("SET CONSTRAINTS ALL IMMEDIATE")
        ready(share)
        self._orders.barrier.pass_through(self._session)
