"""Never overwriting unasked, and never leaving part of an unload where a load would take it."""

import errno
import os
import shutil
from pathlib import Path

import pytest

import ybload
from tests.unloader.harness import NUMBERS, everything, unload, visible
from ybload.errors import PartlyCommitted, SourceError, YbloadError
from ybload.unloader.folders import Directory

THREE_FILES = {"select": NUMBERS.format(70), "max_file_size": "1KB"}


def contents():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


def test_files_are_replaced_only_when_asked_and_only_those_of_the_prefix(module_db, capsys):
    unload(module_db, **THREE_FILES)
    unload(module_db, select="SELECT 1", prefix="unload_2")
    assert "also holds unload_00001.csv and 2 more" in capsys.readouterr().err
    before = contents()
    with pytest.raises(YbloadError, match=r"already holds unload_00001\.csv and 2 more"):
        unload(module_db, select="SELECT 1", format="parquet")
    with pytest.raises(YbloadError, match="division by zero"):
        unload(module_db, select="SELECT 1 / (n - 999999) FROM generate_series(1, 999999) n", overwrite=True)
    assert contents() == before
    unload(module_db, select="SELECT 1", format="parquet", overwrite=True)
    assert everything() == ["unload_00001.parquet", "unload_2_00001.csv"]


@pytest.mark.parametrize("earlier", [0, 10, 100])
def test_a_load_at_any_step_of_publishing_gets_all_the_old_rows_all_the_new_or_an_error(
    db, monkeypatch, earlier
):
    db.run("CREATE TABLE t (n int, hash text)")
    if earlier:
        unload(db, select=NUMBERS.format(earlier), max_file_size="1KB")
    states = []

    def copying(step):
        def copied(*arguments):
            step(*arguments)
            states.append(shutil.copytree("out", f"state{len(states)}"))

        return copied

    monkeypatch.setattr(Directory, "rename", copying(Directory.rename))
    monkeypatch.setattr(Directory, "remove", copying(Directory.remove))
    unload(db, overwrite=True, **THREE_FILES)
    assert len(states) >= 5
    for state in states[:-1]:
        with pytest.raises(SourceError, match="INCOMPLETE"):
            ybload.load([state], "t", dbname=db.uri, max_bad_rows=-1)
    assert ybload.load([states[-1]], "t", dbname=db.uri).rows_loaded == 70
    assert db.value("SELECT count(*) FROM t") == 70


def test_the_next_run_clears_up_after_one_that_died_while_publishing(module_db):
    Path("out").mkdir()
    for name in ("unload_0-INCOMPLETE.gz", "unload_00002.csv", "_unload.0123456789ab-7.part", "_unload.lock"):
        Path("out", name).write_text("x")
    unload(module_db, select="SELECT 1", overwrite=True)
    assert everything() == ["unload_00001.csv"]


@pytest.fixture
def second_file_cannot_be_renamed(monkeypatch):
    rename = Directory.rename

    def failing(self, old, new):
        if new == "unload_00002.csv":
            raise OSError(errno.EIO, "Input/output error")
        rename(self, old, new)

    monkeypatch.setattr(Directory, "rename", failing)


def test_a_failure_while_publishing_is_taken_back(module_db, second_file_cannot_be_renamed):
    with pytest.raises(YbloadError, match="Cannot write to out: Input/output error") as caught:
        unload(module_db, **THREE_FILES)
    assert (caught.value.exit_code, everything()) == (1, [])


def test_a_failure_while_replacing_leaves_the_guard(module_db, second_file_cannot_be_renamed):
    unload(module_db, select="SELECT 1")
    with pytest.raises(PartlyCommitted, match="again with --overwrite"):
        unload(module_db, overwrite=True, **THREE_FILES)
    assert everything() == ["unload_0-INCOMPLETE.gz", "unload_00001.csv"]


def test_everything_is_on_disk_before_the_step_that_relies_on_it(module_db, monkeypatch):
    Path("out").mkdir()
    steps, replace, remove = [], os.replace, Directory.remove
    monkeypatch.setattr(os, "fsync", lambda file: steps.append("names" if os.path.isdir(file) else "data"))
    monkeypatch.setattr(os, "replace", lambda *paths: (replace(*paths), steps.append("rename")))
    monkeypatch.setattr(Directory, "remove", lambda *what: (remove(*what), steps.append("remove")))
    unload(module_db, **THREE_FILES)
    guard = ["data", "rename", "names"]
    assert steps == [*["data"] * 3, *guard, *["rename"] * 3, "names", "remove", "names"]
    assert len(visible()) == 3


def test_the_output_must_be_a_directory(module_db):
    Path("out").write_text("mine")
    with pytest.raises(YbloadError, match="out is not a directory"):
        unload(module_db, select="SELECT 1", overwrite=True)
    assert Path("out").read_text() == "mine"


def test_a_store_keeps_its_files_through_a_refusal_and_a_failure(module_db, s3):
    options = {"output": s3.uri("d"), "format": "parquet", **s3.options}
    unload(module_db, select="SELECT 1", **options)
    before = s3.get("d/unload_00001.parquet")
    with pytest.raises(YbloadError, match="already holds"):
        unload(module_db, select="SELECT 2", **options)
    failing = "SELECT 1 / (n - 300000) FROM generate_series(1, 300000) n"
    with pytest.raises(YbloadError, match="division by zero"):
        unload(module_db, select=failing, overwrite=True, max_file_size="100KB", **options)
    assert (s3.keys(), s3.get("d/unload_00001.parquet")) == (["d/unload_00001.parquet"], before)
