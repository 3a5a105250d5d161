import re
import shlex

import pyarrow as pa
import pytest

from tests.support.loading import load, parquet, refusal, stream


def sizes(run):
    return [event["rows"] for event in run.events if event["event"] == "committing"]


@pytest.mark.parametrize("make", [pa.table, lambda columns: stream(columns, 3)])
def test_each_transaction_has_the_given_number_of_rows(db, make):
    db.run("CREATE TABLE t (a int2)")
    run = load(db, make({"a": [1, 2, 2**20, 4, 5, 6, 7, 8, 9]}), rows_per_transaction=4, max_bad_rows=1)
    assert (sizes(run), run.bad) == ([4, 4], [3])
    assert db.value("SELECT array_agg(a) FROM t") == [1, 2, 4, 5, 6, 7, 8, 9]


def test_steps_by_bytes(db):
    db.run("CREATE TABLE t (a int4)")
    assert sizes(load(db, pa.table({"a": range(7)}), bytes_per_transaction=25)) == [3, 3, 1]


@pytest.mark.parametrize("files", [2, 30])
def test_a_failure_says_how_to_finish_and_that_finishes(db, ybload, files):
    db.run("CREATE TABLE t (a int CONSTRAINT c CHECK (a <> 7))")
    for number in range(files):
        parquet(f"d/{number:02}.parquet", {"a": range(number * 10, number * 10 + 10)})
    command = ["-t", "t", "--rows-per-transaction", "3", "d"]
    done = ybload(*command)
    assert done.code == 3
    assert "00.parquet:1-6\n" in done.err
    assert db.value("SELECT count(*) FROM t") == 6
    db.run("ALTER TABLE t DROP CONSTRAINT c")
    assert ybload(*command, *shlex.split(re.search("same command with: (.*)", done.err)[1])).code == 0
    assert db.value("SELECT array_agg(a) FROM t") == list(range(files * 10))


def test_a_failure_in_the_first_step_commits_nothing(db):
    db.run("CREATE TABLE t (a int CHECK (a > 0))")
    refusal(db, pa.table({"a": [0, 1, 2]}), rows_per_transaction=2, code=1)
    assert db.rows("TABLE t") == []


def test_upserts_in_steps_end_as_one_would(db):
    db.run("CREATE TABLE t (k int PRIMARY KEY, v int)")
    load(db, pa.table({"k": [1, 2, 1, 1, 2], "v": range(5)}), write_op="upsert", rows_per_transaction=2)
    assert sorted(db.rows("TABLE t")) == [(1, 3), (2, 4)]


def test_only_rows_is_checked_without_showing_a_secret(db):
    data = parquet("in.parquet", {"a": [1]})
    for item in ("s3://id:hunter2@bucket/key:1-", "s3://id:hunter2@bucket/key", "in.parquet:3-2"):
        assert "hunter2" not in refusal(db, data, only_rows=item, code=2)


@pytest.mark.parametrize("on_top", [True, False], ids=["added to the last command", "added to the first"])
def test_the_advice_of_each_failure_in_turn_gives_each_row_once(db, ybload, on_top):
    db.run("CREATE TABLE t (a int CONSTRAINT c15 CHECK (a <> 15) CONSTRAINT c35 CHECK (a <> 35))")
    first = command = ["-t", "t", "--rows-per-transaction", "10", parquet("in.parquet", {"a": range(50)})]
    for constraint in ("c15", "c35"):
        done = ybload(*command)
        assert done.code == 3
        db.run(f"ALTER TABLE t DROP CONSTRAINT {constraint}")
        advice = shlex.split(re.search("same command with: (.*)", done.err)[1])
        command = [*(command if on_top else first), *advice]
    assert ybload(*command).code == 0
    assert db.value("SELECT array_agg(a) FROM t") == list(range(50))


def test_only_rows_none_needs_a_range_after_it(db):
    assert "another must follow" in refusal(db, parquet("in.parquet", {"a": [1]}), only_rows="none", code=2)
