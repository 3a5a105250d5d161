"""The function that Dask runs as a task. It starts the work on a thread, and watches for its end."""

import logging
import threading
import time
from functools import partial
from typing import Any

from ybload.errors import Cancelled, YbloadError, unexpected
from ybload.loader.workers.dask.mailbox import (
    CALL_SECONDS,
    SILENCE_TIMEOUT,
    Mailbox,
    exchange,
    open_mailboxes,
)
from ybload.loader.workers.dask.messages import Failed
from ybload.threads import in_background


def serve(name: str) -> None:
    """The task. It only watches, so that a read that is stuck cannot keep a thread of the worker's."""
    from distributed import get_client, get_worker

    worker, mailbox, ended = get_worker(), Mailbox(), threading.Event()
    if open_mailboxes.setdefault(name, mailbox) is not mailbox:
        return

    logging.getLogger("distributed.worker").addFilter(_worth_logging)

    def is_wanted() -> bool:
        return time.monotonic() - mailbox.heard < SILENCE_TIMEOUT and "clos" not in worker.status.name

    def is_processing(client: Any) -> bool:
        return name in client.processing([worker.address]).get(worker.address, ())

    def await_release(client: Any) -> None:
        # The scheduler releases a task whose driver has died, but Dask cannot interrupt a thread.
        while not ended.wait(CALL_SECONDS) and is_processing(client):
            pass

    try:
        work = in_background(partial(_work, mailbox), "ybload-follower")
        released = in_background(partial(await_release, get_client()))
        while (mailbox.messages or not work.done()) and not released.done() and is_wanted():
            time.sleep(0.05)
    finally:
        ended.set()
        mailbox.cancel_token.request(Cancelled("its task was cancelled, or heard nothing from the driver"))
        del open_mailboxes[name]


def _worth_logging(record: logging.LogRecord) -> bool:
    """A worker logs each call that it gets, and ours come several times a second."""
    return record.args != (exchange.__name__,)


def _work(mailbox: Mailbox) -> None:
    try:
        # Imported here, since the worker imports this module on its event loop.
        from ybload.loader.workers.dask.task import follow

        follow(mailbox)
    except YbloadError as error:
        mailbox.send(Failed(error))
    except BaseException as error:
        mailbox.send(Failed(YbloadError(unexpected(error))))
