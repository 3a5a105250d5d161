import os
from functools import partial

import pytest
from hypothesis import HealthCheck, settings

from tests.support import programs
from tests.support.database import ScratchServer
from ybload.postgres import binaries

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# Tests must reach only the servers that they start, whatever the developer's shell points at.
for name in list(os.environ):
    if name.startswith(("PG", "YB")) and name != binaries.VARIABLE:
        del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(autouse=True)
def _work_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with ScratchServer(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def db(server):
    with server.database() as database:
        yield database


@pytest.fixture(scope="module")
def module_db(server):
    with server.database() as database:
        yield database


@pytest.fixture(scope="session")
def checkout_server(tmp_path_factory):
    """The build that scripts/install fetches for the extensions that the usual server lacks."""
    assert binaries.IN_CHECKOUT.exists(), "An extension is not installed: run `make test`, which installs it"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(binaries.VARIABLE, str(binaries.IN_CHECKOUT))
        second = ScratchServer(tmp_path_factory.mktemp("checkout")).start()
    yield second
    second.stop()


def _database_with(extension, server, request):
    if not server.rows("SELECT FROM pg_available_extensions WHERE name = %s", [extension]):
        server = request.getfixturevalue("checkout_server")
    with server.database() as database:
        database.run(f"CREATE EXTENSION {extension}")
        yield database


@pytest.fixture(scope="session")
def vector_db(server, request):
    yield from _database_with("vector", server, request)


@pytest.fixture(scope="session")
def postgis_db(server, request):
    yield from _database_with("postgis", server, request)


@pytest.fixture
def ybload(db):
    """Run the installed command against the test's database."""
    return partial(programs.run, "ybload", "-d", db.uri)
