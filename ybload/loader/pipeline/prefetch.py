"""Making chunks on other threads while a connection sends the ones before."""

import queue
import threading
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, suppress
from typing import TypeVar

from ybload.cancel import CancelToken
from ybload.loader.pipeline.chunk import Chunk
from ybload.loader.pipeline.scheduler import LazyChunks
from ybload.threads import in_background

T = TypeVar("T")
_POLL_SECONDS = 0.1
Outbox = queue.Queue[Chunk | BaseException | None]


def prefetch(
    work: Iterator[LazyChunks],
    threads: int,
    permit: AbstractContextManager[object],
    cancel_token: CancelToken,
) -> Generator[Chunk, None, None]:
    """Yield the chunks in order. A thread waits until its chunk is taken, which keeps memory flat.

    `permit` is held while a thread works, to cap the busy threads across connections.
    """
    outboxes: queue.Queue[Outbox | None] = queue.Queue()
    order = threading.Lock()
    closed = threading.Event()

    def deliver(outbox: Outbox, item: Chunk | BaseException | None) -> None:
        while not closed.is_set():
            with suppress(queue.Full):
                outbox.put(item, timeout=_POLL_SECONDS)
                return

    def convert() -> None:
        while not closed.is_set():
            outbox: Outbox = queue.Queue(1)
            try:
                with order, permit:
                    outboxes.put(outbox)
                    chunks = next(work, None)
                    if chunks is None:
                        outbox.put(None)
                        outboxes.put(None)
                        return
                while not closed.is_set():
                    with permit:
                        chunk = next(chunks, None)
                    deliver(outbox, chunk)
                    if chunk is None:
                        break
                    del chunk
            except BaseException as error:
                deliver(outbox, error)
                return

    for _ in range(threads):
        in_background(convert, "ybload-convert")
    try:
        while (outbox := _take(outboxes, cancel_token)) is not None:
            while (item := _take(outbox, cancel_token)) is not None:
                if isinstance(item, BaseException):
                    raise item
                yield item
                del item
    finally:
        closed.set()


def _take(source: queue.Queue[T], cancel_token: CancelToken) -> T:
    while True:
        cancel_token.check()
        with suppress(queue.Empty):
            return source.get(timeout=_POLL_SECONDS)
