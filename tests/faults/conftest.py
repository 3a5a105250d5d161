from functools import partial

import pytest

from tests.faults.launcher import Launcher
from tests.faults.proxy import Proxy
from tests.faults.scene import Scene, write_sources


@pytest.fixture(scope="session")
def _parent():
    with Launcher() as launcher:
        yield launcher


@pytest.fixture
def launcher(_parent):
    yield _parent
    _parent.end_all()


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    return write_sources(tmp_path_factory.mktemp("sources"))


@pytest.fixture
def stage(db, launcher, sources):
    """Makes the scene for a mode."""
    return partial(Scene, db, launcher, sources)


@pytest.fixture
def scene(stage):
    return stage("append")


@pytest.fixture
def proxy(db):
    with Proxy(db.server.port) as proxy:
        yield proxy
