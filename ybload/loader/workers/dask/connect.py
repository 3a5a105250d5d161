"""Whether a load can run on the cluster, and with which workers."""

import os
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

from ybload.lake.source import TableFile
from ybload.loader.plan.parallelism import BYTES_PER_CONNECTION, one_connection_reason
from ybload.loader.plan.plan import Plan
from ybload.loader.workers.dask.client import Client, connected, workers_of
from ybload.loader.workers.dask.messages import JoinRequest
from ybload.loader.workers.dask.workers import DaskWorkers
from ybload.postgres.barrier import CommitBarrier
from ybload.postgres.endpoint import Endpoint
from ybload.postgres.session import Session
from ybload.report.log import Log
from ybload.row_ranges import RowRanges
from ybload.storage.local import LocalFile

# By default a load takes no more than a third of a server's usual 100 connections.
MAX_TASKS = 32


def connect_cluster(
    session: Session,
    plan: Plan,
    wanted: RowRanges,
    barrier: CommitBarrier,
    obstacle: str | None,
    client: Client | None,
    log: Log,
    resources: ExitStack,
) -> DaskWorkers | None:
    """Start tasks through the caller's `client` or a new one. None, with a warning, to run locally."""
    address = plan.target.settings.parallel.dask_scheduler or ""

    def warn_local(why: str, details: list[str]) -> None:
        log.warn("no_cluster", f"Running on this machine and not on Dask, because {why}", details, reason=why)

    if why := _reason_to_run_locally(plan, obstacle):
        warn_local(why, [])
        return None
    client = client or resources.enter_context(connected(address, log))
    places = _places(plan, workers_of(client, address))
    request = JoinRequest(
        _endpoint_of(session), barrier, plan.target.table, plan.target.rules.zone, threads=1
    )
    workers = DaskWorkers(session, plan, wanted, request)
    barrier.open(session)
    resources.callback(workers.dismiss)
    absent = workers.start_tasks(client, places)
    reasons = list(dict.fromkeys(absent))
    if not workers.worker_count:
        workers.dismiss()
        warn_local("no worker could join the load:", reasons)
        return None
    if absent:
        log.warn("fewer_tasks", f"Going on with {len(absent)} task(s) fewer:", reasons)
    message = (
        f"Running on {workers.worker_count} Dask worker(s), while this machine's connection leads the commit"
    )
    log.info("cluster", message, workers=workers.worker_count)
    return workers


def _reason_to_run_locally(plan: Plan, obstacle: str | None) -> str | None:
    settings = plan.target.settings
    sources = (planned.reader.source for planned in plan.inputs.values())
    private = next(
        (
            source.name
            for source in sources
            if not (source.remote or isinstance(source, LocalFile | TableFile))
        ),
        None,
    )
    single = obstacle or one_connection_reason(plan)
    reasons = {
        "a dry run does not use workers": settings.write.dryrun,
        "workers cannot reach an embedded database": settings.connection.embedded,
        f"only this process can read {private}": private,
        f"the load needs a single connection: {single}": single,
        "--connections 1 leaves none for a worker": settings.parallel.connections == 1,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _places(plan: Plan, workers: dict[str, int]) -> list[tuple[str, int]]:
    """Each task's worker and threads. No worker gets a second task before each has a first."""
    options = plan.target.settings.parallel
    by_size = max(1, min(MAX_TASKS, (plan.size or 0) // BYTES_PER_CONNECTION))
    places = [name for rank in range(max(workers.values())) for name, size in workers.items() if rank < size]
    chosen = places[: options.connections - 1 if options.connections else by_size]
    tasks = Counter(chosen)
    return [(name, max(1, (options.num_cores or workers[name]) // tasks[name])) for name in chosen]


def _endpoint_of(leader: Session) -> Endpoint:
    """Return the leader's endpoint with all that libpq found here, so that a worker's setup cannot differ."""
    info, given = leader.connection.info, leader.endpoint.parameters
    # The service has been looked up, a worker has its own password file, and it resolves names itself.
    local = {"service", "passfile"} | (set() if "PGHOSTADDR" in os.environ else {"hostaddr"})
    found = {key: value for key, value in info.get_parameters().items() if key not in local}
    exact = {"host": info.host, "port": str(info.port), "user": info.user, "dbname": info.dbname}
    parameters = {"hostaddr": "", "options": ""} | given | found | exact
    if "PGPASSWORD" in os.environ:
        parameters.setdefault("password", os.environ["PGPASSWORD"])
    return replace(
        leader.endpoint, parameters={key: value for key, value in parameters.items() if key != "service"}
    )
