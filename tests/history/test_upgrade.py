"""History that an earlier release wrote keeps counting."""

import os
from pathlib import Path

import pyarrow as pa
import pytest

from tests.history.harness import catch_up, stored, write
from tests.support.loading import csv, load, parquet, refusal, role
from tests.support.programs import run
from ybload.history.queries import show_load
from ybload.history.schema import GRANTS
from ybload.options.shared import ConnectionOptions
from ybload.storage.local import stamp_of

VERSION_1 = Path(__file__).with_name("version_1.sql").read_text()
EVERYTHING = ["in", "linked", "latest.csv"]


@pytest.fixture(autouse=True)
def _version_1(db):
    """The files and the database, as those three runs left them."""
    for name, values in {"in/a": [1], "in/header": [], "in/half": range(10, 14), "kept/b": [2]}.items():
        write(f"{name}.csv", *values)
    Path("in/empty.csv").touch()
    os.symlink("kept", "linked")
    os.symlink(write("kept/c.csv", 3), "latest.csv")
    db.run(VERSION_1.replace("/data/", f"{os.getcwd()}/"))
    db.run("ALTER TABLE t DROP CONSTRAINT c")


def version(db):
    return db.value("TABLE ybload.version")


@pytest.mark.parametrize("sources", [EVERYTHING, ["in", "kept"]])
def test_no_row_is_loaded_again(db, sources):
    assert [catch_up(db, sources), catch_up(db, EVERYTHING), catch_up(db, "kept")] == [2, 0, 0]
    assert (stored(db), version(db)) == ([1, 2, 3, 10, 11, 12, 13], 2)


def test_files_that_were_empty_load_and_changed_ones_do_not(db):
    assert catch_up(db, [write("in/empty.csv", 4), write("in/header.csv", 5)]) == 2
    assert "has changed" in refusal(db, write("kept/b.csv", 6), skip_loaded=True)


def as_version_1(db, *sources):
    """Load files, and leave records that say no more than upgraded ones."""
    catch_up(db, list(sources))
    db.run("UPDATE ybload.files SET identity = NULL, is_empty = false, counts_for_parents = false")


def test_an_empty_file_among_full_ones_is_no_original_of_a_copy(db):
    empty = {"a": pa.array([], pa.int32())}
    as_version_1(db, parquet("d/1.parquet", empty), parquet("d/2.parquet", {"a": [7]}))
    parquet("d/3.parquet", empty)
    assert catch_up(db, "d") == 0
    parquet("d/4.parquet", {"a": [7]})
    assert "--allow-equal-files" in refusal(db, "d", skip_loaded=True)


def test_a_header_among_full_files_loads_once_it_is_filled_but_a_lone_row_does_not(db):
    as_version_1(db, write("d/header.csv"), csv("7\n", "d/row.csv"))
    write("d/header.csv", 8)
    assert [catch_up(db, "d"), catch_up(db, "d")] == [1, 0]
    for grown in (write("d/header.csv", 8, 9), csv("7\n9\n", "d/row.csv")):
        assert "has changed" in refusal(db, grown, skip_loaded=True)


def test_a_link_that_has_moved_on_since(db):
    # No file can be given the time of change that was recorded.
    db.run("UPDATE ybload.files SET stamp = %s WHERE entry = 4", [stamp_of(os.stat("latest.csv"))])
    os.unlink("latest.csv")
    os.symlink(write("kept/d.csv", 40), "latest.csv")
    assert [catch_up(db, "kept"), catch_up(db, "latest.csv")] == [1, 0]
    assert stored(db) == [1, 2, 3, 10, 11, 40]


@pytest.mark.parametrize("upgraded", [True, False])
def test_its_files_are_known_when_they_are_renamed_or_copied(db, upgraded):
    options = {} if upgraded else {"username": role(db, "INSERT ON t")}
    if not upgraded:
        db.run(GRANTS.replace("<role>", options["username"]))
    os.rename("in/a.csv", "in/a.csv.done")
    assert [catch_up(db, "in", **options) for _ in range(2)] == [2, 0]
    write("in/a (1).csv", 1)
    os.symlink("a.csv.done", "in/a.csv")
    assert "--allow-equal-files" in refusal(db, "in", skip_loaded=True, **options)


def test_its_files_count_in_a_lake(db):
    os.unlink("in/a.csv")
    write("in/day=1/b.csv", 1)
    assert "in/a.csv is gone" in refusal(db, "in", skip_loaded=True)


def test_looking_changes_nothing(db):
    assert load(db, EVERYTHING, skip_loaded=True, dryrun=True).result.rows_read == 2
    shown = show_load(ConnectionOptions(dbname=db.uri), 3)
    assert (shown["state"], shown["first_bad_row"], shown["files"][0]["rows"]) == ("partial", None, "1-3")
    assert version(db) == 1


def test_a_role_that_cannot_upgrade_goes_on_with_version_1_and_keeps_its_grants(db):
    name = role(db, "INSERT ON t")
    db.run(GRANTS.replace("<role>", name))
    write("in/new.csv", 4, "bad")
    assert [catch_up(db, EVERYTHING, username=name, max_bad_rows=1) for _ in range(2)] == [3, 0]
    assert version(db) == 1
    assert "role postgres" in run("ybjobs", "upgrade", "-d", db.uri, "-U", name).err
    assert run("ybjobs", "upgrade", "-d", db.uri).code == 0
    assert (catch_up(db, EVERYTHING, username=name), version(db)) == (0, 2)
    assert show_load(ConnectionOptions(dbname=db.uri, username=name), 4)["state"] == "succeeded"


@pytest.mark.parametrize("held", [True, False])
def test_a_partitions_record_may_be_older_than_its_parents_rows(db, held):
    db.run("CREATE TABLE p (a int) PARTITION BY LIST (a); ALTER TABLE p ATTACH PARTITION t DEFAULT")
    assert catch_up(db, "in/a.csv") == 0
    advice = refusal(db, "in/a.csv", "p", skip_loaded=True)
    if held:
        db.run(advice.rpartition("SQL: ")[2])
    else:
        db.run("TRUNCATE p")
        load(db, "in/a.csv", "p", history=True)
    assert (catch_up(db, "in/a.csv", "p"), stored(db).count(1)) == (0, 1)


def test_an_upgraded_schema_equals_a_new_one(db):
    columns = (
        "SELECT table_name, column_name, data_type, is_nullable, column_default "
        "FROM information_schema.columns WHERE table_schema = 'ybload' ORDER BY table_name, ordinal_position"
    )
    catch_up(db, "in")
    upgraded = db.rows(columns)
    db.run("DROP SCHEMA ybload CASCADE")
    catch_up(db, "in")
    assert db.rows(columns) == upgraded
