"""--dryrun: reading and converting, with nowhere to send the rows."""

import threading
from collections.abc import Callable
from concurrent.futures import wait
from itertools import chain

from ybload.cancel import CancelToken
from ybload.loader.context import LoadContext
from ybload.loader.pipeline.chunk import Chunk
from ybload.loader.pipeline.limit import first_rows
from ybload.loader.pipeline.scheduler import Scheduler
from ybload.loader.plan.plan import Plan
from ybload.loader.workers.connection_loader import ConnectionLoader, read_counts
from ybload.row_ranges import RowRanges
from ybload.threads import in_background


def dry_run(
    load: LoadContext,
    plan: Plan,
    wanted: RowRanges,
    threads: int,
    leader: ConnectionLoader,
    watch: Callable[[Chunk], Chunk],
) -> None:
    """`watch` is shown each chunk that a load would send, one at a time."""
    limit = load.settings.rows.limit
    threads = threads if limit is None else 1
    scheduler = Scheduler(plan, wanted, threads)
    connection_lock = threading.Lock()

    def tested(chunk: Chunk) -> Chunk:
        with connection_lock:
            return watch(leader.tested(chunk))

    # A failure here ends the attempt, but not always the load.
    failed = CancelToken()

    def convert() -> None:
        try:
            for chunk in first_rows(map(tested, chain.from_iterable(scheduler.work())), limit):
                load.cancel_token.check()
                failed.check()
                load.tally.count(read_counts(chunk))
                if chunk.bad:
                    load.tally.refuse(chunk.bad)
                del chunk
        except BaseException as error:
            failed.request(error)

    wait([in_background(convert, "ybload-convert") for _ in range(threads)])
    load.cancel_token.check()
    failed.check()
    load.check_sources(wanted)
    load.tally.check()
    load.commits.finished = True
