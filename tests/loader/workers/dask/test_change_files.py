from tests.loader.workers.dask.harness import ROWS
from tests.support.loading import load, parquet


def test_workers_delete_update_and_leave_equal_rows_alone(db, cluster):
    db.run(f"CREATE TABLE t (k int PRIMARY KEY, v int); INSERT INTO t SELECT generate_series(1, {ROWS}), 0")
    keys = range(1, ROWS + 1)
    rows = {"k": keys, "v": [(0, 1, None)[k % 3] for k in keys]}
    path = parquet("in.parquet", rows, row_group_size=100)
    options = {"write_op": "upsert", "delete_when": "v IS NULL", "connections": 3}
    run = load(db, path, dask_client=cluster.client, **options)
    assert run.told("cluster")
    assert not run.told("again")
    assert run.result.rows_unchanged == ROWS // 3
    assert db.rows("TABLE t ORDER BY 1") == [(k, k % 3) for k in keys if k % 3 < 2]
