"""--skip-loaded on a new file that is a loaded one under another name, or a copy of one."""

import gzip
import os
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from tests.history.harness import catch_up, stored, write
from tests.support.loading import load, parquet, refusal
from tests.support.stores import s3
from ybload.history.digests import Digests

__all__ = ["s3"]

MANY = range(100)


@pytest.fixture(autouse=True)
def _table(db):
    db.run("CREATE TABLE t (a int, day int)")


def copy(old, new):
    Path(new).parent.mkdir(exist_ok=True)
    Path(new).write_bytes((gzip.compress if new.endswith(".gz") else bytes)(Path(old).read_bytes()))
    os.utime(new, (1, 1))


@pytest.mark.parametrize("folder", ["in", "in/day=1"])
@pytest.mark.parametrize("name", ["x.csv.done", "x.done.csv", "archive/x.csv", "x.csv.gz", "old/x.csv.gz"])
def test_a_renamed_file_stays_loaded_and_is_read_once(db, monkeypatch, folder, name):
    catch_up(db, old := write(f"{folder}/x.csv", 1))
    copy(old, new := f"{folder}/{name}")
    os.unlink(old)
    write(f"{folder}/y.csv", 2)
    assert catch_up(db, "in") == 1
    with monkeypatch.context() as patch:
        patch.delattr(Digests, "_digest")
        assert catch_up(db, "in") == 0
    os.utime(new, (2, 2))
    assert (catch_up(db, "in"), stored(db)) == (0, [1, 2])
    write(old, 1, 3)
    assert "has changed" in refusal(db, "in", skip_loaded=True)


def test_an_equal_file_of_the_same_time_and_a_new_name_may_be_a_second_delivery(db):
    catch_up(db, write("in/monday.csv", *MANY))
    shutil.copy2("in/monday.csv", "in/tuesday.csv")
    os.unlink("in/monday.csv")
    assert "--allow-equal-files" in refusal(db, "in", skip_loaded=True)
    assert catch_up(db, "in", allow_equal_files=True) == len(MANY)


def compress(name):
    """As the gzip command does, keep the time."""
    Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
    shutil.copystat(name, f"{name}.gz")
    os.unlink(name)


@pytest.mark.parametrize("seen", [False, True])
def test_a_file_that_is_moved_and_then_compressed(db, seen):
    moved = "in/done/x.csv"
    catch_up(db, write("in/new/x.csv", *MANY))
    os.renames("in/new/x.csv", moved)
    assert not seen or catch_up(db, "in") == 0
    compress(moved)
    assert [catch_up(db, "in", allow_equal_files=True), catch_up(db, "in")] == [0, 0]


def test_a_file_that_was_loaded_through_a_link_is_compressed(db):
    write("disk/x.csv", 1)
    os.symlink("disk", "in")
    catch_up(db, "in")
    compress("disk/x.csv")
    assert catch_up(db, "disk") == 0


def test_a_loaded_file_takes_the_place_of_an_empty_one(db):
    catch_up(db, [write("in/x.csv", *MANY), write("in/y.csv")])
    os.rename("in/x.csv", "in/y.csv")
    assert "--allow-equal-files" in refusal(db, "in", skip_loaded=True)


@pytest.mark.parametrize(("name", "kept"), [("in/{}.csv", 1), ("in/{}.csv", 2), ("in/{}/x.csv", 2)])
def test_equal_deliveries_of_one_time_load_while_the_old_ones_expire(db, name, kept):
    for day in range(4):
        os.utime(write(name.format(day), *MANY), (1, 1))
        if day >= kept:
            os.unlink(name.format(day - kept))
        if day > 1:
            assert "--allow-equal-files" in refusal(db, "in", skip_loaded=True)
        assert catch_up(db, "in", allow_equal_files=True) == len(MANY)


def test_the_next_number_of_a_series_is_no_rename(db):
    catch_up(db, old := write("in/scan (1).csv", 1))
    copy(old, "in/scan (2).csv")
    os.unlink(old)
    assert "--allow-equal-files" in refusal(db, "in", skip_loaded=True)
    assert catch_up(db, "in", allow_equal_files=True) == 1


def test_an_empty_file_that_version_1_recorded_is_no_original_once_its_like_is_known(db):
    empty = {"a": pa.array([], pa.int32())}
    catch_up(db, [parquet("in/1.parquet", empty), parquet("in/2.parquet", empty)])
    db.run("UPDATE ybload.files SET is_empty = false WHERE source LIKE '%%/1.parquet'")
    parquet("in/3.parquet", empty)
    assert catch_up(db, "in") == 0


def test_a_partly_loaded_file_is_finished_under_its_new_name(db):
    db.run("ALTER TABLE t ADD CONSTRAINT c CHECK (a <> 3)")
    refusal(db, write("in/x.csv", 1, 2, 3), skip_loaded=True, rows_per_transaction=1, code=3)
    db.run("ALTER TABLE t DROP CONSTRAINT c")
    copy("in/x.csv", "in/x.csv.gz")
    os.unlink("in/x.csv")
    assert [catch_up(db, "in"), catch_up(db, "in"), stored(db)] == [1, 0, [1, 2, 3]]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, [1]) for name in ("x (1).csv", "x - Copy (2).csv", "Copy of x.csv", "x.csv.gz", "b/x.csv")),
        ("y.csv", MANY),
    ],
)
def test_a_copy_is_refused_unless_it_is_a_delivery(db, name, values):
    catch_up(db, write("in/x.csv", *values))
    copy("in/x.csv", f"in/{name}")
    assert "--allow-equal-files" in refusal(db, "in", skip_loaded=True, allow_removed_files=True)
    assert [catch_up(db, "in", allow_equal_files=True), catch_up(db, "in")] == [len(values), 0]


@pytest.mark.parametrize("how", ["equal", "small", "partition", "grown", "twice"])
def test_a_file_that_may_or_may_not_have_been_renamed(db, how):
    catch_up(db, old := write("in/x.csv", *([1] if how == "small" else MANY)))
    if how in ("small", "partition"):
        os.renames(old, "in/y.csv" if how == "small" else "in/day=1/x.csv")
    else:
        if how == "grown":
            write(old, *MANY, 100)
        for name in {"equal": ["y.csv"], "grown": ["x.csv.gz"], "twice": ["a/x.csv", "b/x.csv"]}[how]:
            copy(old, f"in/{name}")
        os.unlink(old)
    assert "--allow-equal-files" in refusal(db, "in", skip_loaded=True, allow_removed_files=True)


@pytest.mark.parametrize(
    ("name", "values", "options"),
    [
        ("in/{}.csv", [1], {}),
        ("in/day={}/x.csv", MANY, {}),
        ("in/{}.csv", MANY, {"write_op": "upsert", "key_field_names": "a"}),
    ],
)
def test_equal_deliveries_that_load(db, name, values, options):
    for day in (1, 2):
        write(name.format(day), *values)
        assert load(db, "in", skip_loaded=True, **options).result.rows_read == len(values)


def test_a_new_file_with_a_name_like_a_copys_loads(db):
    assert [catch_up(db, write(name, value)) for name, value in [("x.csv", 1), ("x (1).csv", 2)]] == [1, 1]
    assert "needs --skip-loaded" in refusal(db, "x.csv", allow_equal_files=True, code=2)


@pytest.mark.parametrize("move", [os.rename, shutil.copytree])
def test_a_moved_directory_goes_on_behind_a_link(db, move):
    write("in/a.csv", *MANY)
    catch_up(db, "in")
    move("in", "disk")
    write("disk/b.csv", 100)
    assert "make its old name a link" in refusal(db, "disk", skip_loaded=True)
    shutil.rmtree("in", ignore_errors=True)
    os.symlink("disk", "in")
    assert (catch_up(db, "disk"), stored(db)) == (1, [*MANY, 100])


def test_an_object_that_moves(db, s3):
    def move(old, new):
        s3.server.filesystem.move(f"{s3.bucket}/{old}", f"{s3.bucket}/{new}")

    catch_up(db, s3.put("in/a.csv", "a\n1\n"), **s3.options)
    move("in/a.csv", "in/done/a.csv")
    assert [catch_up(db, s3.uri("in"), **s3.options) for _ in range(2)] == [0, 0]
    move("in/done/a.csv", "in/b.csv")
    assert "--allow-equal-files" in refusal(db, s3.uri("in"), skip_loaded=True, **s3.options)
