"""Telling a long statement from a frozen server, or from a network that has dropped one connection.

TCP's keepalives are not enough: they stop while data is unacknowledged, and a proxy answers them itself.
"""

import select
from contextlib import closing
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import make_conninfo

from ybload.postgres.endpoint import Endpoint
from ybload.sql import literal

SERVER = "extract(epoch FROM pg_postmaster_start_time())::text"
"""SQL that tells apart the servers that one address may lead to."""
PROBE_TIMEOUT = 2.0

# A role that cannot see its own query in pg_stat_activity cannot see the one that it looks for.
_STALLED = """
SELECT concat('stalled at ', max(state_change), {progress}) FROM pg_stat_activity a
WHERE left(query, length({tag})) = {tag}
HAVING count(*) FILTER (WHERE wait_event_type IS DISTINCT FROM 'Client') = 0 AND {same_server}
  AND EXISTS (SELECT 1 FROM pg_stat_activity WHERE pid = pg_backend_pid() AND query LIKE '%stalled at%')
"""
_COPIED = "max((SELECT bytes_processed FROM pg_stat_progress_copy c WHERE c.pid = a.pid))"


def symptom(endpoint: Endpoint, server: str | None, tag: str) -> str | None:
    """Describe, from a new connection, the stalled backend whose statements begin with `tag`.

    None if it is at work, or may be. The same symptom twice means that nothing will come from it.
    """
    try:
        with closing(endpoint.connect()) as connection:
            query = _STALLED.format(
                progress=_COPIED if connection.pgconn.server_version >= 140000 else "''",
                tag=literal(tag),
                same_server=f"{SERVER} = {literal(server)}" if server else "true",
            )
            rows = quick_rows(connection, query)
            return rows[0][0] if rows else None
    except psycopg.errors.ConnectionTimeout:
        return "unreachable"
    except psycopg.Error:
        # Refusing a login, as when there are too many connections, is a sign of life.
        answer = pq.PGconn.ping(make_conninfo("", **endpoint.parameters).encode())
        return "unreachable" if answer == pq.Ping.NO_RESPONSE else None


def quick_rows(connection: psycopg.Connection[Any], query: str) -> list[list[str]]:
    """Return a query's rows as text, or none if they are late, as when a pooler has no free connection."""
    libpq = connection.pgconn
    libpq.send_query(query.encode())
    libpq.flush()
    poll = select.poll()
    poll.register(libpq.socket, select.POLLIN)
    if not (poll.poll(PROBE_TIMEOUT * 1000) and (result := libpq.get_result())):
        return []
    return [
        [(result.get_value(row, column) or b"").decode(errors="replace") for column in range(result.nfields)]
        for row in range(result.ntuples)
    ]
