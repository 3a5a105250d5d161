import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.loading import load, parquet, refusal, role, stream, try_load
from ybload.loader.plan.target import OPERATIONS
from ybload.options.load import WriteOptions

rows = st.lists(st.tuples(st.none() | st.integers(1, 6), st.integers(-1, 9)), max_size=12)


def model(operation, table, source):
    """Rows with a NULL key are bad; so are those with v < 0, if they get as far as the table."""
    table = dict(table)
    counts = dict.fromkeys(["inserted", "updated", "deleted"], 0)
    bad = {n for n, (k, _) in enumerate(source, 1) if k is None}
    for key in {k for k, _ in source} - {None}:
        rivals = [(n, v) for n, (k, v) in enumerate(source, 1) if k == key]
        known = key in table
        if operation == "delete":
            counts["deleted"] += table.pop(key, None) is not None
        elif operation == "upsert" or (operation == "update") == known:
            for number, value in rivals if operation == "insert-new" else reversed(rivals):
                if value >= 0:
                    table[key] = value
                    counts["updated" if known else "inserted"] += 1
                    break
                bad.add(number)
    return table, tuple(counts.values()), sorted(bad)


@settings(max_examples=80)
@given(
    st.sampled_from(["update", "upsert", "delete", "insert-new"]),
    st.dictionaries(st.integers(1, 6), st.integers(0, 9)),
    rows,
    st.sampled_from(["", "UNIQUE"]),
    st.booleans(),
)
def test_every_operation_agrees_with_a_model(module_db, operation, before, source, index, streamed):
    db = module_db
    db.run(
        f"DROP TABLE IF EXISTS t; CREATE TABLE t (k int {index}, v int CHECK (v >= 0), kept int DEFAULT 0)"
    )
    for key, value in before.items():
        db.run("INSERT INTO t VALUES (%s, %s, 1)", (key, value))
    columns = {name: pa.array([row[n] for row in source], pa.int64()) for n, name in enumerate("kv")}
    data = stream(columns, 5) if streamed else pa.table(columns)
    run = try_load(db, data, write_op=operation, key_field_names="k", max_bad_rows=-1)
    after, counts, bad = model(operation, before, source)
    assert run.bad == bad
    assert bool(run.error) == (len(bad) == len(source) > 0)
    assert sorted(db.rows("TABLE t")) == sorted((k, v, k in before) for k, v in after.items())
    if not run.error:
        assert run.numbers == (len(source), *counts, len(bad), len(source) - sum(counts) - len(bad))


@pytest.mark.parametrize(
    ("options", "winner"),
    [
        ({"write_op": "upsert", "duplicate_handler": "ORDER BY seen DESC"}, "b"),
        ({"write_op": "upsert", "duplicate_handler": "order by v"}, "a"),
        ({"write_op": "upsert", "duplicate_handler": "none"}, "c"),
        ({"duplicate_handler": "order by seen"}, "c"),
    ],
)
def test_the_duplicate_handler_may_order_by_a_field_with_no_column(db, options, winner):
    db.run("CREATE TABLE t (k int PRIMARY KEY, v text)")
    run = load(db, pa.table({"k": [1, 1, 1], "v": ["a", "b", "c"], "seen": [5, 9, 2]}), **options)
    assert (run.numbers, db.rows("TABLE t")) == ((3, 1, 0, 0, 0, 2), [(1, winner)])


def test_a_column_that_one_file_lacks_keeps_its_value(db):
    db.run("CREATE TABLE t (k int PRIMARY KEY, a int, b int); INSERT INTO t VALUES (1, 0, 0), (2, 0, 0)")
    files = [parquet("1.parquet", {"k": [1], "a": [1]}), parquet("2.parquet", {"k": [2, 3], "b": [2, 3]})]
    load(db, files, write_op="upsert")
    assert sorted(db.rows("TABLE t")) == [(1, 1, 0), (2, 0, 2), (3, None, 3)]


def test_a_refusal_in_one_files_rows_does_not_count_anothers_twice(db):
    db.run("CREATE TABLE t (k int PRIMARY KEY, a int, b int CHECK (b > 0))")
    files = [parquet("1.parquet", {"k": [1], "a": [1]}), parquet("2.parquet", {"k": [2], "b": [0]})]
    assert load(db, files, write_op="upsert", max_bad_rows=1).numbers == (2, 1, 0, 0, 1, 0)


def test_counts_are_of_source_rows_when_a_key_is_not_unique(db):
    db.run("CREATE TABLE t (k int, v int); INSERT INTO t VALUES (1, 0), (1, 0)")
    run = load(db, pa.table({"x": [1], "y": [5]}), write_op="update", field_defs="k int primary key, v")
    assert (run.numbers, db.rows("TABLE t")) == ((1, 0, 1, 0, 0, 0), [(1, 5), (1, 5)])


def test_a_delete_that_a_foreign_key_forbids_is_a_bad_row_that_loads_again(db):
    db.run("""CREATE TABLE t (k int PRIMARY KEY, v int NOT NULL); INSERT INTO t VALUES (1, 1), (2, 2);
        CREATE TABLE child (k int REFERENCES t DEFERRABLE INITIALLY DEFERRED);
        INSERT INTO child VALUES (1)""")
    run = load(db, pa.table({"k": [1, 2], "v": ["not", "read"]}), write_op="delete", max_bad_rows=1)
    assert (run.bad, db.rows("TABLE t")) == ([1], [(1, 1)])
    db.run("DELETE FROM child")
    assert "--write-op delete" in refusal(db, run.result.bad_row_file, code=2)
    load(db, run.result.bad_row_file, write_op="delete", key_field_names="k")
    assert db.rows("TABLE t") == []


def test_a_computed_key(db):
    db.run("CREATE TABLE t (k text PRIMARY KEY, v int); INSERT INTO t VALUES ('a', 0)")
    run = load(
        db,
        pa.table({"k": ["A", None, "B"], "v": [1, 2, 3]}),
        write_op="upsert",
        set="k = lower(k)",
        max_bad_rows=1,
    )
    assert (run.bad, sorted(db.rows("TABLE t"))) == ([2], [("a", 1), ("b", 3)])


def test_what_is_checked_first(db):
    db.run("CREATE TABLE t (k int, v int, j json)")
    data = pa.table({"k": [1], "v": [1], "j": ["{}"]})
    assert "--key-field-names" in refusal(db, data, write_op="upsert")
    assert "not a column" in refusal(db, data, write_op="upsert", key_field_names="z")
    assert "No source field" in refusal(db, data.drop_columns("k"), write_op="upsert", key_field_names="k")
    assert "nothing to update" in refusal(db, data.select(["k"]), write_op="update", key_field_names="k")
    assert "json" in refusal(db, data, write_op="upsert", key_field_names="j")
    message = refusal(db, data, write_op="upsert", key_field_names="k", username=role(db, "INSERT ON t"))
    assert "UPDATE on t (v, j)" in message and "SELECT on t (k)" in message


def test_a_generated_column_can_be_the_key(db):
    db.run("CREATE TABLE t (v int, w int, k int GENERATED ALWAYS AS (v * 2) STORED PRIMARY KEY)")
    db.run("INSERT INTO t VALUES (1, 0)")
    load(db, pa.table({"k": [2, 4], "v": [1, 2], "w": [5, 6]}), write_op="upsert")
    assert sorted(db.rows("TABLE t")) == [(1, 5, 2), (2, 6, 4)]


@pytest.mark.parametrize("partitioned", [False, True])
def test_refused_rows_do_not_each_read_a_table_that_has_no_index(db, partitioned):
    db.run(f"CREATE TABLE t (k int, v int CHECK (v > 0)) {'PARTITION BY HASH (k)' * partitioned}")
    for n in range(2 * partitioned):
        db.run(f"CREATE TABLE t{n} PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER {n})")
    db.run("INSERT INTO t SELECT n, 1 FROM generate_series(1, 20000) n; ANALYZE t")
    keys = range(19_901, 20_101)
    run = load(
        db,
        pa.table({"k": keys, "v": [k % 2 * 2 for k in keys]}),
        write_op="upsert",
        key_field_names="k",
        max_bad_rows=-1,
        after_sql="CREATE TABLE seen AS SELECT sum(seq_tup_read) FROM pg_stat_xact_user_tables "
        "WHERE schemaname = 'public'",
    )
    assert run.numbers == (200, 50, 50, 0, 100, 0)
    assert db.rows("SELECT k FROM t WHERE v = 2 ORDER BY k") == [(k,) for k in keys[::2]]
    assert db.value("TABLE seen") < 20 * 20_000


def test_a_field_that_ranks_rows_has_one_type_in_all_files(db):
    db.run("CREATE TABLE t (k int PRIMARY KEY, v int)")
    files = [parquet(f"{v}.parquet", {"k": [1], "v": [v], "s": [s]}) for v, s in [(1, 1.5), (2, 2)]]
    options = {"write_op": "upsert", "duplicate_handler": "order by s desc"}
    assert "bigint and double precision" in refusal(db, files, **options)
    load(db, files, field_defs="k, v, s numeric", **options)
    assert db.rows("TABLE t") == [(1, 2)]


def test_ranking_by_text_that_may_be_a_number_gets_a_warning(db, tmp_path):
    db.run("CREATE TABLE t (k int PRIMARY KEY, v int)")
    (tmp_path / "a.csv").write_text("k,v,seen\n1,10,10\n1,9,9\n")
    for order, winner, warnings in [("seen", 9, 1), ("seen::int", 10, 0)]:
        run = load(db, "a.csv", write_op="upsert", duplicate_handler=f"order by {order} desc")
        assert (db.rows("TABLE t"), len(run.told("columns"))) == ([(1, winner)], warnings)


def test_keys_compare_as_their_type_does_though_it_is_off_the_search_path(db):
    db.run("""CREATE SCHEMA x; CREATE EXTENSION citext SCHEMA x; CREATE TABLE t (k x.citext, v int);
        INSERT INTO t VALUES ('a', 0)""")
    load(db, pa.table({"k": ["A"], "v": [1]}), write_op="upsert", key_field_names="k")
    assert db.rows("TABLE t") == [("a", 1)]


def test_an_upsert_can_replace_a_published_table(db):
    db.run("CREATE TABLE t (k int PRIMARY KEY, v text); CREATE PUBLICATION p FOR TABLE t")
    data = pa.table({"k": range(2000), "v": [f"{n:01000}" for n in range(2000)]})
    assert load(db, data, write_op="upsert", truncate_before_insert=True).result.rows_inserted == 2000


@pytest.mark.parametrize(
    "table",
    [
        "(k int PRIMARY KEY, v int CHECK (v > 0))",
        "(k int PRIMARY KEY DEFERRABLE, v int CHECK (v > 0))",
        "(k int PRIMARY KEY, v int CHECK (v > 0), w int GENERATED ALWAYS AS (v) STORED)",
        "(k int PRIMARY KEY, v int CHECK (v > 0)) PARTITION BY LIST (k); "
        "CREATE TABLE p PARTITION OF t DEFAULT",
    ],
)
def test_an_upsert_of_whole_rows(db, table):
    db.run(f"CREATE TABLE t {table}; INSERT INTO t VALUES (1, 9), (2, 9), (3, 9)")
    data = pa.table({"k": [1, 2, 4, 4, 5, 2, 3], "v": [1, 2, 3, 4, 0, 0, 0]})
    run = load(db, data, write_op="upsert", max_bad_rows=3)
    assert (run.numbers, run.bad) == ((7, 1, 2, 0, 3, 1), [5, 6, 7])
    assert sorted(db.rows("SELECT k, v FROM t")) == [(1, 1), (2, 2), (3, 9), (4, 4)]


@pytest.mark.parametrize("name", ["excluded", "changed", "inserted", "done", "s", "t"])
@pytest.mark.parametrize("more", ["", ", w int"])
def test_a_table_may_have_a_name_that_the_merge_uses(db, name, more):
    db.run(f"CREATE TABLE {name} (k int PRIMARY KEY, v int{more}); INSERT INTO {name} VALUES (1, 0)")
    load(db, pa.table({"k": [1, 2], "v": [1, 2]}), name, write_op="upsert")
    assert sorted(db.rows(f"SELECT k, v FROM {name}")) == [(1, 1), (2, 2)]


@pytest.mark.parametrize("trigger", [False, True])
def test_sources_with_many_sets_of_columns_do_not_each_read_every_row(db, trigger):
    db.run("""CREATE DOMAIN five AS int DEFAULT 5;
        CREATE TABLE t (k int PRIMARY KEY, c0 int, c1 int DEFAULT 1 + 1, c2 five, c3 int, c4 int, c5 int);
        INSERT INTO t SELECT n, 0, 0, 0, 0, 0, 0 FROM generate_series(0, 12799, 2) n""")
    if trigger:
        db.run("""CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
            CREATE TRIGGER f BEFORE UPDATE OF c0 ON t FOR EACH ROW EXECUTE FUNCTION f()""")
    expected = []
    for number in range(64):
        keys, bits = range(number * 200, number * 200 + 200), [bit for bit in range(6) if number >> bit & 1]
        parquet(f"d/{number:02}.parquet", {"k": keys} | {f"c{bit}": keys for bit in bits})
        for k in keys:
            absent = [None, 2, 5, None, None, None] if k % 2 else [0] * 6
            expected.append((k, *(k if bit in bits else absent[bit] for bit in range(6))))
    reads = "SELECT sum(seq_tup_read) FROM pg_stat_xact_user_tables WHERE schemaname <> 'public'"
    run = load(db, "d", write_op="upsert", after_sql=f"CREATE TABLE seen AS {reads}")
    assert sorted(db.rows("TABLE t")) == expected
    assert run.numbers == (12800, 6400, 6300, 0, 0, 100)
    assert db.value("TABLE seen") < 10 * 12800


def test_every_write_op_is_declared_as_an_operation():
    declarations = {member.name: declaration for member, declaration in WriteOptions.declared()}
    assert set(declarations["write_op"].choices) == set(OPERATIONS)
