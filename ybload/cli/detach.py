"""--detach: the load runs in a child, which the command waits for only until the load has been checked."""

import os
import signal
from contextlib import suppress
from typing import Any

from ybload.cli.signals import STOP_SIGNALS, Signals
from ybload.errors import UnknownOutcome


class Fork:
    """Forks the process. Do so before any thread starts: a child gets the threads' locks, but no threads."""

    def __init__(self, signals: Signals) -> None:
        reading, writing = os.pipe()
        self._signalled = False
        # Signals are held back until each process is ready for them.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self._child = os.fork()
            if self._child:
                signals.handle(self._forward)
            else:
                os.setsid()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        self.in_parent = bool(self._child)
        self._pipe = reading if self._child else writing
        os.close(writing if self._child else reading)

    def leave_console(self, job_id: int) -> None:
        """In the child: leave the console, so that `id=$(ybload --detach ...)` returns, and send the id."""
        with open(os.devnull, "r+b") as nowhere:
            # A pipe on standard input may be a source.
            for descriptor in (0, 1, 2) if os.isatty(0) else (1, 2):
                os.dup2(nowhere.fileno(), descriptor)
        with suppress(BrokenPipeError):
            os.write(self._pipe, b"%d" % job_id)

    def job_id(self) -> int | None:
        """In the parent: wait for the checks. None if the child ends instead of going on."""
        sent = os.read(self._pipe, 32)
        return int(sent) if sent and not self._signalled else None

    def exit_code(self) -> int:
        code = os.waitstatus_to_exitcode(os.waitpid(self._child, 0)[1])
        if code < 0:
            raise UnknownOutcome(f"The background process was killed by signal {-code}. See ybjobs list")
        return code

    def _forward(self, number: int, _frame: Any) -> None:
        self._signalled = True
        with suppress(ProcessLookupError):
            os.kill(self._child, number)
