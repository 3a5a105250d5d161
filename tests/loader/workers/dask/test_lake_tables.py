import pyarrow as pa

from tests.support import iceberg
from tests.support.loading import load
from tests.support.paimon import Paimon


def test_an_iceberg_table_with_both_kinds_of_deletes(db, cluster):
    table = iceberg.new_table(pa.schema({"old": pa.int64()}))
    for first in (0, 1000):
        table.append(pa.table({"old": range(first, first + 1000)}))
    oldest = iceberg.data_files(table)[0]
    iceberg.delete_positions(table, {oldest: range(500)})
    iceberg.delete_equal(table, {"old": [1999]}, oldest)
    table.update_schema().rename_column("old", "id").commit()
    db.run("CREATE TABLE t (id bigint)")
    run = load(db, iceberg.root_of(table), dask_client=cluster.client)
    assert run.told("cluster")
    assert db.rows("SELECT count(*), min(id), max(id) FROM t") == [(1499, 500, 1998)]


def test_a_paimon_table_with_keys_to_merge(db, cluster):
    definition = "(id int, v int, PRIMARY KEY (id)) WITH ('bucket' = '1')"
    table = Paimon(definition, "(1, 1), (2, 2)", "(2, 3)", "(7, 4)")
    db.run("CREATE TABLE t (id int, v int)")
    assert load(db, table.root, dask_client=cluster.client).told("cluster")
    assert db.rows("SELECT * FROM t ORDER BY id") == [(1, 1), (2, 3), (7, 4)]
