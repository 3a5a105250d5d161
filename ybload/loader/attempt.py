"""Attempts at a load. In each, the leader connection begins a transaction, loads rows and commits."""

import time

from ybload.cancel import CancelToken
from ybload.errors import MismatchError
from ybload.formats.reader import FieldsUnknown
from ybload.history import files
from ybload.loader.commit import begin, commit_nothing, commit_step
from ybload.loader.context import LoadContext
from ybload.loader.plan.notation_check import NotationUnknown
from ybload.loader.prepare import lock_across_steps, reopen_table
from ybload.loader.retry import Precaution, RetryLoad
from ybload.loader.table_load import check_table_load, open_table_load
from ybload.postgres.catalog import Table
from ybload.postgres.errors import ConnectionLost
from ybload.postgres.session import Session

# A connection that the load has just closed may still count against the role's limit.
RECONNECT_TIMEOUT = 2.0


def run_attempts(load: LoadContext) -> None:
    precautions = Precaution.KEEP_INDEXES if load.job and load.job.keeps_indexes else Precaution.NONE
    retrying = False
    warned: set[str] = set()
    while True:
        try:
            return _attempt(load, precautions, warned, connected_before=bool(retrying or load.record))
        except RetryLoad as retry:
            load.log.info("again", retry.reason)
            precautions |= retry.precaution
        except NotationUnknown as unknown:
            load.log.info("again", unknown.message)
            precautions |= Precaution.SCAN_NOTATIONS
        except FieldsUnknown as unknown:
            load.log.info("again", unknown.message)
            _find_all_fields(load)
        except MismatchError:
            # The user's SQL may name a field that a source's first rows lack.
            if load.commits.count or not _find_all_fields(load):
                raise
        load.tally.roll_back()
        retrying = True


def _find_all_fields(load: LoadContext) -> bool:
    changed = [reader.find_all_fields() for reader in load.readers.values()]
    return any(changed)


def _attempt(load: LoadContext, precautions: Precaution, warned: set[str], *, connected_before: bool) -> None:
    # A follower's failure ends this attempt, but not always the load.
    cancel_token = CancelToken()
    with (
        load.cancel_token.waking(lambda: cancel_token.request(load.cancel_token.cause or Exception())),
        _connect(load, cancel_token, RECONNECT_TIMEOUT if connected_before else 0) as session,
    ):
        transaction = begin(load, session)
        if load.settings.write.verify:
            from ybload.loader.verify.run import verify

            verify(load, session, precautions, warned)
            return
        if load.job and load.job.checks_only:
            load.job.has_work = check_table_load(load, session, transaction.id, precautions)
            return
        with lock_across_steps(load, session):
            table_load = open_table_load(load, session, transaction.id, precautions, warned)
            if table_load is None:
                commit_nothing(load, session, transaction)
            elif load.settings.write.dryrun:
                table_load.dry_run()
            else:
                with table_load.running():
                    while not load.commits.finished:
                        step = table_load.load_step(transaction.id)
                        commit_step(load, session, transaction, step)
                        if not step.last:
                            transaction = begin(load, session)
                            _check_between_steps(load, session, step.plan.target.table)


def _connect(load: LoadContext, cancel_token: CancelToken, timeout: float) -> Session:
    deadline = time.monotonic() + timeout
    while True:
        try:
            return load.connect(cancel_token)
        except ConnectionLost:
            if load.shared or time.monotonic() >= deadline:
                raise
            cancel_token.sleep(0.05)


def _check_between_steps(load: LoadContext, session: Session, table: Table) -> None:
    """The last commit released the locks, so anything may have happened to the table since."""
    if not reopen_table(load, session, table):
        raise MismatchError(f"Table {table.name} was altered between two of the load's transactions")
    if (
        load.record
        and load.settings.cron.skip_loaded
        and files.latest_load(session, table.oid) != load.record.id
    ):
        raise RetryLoad("Another load has written to the table. Looking again at what is left to load")
