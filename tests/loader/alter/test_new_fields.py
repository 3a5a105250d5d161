from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

import ybload
from tests.support.loading import load, parquet, refusal, role, stream
from tests.support.programs import wait_for

ADD = {"on_new_field": "ADD"}
OPERATIONS = [{}, {"write_op": "upsert"}, {"sync": True}]


def columns(db, table="t"):
    return db.rows(
        "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute "
        "WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
        [table],
    )


@pytest.fixture
def t(db):
    db.run("CREATE TABLE t (id bigint PRIMARY KEY)")
    return db


def test_a_new_field_warns_by_default_and_fails_on_request(t):
    source = parquet("a.parquet", {"id": [1], "x": [2]})
    assert "The table has no column for these fields: x" in refusal(t, source, on_new_field="error")
    assert "not loaded: x" in load(t, source).told("columns")[0]
    assert "--write-op delete" in refusal(t, source, code=2, write_op="delete", **ADD)


@pytest.mark.parametrize("options", OPERATIONS)
def test_new_columns_are_those_of_create_table(t, options):
    sources = [
        parquet("a.parquet", {"id": [1], "Unit Price": [2], "tags": [["a"]]}),
        parquet("b.parquet", {"id": [2], "unit price": [2.5], "n" * 70: [{"k": 1}]}),
    ]
    run = load(t, sources, connections=2, **ADD, **options)
    load(t, sources, "made", create_table=True)
    assert columns(t) == columns(t, "made")
    assert t.rows("TABLE t ORDER BY id") == t.rows("TABLE made ORDER BY id")
    assert '"Unit Price" numeric, tags text[]' in run.told("add_columns")[0]
    assert run.connections == [1] and not run.told("columns")


def test_text_and_streams_get_types_from_all_their_rows(t):
    Path("a.csv").write_text("id,x\n" + "".join(f"{n},{n}\n" for n in range(1, 3000)) + "3000,0.5\n")
    Path("b.jsonl").write_text('{"id": -1}\n{"id": -2, "y": true}\n')
    load(t, ["a.csv", "b.jsonl"], **ADD)
    load(t, stream({"id": [0], "z": [1.5]}), **ADD)
    assert [kind.split("(")[0] for _, kind in columns(t)] == [
        "bigint",
        "numeric",
        "boolean",
        "double precision",
    ]


def test_a_failed_load_leaves_no_column(t):
    refusal(t, parquet("a.parquet", {"id": [1, 1], "x": [1, 2]}), **ADD)
    assert len(columns(t)) == 1


@pytest.mark.parametrize("options", OPERATIONS)
def test_a_dry_run_neither_alters_nor_waits_for_a_reader(t, options):
    t.run("INSERT INTO t VALUES (1), (9)")
    source = parquet("a.parquet", {"id": [1, 2], "x": ["a", "\0"]})
    with psycopg.connect(t.uri) as reader:
        reader.execute("TABLE t")
        run = load(t, source, dryrun=True, max_bad_rows=1, lock_timeout=1, **ADD, **options)
    assert run.told("add_columns") == ["A load would add column(s) to t: x text"]
    assert run.bad == [2] and len(columns(t)) == 1
    assert run.result.rows_deleted == ("sync" in options)


@pytest.mark.parametrize("options", OPERATIONS)
def test_a_misspelt_field_does_not_become_a_second_column(db, options):
    db.run("CREATE TABLE t (id bigint PRIMARY KEY, colour text DEFAULT md5('x'), note text)")
    source = parquet("a.parquet", {"id": [1], "color": ["red"], "size": [3]})
    assert "--field-defs id,colour,size" in refusal(db, source, **ADD, **options)
    load(db, source, field_defs="id,colour,size", **ADD, **options)
    assert db.rows("TABLE t") == [(1, "red", None, 3)]


def test_sources_that_do_not_belong_together_add_nothing(t):
    assert "id" in refusal(t, parquet("other.parquet", {"x": [1]}), **ADD)
    sources = [parquet(f"{n}.parquet", {"id": [n], name: [1]}) for n, name in enumerate(["a b", "a_b"])]
    assert "would become two columns" in refusal(t, sources, **ADD)
    assert len(columns(t)) == 1


def test_only_the_owner_adds_and_only_when_needed(t):
    options = {"username": role(t, "INSERT ON t"), **ADD}
    load(t, parquet("a.parquet", {"id": [1]}), **options)
    assert "only its owner" in refusal(t, parquet("b.parquet", {"id": [2], "x": [1]}), **options)


def test_before_sql_may_add_the_column_itself(t):
    source = parquet("a.parquet", {"id": [1], "x": [1], "y": [2]})
    load(t, source, before_sql="ALTER TABLE t ADD x text", **ADD)
    assert t.rows("TABLE t") == [(1, "1", 2)]


def test_the_sync_after_a_new_column_reads_nothing(t):
    parquet("lake/a.parquet", {"id": [1]})
    load(t, "lake", sync=True, **ADD)
    parquet("lake/b.parquet", {"id": [2], "x": [5]})
    load(t, "lake", sync=True, **ADD)
    assert load(t, "lake", sync=True, **ADD).result.sources == 0
    assert t.rows("TABLE t ORDER BY id") == [(1, None), (2, 5)]


def test_steps_keep_the_column(t):
    load(t, parquet("a.parquet", {"id": [1, 2], "x": [3, 4]}), rows_per_transaction=1, **ADD)
    assert t.rows("TABLE t ORDER BY id") == [(1, 3), (2, 4)]


def test_describe_shows_the_column_that_would_be_added(t, ybload):
    out = ybload(
        "--describe", "-t", "t", "--on-new-field", "add", parquet("a.parquet", {"id": [1], "x": [2]})
    ).out
    assert "A load would add column x bigint" in out and len(columns(t)) == 1


def test_snake_case_names_a_column_that_the_next_load_finds(t):
    for number in (1, 2):
        source = parquet("a.parquet", {"id": [number], "Unit Price ($)": [2], "left out": [3]})
        load(t, source, snake_case=True, columns='id,"Unit Price ($)"', **ADD)
    load(t, source, "made", create_table=True, snake_case=True)
    assert columns(t) == columns(t, "made")[:2]
    assert t.rows("TABLE t ORDER BY id") == [(1, 2), (2, 2)]


def test_two_loads_that_want_one_column_take_turns(t):
    sources = [parquet(f"{n}.parquet", {"id": [n], "x": [n]}) for n in (1, 2)]
    with ThreadPoolExecutor() as pool, psycopg.connect(t.uri) as reader:
        reader.execute("TABLE t")
        loads = [pool.submit(ybload.load, source, "t", dbname=t.uri, **ADD) for source in sources]
        wait_for(lambda: t.value("SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'") == 2)
    assert [future.result().rows_loaded for future in loads] == [1, 1]
    assert t.rows("TABLE t ORDER BY id") == [(1, 1), (2, 2)]
