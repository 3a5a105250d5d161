"""The threads of a load, and the followers among them."""

import queue
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from typing import Self

from ybload.database.session import Session
from ybload.errors import Cancelled, DatabaseError
from ybload.feed.ahead import made_ahead
from ybload.feed.chunk import Chunk
from ybload.feed.tasks import Feed, pieces_of
from ybload.plan.parallelism import Parallelism
from ybload.plan.plan import Plan
from ybload.plan.spans import Spans
from ybload.report.log import Log
from ybload.run.follower import Follower, Orders
from ybload.run.lane import Share
from ybload.run.tally import Listener
from ybload.stop import Stop

# Small objects are mostly waited for, which uses no core. A large one is fetched ahead by its reader.
REMOTE_THREADS, SMALL_OBJECT_BYTES = 4, 1 << 20


class Crew:
    """Connections take their chunks from one feed, so a load goes on with however many it can get."""

    def __init__(self, plan: Plan, wanted: Spans, parallelism: Parallelism, stop: Stop) -> None:
        self._stop = stop
        self._lanes = parallelism.connections
        self._feed = Feed(pieces_of(plan, wanted), plan.size, self._lanes)
        self._threads = max(1, parallelism.threads // self._lanes)
        self._permit: AbstractContextManager[object] = threading.Semaphore(parallelism.threads)
        sources = [each.reader.source for each in plan.inputs.values()]
        if (
            any(each.remote and (each.size or 0) < SMALL_OBJECT_BYTES for each in sources[1:])
            and not plan.intent.settings.parallel.num_cores
        ):
            self._threads, self._permit = max(self._threads, REMOTE_THREADS), nullcontext()
        self._exits = ExitStack()
        self._lock = threading.Lock()
        self._outside: list[Stop] = []
        self._inside: list[threading.Thread] = []
        self._shares: queue.Queue[Share] = queue.Queue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._dismiss_latecomers()
        if error:
            self._stop.request(error)
        self._exits.close()
        # Their locks must be gone before another attempt, and their counts must not arrive during it.
        for thread in self._inside:
            thread.join(None if error else 0.5)

    def chunks(self) -> Iterator[Chunk]:
        """The leader's."""
        return self._exits.enter_context(closing(self._chunks()))

    def recruit(self, orders: Orders, listener: Listener, log: Log) -> None:
        for _ in range(self._lanes - 1):
            own = Stop()
            self._outside.append(own)
            arguments = (own, orders, listener, log)
            threading.Thread(target=self._follow, args=arguments, name="ybload-follower", daemon=True).start()

    def shares(self, meanwhile: Callable[[], None]) -> list[Share]:
        """Once the leader has found the feed empty: wait until every follower has its rows in."""
        self._dismiss_latecomers()
        shares: list[Share] = []
        while len(shares) < len(self._inside):
            with suppress(queue.Empty):
                shares.append(self._shares.get(timeout=0.2))
                continue
            self._stop.check()
            meanwhile()
        return shares

    def _chunks(self) -> Generator[Chunk, None, None]:
        return made_ahead(self._feed.tasks(), self._threads, self._permit, self._stop)

    def _dismiss_latecomers(self) -> None:
        """A small pool would keep them waiting until the leader is done."""
        with self._lock:
            outside, self._outside = self._outside, []
        for own in outside:
            own.request(Cancelled("Not needed"))

    def _follow(self, own: Stop, orders: Orders, listener: Listener, log: Log) -> None:
        joined = False
        try:
            with Session(orders.endpoint, own) as session:
                follower = Follower(session, orders, listener)
                with self._lock:
                    if own not in self._outside:
                        return
                    self._outside.remove(own)
                    self._inside.append(threading.current_thread())
                joined, session.stop = True, self._stop
                with closing(self._chunks()) as chunks:
                    try:
                        follower.follow(chunks, self._shares.put)
                    except BaseException as error:
                        # Before the connection closes, so that the leader does not first see it as lost.
                        self._stop.request(error)
        except BaseException as error:
            if joined or not isinstance(error, DatabaseError | Cancelled):
                self._stop.request(error)
            elif not own.cause:
                log.info("fewer_connections", f"Going on with one connection fewer: {error.message}")
