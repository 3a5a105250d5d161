"""SIGINT, SIGTERM and SIGHUP: at first they interrupt the command, and during a run they ask it to stop."""

import os
import signal
import threading
from collections.abc import Callable
from typing import Any

from ybload.cancel import CancelToken
from ybload.errors import Cancelled

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Signals:
    def __init__(self) -> None:
        self.received: int | None = None
        self.handle(self._interrupt)

    def handle(self, handler: Callable[[int, Any], None]) -> None:
        for number in ENDING:
            # nohup ignores SIGHUP on purpose. A shell ignores SIGINT in any `command &`, where a script
            # that then sends it one means it.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, handler)

    def cancel_token(self) -> CancelToken:
        """From now on, signals only make a request of the returned `CancelToken`."""
        cancel_token = CancelToken()
        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        # A Python handler waits for the main thread to leave native code, and may then run while that thread
        # holds a lock which the request needs. A thread woken through a pipe has neither fault.
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
        self.handle(lambda *_: None)
        threading.Thread(
            target=self._watch, args=(reading, cancel_token), name="ybload-signals", daemon=True
        ).start()
        return cancel_token

    def cancelled(self) -> Cancelled:
        return Cancelled(f"Cancelled by {signal.Signals(self.received or signal.SIGINT).name}")

    def _interrupt(self, number: int, _frame: Any) -> None:
        # A second signal must not break into the clean-up after the first.
        if not self.received:
            self.received = number
            raise KeyboardInterrupt

    def _watch(self, pipe: int, cancel_token: CancelToken) -> None:
        while (number := os.read(pipe, 1)[0]) not in ENDING:
            pass
        self.received = number
        cancel_token.request(self.cancelled())
