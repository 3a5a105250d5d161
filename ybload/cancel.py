"""Ending a run from outside, up to the moment when its commit begins."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ybload.errors import YbloadError


class CancelToken:
    """A request to cancel a run. Any thread may make it, and it wakes the threads that are blocked."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._requested = threading.Event()
        self._wakers: list[Callable[[], object]] = []
        self._committing = False
        self.cause: BaseException | None = None

    def request(self, cause: BaseException) -> bool:
        """Ask the run to fail with `cause`; the first cause stands. False if a commit must end first."""
        with self._lock:
            self.cause = self.cause or cause
            if self._committing:
                return False
            wakers, self._wakers = self._wakers, []
            self._requested.set()
        for wake in wakers:
            wake()
        return True

    @property
    def requested(self) -> bool:
        return self._requested.is_set()

    def check(self) -> None:
        if self._requested.is_set():
            raise self.cause or YbloadError("Stopped")

    def sleep(self, seconds: float) -> None:
        self._requested.wait(seconds)
        self.check()

    @contextmanager
    def waking(self, wake: Callable[[], object]) -> Iterator[None]:
        """Call `wake`, which must not block, if a cancel is requested inside the block."""
        with self._lock:
            self.check()
            self._wakers.append(wake)
        try:
            yield
        finally:
            with self._lock:
                if wake in self._wakers:
                    self._wakers.remove(wake)

    @contextmanager
    def committing(self, *, last: bool) -> Iterator[None]:
        """Delay cancel requests during a commit. After the last commit it is too late for them altogether."""
        with self._lock:
            self.check()
            self._committing = True
        yield
        if not last:
            with self._lock:
                self._committing = False
            if self.cause:
                self.request(self.cause)
