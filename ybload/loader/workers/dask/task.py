"""What a Dask task does: it joins the load, may split a source, loads rows and waits at the barrier."""

from ybload.cancel import CancelToken
from ybload.loader.plan.parallelism import Parallelism
from ybload.loader.workers.dask.divide import split_points
from ybload.loader.workers.dask.mailbox import Mailbox
from ybload.loader.workers.dask.messages import (
    Joined,
    JoinRequest,
    Loaded,
    LoadRequest,
    SplitFound,
    SplitRequest,
)
from ybload.loader.workers.follower import Follower
from ybload.loader.workers.protocol import TransactionResult
from ybload.loader.workers.threads import ThreadWorkers
from ybload.postgres.session import Session
from ybload.sql import literal


def follow(mailbox: Mailbox) -> None:
    join = mailbox.receive()
    assert isinstance(join, JoinRequest)
    with Session(join.endpoint, mailbox.cancel_token) as session:
        # The follower will join again, which cannot fail once its locks are held.
        transaction = join.barrier.join(session, join.table)
        # PGTZ may differ between the machines.
        session.run(f"SET LOCAL TimeZone = {literal(join.zone)}")
        mailbox.send(Joined(transaction))
        while isinstance(request := mailbox.receive(), SplitRequest):
            mailbox.send(SplitFound(request.input.index, split_points(request.input, mailbox.cancel_token)))
        assert isinstance(request, LoadRequest)
        _load(session, request, join.threads, mailbox)


def _load(session: Session, request: LoadRequest, threads: int, mailbox: Mailbox) -> None:
    def ready(result: TransactionResult) -> None:
        # From here the leader may commit at any moment, so not even the driver's death may cancel us.
        session.cancel_token = CancelToken()
        mailbox.send(Loaded(result))

    plan = request.config.plan
    for planned in plan.inputs.values():
        if not planned.reader.source.remote:
            # A file that is missing or different here must not come to light only after hours.
            planned.reader.source.open_file().close()
    with ThreadWorkers(plan, request.ranges, Parallelism(threads, 1), mailbox.cancel_token) as workers:
        Follower(session, request.config, mailbox).follow(workers.leader_chunks(), ready)
