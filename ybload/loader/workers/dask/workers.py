"""The followers of a load as Dask tasks. The leader loads no rows: it listens, and then it commits."""

import queue
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Self, TypeVar

from ybload.cancel import CancelToken
from ybload.errors import DatabaseError, SourceError, YbloadError
from ybload.loader.pipeline.chunk import Chunk
from ybload.loader.plan.parallelism import Parallelism
from ybload.loader.plan.plan import Plan
from ybload.loader.workers.dask.client import Client, ClusterError
from ybload.loader.workers.dask.divide import divide, worth_splitting
from ybload.loader.workers.dask.link import Inbox, Link, WrongVersion
from ybload.loader.workers.dask.mailbox import SILENCE_TIMEOUT
from ybload.loader.workers.dask.messages import (
    Counted,
    Failed,
    Joined,
    JoinRequest,
    Loaded,
    LoadRequest,
    Refused,
    Reply,
    SplitFound,
    SplitRequest,
)
from ybload.loader.workers.protocol import FollowerConfig, Listener, TransactionResult, Workers
from ybload.postgres.errors import ConnectionLost
from ybload.postgres.locks import Lock
from ybload.postgres.session import Session
from ybload.report.log import Log
from ybload.row_ranges import RowRanges

JOIN_TIMEOUT = 30.0
"""How long a busy cluster may take to start the first task."""
# Later tasks are awaited a second for this many bytes, which is little of the time that they would save.
BYTES_PER_SECOND_OF_WAITING = 500 << 20
# Long enough for a worker's first import of pyarrow.
LEAST_WAIT_SECONDS = 3.0
CHECK_SECONDS = 0.2
# The server shows that a task has failed before the task can say why.
EXPLAIN_TIMEOUT = 2.0
DISMISS_TIMEOUT = 3.0

R = TypeVar("R", SplitFound, Loaded)


class DaskWorkers(Workers):
    """Workers on a cluster. They are ready for a load once `start_tasks` has found tasks."""

    def __init__(self, session: Session, plan: Plan, wanted: RowRanges, join: JoinRequest) -> None:
        self._session, self._plan, self._wanted, self._join = session, plan, wanted, join
        self._inbox: Inbox = queue.Queue(4)
        self._links: list[Link] = []
        self._joined: dict[Link, int] = {}
        """The transaction of each task that has joined."""
        self._threads: dict[Link, int] = {}
        self._listener: Listener | None = None
        self._at_barrier = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.dismiss() and not self._at_barrier:
            self._end_backends()

    def dismiss(self) -> bool:
        """End the tasks, and tell whether one that joined may still hold its transaction."""
        links, self._links = self._links, []
        for link in links:
            link.dismiss()
        deadline = time.monotonic() + DISMISS_TIMEOUT
        for link in links:
            link.close(deadline if link in self._joined else 0)
        return any(link.may_hold_locks for link in links if link in self._joined)

    @property
    def worker_count(self) -> int:
        return len({link.worker for link in self._joined})

    @property
    def parallelism(self) -> Parallelism:
        return Parallelism(sum(self._threads[link] for link in self._joined), len(self._joined) + 1)

    def start_tasks(self, client: Client, places: list[tuple[str, int]]) -> list[str]:
        """Start a task at each worker, with so many threads. Return why each absent task did not join.

        No rows wait for a task that has no thread or no connection, so the load cannot wait for itself.
        """
        for worker, threads in places:
            link = Link(client, worker, self._inbox)
            link.send(self._join._replace(threads=threads))
            self._links.append(link)
            self._threads[link] = threads
        deadline = time.monotonic() + JOIN_TIMEOUT
        timeout = max(LEAST_WAIT_SECONDS, (self._plan.size or 0) / BYTES_PER_SECOND_OF_WAITING)
        absent: dict[Link, str] = {}
        while len(self._joined) + len(absent) < len(places) and time.monotonic() < deadline:
            match self._receive():
                case link, Joined(transaction):
                    self._joined[link] = transaction
                    deadline = min(deadline, time.monotonic() + timeout)
                case link, Failed(error):
                    if isinstance(error, WrongVersion) or not isinstance(error, DatabaseError | ClusterError):
                        raise _with_worker(error, link)
                    self._joined.pop(link, None)
                    absent[link] = error.message
        late = [link for link in self._links if link not in self._joined]
        for link in late:
            link.dismiss()
        return [f"{link.worker}: {absent.get(link, 'no free thread or connection in time')}" for link in late]

    def start_followers(self, config: FollowerConfig, listener: Listener, log: Log) -> None:
        """Divide the rows among the tasks that have joined."""
        self._listener, links = listener, list(self._joined)
        inputs = worth_splitting(self._plan, len(links))
        for link, source in zip(links, inputs, strict=False):
            link.send(SplitRequest(source))
        splits = {reply.source: reply.points for reply in self._replies(SplitFound, len(inputs))}
        assignments = divide(self._plan, self._wanted, len(links), splits)
        for link in links:
            if assignment := next(assignments, None):
                plan, ranges = assignment
                link.send(LoadRequest(config._replace(endpoint=self._join.endpoint, plan=plan), ranges))
                log.debug("portion", f"{link.worker} loads from {len(plan.inputs)} source(s)")
            else:
                del self._joined[link]
                link.dismiss()

    def leader_chunks(self) -> Iterator[Chunk]:
        return iter(())

    def follower_results(self, meanwhile: Callable[[], None]) -> list[TransactionResult]:
        """Wait until every task is at the barrier. From then on the load needs neither them nor Dask."""
        results = [reply.result for reply in self._replies(Loaded, len(self._joined), meanwhile)]
        deadline = time.monotonic() + SILENCE_TIMEOUT
        while not self._all_waiting():
            if time.monotonic() > deadline:
                self._end_backends()
                raise ClusterError("A Dask worker stopped answering just before the commit")
            self._session.cancel_token.sleep(0.005)
        self._at_barrier = True
        return results

    def _replies(
        self, kind: type[R], count: int, meanwhile: Callable[[], None] = lambda: None
    ) -> Iterator[R]:
        """Yield `count` replies of this kind, and raise if a task fails or is lost first."""
        checked, gone = time.monotonic(), None
        working = set(self._joined)
        while count:
            link, reply = self._receive() or (None, None)
            if link and link in working:
                if isinstance(reply, Failed):
                    raise _with_worker(reply.error, link)
                if isinstance(reply, Loaded):
                    working.remove(link)
                assert isinstance(reply, kind)
                count -= 1
                yield reply
            now = time.monotonic()
            if not count or now - checked < CHECK_SECONDS:
                continue
            checked = now
            meanwhile()
            for link in working:
                if now - link.heard > SILENCE_TIMEOUT:
                    raise link.lost(f"no answer in {SILENCE_TIMEOUT:.0f} seconds")
            try:
                self._all_waiting()
            except ConnectionLost:
                if now - (gone := gone or now) > EXPLAIN_TIMEOUT:
                    raise

    def _receive(self) -> tuple[Link, Reply] | None:
        """Return the next message if it comes soon and is a reply. The listener gets any other."""
        self._session.cancel_token.check()
        try:
            link, message = self._inbox.get(timeout=0.05)
        except queue.Empty:
            return None
        if not isinstance(message, Counted | Refused):
            return link, message
        if self._listener and isinstance(message, Counted):
            self._listener.count(message.counts)
        elif self._listener and isinstance(message, Refused):
            self._listener.refuse(message.rows)
        return None

    def _all_waiting(self) -> bool:
        return self._join.barrier.all_waiting(self._session, list(self._joined.values()))

    def _end_backends(self) -> None:
        """A worker that is frozen or cut off would keep its transaction, and a retry would wait for it."""
        session, cancel_token = self._session, self._session.cancel_token
        session.cancel_token = CancelToken()
        with suppress(DatabaseError):
            session.run(
                "SELECT pg_terminate_backend(pid) FROM pg_locks "
                f"WHERE {Lock.MEMBER.listed(self._join.barrier.transaction)} AND pid <> pg_backend_pid()"
            )
        session.cancel_token = cancel_token


def _with_worker(error: YbloadError, link: Link) -> YbloadError:
    """Add the worker's name to an error. The error keeps its type, which decides what happens next."""
    if not isinstance(error, ClusterError):
        error.details += (f"That happened on the Dask worker {link.worker}.",)
    if isinstance(error, SourceError):
        error.details += (
            "Workers read the sources themselves. Each needs the very same file at the same path, "
            "or its own access to the object store.",
        )
    return error
