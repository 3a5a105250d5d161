"""A keyed load and the reload of its fixed `.bad` file leave what a load of the fixed source would."""

import shlex
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import programs
from tests.support.loading import load, parquet, refusal, stream, try_load
from tests.support.sharing import share_rows

TABLE = "CREATE TABLE t (k int PRIMARY KEY, at int, v int CHECK (v >= 0))"
NEWEST = {"duplicate_handler": "order by at desc"}
RULES = [
    {"write_op": "upsert"},
    {"write_op": "update"},
    {"write_op": "insert-new"},
    {"write_op": "upsert", **NEWEST},
    {"write_op": "insert-new", **NEWEST},
    {"write_op": "upsert", "duplicate_handler": "order by seen::int desc"},
    {"write_op": "upsert", "set": "k = k + 1", **NEWEST},
    NEWEST,
]


def fixed(run, *marks):
    """The `.bad` file of a run, without the marks that made its rows bad."""
    path = Path(run.result.bad_row_file)
    lines = path.read_text().splitlines(keepends=True)
    for mark in marks or "?-":
        lines = [line if line.startswith("#") else line.replace(mark, "") for line in lines]
    path.write_text("".join(lines))
    return path


@settings(max_examples=70)
@given(
    st.sampled_from(RULES),
    st.lists(st.tuples(st.integers(1, 3), st.integers(1, 3), st.sampled_from("  ?-@")), max_size=8),
    st.sampled_from([pa.table, stream]),
)
def test_fixing_bad_rows_gives_what_the_fixed_source_gives(module_db, rule, rows, source):
    """The client refuses a `?` in the value and an `@` in the rank, and the server a `-`."""
    db, rows = module_db, [*rows, (9, 1, " ")]

    def first_load(marks):
        db.run(f"DROP TABLE IF EXISTS t; {TABLE}")
        if "write_op" in rule:
            db.run("INSERT INTO t VALUES (2, 9, 0)")
        ranks = [f"{'@' * (mark == '@' and marks)}{at}" for _, at, mark in rows]
        values = [f"{mark * (mark in '?-' and marks)}{n}" for n, (*_, mark) in enumerate(rows, 1)]
        columns = {"k": [k for k, *_ in rows], "at": ranks, "v": values, "seen": [at for _, at, _ in rows]}
        return load(db, source(columns), max_bad_rows=-1, **rule)

    first_load(marks=False)
    expected = sorted(db.rows("TABLE t"))
    run = first_load(marks=True)
    # In two rounds, so that rivals must pass from one `.bad` file to the next.
    if run.result.bad_row_file:
        path = fixed(run, "?")
        run = try_load(db, path, max_bad_rows=-1, **rule)
        if run.error:
            assert "are bad" in str(run.error)
            path.write_text(path.read_text().replace("\t@", "\t").replace("\t-", "\t"))
            load(db, path, **rule)
        elif run.result.bad_row_file:
            load(db, fixed(run, "-", "@"), **rule)
    assert sorted(db.rows("TABLE t")) == expected


def test_the_printed_command_keeps_the_newer_row_and_stores_the_newest(db, ybload):
    db.run(TABLE)
    Path("in.csv").write_text("k,at,v\n1,5,10\n1,4,?11\n2,5,20\n2,6,?21\n3,1,30,extra\n3,2,31\n")
    options = "--write-op", "upsert", "--duplicate-handler", "order by at desc", "--max-bad-rows", "3"
    first = ybload("-t", "t", "in.csv", *options)
    [command] = [shlex.split(line) for line in first.err.splitlines() if line.startswith("ybload ")]
    path = Path(command[-1])
    path.write_text(path.read_text().replace("?", "").replace(",extra", ""))
    assert programs.run(*command).code == 0
    assert sorted(db.rows("TABLE t")) == [(1, 5, 10), (2, 6, 21), (3, 2, 31)]


@pytest.mark.parametrize(
    ("how", "rule"),
    [({"connections": 3}, rule) for rule in RULES if rule != {"write_op": "update"}]
    + [({"rows_per_transaction": 70}, {"write_op": operation}) for operation in ("upsert", "insert-new")],
)
def test_the_rival_may_be_on_another_connection_or_in_another_step(db, monkeypatch, how, rule):
    monkeypatch.setattr("ybload.loader.pipeline.scheduler.BATCH_BYTES", 500)
    share_rows(monkeypatch.setattr)
    db.run(TABLE)
    keys, values = list(range(600)), [str(n) for n in range(600)]
    for n in range(0, 500, 25):
        keys[n + 110] = n
        values[n] = "?-"[n % 2] + values[n]
    for start in range(0, 600, 50):
        numbers = range(start, start + 50)
        columns = {"k": keys[start:][:50], "at": numbers, "seen": numbers, "v": values[start:][:50]}
        parquet(f"d/{start:03}.parquet", columns)
    run = load(db, "d", max_bad_rows=-1, **how, **rule)
    assert run.connections == ([3, 1] if "connections" in how else [1])
    load(db, fixed(run), **rule)
    numbered = list(zip(keys, range(600), strict=True))
    expected = dict(reversed(numbered) if rule == {"write_op": "insert-new"} else numbered)
    assert dict(db.rows(f"SELECT k - {int('set' in rule)}, v FROM t")) == expected


def test_bad_rows_of_sources_with_other_fields_keep_their_order(db):
    db.run(TABLE)
    files = [
        parquet("1.parquet", {"k": [9, 8], "v": ["1", "?1"]}),
        parquet("2.parquet", {"k": [1], "at": [1], "v": ["?2"]}),
        parquet("3.parquet", {"k": [1], "v": ["?3"]}),
    ]
    load(db, fixed(load(db, files, write_op="upsert", max_bad_rows=3)), write_op="upsert")
    assert db.value("SELECT v FROM t WHERE k = 1") == 3


def test_rows_that_may_replace_a_rival_load_in_one_transaction(db):
    db.run(TABLE)
    options = {"write_op": "insert-new", "max_bad_rows": 2}
    path = fixed(load(db, pa.table({"k": [1, 1, 1], "v": ["?1", "?2", "3"]}), **options))
    assert "one transaction" in refusal(db, path, rows_per_transaction=1, **options)
    assert load(db, path, **options).numbers == (2, 0, 1, 0, 0, 1)
    assert db.rows("SELECT k, v FROM t") == [(1, 1)]


def test_a_damaged_rival_line_is_named(db):
    db.run(TABLE)
    path = fixed(load(db, pa.table({"k": [1, 1], "v": ["?1", "2"]}), write_op="upsert", max_bad_rows=1))
    path.write_text(path.read_text().replace('#rival: {"k": "1"}', "#rival: [1]"))
    assert "#rival: line is damaged" in refusal(db, path, write_op="upsert")


def test_a_key_that_comes_from_a_directory_name(db, monkeypatch):
    monkeypatch.setattr("ybload.loader.pipeline.scheduler.BATCH_BYTES", 1)
    share_rows(monkeypatch.setattr)
    db.run(TABLE)
    for k in range(12):
        parquet(f"d/k={k}/part.parquet", {"v": ["?1", "2"] if k % 2 else ["1", "?2"]})
    run = load(db, "d", write_op="upsert", max_bad_rows=-1, connections=2)
    assert run.connections == [2, 1]
    load(db, fixed(run), write_op="upsert")
    assert sorted(db.rows("SELECT k, v FROM t")) == [(k, 2) for k in range(12)]


@pytest.mark.parametrize(("operation", "winner"), [("insert-new", 99), ("upsert", 7)])
def test_a_forced_row_still_loses_to_its_rival(db, operation, winner):
    db.run(TABLE)
    values = ["?7", "5", "5", "?7"] if operation == "insert-new" else ["5", "?7", "?7", "5"]
    path = fixed(load(db, pa.table({"k": [1, 1, 2, 2], "v": values}), write_op=operation, max_bad_rows=2))
    load(db, pa.table({"k": [1, 2], "v": [99, 99]}), write_op="upsert")
    load(db, path, write_op=operation, allow_stale_rows=True)
    assert db.rows("SELECT v FROM t ORDER BY k") == [(winner,), (99,)]


@pytest.mark.parametrize("rule", [{}, NEWEST])
@pytest.mark.parametrize(("since", "expected"), [("SELECT", 70), ("UPDATE t SET v = 1", 1)])
def test_a_rival_that_a_trigger_changed_is_still_replaced(db, rule, since, expected):
    db.run(
        f"{TABLE}; CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN IF NEW.v > 1 THEN NEW.v := NEW.v * 10; END IF; NEW.at := 99; RETURN NEW; END';"
        "CREATE TRIGGER f BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION f()"
    )
    options = {"write_op": "insert-new", "max_bad_rows": 1, **rule}
    first = load(db, pa.table({"k": [1, 1], "at": [2, 1], "v": ["?7", "5"]}), **options)
    db.run(since)
    load(db, fixed(first), **options)
    assert db.value("SELECT v FROM t") == expected


def test_a_rival_that_a_default_completed_is_still_replaced(db):
    db.run("CREATE TABLE t (k int PRIMARY KEY, at int DEFAULT 3, v int)")
    sources = [parquet("a.pq", {"k": [1], "at": [2], "v": ["?7"]}), parquet("b.pq", {"k": [1], "v": [5]})]
    load(db, fixed(load(db, sources, write_op="insert-new", max_bad_rows=1)), write_op="insert-new")
    assert db.rows("SELECT * FROM t") == [(1, 2, 7)]


def test_a_rival_whose_key_a_trigger_changed_stops_the_row_that_beats_it(db):
    db.run(
        f"{TABLE}; CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN NEW.k := abs(NEW.k); RETURN NEW; END';"
        "CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()"
    )
    options = {"write_op": "insert-new", "max_bad_rows": 1}
    losing = fixed(load(db, pa.table({"k": [-2, -2], "v": ["5", "?7"]}), **options), "?")
    assert load(db, losing, **options).result.rows_skipped == 1
    path = fixed(load(db, pa.table({"k": [-1, -1], "v": ["?7", "5"]}), **options), "?")
    lines = path.read_text().splitlines(keepends=True)
    number = next(n for n, line in enumerate(lines, 1) if line.startswith("#rival:"))
    assert f"#rival: line, line {number}," in refusal(db, path, **options)
    db.run("DELETE FROM t WHERE k = 1")
    path.write_text("".join(lines[: number - 1] + lines[number:]))
    load(db, path, **options)
    assert db.rows("SELECT k, v FROM t ORDER BY k") == [(1, 7), (2, 5)]
