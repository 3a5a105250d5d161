"""The followers of a load as Dask tasks. The leader loads no rows: it listens, and then it commits."""

import queue
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from ybload.cancel import CancelToken
from ybload.errors import DatabaseError, SourceError, YbloadError
from ybload.loader.pipeline.chunk import Chunk
from ybload.loader.plan.parallelism import Parallelism
from ybload.loader.plan.plan import Plan
from ybload.loader.tally import Listener
from ybload.loader.workers.connection_loader import TransactionResult
from ybload.loader.workers.dask.client import Client, ClusterError
from ybload.loader.workers.dask.link import Inbox, Link, WrongVersion
from ybload.loader.workers.dask.mailbox import SILENCE_SECONDS
from ybload.loader.workers.dask.portions import divide, worth_cutting
from ybload.loader.workers.dask.task import Assignment, JoinRequest
from ybload.loader.workers.follower import FollowerConfig
from ybload.postgres.errors import ConnectionLost
from ybload.postgres.locks import Lock
from ybload.postgres.session import Session
from ybload.report.counts import Counts
from ybload.report.log import Log
from ybload.row_ranges import RowRanges

JOIN_SECONDS = 30.0
"""How long a busy cluster may take to start the first task."""
# The others get a second for each this many bytes, so that waiting costs little of what they would save.
BYTES_PER_SECOND_OF_WAITING = 500 << 20
# Long enough for a worker's first import of pyarrow.
LEAST_WAIT_SECONDS = 3.0
CHECK_SECONDS = 0.2
# The server shows that a task has failed before the task can say why.
EXPLAIN_SECONDS = 2.0
DISMISS_SECONDS = 3.0


class DaskWorkers:
    """Stands in for `ThreadWorkers`, once `start_tasks` has found tasks."""

    def __init__(self, session: Session, plan: Plan, wanted: RowRanges, summons: JoinRequest) -> None:
        self._session, self._plan, self._wanted, self._summons = session, plan, wanted, summons
        self._inbox: Inbox = queue.Queue(4)
        self._links: list[Link] = []
        self._joined: dict[Link, int] = {}
        """With each one's transaction."""
        self._threads: dict[Link, int] = {}
        self._listener: Listener | None = None
        self._at_gate = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.disband() and not self._at_gate:
            self._end_backends()

    def disband(self) -> bool:
        """End the tasks, and tell whether one that joined may still hold its transaction."""
        links, self._links = self._links, []
        for link in links:
            link.dismiss()
        deadline = time.monotonic() + DISMISS_SECONDS
        for link in links:
            link.close(deadline if link in self._joined else 0)
        return any(link.may_hold_locks for link in links if link in self._joined)

    @property
    def workers(self) -> int:
        return len({link.worker for link in self._joined})

    @property
    def parallelism(self) -> Parallelism:
        return Parallelism(sum(self._threads[link] for link in self._joined), len(self._joined) + 1)

    def start_tasks(self, client: Client, places: list[tuple[str, int]]) -> list[str]:
        """Start a task at each worker, with so many threads. Gives the reason of each that did not join.

        No rows wait for a task that has no thread or no connection, so the load cannot wait for itself.
        """
        for worker, threads in places:
            link = Link(client, worker, self._inbox)
            link.send(replace(self._summons, threads=threads))
            self._links.append(link)
            self._threads[link] = threads
        deadline = time.monotonic() + JOIN_SECONDS
        patience = max(LEAST_WAIT_SECONDS, (self._plan.size or 0) / BYTES_PER_SECOND_OF_WAITING)
        absent: dict[Link, str] = {}
        while len(self._joined) + len(absent) < len(places) and time.monotonic() < deadline:
            for link, news in self._news():
                if isinstance(news, int):
                    self._joined[link] = news
                    deadline = min(deadline, time.monotonic() + patience)
                elif isinstance(news, DatabaseError | ClusterError) and not isinstance(news, WrongVersion):
                    self._joined.pop(link, None)
                    absent[link] = news.message
                else:
                    raise _placed(news, link)
        late = [link for link in self._links if link not in self._joined]
        for link in late:
            link.dismiss()
        return [f"{link.worker}: {absent.get(link, 'no free thread or connection in time')}" for link in late]

    def start_followers(self, orders: FollowerConfig, listener: Listener, log: Log) -> None:
        """Divide the rows among the tasks that have joined."""
        self._listener, links = listener, list(self._joined)
        surveyors = dict(zip(links, worth_cutting(self._plan, len(links)), strict=False))
        for link, each in surveyors.items():
            link.send(each)
        surveys = {surveyors[link].index: marks for link, marks in self._answers(len(surveyors))}
        portions = divide(self._plan, self._wanted, len(links), surveys)
        for link in links:
            if portion := next(portions, None):
                plan, ranges = portion
                link.send(Assignment(replace(orders, endpoint=self._summons.endpoint, plan=plan), ranges))
                log.debug("portion", f"{link.worker} loads from {len(plan.inputs)} source(s)")
            else:
                del self._joined[link]
                link.dismiss()

    def chunks(self) -> Iterator[Chunk]:
        """The leader's."""
        return iter(())

    def shares(self, meanwhile: Callable[[], None]) -> list[TransactionResult]:
        """Wait until every task is at the gate. From then on the load needs neither them nor Dask."""
        shares = [share for _, share in self._answers(len(self._joined), meanwhile)]
        deadline = time.monotonic() + SILENCE_SECONDS
        while not self._all_waiting():
            if time.monotonic() > deadline:
                self._end_backends()
                raise ClusterError("A Dask worker stopped answering just before the commit")
            self._session.cancel_token.sleep(0.005)
        self._at_gate = True
        return shares

    def _answers(
        self, count: int, meanwhile: Callable[[], None] = lambda: None
    ) -> Iterator[tuple[Link, Any]]:
        checked, gone = time.monotonic(), None
        working = set(self._joined)
        while count:
            for link, news in self._news():
                if link not in working:
                    continue
                if isinstance(news, YbloadError):
                    raise _placed(news, link)
                if isinstance(news, TransactionResult):
                    working.remove(link)
                count -= 1
                yield link, news
            now = time.monotonic()
            if not count or now - checked < CHECK_SECONDS:
                continue
            checked = now
            meanwhile()
            for link in working:
                if now - link.heard > SILENCE_SECONDS:
                    raise link.lost(f"no answer in {SILENCE_SECONDS:.0f} seconds")
            try:
                self._all_waiting()
            except ConnectionLost:
                if now - (gone := gone or now) > EXPLAIN_SECONDS:
                    raise

    def _news(self) -> Iterator[tuple[Link, Any]]:
        """The next answer, if one comes soon. Counts and bad rows go to the listener on the way."""
        self._session.cancel_token.check()
        try:
            link, news = self._inbox.get(timeout=0.05)
        except queue.Empty:
            return
        if not isinstance(news, Counts | list):
            yield link, news
        elif self._listener and isinstance(news, Counts):
            self._listener.count(news)
        elif self._listener and isinstance(news, list):
            self._listener.refuse(news)

    def _all_waiting(self) -> bool:
        return self._summons.barrier.all_waiting(self._session, list(self._joined.values()))

    def _end_backends(self) -> None:
        """A worker that is frozen or cut off would keep its transaction, and a retry would wait for it."""
        session, cancel_token = self._session, self._session.cancel_token
        session.cancel_token = CancelToken()
        with suppress(DatabaseError):
            session.run(
                "SELECT pg_terminate_backend(pid) FROM pg_locks "
                f"WHERE {Lock.MEMBER.listed(self._summons.barrier.transaction)} AND pid <> pg_backend_pid()"
            )
        session.cancel_token = cancel_token


def _placed(error: YbloadError, link: Link) -> YbloadError:
    """The same error, since its kind decides what happens next, with where it happened."""
    if not isinstance(error, ClusterError):
        error.details += (f"That happened on the Dask worker {link.worker}.",)
    if isinstance(error, SourceError):
        error.details += (
            "Workers read the sources themselves. Each needs the very same file at the same path, "
            "or its own access to the object store.",
        )
    return error
