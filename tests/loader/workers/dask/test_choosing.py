from tests.loader.workers.dask.harness import ROWS
from tests.support.loading import load, parquet


def test_workers_flatten_filter_and_number_their_rows(db, cluster):
    db.run("CREATE TABLE t (s_k int, _source_row int)")
    path = parquet("p=1/in.parquet", {"s": [{"k": k, "z": 0} for k in range(ROWS)]}, row_group_size=100)
    options = {"flatten": True, "where": "s_k % 3 = 0 and p = '1'", "connections": 3}
    run = load(db, path, dask_client=cluster.client, **options)
    assert run.told("cluster")
    assert db.rows("TABLE t ORDER BY 1") == [(k, k + 1) for k in range(0, ROWS, 3)]
