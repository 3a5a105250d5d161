"""Numbers that the reader hands over already parsed, against the same numbers as text."""

import random
from pathlib import Path

import pyarrow as pa
import pytest

from tests.convert.harness import column_type, stored
from tests.support.loading import load
from ybload.arrow.layouts import is_numerals, plain
from ybload.convert.choose import choose
from ybload.convert.column_type import Rules
from ybload.formats.jsonl.rows import batch_of, split_objects
from ybload.formats.reader import FieldUse
from ybload.options.load import ValueOptions


def random_numbers(rng):
    digits, scale = rng.choice([1, 3, 5, 10, 12, 16, 18, 19]), rng.choice([0, 0, 1, 2, 6, 7])

    def number():
        whole = rng.choice([0, 10**digits - 1, rng.randrange(10**digits), 2**15, 2**24 + 1])
        fraction = rng.choice([0, 1, 10**scale - 1, rng.randrange(10**scale)])
        sign = "-" if rng.random() < (0.3 if whole or fraction else 0.02) else ""
        return f"{sign}{whole}" + f".{fraction:0{scale}}" * bool(scale)

    return [number() if rng.random() < 0.9 else None for _ in range(20)]


@pytest.mark.parametrize("sql_type", ["smallint", "bigint", "real", "float8", "numeric", "numeric(5,1)"])
def test_numerals_load_as_their_text_does(module_db, sql_type):
    rng, column, taken = random.Random(sql_type), column_type(module_db, sql_type), 0
    conversion = choose(pa.string(), column, Rules())
    for _ in range(30):
        texts = random_numbers(rng)
        text = "".join(f'{{"n":{number or "null"}}}\n' for number in texts).encode()
        [array] = batch_of(
            text, split_objects(text, ValueOptions()), 1, [("n", FieldUse(column, Rules()))]
        ).columns
        assert plain(array).to_pylist() == texts
        if is_numerals(array.type):
            taken += 1
            found = stored(module_db, array, sql_type, conversion=conversion)
            assert repr(found) == repr(stored(module_db, pa.array(texts), sql_type))
    assert taken > 5


@pytest.mark.parametrize("options", [{}, {"where": "n <> 0"}, {"write_op": "upsert"}])
def test_files_of_differing_scales_share_a_chunk_and_keep_their_text(db, options):
    db.run("CREATE TABLE t (id int PRIMARY KEY, n numeric CHECK (n <> 7.5), small smallint)")
    values = [("1.50", "1"), ("2", "null"), ("1e2", "2.0"), ("7.50", "3"), ("-0.001", "40000.00")]
    for index, (number, small) in enumerate(values):
        Path(f"{index}.jsonl").write_text(f'{{"id":{index},"n":{number},"small":{small}}}\n')
    run = load(db, "*.jsonl", max_bad_rows=2, **options)
    assert db.rows("SELECT n::text, small FROM t ORDER BY id") == [("1.50", 1), ("2", None), ("100", 2)]
    written = Path(run.events[-1]["bad_row_file"]).read_text()
    assert all(text in written for text in ("7.50", "-0.001", "40000.00"))
