from tests.support.loading import load, parquet


def test_a_worker_that_finds_no_partition_has_it_made(db, cluster):
    db.run("CREATE TABLE t (k int) PARTITION BY LIST (k); CREATE TABLE t0 PARTITION OF t FOR VALUES IN (0)")
    path = parquet("in.parquet", {"k": [0] * 599 + [1]}, row_group_size=100)
    options = {"dask_client": cluster.client, "connections": 3, "create_partitions": "value"}
    assert "new partitions" in load(db, path, **options).told("no_cluster")[0]
    second = load(db, path, **options)
    assert second.told("cluster") and not second.told("again")
    assert db.value("SELECT count(*) FROM t") == 1200
