"""What makes a file the one that was loaded."""

import gzip
import os
import shlex
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.history.harness import catch_up, stored, write
from tests.support.loading import load, refusal, try_load
from tests.support.stores import ACCOUNT, azure
from ybload.postgres.session import Session
from ybload.storage.links import Links, real_path

__all__ = ["azure"]


@pytest.fixture(autouse=True)
def _table(db):
    db.run("CREATE TABLE t (a int, day int)")


ROUTES = ["in/day=1/x.csv", "latest.csv", "linked/day=1/x.csv", "today/x.csv", "chained.csv"]


@pytest.mark.parametrize("first", ROUTES)
def test_every_route_to_a_file_is_that_file(db, first):
    os.makedirs("in/day=1")
    os.symlink(write("store/1.csv", 1), "in/day=1/x.csv")
    for link, target in {"latest.csv": ROUTES[0], "linked": "in", "today": "linked/day=1"}.items():
        os.symlink(target, link)
    os.symlink("today/x.csv", "chained.csv")
    assert [catch_up(db, route) for route in (first, *ROUTES, ROUTES)] == [1, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("linked", ["file", "directory"])
def test_links_in_two_partitions_are_two_sources(db, linked):
    target = write("store/x.csv", 5)
    os.mkdir("in")
    for days in ([1, 2], [3]):
        for day in days:
            if linked == "file":
                os.mkdir(f"in/day={day}")
                os.symlink(target, f"in/day={day}/x.csv")
            else:
                os.symlink("../store", f"in/day={day}")
        assert catch_up(db, "in") == len(days)
    assert db.rows("TABLE t ORDER BY day") == [(5, 1), (5, 2), (5, 3)]


def test_a_link_back_up_adds_no_source(db):
    write("in/x.csv", 1)
    os.mkdir("in/day=1")
    os.symlink("..", "in/day=1/up")
    assert catch_up(db, "in") == 1


def test_a_link_that_moves_on_to_the_next_file(db):
    for number in (1, 2):
        Path("latest.csv").unlink(missing_ok=True)
        os.symlink(write(f"in/{number}.csv", number), "latest.csv")
        assert catch_up(db, "latest.csv") == 1
    assert catch_up(db, "in") == 0


def test_a_folder_that_moves_behind_a_link(db):
    write("in/x.csv", 1)
    catch_up(db, "in")
    os.rename("in", "disk")
    os.symlink("disk", "in")
    assert catch_up(db, "disk") == catch_up(db, "in") == 0
    os.unlink("in")
    assert catch_up(db, "disk") == 0


def test_a_link_to_a_new_edition_of_the_same_files_is_a_change(db):
    write("first/x.csv", 1)
    write("second/x.csv", 1, 2)
    os.symlink("first", "current")
    catch_up(db, "current")
    os.unlink("current")
    os.symlink("second", "current")
    assert "has changed" in refusal(db, "current", skip_loaded=True)


def test_two_spellings_of_one_container(db, azure):
    names = [azure.put("x.csv", "a\n1\n"), f"abfss://{azure.bucket}@{ACCOUNT}.dfs.core.windows.net/x.csv"]
    assert [catch_up(db, name, **azure.options) for name in names] == [1, 0]


@pytest.mark.parametrize(("name", "empty"), [("x.csv", b""), ("x.csv", b"a\n"), ("x.csv.gz", b"")])
def test_a_file_with_no_rows_loads_once_it_is_filled(db, name, empty):
    encode = gzip.compress if name.endswith(".gz") else bytes
    write("in/other.csv", 1)
    Path("in", name).write_bytes(encode(empty))
    assert catch_up(db, "in") == 1
    Path("in", name).write_bytes(encode(b"a\n2\n"))
    assert [catch_up(db, "in"), catch_up(db, "in")] == [1, 0]
    Path("in", name).write_bytes(encode(b"a\n2\n3\n"))
    assert "has changed" in refusal(db, "in", skip_loaded=True)
    assert stored(db) == [1, 2]


@pytest.mark.parametrize("options", [{"connections": 3}, {"rows_per_transaction": 1}])
def test_a_file_with_any_row_is_not_empty(db, options):
    for number, value in enumerate([1, "bad", 3]):
        write(f"in/{number}.csv", value)
    catch_up(db, "in", max_bad_rows=1, **options)
    assert db.rows("SELECT is_empty FROM ybload.files") == [(False,)] * 3


def test_touched_files_get_their_new_stamps_in_one_statement(db, monkeypatch):
    names = [write(f"in/{number}.csv", number) for number in range(20)]
    catch_up(db, "in")
    for name in names:
        os.utime(name, (1, 1))
    statements, run = [], Session.run
    monkeypatch.setattr(Session, "run", lambda session, sql: statements.append(sql) or run(session, sql))
    assert catch_up(db, "in") == catch_up(db, "in") == 0
    assert sum("UPDATE ybload.files" in statement for statement in statements) == 1


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(st.lists(st.lists(st.sampled_from(["..", "k=1", "d", "0", "1", "2"]), min_size=1, max_size=3)))
def test_links_lead_where_the_system_says(targets):
    top = tempfile.mkdtemp(dir=os.getcwd())
    os.makedirs(f"{top}/k=1/d")
    for number, target in enumerate(targets):
        os.symlink("/".join(target), link := f"{top}/{number}")
        if os.path.exists(link):
            assert real_path(Links().identity(f"{link}/x")) == os.path.realpath(f"{link}/x")


@pytest.mark.parametrize("skip_loaded", [True, False])
def test_the_real_path_is_preferred_to_a_link(db, skip_loaded):
    write("in/day=1/x.csv", 1)
    write("in/day=2/x.csv", 2)
    os.symlink("day=2", "in/current")
    load(db, ["in/current", "in/day=1", "in/day=2"], skip_loaded=skip_loaded)
    assert db.rows("TABLE t") == [(1, 1), (2, 2)]


def test_a_link_that_moves_on_to_the_next_partition(db):
    for day, value in enumerate([1, 1, 3]):
        write(f"in/day={day}/x.csv", value)
        Path("current").unlink(missing_ok=True)
        os.symlink(f"in/day={day}", "current")
        assert [catch_up(db, "current"), catch_up(db, "in")] == [1, 0]


@pytest.mark.parametrize(("folder", "deleted"), [("day=1", True), ("day=1", False), ("plain", True)])
def test_a_link_to_new_content_under_another_name_is_a_change(db, folder, deleted):
    os.mkdir(folder)
    os.symlink(write("blobs/aaa", 1), link := f"{folder}/x.csv")
    catch_up(db, folder)
    os.unlink(link)
    os.symlink(write("blobs/bbb", 1, 2), link)
    if deleted:
        os.unlink("blobs/aaa")
    assert "has changed" in refusal(db, folder, skip_loaded=True)


@pytest.mark.parametrize("option", ["history", "skip_loaded"])
def test_a_partly_loaded_file_is_fixed_and_finished(db, option):
    options = {option: True, "rows_per_transaction": 10}
    for bad in ({25, 45}, {45}, set()):
        name = write("x.csv", *("x" if number in bad else number for number in range(50)))
        if len(bad) < 2:
            advice = refusal(db, name, skip_loaded=True).rpartition("--only-rows ")[2]
            options["only_rows"] = shlex.split(advice)
        assert bool(try_load(db, name, **options).error) == bool(bad)
    assert (catch_up(db, name), stored(db)) == (0, list(range(50)))


def test_new_content_that_is_loaded_from_its_start_is_finished_too(db):
    catch_up(db, write("x.csv", 1, 2))
    db.run("ALTER TABLE t ADD CONSTRAINT c CHECK (a <> 4)")
    refusal(db, write("x.csv", 3, 4), history=True, rows_per_transaction=1, code=3)
    db.run("ALTER TABLE t DROP CONSTRAINT c")
    assert (catch_up(db, "x.csv"), stored(db)) == (1, [1, 2, 3, 4])


@pytest.mark.parametrize("days", ["abcd", "wxyz", "1234"])
@pytest.mark.parametrize("kept", [1, 2])
def test_a_hard_link_that_moves_on_while_old_files_expire(db, days, kept):
    for number, day in enumerate(days):
        write(f"in/{day}.csv", 1)
        if number % 2 == 0:
            assert catch_up(db, "in") == 1
        if number >= kept:
            os.unlink(f"in/{days[number - kept]}.csv")
            assert catch_up(db, "in") == number % 2
        Path("in/latest.csv").unlink(missing_ok=True)
        os.link(f"in/{day}.csv", "in/latest.csv")
        catch_up(db, "in")
        assert (catch_up(db, "in/latest.csv"), catch_up(db, "in"), len(stored(db))) == (0, 0, number + 1)


def test_hard_links_are_one_file_within_a_partition(db):
    catch_up(db, write("day=1/a.csv", 1))
    os.mkdir("day=2")
    for name in ("day=1/0.csv", "day=2/a.csv"):
        os.link("day=1/a.csv", name)
    assert [catch_up(db, source) for source in ("day=1/0.csv", "day=*", "day=*")] == [0, 1, 0]
    os.unlink("day=1/a.csv")
    assert catch_up(db, "day=*") == 0
    write("day=1/0.csv", 1, 2)
    assert "has changed" in refusal(db, "day=1", skip_loaded=True)


def test_a_changed_file_is_not_new_under_its_hard_link(db):
    catch_up(db, write("in/x.csv", 1))
    os.link(write("in/x.csv", 1, 2), "in/1.csv")
    assert "has changed" in refusal(db, "in", skip_loaded=True)
