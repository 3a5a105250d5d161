"""Splitting lines, against Python's json module."""

import json
import random

import pyarrow as pa
import pytest

from tests.support.json_lines import Members, damaged, parsed, random_line, random_scalar
from ybload.convert.column_type import ColumnType, Rules
from ybload.formats.jsonl import fast_path
from ybload.formats.jsonl.escapes import Escapes
from ybload.formats.jsonl.rows import AS_TEXT, batch_of, split_objects
from ybload.formats.reader import FieldUse
from ybload.options.load import ValueOptions

OPTIONS = ValueOptions()
AS_JSON, AS_JSONB = (FieldUse(ColumnType(kind, kind), Rules()) for kind in ("json", "jsonb"))


def inside(value):
    yield value
    for item in value if isinstance(value, list) else ():
        yield from inside(list(item) if isinstance(item, tuple) else item)


def repeats(value):
    return isinstance(value, Members) and len(dict(value)) < len(value)


def expected_row(line, use):
    """The line's members, or None if it is a bad row."""
    try:
        members = parsed(line.decode(errors="replace"))
        "".join(item for item in inside(members) if isinstance(item, str)).encode()
    except ValueError:
        return None
    if not isinstance(members, Members) or any("\0" in key for key, _ in members):
        return None
    return None if any(map(repeats, inside(members) if use is AS_JSONB else [members])) else dict(members)


def check(lines, use):
    text = b"".join(line + b"\n" for line in lines)
    objects = split_objects(text, OPTIONS)
    keys = list(objects.values)
    batch = batch_of(text, objects, 0, [(key, use) for key in keys])
    wanted = {number: expected_row(line, use) for number, line in enumerate(lines) if line.strip(b" \t\r")}
    assert [line.number for line in batch.malformed] == [n for n, row in wanted.items() if row is None]
    assert batch.numbers.tolist() == [n for n, row in wanted.items() if row is not None]
    columns = dict(zip(keys, (column.to_pylist() for column in batch.columns), strict=True))
    for index, number in enumerate(batch.numbers.tolist()):
        assert wanted[number].keys() <= columns.keys()
        for key, column in columns.items():
            value, found = wanted[number].get(key), column[index]
            if value is None or (use is AS_TEXT and isinstance(value, str)):
                assert found == value
            else:
                assert repr(parsed(found)) == repr(value)


@pytest.mark.parametrize("use", [AS_TEXT, AS_JSON, AS_JSONB], ids=["text", "json", "jsonb"])
def test_any_lines_split_as_python_reads_them(use):
    rng = random.Random(use.type.kind)
    for _ in range(25):
        lines = [random_line(rng) for _ in range(80)]
        check([(damaged(rng, line) if rng.random() < 0.4 else line).encode() for line in lines], use)


def test_soups_of_tokens_split_as_python_reads_them():
    rng = random.Random(1)
    tokens = ["{", "}", "[", "]", ",", '"a":', '"b":', "1", '"s"', ',"c":', "[1", "1]", "{}", "1}"]
    lines = ['{"k":' + "".join(rng.choices(tokens, k=rng.randint(1, 6))) + "}" for _ in range(10_000)]
    check([line.encode() for line in lines], AS_JSONB)


def test_one_damaged_line_among_lines_of_one_pattern_is_found():
    rng = random.Random(2)
    for _ in range(200):
        pattern = rng.choice(['{"a":%s,"b":%s}', '{"a": %s, "b": %s}\r'])
        scalar = rng.choice([random_scalar, lambda rng: rng.choice(["0", "-1.50", "10", "0.5"])])
        lines = [pattern % (scalar(rng), scalar(rng)) for _ in range(40)]
        index = rng.choice([0, 20, 39])
        lines[index] = damaged(rng, lines[index])
        check([line.encode() for line in lines], AS_TEXT)


@pytest.mark.parametrize("options", [{}, {"separators": (",", ":"), "ensure_ascii": False}])
def test_usual_lines_take_the_fast_path(options):
    rows = [{"id": n, "name": [None, 'é": \\', ": "][n % 3], "x": n / 7e6, "ok": n > 5} for n in range(30)]
    lines = [json.dumps(row, **options).encode() + b"\n" for row in rows]
    objects = fast_path.split(text := b"".join(lines), Escapes(text), OPTIONS)
    batch = batch_of(b"", objects, 1, [("name", AS_TEXT)])
    assert batch.columns == [pa.array([row["name"] for row in rows])]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"a": 1', "not valid JSON: expecting ',' delimiter at character 8"),
        (b'{"a": 1}{"a": 2}', "extra data at character 9"),
        (b'{"a": NaN}', "JSON has no NaN"),
        (b"[1]", "not an object"),
        (b'{"a": 1, "\\u0061": 2}', 'key "a" is repeated'),
        (b'{"a": "\\ud83d"}', "lone surrogate"),
        (b'{"a\\u0000": 1}', "a key holds a NUL"),
        (b'{"\xe9": 1}', "a key is not valid UTF-8"),
        (b'{"a":' + b"[" * 101 + b"]" * 101 + b"}", "more than 100 levels"),
        (b'{"a":' + b"[" * 100_000, "more than 100 levels"),
    ],
    ids=range(10),
)
def test_a_malformed_line_is_told_why(line, reason):
    assert reason in split_objects(b"{}\n" + line, OPTIONS).errors[1]


def test_nesting_up_to_the_limit_is_read():
    check([b'{"a":' + b"[" * 100 + b"]" * 100 + b"}"], AS_JSON)


def test_any_spelling_of_a_number_is_judged_as_python_judges_it():
    rng = random.Random(3)
    for _ in range(300):
        lines = [b'{"a":%b,"b":"x"}' % rng.choice([b"10", b"-0.25"])] * 20
        word = "".join(rng.choices("0019.-e+", k=rng.randint(1, 4))) + "7" * rng.choice([0, 0, 9, 40])
        lines[rng.choice([0, 19])] = b'{"a":%b,"b":"x"}' % word.encode()
        check(lines, AS_TEXT)
