"""What a sync does to tables of each kind."""

import shlex
from pathlib import Path

import pytest

from tests.loader.sync.harness import (
    KEYED,
    KEYLESS,
    TOO_LARGE,
    create,
    files,
    put,
    refused,
    remove,
    sync,
    table,
    versions,
    written,
)
from tests.support.loading import load, parquet, refusal, role

ANY_BAD = {"max_bad_rows": -1}


def test_with_no_key_changed_partitions_are_replaced_and_new_files_added(db):
    create(db, KEYLESS)
    for name, key in {"day=1/a": 1, "day=2/a": 2, "day=2/b": 3}.items():
        put(name, {key: 0})
    sync(db)
    put("day=1/b", {4: 0})
    put("day=2/b", {2: 0})
    first = versions(db)[1]
    assert written(sync(db, dryrun=True)) == written(sync(db)) == (3, 0, 2, 0)
    assert (table(db), versions(db)[1]) == ([(1, 1, 0), (2, 2, 0), (2, 2, 0), (4, 1, 0)], first)


def test_a_column_that_a_source_lacks_gets_its_default_unless_that_is_computed(db):
    create(db, "id serial PRIMARY KEY, k int, day int, v int")
    put("a", {1: 0}, note=["a"], more=[1])
    assert "--key-field-names" in refused(db)
    db.run("DROP TABLE t")
    create(db, "id serial, k int PRIMARY KEY, v int, note text DEFAULT 'none', more int")
    put("b", {2: 0}, note=["b"], more=[2])
    sync(db)
    put("a", {1: 0})
    assert written(sync(db)) == (0, 1, 0, 1)
    put("b", {2: 0})
    sync(db, set=["v=v + 1"])
    assert db.rows("SELECT * FROM t ORDER BY k") == [(1, 1, 1, "none", None), (2, 2, 1, "none", None)]


def test_a_table_with_repeated_and_null_keys_is_taken_over(db):
    create(db, KEYLESS)
    db.run("INSERT INTO t VALUES (1, NULL, 0), (1, NULL, 0), (NULL, NULL, 0), (2, NULL, 0), (2, NULL, 0)")
    put("a", {1: 0, 3: 0})
    options = {"key_field_names": "k"}
    assert written(sync(db, dryrun=True, **options)) == written(sync(db, **options)) == (1, 0, 4, 1)
    assert table(db) == [(1, None, 0), (3, None, 0)]


def test_a_key_gets_the_spelling_of_the_source(db):
    create(db, "k numeric PRIMARY KEY, v int")
    db.run("INSERT INTO t VALUES (1.00, 0)")
    put("a", {"1.0": 0})
    sync(db)
    assert db.value("SELECT k::text FROM t") == "1.0"


def test_rows_move_between_the_partitions_of_a_partitioned_table(db):
    db.run(f"CREATE TABLE t ({KEYLESS}) PARTITION BY LIST (day)")
    db.run("CREATE TABLE one PARTITION OF t FOR VALUES IN (1); CREATE TABLE rest PARTITION OF t DEFAULT")
    put("day=1/a", {1: 0, 2: 0})
    put("day=2/a", {3: 0})
    sync(db, key_field_names="k")
    put("day=1/a", {1: 0})
    put("day=2/b", {2: 0})
    assert written(sync(db, key_field_names="k")) == (0, 1, 0, 1)
    load(db, parquet("day=1/x.parquet", {"k": [7], "v": [7]}), "one", sync=True)
    sync(db, key_field_names="k")
    assert table(db) == [(1, 1, 0), (2, 2, 0), (3, 2, 0)]


def test_a_new_table_gets_its_key(db):
    put("day=1/a", {1: 0, 2: 0})
    put("day=2/a", {1: 1})
    assert written(sync(db, create_table=True, key_field_names="k", dryrun=True)) == (2, 0, 0, 0)
    sync(db, create_table=True, key_field_names="k")
    assert files(sync(db, create_table=True, key_field_names="k")) == (0, 2)
    assert table(db, "k, v") == [(1, 1), (2, 0)]


def test_equal_rows_fire_no_trigger_and_rows_that_stay_no_cascade(db):
    create(db, "k int PRIMARY KEY, day int, v int UNIQUE")
    put("day=1/a", {1: 1, 2: 2, 3: 3})
    sync(db)
    db.run(
        "CREATE TABLE child (k int REFERENCES t ON DELETE CASCADE); INSERT INTO child VALUES (1), (2), (3)"
    )
    db.run("CREATE TABLE updated (k int)")
    db.run(
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql "
        "AS 'BEGIN INSERT INTO updated VALUES (NEW.k); RETURN NEW; END'"
    )
    db.run("CREATE TRIGGER f AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION f()")
    put("day=1/a", {1: 1})
    put("day=2/a", {2: 3})
    sync(db)
    assert (db.rows("TABLE child"), db.rows("TABLE updated")) == ([(1,), (2,)], [(2,)])


def test_a_row_whose_key_changes_is_not_put_back_under_a_cascade(db):
    create(db)
    db.run("CREATE TABLE child (k int REFERENCES t ON DELETE CASCADE)")
    db.run("INSERT INTO t VALUES (1, NULL, 1); INSERT INTO child VALUES (1)")
    put("a", {1: 2})
    assert "--key-field-names k" in refused(db, key_field_names="v")
    sync(db, key_field_names="k")
    assert (table(db), db.rows("TABLE child")) == ([(1, None, 2)], [(1,)])


def test_a_row_that_is_referred_to_is_not_deleted(db):
    create(db, "k int UNIQUE, day int, v int")
    db.run(
        "INSERT INTO t VALUES (1); CREATE TABLE child (k int REFERENCES t (k)); INSERT INTO child VALUES (1)"
    )
    put("a", {2: 0})
    assert "--key-field-names" in refused(db)
    assert "cannot delete a row that the sources no longer have" in refused(db, key_field_names="k")
    assert "--sync" in refusal(db, "lake", truncate_before_insert=True)


def test_a_parent_goes_only_after_its_children_have_another(db):
    create(db, "k int PRIMARY KEY, day int, v int REFERENCES t ON DELETE CASCADE")
    put("a", {1: None, 2: 1, 3: 2, 4: 3})
    sync(db)
    db.run("CREATE TABLE child (k int REFERENCES t ON DELETE CASCADE); INSERT INTO child VALUES (3)")
    put("a", {5: None, 3: 5, 4: 3})
    assert written(sync(db)) == (1, 1, 2, 1)
    assert db.rows("TABLE child") == [(3,)]
    put("a", {5: None, 4: 3})
    assert "the row with k = 3, but another row of t still refers to it" in refused(db)


@pytest.mark.parametrize("bad", [TOO_LARGE, -1])
def test_a_bad_row_keeps_the_row_of_its_key_until_it_is_fixed_or_gone(db, bad):
    create(db, KEYED + " CHECK (v >= 0)")
    put("day=1/a", {1: 0, 2: 0})
    put("day=3/a", {3: 0})
    sync(db)
    remove("day=1")
    put("day=2/a", {1: bad, 2: bad})
    assert "--max-bad-rows" in refused(db)
    assert sync(db, **ANY_BAD).bad == [1, 2]
    assert table(db) == [(1, 1, 0), (2, 1, 0), (3, 3, 0)]
    assert files(sync(db, **ANY_BAD)) == (0, 2)
    put("day=2/a", {1: 5})
    assert files(sync(db)) == (1, 1)
    assert table(db) == [(1, 2, 5), (3, 3, 0)]


@pytest.mark.parametrize("columns", [KEYED, KEYLESS])
def test_a_reloaded_bad_row_stays_until_a_file_changes(db, ybload, columns):
    create(db, columns)
    put("day=1/a", {1: 0, 2: TOO_LARGE})
    put("day=2/a", {3: 0})
    run = sync(db, **ANY_BAD)
    path = Path(run.result.bad_row_file)
    assert "cannot be synced" in refused(db, path, code=2)
    path.write_text(path.read_text().replace(f"{TOO_LARGE}\t1", "7\t9"))
    [command] = [event["details"][-1] for event in run.events if event["event"] == "bad_rows"]
    ybload(*shlex.split(command)[1:])
    put("day=2/b", {4: 0})
    assert files(sync(db)) == (1, 2)
    assert (2, 9, 7) in table(db)
    put("day=1/a", {1: 0})
    sync(db)
    assert table(db) == [(1, 1, 0), (3, 2, 0), (4, 2, 0)]


@pytest.mark.parametrize(
    ("text", "readable"),
    [
        ("k,v\n1,0\n2,x,y\n", True),
        ("v,k\n0,1\n0,3,2\n", False),
        ("k,v\n1,0\nx,0\n", False),
        ("k,v\n1,0\n,0\n", False),
    ],
)
def test_a_bad_row_whose_key_cannot_be_read_fails_the_sync(db, text, readable):
    create(db)
    db.run("INSERT INTO t VALUES (2, NULL, 5)")
    Path("a.csv").write_text(text)
    if readable:
        sync(db, "a.csv", **ANY_BAD)
        assert table(db) == [(1, None, 0), (2, None, 5)]
    else:
        assert "The key of 1 bad row(s) cannot be read" in refused(db, "a.csv", **ANY_BAD)


@pytest.mark.parametrize("columns", [KEYED, KEYLESS])
@pytest.mark.parametrize("dryrun", [False, True])
def test_a_sync_does_not_empty_or_halve_a_table_by_accident(db, columns, dryrun):
    create(db, columns)
    db.run("INSERT INTO t SELECT generate_series(1, 2002)")
    put("a", dict.fromkeys(range(1000), 0))
    assert "from 2002 rows to 1000, a greater loss than --max-delete-ratio 0.5" in refused(db, dryrun=dryrun)
    sync(db, max_delete_ratio=0.51, dryrun=dryrun)
    remove("a")
    assert "--allow-empty" in refused(db, ignore_missing_path=True, dryrun=dryrun)
    sync(db, ignore_missing_path=True, allow_empty=True, dryrun=dryrun)
    assert len(table(db)) == (2002 if dryrun else 0)


@pytest.mark.parametrize(
    "options",
    [
        {"skip_loaded": True},
        {"truncate_before_insert": True},
        {"write_op": "upsert"},
        {"rows_per_transaction": 5},
        {"only_rows": ["a:1-"]},
        {"limit": 1},
    ],
)
def test_options_that_contradict_a_sync_are_refused(module_db, options):
    assert "--sync cannot be used with" in refusal(module_db, "lake", code=2, sync=True, **options)


def test_tables_that_a_sync_cannot_see_or_change_whole_are_refused(db):
    create(db)
    put("a", {1: 0})
    sync(db)
    name = role(db, "SELECT, INSERT ON t", "USAGE ON SCHEMA ybload", "ALL ON ALL TABLES IN SCHEMA ybload")
    assert "--sync needs DELETE, UPDATE on t" in refused(db, username=name)
    db.run("CREATE VIEW v AS TABLE t")
    assert "it is a view" in refusal(db, "lake", "v", sync=True)
