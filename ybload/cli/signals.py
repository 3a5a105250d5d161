"""SIGINT, SIGTERM and SIGHUP: at first they interrupt the command, and during a run they ask it to stop."""

import os
import signal
from collections.abc import Callable
from typing import Any

from ybload.cancel import CancelToken
from ybload.errors import Cancelled
from ybload.threads import in_background

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Signals:
    """Handles the stop signals, and remembers the first that came."""

    def __init__(self) -> None:
        self.received: int | None = None
        self.handle(self._interrupt)

    def handle(self, handler: Callable[[int, Any], None]) -> None:
        for number in STOP_SIGNALS:
            # SIGHUP stays ignored under nohup. SIGINT is handled even though a shell ignores it in every
            # `command &`, since a script that sends it wants the command to stop.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, handler)

    def cancel_token(self) -> CancelToken:
        """Return a token that signals cancel from now on, instead of interrupting the main thread."""
        cancel_token = CancelToken()
        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        # A Python handler waits for the main thread to leave native code, and may then run while that thread
        # holds a lock which the request needs. A thread woken through a pipe has neither problem.
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
        self.handle(lambda *_: None)
        in_background(lambda: self._watch(reading, cancel_token), "ybload-signals")
        return cancel_token

    def cancelled(self) -> Cancelled:
        return Cancelled(f"Cancelled by {signal.Signals(self.received or signal.SIGINT).name}")

    def _interrupt(self, number: int, _frame: Any) -> None:
        # A second signal must not break into the clean-up after the first.
        if not self.received:
            self.received = number
            raise KeyboardInterrupt

    def _watch(self, pipe: int, cancel_token: CancelToken) -> None:
        while (number := os.read(pipe, 1)[0]) not in STOP_SIGNALS:
            pass
        self.received = number
        cancel_token.request(self.cancelled())
