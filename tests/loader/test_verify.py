import random
from collections import Counter
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest

from tests.support.loading import load, parquet, refusal, role, stream, try_load
from ybload import TableDiffers


def verify(db, source, **options):
    """The numbers of missing, extra and different rows, or None if the table agrees."""
    error = try_load(db, source, verify=True, **options).error
    assert error is None or (isinstance(error, TableDiffers) and error.exit_code == 5), error
    return error and (error.rows_missing, error.rows_extra, error.rows_different)


@pytest.fixture
def t(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, NULL)")
    return db


@pytest.mark.parametrize("options", [{}, {"write_op": "upsert"}, {"sync": True}, {"key_field_names": "id"}])
def test_the_last_row_of_a_key_counts_and_nothing_changes(t, options):
    same = parquet("same.parquet", {"id": [1, 2, 3, 1], "v": ["old", "b", None, "a"]})
    assert verify(t, same, **options) is None
    other = parquet("other.parquet", {"id": [2, 3, 4], "v": ["b", "", "d"]})
    assert refusal(t, other, code=5, verify=True, **options).splitlines() == [
        "Table t differs from the sources: 1 missing, 1 extra, 1 different",
        f"Missing from the table: id = '4' (row 3 of {other})",
        "Extra in the table: id = '1'",
        f"Different: id = '3': v is NULL and not '' (row 2 of {other})",
    ]
    assert t.rows("TABLE t") == [(1, "a"), (2, "b"), (3, None)]
    assert t.value("SELECT to_regnamespace('ybload')") is None


def test_the_command_exits_0_or_5(t, ybload):
    agrees = ybload("-t", "t", "--verify", "-", stdin="id,v\n1,a\n2,b\n3,\n")
    assert agrees.code == 0 and "SUCCESSFUL VERIFICATION" in agrees.out
    differs = ybload("-t", "t", "--verify", "-", stdin="id,v\n1,a\n")
    assert differs.code == 5 and "0 missing, 2 extra, 0 different" in differs.err


@pytest.mark.parametrize("seed", range(3))
def test_rows_with_no_key_are_compared_as_multisets(db, seed):
    db.run("CREATE TABLE t (id serial PRIMARY KEY, j json, n numeric)")
    chance = random.Random(seed)
    held, wanted = (
        [
            (chance.choice(['{"a": 1}', '{"a":1}', None]), chance.choice(["1.0", "1.00", None]))
            for _ in range(30)
        ]
        for _ in range(2)
    )
    sources = [pa.table({"j": [j for j, _ in rows], "n": [n for _, n in rows]}) for rows in (held, wanted)]
    load(db, sources[0])
    assert verify(db, sources[0].take(list(reversed(range(30))))) is None
    missing, extra = Counter(wanted) - Counter(held), Counter(held) - Counter(wanted)
    assert verify(db, sources[1]) == (missing.total(), extra.total(), 0)


def test_a_key_that_the_table_repeats_or_lacks_is_extra(db):
    db.run("CREATE TABLE t (id int, v json); INSERT INTO t VALUES (1, '2'), (1, '1'), (1, '1'), (NULL, '1')")
    assert verify(db, stream({"id": [1], "v": ["1"]}), key_field_names="id") == (0, 3, 0)


def test_a_bad_row_is_never_agreement(t):
    Path("a.csv").write_text("id,v\n1,a\n2,b\n3,\nx,y\n")
    assert "1 bad row(s)" in refusal(t, "a.csv", verify=True)
    assert "1 bad row(s) could not be compared" in refusal(t, "a.csv", code=5, verify=True, max_bad_rows=1)
    Path("b.csv").write_text("id,v\n1,a\n2,b\n3,\n0,y\n")
    assert verify(t, "b.csv", set="id = id::int * id::int / id::int", max_bad_rows=1) == (0, 0, 0)


def test_scope_and_where_are_those_of_sync(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, day int); INSERT INTO t VALUES (1, 1), (2, 1), (3, 2)")
    parquet("lake/day=1/a.parquet", {"id": [1, 2]})
    assert verify(db, "lake/day=1") is None
    assert verify(db, "lake") == (0, 1, 0)
    assert verify(db, "lake/day=1", where="id > 1") == (0, 1, 0)
    assert verify(db, "nowhere", ignore_missing_path=True) == (0, 3, 0)


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_only_columns_with_one_right_value_are_compared(db, key):
    db.run(
        f"CREATE SEQUENCE s; CREATE TABLE t (id int {key}, fixed int DEFAULT 7, "
        "at timestamptz DEFAULT now(), n int NOT NULL, twice int)"
    )
    sources = [parquet("a.parquet", {"id": [1]}), parquet("b.parquet", {"id": [2], "fixed": [8]})]
    computed = {"set": ["n = nextval('s')", "twice = 2 * id"]}
    load(db, sources, **computed)
    assert verify(db, sources, **computed) is None
    assert db.value("SELECT last_value FROM s") == 2
    db.run("UPDATE t SET fixed = 8")
    assert verify(db, sources, **computed) == ((0, 0, 1) if key else (1, 1, 0))


def test_it_needs_only_select_and_goes_on_beside_a_writer(t):
    source = parquet("a.parquet", {"id": [1, 2, 3], "v": ["a", "b", None]})
    with psycopg.connect(t.uri) as writer:
        # This mode lets only plain reads through.
        writer.execute("LOCK TABLE t IN EXCLUSIVE MODE; DELETE FROM t")
        assert verify(t, source, username=role(t, "SELECT ON t"), lock_timeout=1) is None
        writer.rollback()
    assert "needs SELECT" in refusal(t, source, verify=True, username=role(t, "INSERT ON t"))


@pytest.mark.parametrize(
    "options",
    [
        {"limit": 1},
        {"write_op": "delete"},
        {"before_sql": "SELECT"},
        {"create_table": True},
        {"dryrun": True},
    ],
)
def test_options_that_make_no_sense_are_refused(module_db, options):
    assert "--verify cannot be used with" in refusal(module_db, "a.csv", code=2, verify=True, **options)
