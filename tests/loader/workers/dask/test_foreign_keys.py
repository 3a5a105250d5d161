from tests.loader.workers.dask.harness import ROWS, files
from tests.support.loading import load
from ybload.loader.write.foreign_keys.check import MIN_BYTES


def test_workers_check_each_distinct_key_once(db, cluster):
    db.run("CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p SELECT generate_series(1, 999)")
    role = "role text DEFAULT current_setting('session_replication_role')"
    db.run(f"CREATE TABLE t (a int REFERENCES p, b text, {role})")
    padded = [f"{n:0{2 * MIN_BYTES // ROWS + 1}}" for n in range(ROWS)]
    source = files({"a": [n % 1000 for n in range(1, ROWS + 1)], "b": padded})
    run = load(db, source, dask_client=cluster.client, connections=3, max_bad_rows=-1)
    assert run.result.bad_rows == ROWS // 1000 > 0
    assert db.rows("SELECT role, count(*) FROM t GROUP BY 1") == [("replica", ROWS - ROWS // 1000)]
