from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.support.loading import parquet
from tests.support.waiting import wait_for_lock_waiters
from ybload.cancel import CancelToken
from ybload.errors import Cancelled, DatabaseError
from ybload.loader.run import run_load
from ybload.options.settings import Settings
from ybload.report.log import open_log


@pytest.mark.parametrize("ending", [Cancelled, DatabaseError])
def test_a_load_that_ends_inside_a_pipeline_stores_nothing(db, monkeypatch, ending):
    monkeypatch.setattr("ybload.postgres.session.DISTANT_SECONDS", 0)
    db.run("CREATE DOMAIN low AS int CHECK (VALUE < 9); CREATE TABLE t (id int PRIMARY KEY, items low[])")
    source = str(parquet("a.parquet", {"id": [2, 3, 4], "items": [[9], [1], [1]]}))
    settings, token = Settings.of({"table": "t", "log_level": "OFF", "max_bad_rows": 1}), CancelToken()
    with (
        psycopg.connect(db.uri) as connection,
        psycopg.connect(db.uri) as other,
        open_log(settings.log) as log,
        ThreadPoolExecutor() as pool,
    ):
        connection.execute("INSERT INTO t VALUES (1)")
        other.execute("INSERT INTO t VALUES (4)")
        running = pool.submit(run_load, [source], settings, log, token, connection=connection)
        wait_for_lock_waiters(db, 1)
        if ending is Cancelled:
            token.request(Cancelled("Cancelled"))
        else:
            db.run(f"SELECT pg_terminate_backend({connection.info.backend_pid})")
        with pytest.raises(ending, match=r"Cancelled|Lost the connection"):
            running.result(60)
        other.rollback()
    assert db.rows("SELECT id FROM t") == [(1,)] * (ending is Cancelled)
