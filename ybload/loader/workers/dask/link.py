"""The driver's line to one task. Its thread makes every call to Dask, since any of them can hang."""

import pickle
import pkgutil
import queue
import threading
import time
import uuid
from contextlib import suppress
from typing import Any

from ybload.errors import Cancelled, YbloadError, unexpected
from ybload.loader.workers.connection_loader import TransactionResult
from ybload.loader.workers.dask.client import Client, ClusterError
from ybload.loader.workers.dask.mailbox import CALL_SECONDS, Call, exchange, serve
from ybload.report.counts import Counts
from ybload.version import __version__

Inbox = queue.Queue[tuple["Link", Any]]


class WrongVersion(ClusterError):
    """Unlike a worker that cannot join, this ends the load."""


class Link:
    """Each order gets one answer, after any counts and bad rows. A share or an error is the last."""

    def __init__(self, client: Client, worker: str, inbox: Inbox) -> None:
        self.worker = worker
        self.heard = time.monotonic()
        self.may_hold_locks = False
        """The task was given an order, and has not been seen to end or to reach the gate."""
        self._client, self._inbox = client, inbox
        self._name = f"ybload-{uuid.uuid4().hex}"
        self._orders: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._dismissed = False
        self._future: Any = None
        self._thread = threading.Thread(target=self._run, name="ybload-link", daemon=True)
        self._thread.start()

    def send(self, order: object) -> None:
        self._orders.put(pickle.dumps(order))

    def dismiss(self) -> None:
        """Nothing more reaches the inbox, and the task stops unless it is at the gate."""
        self._dismissed = True
        self._orders.put(None)

    def close(self, deadline: float) -> None:
        """After a dismissal: wait for the task to let go, and have Dask forget it."""
        if self.may_hold_locks:
            self._thread.join(max(deadline - time.monotonic(), 0))
        if self._future:
            self._future.release()

    def lost(self, cause: str, *details: str) -> ClusterError:
        return ClusterError(
            f"Lost the Dask worker {self.worker}: {cause}",
            [*details, "See the logs of that worker and of the scheduler, and run the load again."],
        )

    def _run(self) -> None:
        try:
            self._check_version()
            if not self._dismissed:
                self._future = self._client.submit(serve, self._name, key=self._name, workers=[self.worker])
                self._converse()
        except YbloadError as error:
            self._deliver(error)
        except OSError as error:
            self._deliver(self.lost("the connection to it, or to the scheduler, has failed", str(error)))
        except BaseException as error:
            self._deliver(self.lost(unexpected(error).removeprefix("Unexpected ")))
        if self._dismissed and self._future:
            self._future.release()

    def _check_version(self) -> None:
        try:
            # A function of ours could not even be sent to a worker that lacks ybload.
            found = f"ybload {self._call(pkgutil.resolve_name, 'ybload:__version__')}"
        except (ImportError, AttributeError) as error:
            if "ybload" not in str(error):
                raise
            found = "no ybload"
        if found != f"ybload {__version__}":
            raise WrongVersion(
                f"The Dask worker {self.worker} has {found}, and this is ybload {__version__}",
                ["Install the same version on every worker, and restart the workers."],
            )

    def _converse(self) -> None:
        number, order, awaited = 0, None, False
        while number or not self._dismissed:
            if not awaited:
                # With no order to give, a call still tells the task that we are alive.
                with suppress(queue.Empty):
                    order = self._orders.get(timeout=4 * CALL_SECONDS)
                    awaited = True
            reply = self._call(exchange, self._name, Call(number, order, awaited, self._dismissed))
            self.heard = time.monotonic()
            if reply is None:
                if number:
                    raise self.lost("its task has ended, or was started again")
                continue
            number, order, self.may_hold_locks = number + 1, None, True
            for news in map(pickle.loads, reply):
                last = isinstance(news, TransactionResult | YbloadError)
                self.may_hold_locks = not last
                self._deliver(self.lost(news.message) if isinstance(news, Cancelled) else news)
                if last:
                    return
                awaited &= self._dismissed or isinstance(news, Counts | list)

    def _call(self, function: Any, *arguments: object) -> Any:
        return self._client.run(function, *arguments, workers=[self.worker])[self.worker]

    def _deliver(self, news: object) -> None:
        while not self._dismissed:
            with suppress(queue.Full):
                return self._inbox.put((self, news), timeout=0.1)
            self.heard = time.monotonic()
        return None
