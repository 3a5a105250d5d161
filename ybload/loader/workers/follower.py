"""A connection that loads some of the rows, and commits if and when the leader does."""

from collections.abc import Callable, Iterable

from ybload.loader.pipeline.chunk import Chunk
from ybload.loader.workers.connection_loader import ConnectionLoader
from ybload.loader.workers.protocol import FollowerConfig, Listener, TransactionResult
from ybload.postgres.session import Session


class Follower:
    """A new follower joins the barrier. Until it is given rows, the load can do without it."""

    def __init__(self, session: Session, config: FollowerConfig, listener: Listener) -> None:
        self._session, self._config = session, config
        transaction = config.barrier.join(session, config.plan.target.table)
        self._loader = ConnectionLoader(session, config.plan, listener, transaction)

    def follow(self, chunks: Iterable[Chunk], ready: Callable[[TransactionResult], None]) -> None:
        """Load the chunks, hand the result to `ready`, and wait at the barrier for the leader's decision."""
        result = self._loader.load(chunks, self._config.barrier)
        if self._config.hidden:
            self._session.commit()
            ready(result)
            return
        if self._config.load_id is not None:
            self._loader.record(self._config.load_id, result.ranges)
        self._session.run("SET CONSTRAINTS ALL IMMEDIATE")
        ready(result)
        self._config.barrier.pass_through(self._session)
