from tests.support.loading import load, parquet


def test_proof_in_one_workers_rows_counts_for_all(db, cluster):
    db.run("CREATE TABLE t (v numeric)")
    path = parquet("in.parquet", {"v": ["1.234"] * 30_000 + ["1.234,5"]}, row_group_size=500)
    run = load(db, path, dask_client=cluster.client, connections=3)
    assert run.told("cluster")
    assert db.rows("SELECT v::text, count(*) FROM t GROUP BY 1 ORDER BY 1") == [
        ("1234", 30_000),
        ("1234.5", 1),
    ]
