"""--dryrun: reading and converting, with nowhere to send the rows."""

import threading

from ybload.feed.tasks import Feed, pieces_of
from ybload.plan.plan import Plan
from ybload.plan.spans import Spans
from ybload.run.lane import read_counts
from ybload.run.load import Load


def dry_run(load: Load, plan: Plan, wanted: Spans, threads: int) -> None:
    feed = Feed(pieces_of(plan, wanted), plan.size, threads)

    def convert() -> None:
        try:
            for task in feed.tasks():
                for chunk in task:
                    load.stop.check()
                    load.tally.count(read_counts(chunk))
                    if chunk.bad:
                        load.tally.refuse(chunk.bad)
                    del chunk
        except BaseException as error:
            load.stop.request(error)

    workers = [threading.Thread(target=convert, name="ybload-convert", daemon=True) for _ in range(threads)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    load.stop.check()
    load.tally.check()
    load.finished = True
