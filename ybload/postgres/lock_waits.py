"""Logging whose lock a statement is waiting for."""

import threading
from contextlib import closing

import psycopg

from ybload.postgres.endpoint import Endpoint
from ybload.postgres.liveness import quick_rows
from ybload.report.log import Log
from ybload.sql import literal

MAX_NAMED = 5
"""Replacing a table's rows may wait for hundreds of readers."""

# The other session's query is compared but never fetched: it may hold a secret.
# A prepared transaction has no session, and blocks as pid 0.
_BLOCKERS = """
SELECT DISTINCT blocker.pid, other.usename, other.application_name
FROM pg_stat_activity waiter
CROSS JOIN unnest(pg_blocking_pids(waiter.pid)) blocker(pid)
LEFT JOIN pg_stat_activity other ON other.pid = blocker.pid
WHERE waiter.wait_event_type = 'Lock' AND strpos(waiter.query, {tag}) = 1
  AND strpos(coalesce(other.query, ''), {run_id}) = 0
ORDER BY 1
"""


class LockWaitLog:
    """Names each blocking session once, however many of the run's connections wait for it."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._named: set[int] = set()
        self._lock = threading.Lock()

    def check(self, endpoint: Endpoint, tag: str) -> bool:
        """Log whom the backend with this statement tag is waiting for. False if it waits for nobody else."""
        blockers = _blockers(endpoint, tag)
        with self._lock:
            is_news = not self._named.issuperset(blockers)
            self._named.update(blockers)
        if is_news:
            names = ", ".join(list(blockers.values())[:MAX_NAMED])
            more = f" and {len(blockers) - MAX_NAMED} more" if len(blockers) > MAX_NAMED else ""
            self._log.info(
                "lock_wait",
                f"Waiting for a lock, behind {names}{more}. "
                f"The limit is {endpoint.lock_timeout:g} seconds (--lock-timeout)",
                pids=list(blockers),
            )
        return bool(blockers)


def _blockers(endpoint: Endpoint, tag: str) -> dict[int, str]:
    """A description of each blocking session by its pid. Empty if no further connection can be had."""
    query = _BLOCKERS.format(tag=literal(tag), run_id=literal(endpoint.run_id))
    try:
        with closing(endpoint.connect()) as connection:
            rows = quick_rows(connection, query)
    except psycopg.Error:
        return {}
    blockers = {}
    for pid, role, application in rows:
        described = f"pid {pid} (role {role or 'none'}, application {application or 'not named'})"
        blockers[int(pid)] = described if int(pid) else "a prepared transaction (see pg_prepared_xacts)"
    return blockers
