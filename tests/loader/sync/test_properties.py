"""After any sequence of changes to a lake, a sync leaves what a fresh load would."""

import itertools
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from tests.loader.sync.harness import TOO_LARGE
from tests.support.loading import load, parquet, try_load

REFUSED = -1
DAYS = st.sampled_from(["1", "2", "3", "__HIVE_DEFAULT_PARTITION__"])
NAMES = st.tuples(DAYS, st.sampled_from("abc"))
KEYS = st.integers(0, 11)
ROWS = st.lists(st.tuples(KEYS, st.integers(0, 2)), max_size=3)
_lakes = itertools.count()


class Lake(RuleBasedStateMachine):
    """Each rule is one event, after which there may be a sync."""

    def __init__(self, db, keyed):
        super().__init__()
        self.db, self.keyed, self.root = db, keyed, Path(f"lake{next(_lakes)}")
        self.files, self.noted = {}, set()
        key = "PRIMARY KEY" if keyed else ""
        db.run("DROP TABLE IF EXISTS t, fresh")
        for name in ("t", "fresh"):
            columns = f"k int {key}, day int, v int2 CHECK (v <> {REFUSED}), note text DEFAULT '-'"
            db.run(f"CREATE TABLE {name} ({columns})")
        for day in (1, 2, 3):
            self.write((str(day), "b"), [(3 * day, 0), (3 * day + 1, 0)])
        self.sync()

    def path(self, name):
        return self.root / f"day={name[0]}" / f"{name[1]}.parquet"

    def write(self, name, rows):
        self.files[name] = rows
        columns = {field: pa.array([row[n] for row in rows], pa.int64()) for n, field in enumerate("kv")}
        notes = {"note": pa.array([name[1]] * len(rows), pa.string())} if name in self.noted else {}
        parquet(self.path(name), columns | notes)

    def pick(self, number):
        return sorted(self.files)[number % len(self.files)]

    def remove(self, name):
        del self.files[name]
        self.path(name).unlink()

    def rows(self, table):
        return self.db.rows(f"SELECT * FROM {table} ORDER BY k, day, v, note")

    def sync(self, now=True):
        if not now:
            return
        options = {"max_bad_rows": -1, "bad_row_file": "/dev/null"}
        before = self.rows("t")
        self.db.run("TRUNCATE fresh")
        fresh = try_load(
            self.db, self.root, "fresh", write_op="upsert" if self.keyed else "insert", **options
        )
        if fresh.error:
            assert "row(s) are bad" in str(fresh.error)
            return
        load(self.db, self.root, sync=True, allow_empty=True, **options)
        expected = self.rows("fresh")
        if self.keyed:
            bad = {k for rows in self.files.values() for k, v in rows if v in (TOO_LARGE, REFUSED)}
            kept = [row for row in before if row[0] in bad - {row[0] for row in expected}]
            expected = sorted(expected + kept)
        assert self.rows("t") == expected

    @rule(name=NAMES, rows=ROWS, now=st.booleans())
    def add_or_restate(self, name, rows, now):
        self.write(name, rows)
        self.sync(now)

    @rule(number=st.integers(0, 11), new=st.sampled_from("abc"), now=st.booleans())
    def compact(self, number, new, now):
        day = self.pick(number)[0]
        names = sorted(name for name in self.files if name[0] == day)
        rows = [row for name in names for row in self.files[name]]
        for name in names:
            self.remove(name)
        self.write((day, new), rows)
        self.sync(now)

    @precondition(lambda self: len(self.files) > 1)
    @rule(number=st.integers(0, 11), now=st.booleans())
    def delete_file(self, number, now):
        self.remove(self.pick(number))
        self.sync(now)

    @rule(number=st.integers(0, 11), to=st.none() | NAMES, keep=st.booleans(), now=st.booleans())
    def delete_move_or_repeat_a_key(self, number, to, keep, now):
        name = self.pick(number)
        rows = self.files[name]
        if not keep:
            self.write(name, rows[1:])
        if to:
            self.write(to, [*self.files.get(to, []), *((k, 3) for k, _ in rows[:1])])
        self.sync(now)

    @rule(number=st.integers(0, 11), now=st.booleans())
    def add_or_drop_a_field(self, number, now):
        name = self.pick(number)
        self.noted ^= {name}
        self.write(name, self.files[name])
        self.sync(now)

    @rule(name=NAMES, key=KEYS, value=st.sampled_from([TOO_LARGE, REFUSED]), now=st.booleans())
    def add_a_bad_row(self, name, key, value, now):
        self.write(name, [*(row for row in self.files.get(name, []) if row[0] != key), (key, value)])
        self.sync(now)

    @precondition(lambda self: len(self.db.run("SELECT * FROM t LIMIT 0").description) == 4)
    @rule()
    def add_a_column(self):
        self.db.run("ALTER TABLE t ADD more int; UPDATE t SET more = 1; ALTER TABLE fresh ADD more int")

    def teardown(self):
        self.sync()
        shutil.rmtree(self.root)


@pytest.mark.parametrize(("keyed", "examples"), [(True, 4), (False, 1)])
def test_a_sync_leaves_what_a_fresh_load_would(db, keyed, examples):
    limits = settings(max_examples=examples, stateful_step_count=12)
    run_state_machine_as_test(lambda: Lake(db, keyed), settings=limits)
