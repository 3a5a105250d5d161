import time

from tests.support.loading import load, parquet
from ybload.loader.workers.dask.link import Link
from ybload.loader.workers.dask.mailbox import Call


def test_proof_in_one_workers_rows_counts_for_all(db, cluster):
    db.run("CREATE TABLE t (v numeric)")
    path = parquet("in.parquet", {"v": ["1.234"] * 30_000 + ["1.234,5"]}, row_group_size=500)
    run = load(db, path, dask_client=cluster.client, connections=3)
    assert run.told("cluster")
    assert db.rows("SELECT v::text, count(*) FROM t GROUP BY 1 ORDER BY 1") == [
        ("1234", 30_000),
        ("1234.5", 1),
    ]


def test_a_task_that_fails_waits_for_a_slow_driver_to_hear_why(db, cluster, monkeypatch):
    call = Link._call
    monkeypatch.setattr(Link, "_call", lambda *arguments: (call(*arguments), time.sleep(0.15))[0])
    monkeypatch.setattr("ybload.loader.workers.dask.link.Call", lambda n, r, _, d: Call(n, r, False, d))
    db.run("CREATE TABLE t (v numeric)")
    load(db, parquet("in.parquet", {"v": ["1.234,5"]}), dask_client=cluster.client)
    assert db.value("SELECT v::text FROM t") == "1234.5"
