import pytest

from tests.loader.sync.harness import KEYED, KEYLESS, create, files, put, remove, sync, table


@pytest.mark.parametrize("columns", [KEYED, KEYLESS])
def test_a_sync_that_is_given_a_cluster_runs_on_this_machine(db, cluster, columns, caplog):
    create(db, columns)
    for day in (1, 2, 3):
        put(f"day={day}/a", {day: 0, 10 + day: 0})
    sync(db, dask_client=cluster.client)
    remove("day=3")
    put("day=2/a", {2: 5, 3: 6})
    run = sync(db, dask_client=cluster.client)
    assert files(run) == (1, 1) and not run.told("cluster")
    assert "readers must see all of a sync or none of it" in caplog.text
    assert table(db) == [(1, 1, 0), (2, 2, 5), (3, 2, 6), (11, 1, 0)]
