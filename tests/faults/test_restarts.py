"""The whole server goes down. `immediate` is a crash, with recovery from the log."""

import resource

import pytest

from tests.faults import proxy as messages
from tests.faults.scene import GOOD
from tests.support.database import ScratchServer

modes = pytest.mark.parametrize("how", ["fast", "immediate"])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ScratchServer(tmp_path_factory.mktemp("restarted")) as server:
        yield server


def restart(scene, how):
    scene.db.close()
    scene.db.server.restart(how)


@modes
@pytest.mark.parametrize("mode", ["append", "replace"])
def test_during_the_load(stage, proxy, mode, how):
    scene = stage(mode)
    trap = proxy.trap(messages.follower_rows if mode == "append" else messages.leader_rows)
    process = scene.start(via=proxy)
    held = trap.wait()
    restart(scene, how)
    held.release()
    scene.fails(process, "to the database")


@modes
def test_before_the_commit_arrives(scene, proxy, how):
    trap = proxy.trap(messages.commit)
    process = scene.start(via=proxy)
    trap.wait()
    restart(scene, how)
    scene.fails(process, "The commit did not happen")


@modes
@pytest.mark.parametrize("lost", [0, 1])
def test_after_the_leader_has_committed(scene, proxy, how, lost):
    scene.db.run(f"CREATE ROLE {scene.db.name} LOGIN; GRANT INSERT ON t TO {scene.db.name}")
    trap = proxy.trap(messages.commit)
    process = scene.start("-U", scene.db.name, via=proxy)
    leader = trap.wait()
    scene.terminate(*scene.at_barrier()[:lost])
    leader.lose_reply()
    restart(scene, how)
    leader.cut()
    scene.succeeds(process, *["Loading their rows again"] * lost)


def test_a_transaction_id_that_a_crash_gave_to_someone_else_is_not_believed(launcher, scene, proxy, tmp_path):
    (tmp_path / "one.csv").write_text("k,v\n1,1\n")
    scene.db.run("ALTER SYSTEM SET wal_writer_delay = '10s'")
    restart(scene, "fast")
    trap = proxy.trap(messages.commit)
    process = launcher.start("-d", scene.address(proxy), "-t", "t", "one.csv")
    trap.wait()
    ours = scene.db.value(
        "SELECT backend_xid::text::int8 FROM pg_stat_activity WHERE backend_xid IS NOT NULL"
    )
    proxy.refusing = True
    restart(scene, "immediate")
    assert scene.db.value("SELECT txid_current()") == ours
    proxy.refusing = False
    process.ends(4, "The server crashed during the commit")
    assert scene.outcome() == "nothing"


def test_success_outlives_a_crash_even_where_commits_are_asynchronous(scene):
    scene.db.run(f"ALTER DATABASE {scene.db.name} SET synchronous_commit = off")
    scene.db.run("ALTER SYSTEM SET wal_writer_delay = '10s'")
    restart(scene, "fast")
    process = scene.start().ends(0, f"Loaded {len(GOOD)} good rows")
    restart(scene, "immediate")
    scene.succeeds(process)


def test_a_standby_is_not_asked_for_the_outcome(scene, proxy, tmp_path):
    """A standby that lags would say that the commit never happened."""
    with ScratchServer(tmp_path / "standby") as standby:
        standby.run(f"CREATE DATABASE {scene.db.name}")
        (standby.data / "standby.signal").touch()
        standby.restart()
        both = scene.address(proxy).replace(f":{proxy.port}", f":{proxy.port},127.0.0.1:{standby.port}")
        trap = proxy.trap(messages.commit)
        process = scene.start("-d", both, constants={"postgres.transactions.RECONNECT_TIMEOUT": 0.2})
        trap.wait().lose_reply()
        proxy.refusing = True
        proxy.cut()
        process.ends(4, "standby")
    assert scene.outcome() == "all"


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_a_server_that_runs_out_of_room(stage, mode):
    """The server's limit on file size has room for a WAL segment, but not for the table."""
    scene = stage(mode)
    scene.db.run("ALTER TABLE t ADD wide text; ALTER TABLE t ALTER wide SET STORAGE PLAIN")
    scene.db.run("ALTER TABLE t ALTER wide SET DEFAULT repeat('x', 5000)")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (17 << 20, usual[1]))
    try:
        restart(scene, "fast")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    scene.fails(scene.start(), "File too large")
    restart(scene, "fast")
    scene.succeeds(scene.start())
