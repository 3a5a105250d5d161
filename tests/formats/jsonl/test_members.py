"""--flatten on JSON Lines."""

import json
import random
from pathlib import Path

import pytest

from tests.support.loading import load, refusal
from ybload.formats.jsonl import reader


def saved(*lines):
    Path("a.jsonl").write_text("".join(f"{line}\n" for line in lines))
    return "a.jsonl"


def random_object(chance, depth):
    def value():
        if depth and chance.random() < 0.5:
            return random_object(chance, depth - 1)
        return chance.choice([None, None, 7, 'é"\\\n', True, [{"x": 1}]])

    return {key: value() for key in chance.sample("abc", chance.randrange(4))}


def leaves(found, prefix=""):
    for key, value in found.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}_")
        elif value is not None:
            yield prefix + key, value


@pytest.mark.parametrize("seed", range(3))
def test_every_value_reaches_the_column_of_its_path(db, monkeypatch, seed):
    monkeypatch.setattr(reader, "BLOCK_BYTES", 2000)
    chance = random.Random(seed)
    rows = [{"id": number, **random_object(chance, 2)} for number in range(60)]
    load(db, saved(*map(json.dumps, rows)), flatten=True, create_table=True)
    stored = db.rows("SELECT jsonb_strip_nulls(to_jsonb(t)) FROM t ORDER BY id")
    assert stored == [(dict(leaves(row)),) for row in rows]


def test_a_parent_that_is_null_at_first_is_no_field(db):
    lines = ['{"id": 1, "home": null}'] * 5000 + ['{"id": 2, "home": {"zip": 1.10}}']
    run = load(db, saved(*lines), flatten=True, create_table=True)
    assert db.rows("SELECT to_json(t)::text FROM t WHERE id = 2") == [('{"id":2,"home_zip":1.10}',)]
    assert "not apply" not in str(run)


def test_bad_lines_are_flattened_once_they_are_fixed(db):
    db.run("CREATE TABLE t (id int, a_b int, a_c int)")
    lines = ['{"id": 1, "a": {"b": 1}}', '{"id": 2, "a": {"b": 9, "b": 2}}', '{"id": 3, "a": {"c": 3x}}']
    lines += ['{"id": 4x, "a": null}', '{"id": 5, "a": {"b": "5x"}}']
    result = load(db, saved(*lines), flatten=True, max_bad_rows=4).result
    assert db.rows("TABLE t") == [(1, 1, None)]
    bad = Path(result.bad_row_file)
    fixed = bad.read_text().replace('"b": 9, ', "")
    bad.write_text(fixed.replace("3x", "3").replace("4x", "4").replace("5x", "5"))
    load(db, bad)
    assert db.rows("SELECT * FROM t WHERE id > 1 ORDER BY id") == [
        (2, 2, None),
        (3, None, 3),
        (4, None, None),
        (5, 5, None),
    ]


def test_two_keys_that_would_have_one_name(db):
    assert "one name" in refusal(db, saved('{"a_b": 1}', '{"a": {"b": 2}}'), flatten=True, create_table=True)
