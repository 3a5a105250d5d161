"""A table that is fetched in blocks gives the same files as one that is fetched row by row."""

import random

import pytest
from pyarrow import parquet

import ybload
from tests.unloader import values
from ybload.sql import quote
from ybload.unloader import blocks, connections


@pytest.fixture
def statements(monkeypatch):
    made, make = [], blocks.copy_statement
    monkeypatch.setattr(blocks, "copy_statement", lambda *given: made.append(make(*given)) or made[-1])
    monkeypatch.setattr(blocks, "PAGES", 3)
    return made


def unloaded(db, output, **options):
    result = ybload.unload(output=output, format="parquet", dbname=db.uri, log_level="OFF", **options)
    return parquet.read_table(result.files).combine_chunks()


@pytest.mark.parametrize("count", [1, 3])
def test_every_type(db, statements, count):
    values.fill(db, random.Random(count), 200)
    kept = [name for name, (kind, _, _) in values.TYPES.items() if not kind.startswith(("list", "binary"))]
    kept = [name for name in kept if name not in ("int8[]", "int2[]", "varchar[]")]
    # Wide rows would go to TOAST.
    for number in range(3):
        names = ", ".join(map(quote, kept[number::3]))
        db.run(f"CREATE TABLE t{number} AS SELECT *, 1 AS start FROM (SELECT {names} FROM t) s")
        db.run(f"DELETE FROM t{number} WHERE ctid >= '(1,0)' AND ctid < '(2,3)'")
        by_row = unloaded(db, f"rows{number}", select=f"TABLE t{number}")
        assert not statements
        by_block = unloaded(db, f"blocks{number}", table=f"t{number}", connections=count)
        assert statements
        statements.clear()
        assert by_block.schema == by_row.schema
        for name in by_row.column_names:
            ours, theirs = (table[name].chunk(0) for table in (by_block, by_row))
            # NaN is not equal to itself.
            assert ours.equals(theirs) or repr(ours.to_pylist()) == repr(theirs.to_pylist()), name


def test_empty_blocks_and_columns_of_nulls(db, statements):
    db.run("CREATE TABLE t AS SELECT n, NULL::text AS s, NULL::date AS d FROM generate_series(1, 5000) n")
    db.run("DELETE FROM t WHERE n BETWEEN 2 AND 4999")
    assert unloaded(db, "two", table="t").to_pydict() == {"n": [1, 5000], "s": [None] * 2, "d": [None] * 2}
    db.run("DELETE FROM t")
    assert len(unloaded(db, "none", table="t")) == 0
    assert len(statements) == 2


def test_long_values_are_fetched_row_by_row(db, statements):
    db.run("CREATE TABLE t AS SELECT string_agg(md5(n::text), '') AS s FROM generate_series(1, 1000) n")
    assert len(unloaded(db, "out", table="t")["s"][0].as_py()) == 32000
    assert not statements


def test_a_long_default_of_an_added_column_is_fetched_row_by_row(db, statements):
    db.run("CREATE TABLE t AS SELECT 1 AS n; ALTER TABLE t ADD short text DEFAULT 'x'")
    assert unloaded(db, "short", table="t").to_pydict() == {"n": [1], "short": ["x"]}
    db.run("ALTER TABLE t ADD long text DEFAULT repeat('x', 100000)")
    assert unloaded(db, "long", table="t")["long"].to_pylist() == ["x" * 100000]
    assert len(statements) == 1


@pytest.mark.parametrize("count", [1, 3])
def test_rows_that_move_to_a_new_child_table_are_not_lost(db, monkeypatch, count):
    db.run("CREATE TABLE t AS SELECT n FROM generate_series(1, 10) n")
    readers = connections.readers

    def after_a_move(*given):
        db.run(
            "CREATE TABLE child () INHERITS (t); "
            "WITH moved AS (DELETE FROM t WHERE n > 5 RETURNING n) INSERT INTO child TABLE moved"
        )
        return readers(*given)

    monkeypatch.setattr(connections, "readers", after_a_move)
    assert unloaded(db, "out", table="t", connections=count)["n"].to_pylist() == list(range(1, 11))


@pytest.mark.parametrize("odd", ["\x10", "a\x10b", "\x10\x10"])
def test_text_that_holds_the_end_mark(db, statements, odd):
    texts = ["", None, odd, "é"] * 500
    db.run("CREATE TABLE t (s text, v varchar(9))")
    db.run("INSERT INTO t SELECT s, 'v' FROM unnest(%s::text[]) s", [texts])
    assert unloaded(db, "out", table="t").to_pydict() == {"s": texts, "v": ["v"] * len(texts)}
    assert len(statements) == 2
