"""A connection that loads part of the rows, and commits if and when the leader does."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ybload.database.endpoint import Endpoint
from ybload.database.gate import Gate
from ybload.database.session import Session
from ybload.feed.chunk import Chunk
from ybload.plan.plan import Plan
from ybload.run.lane import Lane, Share
from ybload.run.tally import Listener


@dataclass(frozen=True)
class Orders:
    """All that a follower needs to know. It can be pickled."""

    endpoint: Endpoint
    plan: Plan
    gate: Gate
    load_id: int | None


class Follower:
    """Making one joins the load. Until it is given rows, the load can do without it."""

    def __init__(self, session: Session, orders: Orders, listener: Listener) -> None:
        self._session, self._orders = session, orders
        transaction = orders.gate.join(session, orders.plan.intent.table)
        self._lane = Lane(session, orders.plan, listener, transaction)

    def follow(self, chunks: Iterable[Chunk], ready: Callable[[Share], None]) -> None:
        """Load the chunks, hand the share to `ready`, and wait at the gate until the leader has decided."""
        share = self._lane.load(chunks, self._orders.gate)
        if self._orders.load_id is not None:
            self._lane.record(self._orders.load_id, share.spans)
        self._session.run("SET CONSTRAINTS ALL IMMEDIATE")
        ready(share)
        self._orders.gate.pass_through(self._session)
