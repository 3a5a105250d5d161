"""The driver's channel to one task. Its thread makes every call to Dask, since any of them can hang."""

import pickle
import pkgutil
import queue
import time
import uuid
from concurrent.futures import wait
from contextlib import suppress
from typing import Any

from ybload.errors import Cancelled, YbloadError, unexpected
from ybload.loader.workers.dask.client import Client, ClusterError
from ybload.loader.workers.dask.mailbox import CALL_SECONDS, Call, exchange
from ybload.loader.workers.dask.messages import Counted, Failed, Loaded, Message, Refused, Request
from ybload.loader.workers.dask.serve import serve
from ybload.threads import in_background
from ybload.version import __version__

Inbox = queue.Queue[tuple["Link", Message]]


class WrongVersion(ClusterError):
    """Unlike a worker that cannot join, one with another version of ybload ends the load."""

    retryable = False


class Link:
    """Sends requests to a task, and puts the task's messages in the inbox."""

    def __init__(self, client: Client, worker: str, inbox: Inbox) -> None:
        self.worker = worker
        self.heard = time.monotonic()
        self.may_hold_locks = False
        """The task was sent a request, and has not been seen to end or to reach the barrier."""
        self._client, self._inbox = client, inbox
        self._name = f"ybload-{uuid.uuid4().hex}"
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._dismissed = False
        self._future: Any = None
        self._ended = in_background(self._run, "ybload-link")

    def send(self, request: Request) -> None:
        self._requests.put(pickle.dumps(request))

    def dismiss(self) -> None:
        """Nothing more reaches the inbox, and the task stops unless it is at the barrier."""
        self._dismissed = True
        self._requests.put(None)

    def close(self, deadline: float) -> None:
        """After `dismiss`, wait for the task to release its locks, and have Dask forget it."""
        if self.may_hold_locks:
            wait([self._ended], max(deadline - time.monotonic(), 0))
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
            self._deliver(Failed(error))
        except OSError as error:
            self._deliver(
                Failed(self.lost("the connection to it, or to the scheduler, has failed", str(error)))
            )
        except BaseException as error:
            self._deliver(Failed(self.lost(unexpected(error).removeprefix("Unexpected "))))
        if self._dismissed and self._future:
            self._future.release()

    def _check_version(self) -> None:
        try:
            # A function of ours could not even be sent to a worker that lacks ybload.
            found = f"ybload {self._call(pkgutil.resolve_name, 'ybload:__version__')}"
        except (ImportError, AttributeError) as error:
            if isinstance(error, ImportError) and error.name != "ybload":
                raise
            found = "no ybload"
        if found != f"ybload {__version__}":
            raise WrongVersion(
                f"The Dask worker {self.worker} has {found}, and this is ybload {__version__}",
                ["Install the same version on every worker, and restart the workers."],
            )

    def _converse(self) -> None:
        number, request, awaited = 0, None, False
        while number or not self._dismissed:
            if not awaited:
                # With no request to send, a call still tells the task that we are alive.
                with suppress(queue.Empty):
                    request = self._requests.get(timeout=4 * CALL_SECONDS)
                    awaited = True
            pickled = self._call(exchange, self._name, Call(number, request, awaited, self._dismissed))
            self.heard = time.monotonic()
            if pickled is None:
                if number:
                    raise self.lost("its task has ended, or was started again")
                continue
            number, request, self.may_hold_locks = number + 1, None, True
            for message in map(pickle.loads, pickled):
                last = isinstance(message, Loaded | Failed)
                self.may_hold_locks = not last
                if isinstance(message, Failed) and isinstance(message.error, Cancelled):
                    raise self.lost(message.error.message)
                self._deliver(message)
                if last:
                    return
                awaited &= self._dismissed or isinstance(message, Counted | Refused)

    def _call(self, function: Any, *arguments: object) -> Any:
        return self._client.run(function, *arguments, workers=[self.worker])[self.worker]

    def _deliver(self, message: Message) -> None:
        while not self._dismissed:
            with suppress(queue.Full):
                return self._inbox.put((self, message), timeout=0.1)
            self.heard = time.monotonic()
        return None
