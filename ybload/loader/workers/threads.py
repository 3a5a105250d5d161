"""The threads of a load, and the followers among them."""

import queue
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from functools import partial
from typing import Self

from ybload.cancel import CancelToken
from ybload.errors import Cancelled, DatabaseError
from ybload.loader.pipeline.chunk import Chunk
from ybload.loader.pipeline.prefetch import prefetch
from ybload.loader.pipeline.scheduler import Scheduler
from ybload.loader.plan.parallelism import Parallelism
from ybload.loader.plan.plan import Plan
from ybload.loader.workers.follower import Follower
from ybload.loader.workers.protocol import FollowerConfig, Listener, TransactionResult, Workers
from ybload.postgres.session import Session
from ybload.report.log import Log
from ybload.row_ranges import RowRanges
from ybload.threads import in_background

# Small objects are mostly waited for, which uses no core. A large one is fetched ahead by its reader.
REMOTE_THREADS, SMALL_OBJECT_BYTES = 4, 1 << 20


class ThreadWorkers(Workers):
    """Connections take their chunks from one scheduler, so a load goes on with however many it can get."""

    def __init__(
        self, plan: Plan, wanted: RowRanges, parallelism: Parallelism, cancel_token: CancelToken
    ) -> None:
        self._parallelism, self._cancel_token = parallelism, cancel_token
        self._scheduler = Scheduler(plan, wanted, parallelism.connections)
        self._threads = max(1, parallelism.threads // parallelism.connections)
        self._permit: AbstractContextManager[object] = threading.Semaphore(parallelism.threads)
        sources = [planned.reader.source for planned in plan.inputs.values()]
        if (
            any(source.remote and (source.size or 0) < SMALL_OBJECT_BYTES for source in sources[1:])
            and not plan.target.settings.parallel.num_cores
        ):
            self._threads, self._permit = max(self._threads, REMOTE_THREADS), nullcontext()
        self._exits = ExitStack()
        self._lock = threading.Lock()
        self._connecting: list[CancelToken] = []
        self._joined: list[threading.Thread] = []
        self._results: queue.Queue[TransactionResult] = queue.Queue()

    @property
    def parallelism(self) -> Parallelism:
        return self._parallelism

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._dismiss_latecomers()
        if error:
            self._cancel_token.request(error)
        self._exits.close()
        # The followers' locks must be gone before another attempt, and no counts may arrive during it.
        for thread in self._joined:
            thread.join(None if error else 0.5)

    def leader_chunks(self) -> Iterator[Chunk]:
        return self._exits.enter_context(closing(self._chunks()))

    def start_followers(self, config: FollowerConfig, listener: Listener, log: Log) -> None:
        for _ in range(self._parallelism.connections - 1):
            own_token = CancelToken()
            self._connecting.append(own_token)
            in_background(partial(self._follow, own_token, config, listener, log), "ybload-follower")

    def follower_results(self, meanwhile: Callable[[], None]) -> list[TransactionResult]:
        self._dismiss_latecomers()
        results: list[TransactionResult] = []
        while len(results) < len(self._joined):
            with suppress(queue.Empty):
                results.append(self._results.get(timeout=0.2))
                continue
            self._cancel_token.check()
            meanwhile()
        return results

    def _chunks(self) -> Generator[Chunk, None, None]:
        return prefetch(self._scheduler.work(), self._threads, self._permit, self._cancel_token)

    def _dismiss_latecomers(self) -> None:
        """Cancel the followers that have not joined: a small pool would admit them only after the leader."""
        with self._lock:
            connecting, self._connecting = self._connecting, []
        for own_token in connecting:
            own_token.request(Cancelled("Not needed"))

    def _follow(self, own_token: CancelToken, config: FollowerConfig, listener: Listener, log: Log) -> None:
        joined = False
        try:
            with Session(config.endpoint, own_token) as session:
                follower = Follower(session, config, listener)
                with self._lock:
                    if own_token not in self._connecting:
                        return
                    self._connecting.remove(own_token)
                    self._joined.append(threading.current_thread())
                joined, session.cancel_token = True, self._cancel_token
                with closing(self._chunks()) as chunks:
                    try:
                        follower.follow(chunks, self._results.put)
                    except BaseException as error:
                        # Before the connection closes, so that the leader does not first see it as lost.
                        self._cancel_token.request(error)
        except BaseException as error:
            if joined or not isinstance(error, DatabaseError | Cancelled):
                self._cancel_token.request(error)
            elif not own_token.cause:
                log.info("fewer_connections", f"Going on with one connection fewer: {error.message}")
