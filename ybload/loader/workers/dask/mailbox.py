"""The mailbox through which the driver talks to a Dask task.

A task carries nothing but its name. Requests and messages travel in calls that the driver makes to its
worker, which the scheduler passes on and does not keep. So a task holds no secret, and one that Dask runs
again has no requests: the calls are numbered, and a new mailbox refuses any but the first.
"""

import asyncio
import pickle
import queue
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

from ybload.badrows.row import BadRow
from ybload.cancel import CancelToken
from ybload.counts import Counts
from ybload.errors import Cancelled
from ybload.loader.workers.dask.messages import Counted, Message, Refused, Request

SILENCE_TIMEOUT = 60.0
"""After this long without a call, each side takes the other for dead."""
# Often enough for the progress bar, and for a cancel to arrive within its grace period.
CALL_SECONDS = 0.25
# A task waits for the driver to collect this many bad rows, which keeps memory flat on both.
HELD_BAD_ROWS = 1000

open_mailboxes: dict[str, "Mailbox"] = {}


@dataclass(frozen=True)
class Call:
    """The arguments of one call from the driver to `exchange`."""

    number: int
    request: bytes | None = field(repr=False)
    """A pickled `Request`. It may hold secrets, and Dask logs the arguments of a call that fails."""
    wait: bool
    dismiss: bool


class Mailbox:
    """A task's requests, and its messages until the driver collects them. It is a `Listener`."""

    def __init__(self) -> None:
        self.cancel_token = CancelToken()
        self.heard = time.monotonic()
        self.messages: list[bytes] = []
        self._requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._calls = self._bad_rows = 0
        self._counts = Counts()
        self._lock = threading.Lock()

    def receive(self) -> Request:
        while True:
            self.cancel_token.check()
            with suppress(queue.Empty):
                return cast(Request, pickle.loads(self._requests.get(timeout=0.05)))

    def send(self, message: Message) -> None:
        pickled = pickle.dumps(message)
        with self._lock:
            self.messages.append(pickled)
            self._bad_rows += len(message.rows) if isinstance(message, Refused) else 0

    def count(self, counts: Counts) -> None:
        with self._lock:
            self._counts += counts

    def refuse(self, rows: Sequence[BadRow]) -> None:
        while self._bad_rows >= HELD_BAD_ROWS:
            self.cancel_token.sleep(0.002)
        self.send(Refused(list(rows)))

    def accept(self, call: Call) -> bool:
        if call.number != self._calls:
            return False
        self._calls += 1
        self.heard = time.monotonic()
        if call.dismiss:
            self.cancel_token.request(Cancelled("Dismissed"))
        elif call.request:
            self._requests.put(call.request)
        return True

    def collect(self) -> list[bytes]:
        """The counts come first, so that they are complete by the time the driver sees `Loaded`."""
        with self._lock:
            messages = [pickle.dumps(Counted(self._counts)), *self.messages]
            self.messages, self._counts, self._bad_rows = [], Counts(), 0
        return messages


async def exchange(name: str, call: Call) -> list[bytes] | None:
    """Runs on the worker's event loop. None if the task is not running, or is not the one last called."""
    deadline = time.monotonic() + CALL_SECONDS * call.wait
    while not (mailbox := open_mailboxes.get(name)) and time.monotonic() < deadline:
        await asyncio.sleep(0.005)
    if not mailbox or not mailbox.accept(call):
        return None
    while not mailbox.messages and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    return mailbox.collect()
