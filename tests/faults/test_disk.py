"""No room for the `.bad` file, or for the table."""

from pathlib import Path

import pytest


@pytest.mark.parametrize("mode", ["append", "replace", "stepwise"])
def test_nothing_commits_unless_its_bad_rows_are_on_disk(stage, mode):
    scene = stage(mode)
    process = scene.start("--bad-row-file", "/dev/full", "--history")
    scene.fails(process, "Cannot write bad rows to /dev/full: No space left on device")
    assert (scene.job()["state"], scene.job()["bad_row_file"]) == ("failed", None)


def test_a_bad_file_that_fills_halfway_is_not_left_cut_off(scene):
    scene.start("--log-level", "OFF", "--bad-row-file", "rows.bad", "--history", file_limit=600).ends(1)
    assert (scene.outcome(), Path("rows.bad").read_bytes()) == ("nothing", b"")
    assert "Cannot write bad rows" in scene.job()["error"]


def test_a_full_disk_for_the_log_does_not_change_the_result(scene):
    scene.succeeds(scene.start("--logfile", "/dev/full"))


@pytest.mark.parametrize("mode", ["append", "upsert", "replace"])
def test_a_table_that_cannot_grow_fails_the_load_and_blames_no_row(stage, mode):
    scene = stage(mode)
    scene.db.run(
        "CREATE FUNCTION room(k int) RETURNS bool LANGUAGE plpgsql AS "
        "'BEGIN IF k = 1501 THEN RAISE disk_full; END IF; RETURN true; END'; "
        "ALTER TABLE t ADD CHECK (room(k))"
    )
    scene.fails(scene.start(), "SQLSTATE 53100")
    assert 1501 not in scene.bad_keys()
