"""--where and --limit."""

import random
import re
import shlex
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import orc

from tests.support.loading import csv, load, parquet, refusal, role, stream, try_load
from ybload.options.where import parse_where


@pytest.fixture
def db(module_db):
    module_db.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO public")
    return module_db


def keys(db):
    return [key for (key,) in db.rows("SELECT k FROM t ORDER BY k")]


@pytest.mark.parametrize(
    ("sql", "parts"),
    [
        ("a AND b between 1 and 2 and c", ["a", "b between 1 and 2", "c"]),
        ("a and b or c", ["a and b or c"]),
        ("(a or b) and case when c and d then e end", ["(a or b)", "case when c and d then e end"]),
        ("""a = ' and ' and "and" -- and b""", ["a = ' and '", '"and" -- and b']),
        ("a = $$)$$ and (b).end > 1. and c", ["a = $$)$$", "(b).end > 1.", "c"]),
    ],
)
def test_a_condition_is_split_only_where_each_part_must_hold(sql, parts):
    assert parse_where([sql]) == parts


def random_condition(rng, depth=2):
    if depth and rng.random() < 0.6:
        form = rng.choice(["{} AND {}", "{} and {}", "{} OR {}", "NOT ({} AND {})", "({} OR {})"])
        return form.format(random_condition(rng, depth - 1), random_condition(rng, depth - 1))
    number = rng.randrange(10)
    return rng.choice(
        [
            f"n > {number}",
            f"n BETWEEN {number} AND 8",
            "n IS NULL",
            "s LIKE 'a%'",
            "s IS NOT NULL",
            "k % 3 > 0",
        ]
    )


@pytest.mark.parametrize("seed", range(16))
def test_where_and_limit_choose_what_the_same_sql_does_after_a_full_load(db, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr("ybload.loader.pipeline.scheduler.BATCH_BYTES", rng.choice([64, 2000, 1 << 20]))
    sources = []
    for number in range(4):
        columns = {
            "k": range(number * 50, number * 50 + 50),
            "n": [rng.choice([None, *range(10)]) for _ in range(50)],
            "s": [rng.choice([None, "a", "ab", "b"]) for _ in range(50)],
        }
        sources.append(name := f"{number}.{rng.choice(['parquet', 'orc', 'csv'])}")
        if name.endswith("csv"):
            rows = [columns, *zip(*columns.values(), strict=True)]
            csv("".join(",".join(map(str, row)).replace("None", "") + "\n" for row in rows), name)
        elif name.endswith("orc"):
            orc.write_table(pa.table(columns), name)
        else:
            parquet(name, columns, row_group_size=7)
    db.run("CREATE TABLE whole (k int PRIMARY KEY, n int, s text); CREATE TABLE t (LIKE whole INCLUDING ALL)")
    load(db, sources, "whole")
    where = [random_condition(rng) for _ in range(rng.randrange(3))]
    limit = rng.choice([None, rng.randrange(80)])
    way = rng.choice([{}, {"connections": 3}, {"write_op": "upsert"}, {"rows_per_transaction": 13}])
    options = {"where": where, "limit": limit, "num_cores": rng.choice([1, 4]), **way}
    condition = " AND ".join(f"({sql})" for sql in ["true", *where])
    expected = db.rows(f"SELECT * FROM whole WHERE {condition} ORDER BY k LIMIT {limit or 'ALL'}")
    expected = expected[:limit]
    dry, run = load(db, sources, dryrun=True, **options), load(db, sources, **options)
    assert db.rows("SELECT * FROM t ORDER BY k") == expected
    read = 200 if len(expected) != limit else expected[-1][0] + 1 if limit else 0
    assert run.numbers == (read, len(expected), 0, 0, 0, read - len(expected))
    assert (dry.result.rows_read, dry.result.good_rows) == (read, len(expected))


@pytest.mark.parametrize("dryrun", [False, True])
@pytest.mark.parametrize(
    "where", ["kind = 'a' and 6 / n > 0 and size > 0", ["size > 0", "6 / n > 0", "kind = 'a'"]]
)
def test_values_of_a_row_that_is_ruled_out_do_not_matter(db, where, dryrun):
    db.run("CREATE DOMAIN positive AS int CHECK (VALUE > 0)")
    db.run("CREATE TABLE t (k int NOT NULL, kind varchar(1), n int, size positive, j jsonb)")
    rows = ["1,a,1,1,1", ",b,1,1,1", "x,b,x,1,{", "4,long,0,1,1", "5,a,1,-1,1", "6,a,x,1,1", "7,a,0,1,1"]
    source = csv("\n".join(["k,kind,n,size,j", *rows, "x,a,1,1,1"]))
    run = load(db, source, where=where, max_bad_rows=3, dryrun=dryrun)
    assert (keys(db), run.bad, run.result.rows_skipped) == ([] if dryrun else [1], [7, 8, 9], 4)


@pytest.mark.parametrize("options", [{}, {"set": "k = k + 0"}])
@pytest.mark.parametrize("piped", [False, True])
def test_each_row_is_tested_once_though_the_server_refuses_some(db, piped, options):
    db.run("CREATE TABLE t (k int CHECK (k % 10 > 0)); CREATE SEQUENCE tests")
    columns = {"k": range(1, 41)}
    source = stream(columns, 7) if piped else parquet("in.parquet", columns)
    run = load(db, source, where="nextval('tests') <= 25", max_bad_rows=2, **options)
    assert (keys(db), run.bad) == ([k for k in range(1, 26) if k % 10], [10, 20])


def test_a_sequence_moves_only_past_the_ids_that_were_chosen(db):
    db.run("CREATE TABLE t (k serial)")
    load(db, pa.table({"k": [1, 900, 2, 800]}), where="k <> 900", limit=2)
    assert db.value("SELECT nextval('t_k_seq')") == 3


@pytest.mark.parametrize("connections", [1, 2])
def test_rows_are_filtered_before_they_compete_for_a_key(db, connections):
    db.run("CREATE TABLE t (k int PRIMARY KEY, v int)")
    source = csv("k,v,ok\n1,10,y\n1,11,n\n,12,n\n2,x,y\n2,21,n\n")
    options = {"where": "ok = 'y'", "write_op": "upsert"}
    run = load(db, source, max_bad_rows=1, connections=connections, **options)
    assert (db.rows("TABLE t"), run.numbers) == ([(1, 10)], (5, 1, 0, 0, 1, 3))
    bad = Path(run.result.bad_row_file)
    bad.write_text(bad.read_text().replace("2\tx", "2\t20"))
    load(db, bad, **options)
    assert db.rows("TABLE t ORDER BY k") == [(1, 10), (2, 20)]


def test_fixed_rows_are_tested_when_they_are_loaded_again(db):
    db.run("CREATE TABLE t (k int)")
    source = parquet("in.parquet", {"k": ["1", "x", "3", "4"], "n": [10, 10, 0, 0]})
    run = load(db, source, where="100 / n < 11", max_bad_rows=3)
    bad = Path(run.result.bad_row_file)
    bad.write_text(bad.read_text().replace("x\t", "2\t").replace("3\t0", "3\t9").replace("4\t0", "4\t20"))
    assert "--where '100 / n < 11'" in refusal(db, bad, code=2)
    assert load(db, bad, where="100 / n < 11").numbers == (3, 2, 0, 0, 0, 1)
    assert keys(db) == [1, 2, 4]


def test_a_table_is_not_emptied_because_no_row_passes(db):
    db.run("CREATE TABLE t AS SELECT 1 AS k")
    options = {"where": "k > 5", "truncate_before_insert": True}
    assert "No row meets --where" in refusal(db, pa.table({"k": [2]}), **options)
    assert keys(db) == [1]
    load(db, pa.table({"k": [2]}), allow_empty=True, **options)
    assert keys(db) == []


@pytest.mark.parametrize(
    ("where", "message", "code"),
    [
        ("nope > 1", '--where cannot be used: column "nope" does not exist', 1),
        ("k", "must be type boolean", 1),
        ("max(k) > 1", "one row at a time", 1),
        ("k > (SELECT max(k) FROM t)", "would change as the rows arrive", 1),
        ("user = 'ann'", 'Write "user" for the field', 1),
        ("true) or (true", "one SQL condition", 2),
        (" ", "one SQL condition", 2),
    ],
)
def test_a_condition_that_cannot_work_is_refused(db, where, message, code):
    db.run("CREATE TABLE t (k int)")
    assert message in refusal(db, pa.table({"k": [1], "user": ["ann"]}), where=where, code=code)


def test_a_condition_sees_other_tables_and_what_before_sql_made(db):
    db.run("CREATE TABLE t (k int); CREATE TABLE wanted AS SELECT 2 AS id")
    before = "INSERT INTO wanted VALUES (3)"
    load(db, pa.table({"k": [1, 2, 3]}), where="k IN (SELECT id FROM wanted)", before_sql=before)
    assert keys(db) == [2, 3]


def test_a_filtered_load_needs_only_insert_and_temporary(db):
    db.run("CREATE TABLE t (k int)")
    load(db, pa.table({"k": [1, 2]}), where="k > 1", username=role(db, "INSERT ON t"))
    assert keys(db) == [2]


def test_limit_counts_bad_rows_and_ignores_what_follows(db):
    db.run("CREATE TABLE t (k int, v int)")
    run = load(db, csv("k,v\n1,1\nx,1\n3,1\nx,1\n1,2,3\n"), limit=3, max_bad_rows=1)
    assert (keys(db), run.numbers) == ([1, 3], (3, 2, 0, 0, 1, 0))


def test_limit_stops_reading_an_endless_stream(db):
    db.run("CREATE TABLE t (k int)")
    batch = pa.record_batch({"k": range(100_000)})
    endless = pa.RecordBatchReader.from_batches(batch.schema, iter(lambda: batch, None))
    assert load(db, endless, limit=3).numbers == (3, 3, 0, 0, 0, 0)


def test_limit_reads_numbers_in_the_notation_of_the_whole_file(db, monkeypatch):
    db.run("CREATE TABLE t (k numeric)")
    monkeypatch.setattr("ybload.formats.delimited.reader.BLOCK_BYTES", 1000)
    monkeypatch.setattr("ybload.loader.pipeline.scheduler.BATCH_BYTES", 1)
    load(db, csv("k;s\n" + "1.234;a\n" * 1000 + "1.234,50;a\n2,5;a\n"), limit=1, columns="k")
    assert keys(db) == [1234]


def test_a_field_with_no_column_helps_to_find_the_header_and_an_empty_file_may_lack_it(db):
    db.run("CREATE TABLE t (k int, a int, b int)")
    load(db, [csv("", "empty.csv"), csv("k,kind\n1,x\n2,y\n")], where="kind = 'y'")
    assert keys(db) == [2]


def test_limit_is_refused_with_skip_loaded(db):
    assert "--limit cannot" in refusal(db, "in.csv", limit=1, skip_loaded=True, code=2)


def test_a_load_that_stopped_halfway_says_how_much_of_the_limit_is_left(db):
    db.run("CREATE TABLE t (k int CONSTRAINT small CHECK (k < 6))")
    source, options = parquet("in.parquet", {"k": range(20)}), {"where": "k <> 1", "rows_per_transaction": 2}
    error = try_load(db, source, limit=7, **options).error
    _, rows, _, limit = shlex.split(re.search("command with: (.*)", str(error))[1])
    db.run("ALTER TABLE t DROP CONSTRAINT small")
    load(db, source, only_rows=rows, limit=int(limit), **options)
    assert keys(db) == [0, 2, 3, 4, 5, 6, 7]


def test_a_condition_reads_a_field_as_the_type_that_each_source_gives_it(db):
    db.run("CREATE TABLE t (id int)")
    for n, values in enumerate([[9, 10], ["9", "10"], [1, 9], ["1", "x"]]):
        parquet(f"in/{n}.parquet", {"id": [2 * n, 2 * n + 1], "w": values})
    run = load(db, "in", where="w > '5' AND w::int > 0", max_bad_rows=1)
    assert (db.value("SELECT array_agg(id) FROM t"), run.bad) == ([0, 1, 2, 5], [2])


def test_limit_ignores_a_damaged_file_of_another_schema_that_follows(db):
    db.run("CREATE TABLE t (id int, a int)")
    parquet("in/0.parquet", {"id": [1, 2]})
    damaged = parquet("in/1.parquet", {"id": [3], "a": [3]})
    damaged.write_bytes(b"PAR1" + b"\xff" * 20 + damaged.read_bytes()[24:])
    assert load(db, "in", where="id > 1", limit=1).result.rows_loaded == 1
    assert "1.parquet" in refusal(db, "in", where="id > 1")
