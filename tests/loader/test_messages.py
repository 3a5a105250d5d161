"""What the log says at the end of a load."""

import shlex
from pathlib import Path

import pyarrow as pa

from tests.support import programs
from tests.support.loading import load, parquet


def test_skipped_rows_are_not_called_loaded(db):
    db.run("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 5)")
    run = load(db, pa.table({"k": range(1, 9)}), write_op="insert-new")
    assert run.told("accounting")[0].startswith("8 rows read = 3 loaded")
    for event in ("succeeded", "committed"):
        assert " 3 good rows" in run.told(event)[0]


def test_a_repeated_cause_is_given_once_with_its_count(db, ybload):
    db.run("CREATE TABLE t (k int PRIMARY KEY, n int2 CHECK (n > 0)); INSERT INTO t VALUES (1, 1), (2, 1)")
    data = parquet("in.parquet", {"k": range(1, 41), "n": [1, 1, -1, -2, -3, 1, *range(40000, 40034)]})
    log = ybload("-t", "t", data, "--max-bad-rows", "-1").err
    assert log.count("Bad row ") == 3
    for count, first in ((34, 7), (2, 1), (3, 3)):
        assert f"\n{count} rows are bad like row {first} of" in log


def test_the_bad_file_of_several_sources_is_named_after_the_table(db):
    db.run('CREATE TABLE "a/b" (n int2)')
    sources = [parquet("d/clean.parquet", {"n": [1]}), parquet("d/dirty.parquet", {"n": [70000]})]
    path = Path(load(db, sources, '"a/b"', max_bad_rows=1).result.bad_row_file)
    assert (path.parent, path.name.partition(".")[0]) == (Path.cwd(), "a_b")


def test_the_reload_command_keeps_the_history_options(db, ybload):
    db.run("CREATE TABLE t (n int CONSTRAINT c CHECK (n > 0))")
    data = parquet("in.parquet", {"n": [1, -1]})
    logs = [
        ybload("-t", "t", data, "--max-bad-rows", "1", *how).err
        for how in (["--skip-loaded"], ["--label", "x y"])
    ]
    db.run("ALTER TABLE t DROP CONSTRAINT c")
    for log in logs:
        [command] = [line for line in log.splitlines() if line.startswith("ybload ")]
        assert programs.run(*shlex.split(command)).code == 0
    assert db.rows("SELECT label, rows_loaded FROM ybload.loads WHERE id > 2 ORDER BY id") == [
        (None, 1),
        ("x y", 1),
    ]
