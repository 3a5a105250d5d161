"""The threads of a load, and the followers among them."""

import queue
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from typing import Self

from ybload.cancel import CancelToken
from ybload.errors import Cancelled, DatabaseError
from ybload.loader.pipeline.chunk import Chunk
from ybload.loader.pipeline.prefetch import prefetch
from ybload.loader.pipeline.scheduler import Scheduler
from ybload.loader.plan.parallelism import Parallelism
from ybload.loader.plan.plan import Plan
from ybload.loader.tally import Listener
from ybload.loader.workers.connection_loader import TransactionResult
from ybload.loader.workers.follower import Follower, FollowerConfig
from ybload.postgres.session import Session
from ybload.report.log import Log
from ybload.row_ranges import RowRanges

# Small objects are mostly waited for, which uses no core. A large one is fetched ahead by its reader.
REMOTE_THREADS, SMALL_OBJECT_BYTES = 4, 1 << 20


class ThreadWorkers:
    """Connections take their chunks from one scheduler, so a load goes on with however many it can get."""

    def __init__(
        self, plan: Plan, wanted: RowRanges, parallelism: Parallelism, cancel_token: CancelToken
    ) -> None:
        self._cancel_token = cancel_token
        self._connections = parallelism.connections
        self._scheduler = Scheduler(plan, wanted, self._connections)
        self._threads = max(1, parallelism.threads // self._connections)
        self._permit: AbstractContextManager[object] = threading.Semaphore(parallelism.threads)
        sources = [each.reader.source for each in plan.inputs.values()]
        if (
            any(each.remote and (each.size or 0) < SMALL_OBJECT_BYTES for each in sources[1:])
            and not plan.target.settings.parallel.num_cores
        ):
            self._threads, self._permit = max(self._threads, REMOTE_THREADS), nullcontext()
        self._exits = ExitStack()
        self._lock = threading.Lock()
        self._outside: list[CancelToken] = []
        self._inside: list[threading.Thread] = []
        self._shares: queue.Queue[TransactionResult] = queue.Queue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._dismiss_latecomers()
        if error:
            self._cancel_token.request(error)
        self._exits.close()
        # Their locks must be gone before another attempt, and their counts must not arrive during it.
        for thread in self._inside:
            thread.join(None if error else 0.5)

    def chunks(self) -> Iterator[Chunk]:
        """The leader's."""
        return self._exits.enter_context(closing(self._chunks()))

    def start_followers(self, orders: FollowerConfig, listener: Listener, log: Log) -> None:
        for _ in range(self._connections - 1):
            own = CancelToken()
            self._outside.append(own)
            arguments = (own, orders, listener, log)
            threading.Thread(target=self._follow, args=arguments, name="ybload-follower", daemon=True).start()

    def shares(self, meanwhile: Callable[[], None]) -> list[TransactionResult]:
        """Once the leader has run out of work: wait until every follower has its rows in."""
        self._dismiss_latecomers()
        shares: list[TransactionResult] = []
        while len(shares) < len(self._inside):
            with suppress(queue.Empty):
                shares.append(self._shares.get(timeout=0.2))
                continue
            self._cancel_token.check()
            meanwhile()
        return shares

    def _chunks(self) -> Generator[Chunk, None, None]:
        return prefetch(self._scheduler.work(), self._threads, self._permit, self._cancel_token)

    def _dismiss_latecomers(self) -> None:
        """A small pool would keep them waiting until the leader is done."""
        with self._lock:
            outside, self._outside = self._outside, []
        for own in outside:
            own.request(Cancelled("Not needed"))

    def _follow(self, own: CancelToken, orders: FollowerConfig, listener: Listener, log: Log) -> None:
        joined = False
        try:
            with Session(orders.endpoint, own) as session:
                follower = Follower(session, orders, listener)
                with self._lock:
                    if own not in self._outside:
                        return
                    self._outside.remove(own)
                    self._inside.append(threading.current_thread())
                joined, session.cancel_token = True, self._cancel_token
                with closing(self._chunks()) as chunks:
                    try:
                        follower.follow(chunks, self._shares.put)
                    except BaseException as error:
                        # Before the connection closes, so that the leader does not first see it as lost.
                        self._cancel_token.request(error)
        except BaseException as error:
            if joined or not isinstance(error, DatabaseError | Cancelled):
                self._cancel_token.request(error)
            elif not own.cause:
                log.info("fewer_connections", f"Going on with one connection fewer: {error.message}")
