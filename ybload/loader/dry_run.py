"""--dryrun: reading and converting, with nowhere to send the rows."""

import threading

from ybload.cancel import CancelToken
from ybload.loader.pipeline.scheduler import Scheduler
from ybload.loader.plan.plan import Plan
from ybload.loader.state import Load
from ybload.loader.workers.connection_loader import read_counts
from ybload.row_ranges import RowRanges


def dry_run(load: Load, plan: Plan, wanted: RowRanges, threads: int) -> None:
    scheduler = Scheduler(plan, wanted, threads)

    # A failure here ends the attempt, but not always the load.
    failed = CancelToken()

    def convert() -> None:
        try:
            for chunks in scheduler.work():
                for chunk in chunks:
                    load.cancel_token.check()
                    failed.check()
                    load.tally.count(read_counts(chunk))
                    if chunk.bad:
                        load.tally.refuse(chunk.bad)
                    del chunk
        except BaseException as error:
            failed.request(error)

    workers = [threading.Thread(target=convert, name="ybload-convert", daemon=True) for _ in range(threads)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    load.cancel_token.check()
    failed.check()
    load.check_sources(wanted)
    load.tally.check()
    load.finished = True
