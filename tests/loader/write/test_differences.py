"""A large sync finds the rows that differ and those that are gone by one join."""

import random

import pytest

from tests.support.loading import load, parquet
from ybload.loader.write import merge
from ybload.loader.write.differences import Differences

COLUMNS = (
    "id int, part text, day int, v int CHECK (v >= 0), doc json, fixed int DEFAULT 7, PRIMARY KEY (id, part)"
)


@pytest.mark.parametrize("seed", range(8))
def test_a_sync_does_what_it_would_with_two_joins(db, seed, monkeypatch):
    rng, joins, find = random.Random(seed), [], Differences.find
    monkeypatch.setattr(Differences, "find", lambda *arguments: joins.append(find(*arguments)))
    monkeypatch.setattr(merge.Merge, "_worth_screening", lambda *_: True)
    columns = COLUMNS + ", made timestamptz DEFAULT now()" * (seed % 2)
    db.run(f"CREATE TABLE t ({columns}); CREATE TABLE u ({columns})")
    rows = {key: (key % 3, key) for key in range(60)}

    def write(days):
        for day in days:
            keys = [key for key, (own, _) in sorted(rows.items()) if own == day]
            if seed % 4 > 1:
                rng.shuffle(keys)
            values = [rows[key][1] for key in keys]
            fields = {
                "id": keys,
                "part": ["a"] * len(keys),
                "v": values,
                "doc": [f"[{v or 0}]" for v in values],
            }
            parquet(f"lake/day={day}/a.parquet", fields)

    def sync(table, least):
        monkeypatch.setattr(merge, "ALWAYS_SCREENED_ROWS", least)
        run = load(db, "lake", table, sync=True, max_bad_rows=-1)
        stored = db.rows(f"SELECT id, day, v, doc::text, fixed FROM {table} ORDER BY id")
        return run.numbers, run.result.rows_unchanged, run.bad, stored

    days = [0, 1, 2]
    for _ in range(3):
        write(days)
        assert sync("t", 0) == sync("u", 1000)
        days = rng.sample(range(3), rng.randint(1, 3))
        # A key may be new, change, get a bad value, move to another day, or go.
        for key in rng.sample(range(70), 15):
            if key not in rows or rows[key][0] in days:
                rows[key] = rng.choice(days), rng.choice([None, -1, 1, 2])
                if rng.random() < 0.3:
                    del rows[key]
    assert joins
