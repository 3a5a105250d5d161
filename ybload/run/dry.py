"""--dryrun: reading and converting, with nowhere to send the rows."""

import threading

from ybload.feed.tasks import Feed, pieces_of
from ybload.plan.plan import Plan
from ybload.plan.spans import Spans
from ybload.run.lane import read_counts
from ybload.run.load import Load
from ybload.stop import Stop


def dry_run(load: Load, plan: Plan, wanted: Spans, threads: int) -> None:
    feed = Feed(pieces_of(plan, wanted), plan.size, threads)

    # A failure here ends the attempt, but not always the load.
    failed = Stop()

    def convert() -> None:
        try:
            for task in feed.tasks():
                for chunk in task:
                    load.stop.check()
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
    load.stop.check()
    failed.check()
    load.check_sources(wanted)
    load.tally.check()
    load.finished = True
