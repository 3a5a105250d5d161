"""A fixed bad row never undoes, unasked, what was written after its load."""

import re
from pathlib import Path

import pyarrow as pa
import pytest

from tests.badrows.test_rivals import NEWEST, TABLE, fixed
from tests.support.loading import csv, load, parquet, refusal, role, try_load
from tests.support.sharing import share_rows

UPSERT = {"write_op": "upsert"}
FILLED = "INSERT INTO t VALUES (1, 1, 1), (2, 1, 1), (9, 1, 1)"


def rows(*triples):
    """With a good row, so that not all are bad."""
    keys, ranks, values = zip(*triples, (9, 1, "1"), strict=True)
    return pa.table({"k": keys, "at": ranks, "v": values})


def set_aside(db, *triples, table="t", **options):
    return fixed(load(db, rows(*triples), table, max_bad_rows=-1, **options))


def reasons(run):
    return re.findall("#reason: (.*)", Path(run.events[-1]["bad_row_file"]).read_text())


def held(db):
    return dict(db.rows("SELECT k, v FROM t WHERE k <> 9"))


@pytest.fixture
def db(db):
    db.run(f"{TABLE}; {FILLED}")
    return db


@pytest.mark.parametrize("mark", "?-")
@pytest.mark.parametrize("operation", ["upsert", "update"])
def test_a_later_run_keeps_its_values_until_the_row_is_forced(db, operation, mark):
    options = {"write_op": operation}
    path = set_aside(db, (1, 2, mark + "20"), (2, 2, mark + "20"), **options)
    load(db, rows((1, 3, "30")), **options)
    assert "1 bad row(s)" in refusal(db, path, **options)
    run = load(db, path, max_bad_rows=1, **options)
    [reason] = reasons(run)
    assert "has changed since" in reason and "--allow-stale-rows" in reason
    assert held(db) == {1: 30, 2: 20}
    assert "1 bad row(s)" in refusal(db, run.result.bad_row_file, **options)
    load(db, run.result.bad_row_file, allow_stale_rows=True, **options)
    assert held(db) == {1: 20, 2: 20}


def test_only_a_bad_file_can_be_forced(db):
    assert "only to a .bad file" in refusal(db, rows(), allow_stale_rows=True, code=2, **UPSERT)


@pytest.mark.parametrize("operation", ["upsert", "insert-new"])
def test_a_deleted_key_does_not_come_back(db, operation):
    path = set_aside(db, (1, 2, "?20"), (3, 2, "?20"), write_op=operation)
    db.run("DELETE FROM t WHERE k = 1")
    assert "has been deleted" in reasons(load(db, path, max_bad_rows=1, write_op=operation))[0]
    assert held(db) == {2: 1, 3: 20}


def test_a_key_that_was_new_and_has_been_inserted_since(db):
    path = set_aside(db, (3, 2, "?20"), **UPSERT)
    db.run("INSERT INTO t VALUES (3, 3, 30)")
    assert "1 bad row(s)" in refusal(db, path, **UPSERT)


@pytest.mark.parametrize("options", [{"write_op": "delete"}, {**UPSERT, "delete_when": "v = '0'"}])
def test_a_late_delete_spares_a_row_that_has_changed(db, options):
    db.run("INSERT INTO t VALUES (3, 1, 1); CREATE TABLE c (k int REFERENCES t)")
    db.run("INSERT INTO c VALUES (1), (2), (3)")
    path = set_aside(db, (1, 2, "0"), (2, 2, "0"), (3, 2, "0"), **options)
    db.run("TRUNCATE c; UPDATE t SET v = 30 WHERE k = 1; DELETE FROM t WHERE k = 3")
    assert load(db, path, max_bad_rows=1, **options).numbers == (3, 0, 0, 1, 1, 1)
    assert held(db) == {1: 30}


def test_the_bad_rows_of_a_sync(db):
    source = parquet("d/a.parquet", rows((1, 2, "?20"), (2, 2, "?20")))
    path = fixed(load(db, "d", sync=True, max_bad_rows=2))
    parquet(source, rows((1, 3, "30")))
    load(db, "d", sync=True)
    assert "2 bad row(s)" in refusal(db, path, **UPSERT)


@pytest.mark.parametrize("between", [[], [(1, 3, "30")]])
def test_a_later_run_that_brought_the_values_that_the_table_had(db, between):
    path = set_aside(db, (1, 2, "?20"), (3, 2, "?20"), history=bool(not between), **UPSERT)
    for triple in [*between, (1, 1, "1")]:
        load(db, rows(triple), history=bool(not between), **UPSERT)
    [reason] = reasons(run := load(db, path, max_bad_rows=1, **UPSERT))
    assert ("written again" if between else "load 2 has since brought") in reason
    assert "1 bad row(s)" in refusal(db, run.result.bad_row_file, **UPSERT)
    assert held(db) == {1: 1, 2: 1, 3: 20}


@pytest.mark.parametrize("inserted", [False, True])
@pytest.mark.parametrize("deleting", [{"write_op": "delete"}, {**UPSERT, "delete_when": "v = '0'"}])
@pytest.mark.parametrize("row", ["3,2,?20", "?3,2,20"])
def test_a_key_that_the_table_lacked_and_a_later_run_deleted(db, row, deleting, inserted):
    path = fixed(load(db, csv(f"k,at,v\n{row}\n9,1,1\n"), max_bad_rows=1, **UPSERT))
    db.run(f"INSERT INTO t SELECT 3, 3, 30 WHERE {inserted}")
    load(db, csv("k,at,v\n3,4,0\n"), history=True, **deleting)
    assert "load 1 has since deleted" in reasons(try_load(db, path, **UPSERT))[0]


@pytest.mark.parametrize("later", [{"sync": True}, {"truncate_before_insert": True}])
@pytest.mark.parametrize("keyed", [False, True])
def test_a_source_that_was_restated_since(db, keyed, later):
    db.run("TRUNCATE t" if keyed else "ALTER TABLE t DROP CONSTRAINT t_pkey")
    options = {"history": True, **(UPSERT if keyed else {})}
    source = parquet("d/a.parquet", rows((3, 2, "?20"), (4, 2, "-20")))
    path = fixed(load(db, "d", sync=True, max_bad_rows=2), "?").rename("fixed.txt")
    again = fixed(load(db, path, max_bad_rows=1, **options), "-")
    parquet(source, {"k": [3, 9], "at": [2, 2], "v": ["20", "2"]})
    load(db, "d", **later)
    for stale in (path, again):
        assert "--allow-stale-rows" in refusal(db, stale, max_bad_rows=1, **options)
    load(db, again, allow_stale_rows=True, **options)
    assert db.rows("SELECT k FROM t ORDER BY k") == [(3,), (4,), (9,)]


def test_a_sync_without_a_key_names_the_file_that_is_up_to_date(db):
    db.run("ALTER TABLE t DROP CONSTRAINT t_pkey")
    parquet("d/a.parquet", rows((3, 2, "?20")))
    old, new = (fixed(load(db, "d", sync=True, full=True, max_bad_rows=1)) for _ in range(2))
    assert str(new) in refusal(db, [old, new], history=True)
    assert load(db, new, history=True).result.rows_inserted == 1


@pytest.mark.parametrize("fix", ["SELECT", "ALTER TABLE t ALTER v TYPE int8"])
@pytest.mark.parametrize("job", [{"sync": True}, {"skip_loaded": True, **UPSERT}])
def test_a_job_that_has_gone_on_with_other_keys(db, job, fix):
    parquet("d/0.parquet", rows((1, 2, "?20"), (3, 2, "?20")))
    path = fixed(load(db, "d", max_bad_rows=2, **job))
    for hour in (1, 2):
        parquet(f"d/{hour}.parquet", {"k": [9, 9, 10 + hour], "at": [hour] * 3, "v": ["5"] * 3})
        load(db, "d", **job)
    db.run(fix)
    assert load(db, path, history=True, **UPSERT).result.rows_loaded == 2


def test_a_partition_that_was_restated_after_its_sync_had_lost_its_state(db):
    db.run("ALTER TABLE t DROP CONSTRAINT t_pkey")
    source = parquet("d/k=3/a.parquet", {"v": ["?1", "2"]})
    path = fixed(load(db, "d/k=3", sync=True, max_bad_rows=1))
    load(db, rows(), history=True)
    parquet(source.rename(source.with_name("b.parquet")), {"v": ["1", "2"]})
    load(db, "d/k=3", sync=True)
    assert "out of date" in refusal(db, path, history=True)
    assert "out of date" in refusal(db, path, history=True, dryrun=True)


def test_a_keyed_sync_that_has_only_read_the_same_files_again(db):
    parquet("d/a.parquet", rows((1, 2, "?20"), (3, 2, "?20")))
    old, _ = (fixed(load(db, "d", sync=True, full=True, max_bad_rows=2)) for _ in range(2))
    assert load(db, old, history=True, **UPSERT).result.rows_loaded == 2


def test_a_rival_that_a_later_run_has_confirmed(db):
    path = set_aside(db, (3, 2, "?20"), (3, 2, "30"), write_op="insert-new")
    load(db, rows((3, 2, "30")), history=True, **UPSERT)
    assert "1 bad row(s)" in refusal(db, path, write_op="insert-new")


@pytest.mark.parametrize("order", [{}, NEWEST])
def test_a_file_of_version_1_replaces_only_older_rows(db, order):
    path = set_aside(db, *((k, 2, "?20") for k in range(1, 5)), (3, 3, "30"), **UPSERT, **order)
    text = re.sub("#(rival|baseline|held):.*\n", "", path.read_text())
    path.write_text(text.replace('"version": 2', '"version": 1'))
    db.run("UPDATE t SET at = 3, v = 30 WHERE k = 1")
    run = load(db, path, max_bad_rows=2, **UPSERT, **order)
    assert (run.result.bad_rows, held(db)) == (0 if order else 2, {1: 30, 2: 20, 3: 30, 4: 20})
    assert order or "2 bad row(s)" in refusal(db, run.result.bad_row_file, **UPSERT)


def test_a_row_that_the_table_holds_already_is_skipped(db):
    path = set_aside(db, (1, 2, "?19"), (1, 2, "?20"), **UPSERT)
    load(db, path, **UPSERT)
    assert load(db, path, **UPSERT).result.rows_skipped == 2
    assert held(db)[1] == 20


@pytest.mark.parametrize("order", [NEWEST, {"version_field": "at"}])
@pytest.mark.parametrize(("later", "expected"), [(4, 20), (5, 30), (6, 30)])
def test_an_order_settles_it(db, order, later, expected):
    path = set_aside(db, (1, 5, "?20"), **UPSERT, **order)
    load(db, rows((1, later, "30")), **UPSERT, **order)
    load(db, path, **UPSERT, **order)
    assert held(db)[1] == expected


def test_a_runner_up_must_outrank_the_table_too(db):
    path = fixed(load(db, rows((1, 5, "?-50"), (1, 2, "?20")), max_bad_rows=2, **UPSERT, **NEWEST), "?")
    load(db, rows((1, 3, "30")), **UPSERT)
    assert load(db, path, max_bad_rows=1, **UPSERT, **NEWEST).result.rows_skipped == 1
    assert held(db)[1] == 30


@pytest.mark.parametrize("between", ["SELECT", "UPDATE t SET v = 25"])
@pytest.mark.parametrize("step", [1, -1])
def test_files_that_are_loaded_together_count_in_the_order_of_their_loads(db, between, step):
    first = set_aside(db, (1, 2, "?20"), **UPSERT)
    db.run(between)
    load(db, [first, set_aside(db, (1, 3, "?30"), **UPSERT)][::step], **UPSERT)
    assert held(db)[1] == 30


def test_an_older_file_does_not_undo_a_newer_one(db):
    older, newer = (set_aside(db, (1, 2, value), **UPSERT) for value in ("?20", "?30"))
    load(db, newer, **UPSERT)
    assert "1 bad row(s)" in refusal(db, older, **UPSERT)


@pytest.mark.parametrize("together", [False, True])
def test_a_row_that_is_bad_again_stays_stale(db, together):
    first = load(db, rows((1, 2, "?20"), (2, 2, "?20"), (3, 2, "-20")), max_bad_rows=3, **UPSERT)
    db.run("UPDATE t SET v = 30 WHERE k = 1")
    files = [fixed(first, "-")]
    if together:
        files.append(load(db, rows((1, 3, "?40")), max_bad_rows=1, **UPSERT).result.bad_row_file)
    path = fixed(load(db, files, max_bad_rows=3, **UPSERT))
    assert load(db, path, max_bad_rows=1, **UPSERT).result.bad_rows == 1
    assert held(db) == {1: 30, 2: 20, 3: 20}


def test_a_run_that_finished_the_same_load_in_steps(db):
    source = parquet("a.parquet", rows((1, 2, "-20"), (2, 2, "20"), (3, 2, "20"), (4, 2, "-1"), (1, 3, "30")))
    run = try_load(db, source, max_bad_rows=1, rows_per_transaction=2, **UPSERT)
    assert run.error
    load(db, rows((1, 3, "30")), **UPSERT)
    path = Path(run.events[-1]["bad_row_file"])
    path.write_text(path.read_text().replace("\t-20", "\t20"))
    assert "1 bad row(s)" in refusal(db, path, **UPSERT)


@pytest.mark.parametrize(
    "since",
    [
        "ALTER TABLE t ALTER v TYPE int8, ALTER k TYPE int8, ADD more int DEFAULT random()",
        "UPDATE t SET note = 'seen'",
        "ALTER TABLE t RENAME TO old; CREATE TABLE t (LIKE old INCLUDING ALL); INSERT INTO t TABLE old",
    ],
)
def test_only_the_values_that_the_row_would_overwrite_count(db, since):
    db.run("ALTER TABLE t ADD note text")
    path = set_aside(db, (1, 2, "?20"), **UPSERT)
    db.run(since)
    load(db, path, **UPSERT)
    assert held(db)[1] == 20


@pytest.mark.parametrize(
    "table",
    [
        "CREATE VIEW u AS TABLE t",
        "CREATE TABLE u (LIKE t) PARTITION BY LIST (k); ALTER TABLE u ATTACH PARTITION t DEFAULT",
    ],
)
def test_views_and_partitions(db, table):
    db.run(table)
    options = {"table": "u", "key_field_names": "k", **UPSERT}
    path = set_aside(db, (1, 2, "?20"), (2, 2, "?20"), **options)
    db.run("UPDATE t SET v = 30 WHERE k = 1")
    load(db, path, max_bad_rows=1, **options)
    assert held(db) == {1: 30, 2: 20}


def test_a_key_that_could_not_be_read_may_replace_only_an_older_row(db):
    path = fixed(load(db, csv("k,at,v\n?1,2,20\n?2,2,20\n?3,2,20\n9,1,1\n"), max_bad_rows=3, **UPSERT))
    db.run("UPDATE t SET v = 30 WHERE k = 1")
    elsewhere = Path("elsewhere.bad")
    elsewhere.write_text(path.read_text().replace('"server": "', '"server": "1'))
    assert "2 bad row(s)" in refusal(db, elsewhere, **UPSERT)
    assert "may be newer" in reasons(load(db, path, max_bad_rows=1, **UPSERT))[0]
    assert held(db) == {1: 30, 2: 20, 3: 20}


def test_a_role_that_cannot_read_the_values_cannot_tell(db):
    options = {"username": role(db, "SELECT (k), INSERT, UPDATE ON t"), **UPSERT}
    path = set_aside(db, (1, 2, "?20"), (3, 2, "?20"), **options)
    assert "may be newer" in reasons(load(db, path, max_bad_rows=1, **options))[0]
    assert held(db) == {1: 1, 2: 1, 3: 20}


def test_a_fixed_line_of_json_that_fills_a_further_column(db):
    source = csv('{"k": 9, "v": 1}\n{"k": 1, "v": 20, "v": 20}\n', "in.jsonl")
    path = Path(load(db, source, max_bad_rows=1, **UPSERT).result.bad_row_file)
    path.write_text(path.read_text().replace('20, "v": 20', '20, "at": 2'))
    db.run("UPDATE t SET at = 3")
    assert "1 bad row(s)" in refusal(db, path, **UPSERT)


@pytest.mark.parametrize("operation", ["upsert", "insert-new"])
def test_bad_rows_with_keys_of_their_own_keep_several_connections(db, monkeypatch, operation):
    monkeypatch.setattr("ybload.loader.pipeline.scheduler.BATCH_BYTES", 1)
    share_rows(monkeypatch.setattr)
    for k in range(10, 22):
        parquet(f"d/{k}.parquet", {"k": [k, -k], "v": ["1", "?2"]})
    run = load(db, "d", write_op=operation, max_bad_rows=-1, connections=3)
    assert run.connections == [3]
    assert load(db, fixed(run, "?"), write_op=operation).result.rows_inserted == 12


@pytest.mark.parametrize(("name", "before"), [("held", ":"), ("baseline", "snapshot")])
def test_a_damaged_line_is_named(db, name, before):
    path = set_aside(db, (1, 2, "?20"), **UPSERT)
    path.write_text(re.sub(f"(#{name}: .*){before}", r"\1'", path.read_text()))
    assert f"#{name}: line is damaged" in refusal(db, path, **UPSERT)
