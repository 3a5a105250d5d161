import pytest

from tests.loader.workers.dask.harness import Cluster


@pytest.fixture(scope="session")
def _shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster


@pytest.fixture
def cluster(_shared_cluster, db):
    """Two workers of two threads. Whatever the test does, it must leave no task and no backend."""
    _shared_cluster.restore()
    yield _shared_cluster
    _shared_cluster.wait_until_quiet(db)
