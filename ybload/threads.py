"""Starting, supervising and counting threads.

They are daemon threads: unlike an executor's, one that is stuck on a silent server cannot hold up the exit.
"""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from ybload.cancel import CancelToken
from ybload.errors import Interrupted

T = TypeVar("T")


def core_count() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_background(call: Callable[[], T], name: str = "ybload-background") -> Future[T]:
    """Run `call` on a new thread. The future gets its result or its error."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return future


def supervise(work: Callable[[], T], cancel_token: CancelToken, grace_seconds: float) -> T:
    """Run `work` on a new thread, and leave it behind if it still runs `grace_seconds` after a cancel."""
    future = in_background(work, "ybload-work")
    deadline = None
    while not future.done():
        try:
            wait([future], 0.05)
            if cancel_token.requested:
                deadline = deadline or time.monotonic() + grace_seconds
                if time.monotonic() > deadline:
                    cancel_token.check()
        except KeyboardInterrupt:
            cancel_token.request(Interrupted("Cancelled by KeyboardInterrupt"))
    return future.result()
