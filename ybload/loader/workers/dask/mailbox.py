"""The Dask task, and the mailbox through which the driver talks to it.

A task carries nothing but its name. Its orders and its news travel in calls that the driver makes to its
worker, which the scheduler passes on and does not keep. So a task holds no secret, and one that Dask runs
again has no orders: the calls are numbered, and a new mailbox refuses any but the first.
"""

import asyncio
import logging
import pickle
import queue
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ybload.badrows.row import BadRow
from ybload.cancel import CancelToken
from ybload.errors import Cancelled, YbloadError, unexpected
from ybload.report.counts import Counts

SILENCE_SECONDS = 60.0
"""After this long without a call, each side takes the other for dead."""
# Often enough for the progress bar, and for a stop to arrive within the grace that it has.
CALL_SECONDS = 0.25
# A task waits for the driver to collect this many, which keeps memory flat on both.
HELD_BAD_ROWS = 1000

_open: dict[str, "Mailbox"] = {}


@dataclass(frozen=True)
class Call:
    number: int
    order: bytes | None = field(repr=False)
    """Pickled. It may hold secrets, and Dask logs the arguments of a call that fails."""
    wait: bool
    dismiss: bool


class Mailbox:
    """It is the follower's Listener."""

    def __init__(self) -> None:
        self.cancel_token = CancelToken()
        self.heard = time.monotonic()
        self.news: list[bytes] = []
        self._orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._calls = self._bad_rows = 0
        self._counts = Counts()
        self._lock = threading.Lock()

    def order(self) -> Any:
        while True:
            self.cancel_token.check()
            with suppress(queue.Empty):
                return pickle.loads(self._orders.get(timeout=0.05))

    def tell(self, news: object, bad_rows: int = 0) -> None:
        pickled = pickle.dumps(news)
        with self._lock:
            self.news.append(pickled)
            self._bad_rows += bad_rows

    def count(self, counts: Counts) -> None:
        with self._lock:
            self._counts += counts

    def refuse(self, rows: Sequence[BadRow]) -> None:
        while self._bad_rows >= HELD_BAD_ROWS:
            self.cancel_token.sleep(0.002)
        self.tell(list(rows), len(rows))

    def accept(self, call: Call) -> bool:
        if call.number != self._calls:
            return False
        self._calls += 1
        self.heard = time.monotonic()
        if call.dismiss:
            self.cancel_token.request(Cancelled("Dismissed"))
        elif call.order:
            self._orders.put(call.order)
        return True

    def collect(self) -> list[bytes]:
        """The counts come first, so that they are complete by the time the driver sees the share."""
        with self._lock:
            news = [pickle.dumps(self._counts), *self.news]
            self.news, self._counts, self._bad_rows = [], Counts(), 0
        return news


async def exchange(name: str, call: Call) -> list[bytes] | None:
    """Runs on the worker's event loop. None if the task is not running, or is not the one last called."""
    deadline = time.monotonic() + CALL_SECONDS * call.wait
    while not (mailbox := _open.get(name)) and time.monotonic() < deadline:
        await asyncio.sleep(0.005)
    if not mailbox or not mailbox.accept(call):
        return None
    while not mailbox.news and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    return mailbox.collect()


def serve(name: str) -> None:
    """The task. It only watches, so that a read that is stuck cannot keep a thread of the worker's."""
    from distributed import get_worker

    worker, mailbox = get_worker(), Mailbox()
    if _open.setdefault(name, mailbox) is not mailbox:
        return

    logging.getLogger("distributed.worker").addFilter(_is_news)

    def wanted() -> bool:
        # The scheduler cancels a task whose driver has died, but Dask cannot interrupt a thread.
        task = worker.state.tasks.get(name)
        running = task is not None and task.state == "executing" and "clos" not in worker.status.name
        return running and time.monotonic() - mailbox.heard < SILENCE_SECONDS

    thread = threading.Thread(target=_work, args=(mailbox,), name="ybload-follower", daemon=True)
    try:
        thread.start()
        while (thread.is_alive() or mailbox.news) and wanted():
            time.sleep(0.05)
    finally:
        mailbox.cancel_token.request(Cancelled("its task was cancelled, or heard nothing from the driver"))
        del _open[name]


def _is_news(record: logging.LogRecord) -> bool:
    """A worker logs each call that it gets, and ours come several times a second."""
    return record.args != (exchange.__name__,)


def _work(mailbox: Mailbox) -> None:
    try:
        # Imported here, since the worker imports this module on its event loop.
        from ybload.loader.workers.dask.task import follow

        follow(mailbox)
    except YbloadError as error:
        mailbox.tell(error)
    except BaseException as error:
        mailbox.tell(YbloadError(unexpected(error)))
