"""Waiting for what other sessions do."""

from tests.support.programs import wait_for

_WAITING = (
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
)


def wait_for_lock_waiters(db, count):
    wait_for(lambda: db.value(_WAITING) >= count)
