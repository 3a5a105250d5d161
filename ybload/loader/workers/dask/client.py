"""Reaching the scheduler. On the driver, only this module imports Dask."""

import logging
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from ybload.errors import UsageError, YbloadError
from ybload.redact import without_secrets
from ybload.report.log import Log
from ybload.threads import in_background

CONNECT_TIMEOUT = 5
# A cancelled load must end within 2 s, whatever the scheduler does.
CLOSE_TIMEOUT = 0.4

Client = Any
"""A `distributed.Client`."""


class ClusterError(YbloadError):
    """The scheduler or a worker could not be reached, went away, or cannot run this load."""

    retryable = True


def scheduler_address(client: Client) -> str:
    """Check a caller's own client, and return the address of its scheduler."""
    if getattr(client, "status", None) != "running" or getattr(client, "asynchronous", True):
        raise UsageError("dask_client takes a distributed.Client that is open and not asynchronous")
    return str(client.scheduler.address)


@contextmanager
def connected(address: str, log: Log) -> Iterator[Client]:
    if not address:
        raise UsageError("--dask-scheduler takes an address such as tcp://host:8786")
    try:
        import distributed
    except ImportError as error:
        raise UsageError(
            f"--dask-scheduler needs Dask ({error})", ["Install it with: pip install 'ybload[dask]'"]
        ) from None
    restore = _divert_logging(log)
    make: Callable[..., Client] = distributed.Client
    try:
        client = _ask(address, partial(make, address, timeout=CONNECT_TIMEOUT, set_as_default=False))
    except BaseException:
        restore()
        raise

    def close() -> None:
        with suppress(Exception):
            client.close()
        restore()

    try:
        yield client
    finally:
        wait([in_background(close, "ybload-dask")], CLOSE_TIMEOUT)


def workers_of(client: Client, address: str) -> dict[str, int]:
    """Each worker's address and threads, the least busy first."""
    threads, tasks = _ask(address, lambda: (client.nthreads(), client.processing()))
    if not threads:
        raise ClusterError(f"The Dask cluster at {without_secrets(address)} has no workers", ["Start some."])
    by_load = sorted(threads, key=lambda worker: len(tasks.get(worker, ())) / threads[worker])
    return {worker: threads[worker] for worker in by_load}


def _ask(address: str, question: Callable[[], Any]) -> Any:
    """Dask's own time limits do not cover a scheduler that accepts a connection and then says nothing."""
    try:
        return in_background(question).result(2 * CONNECT_TIMEOUT)
    except Exception as error:
        shown = without_secrets(address)
        cause = str(error) if shown == address else type(error).__name__
        raise ClusterError(
            f"Cannot reach the Dask scheduler at {shown}: {cause or 'it does not answer'}",
            ["Check the address, such as tcp://host:8786, and that the scheduler is running."],
        ) from None


def _divert_logging(log: Log) -> Callable[[], None]:
    """Dask writes to standard error, tracebacks and all. Until it is restored, that goes to our DEBUG."""

    def divert(record: logging.LogRecord) -> bool:
        if not record.name.startswith(("distributed", "tornado", "asyncio")):
            return True
        log.debug("dask", f"Dask: {record.getMessage()}")
        return False

    def restore() -> None:
        for handler in handlers:
            handler.removeFilter(divert)

    handlers = [
        handler for name in ("distributed", "tornado") for handler in logging.getLogger(name).handlers
    ]
    handlers += filter(None, [logging.lastResort])
    for handler in handlers:
        handler.addFilter(divert)
    # Dask warns of any package that differs between the machines, down to the patch level.
    warnings.filterwarnings("ignore", "Mismatched versions found")
    return restore
