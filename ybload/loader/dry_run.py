"""--dryrun: reading and converting, with nowhere to send the rows."""

from concurrent.futures import wait

from ybload.cancel import CancelToken
from ybload.loader.context import LoadContext
from ybload.loader.pipeline.scheduler import Scheduler
from ybload.loader.plan.plan import Plan
from ybload.loader.workers.connection_loader import read_counts
from ybload.row_ranges import RowRanges
from ybload.threads import in_background


def dry_run(load: LoadContext, plan: Plan, wanted: RowRanges, threads: int) -> None:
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

    wait([in_background(convert, "ybload-convert") for _ in range(threads)])
    load.cancel_token.check()
    failed.check()
    load.check_sources(wanted)
    load.tally.check()
    load.commits.finished = True
