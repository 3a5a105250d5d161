"""VARIANT values, encoded and shredded here by the specification, against the JSON of the same values."""

import datetime as dt
import json
import random
import struct
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ybload.formats.columnar.variant.shredded import layout_problem, variant_json

KEYS = ["b", "a", "", 'q"\\', "é", "long" * 70]
GROUP = pa.struct({"metadata": pa.binary(), "value": pa.binary()})


def numbers(values, width):
    return b"".join(value.to_bytes(width, "little") for value in values)


def width_for(most, chance):
    return chance.randint(max(1, (most.bit_length() + 7) // 8), 4)


def metadata_of(keys, width=2):
    names = [key.encode() for key in keys]
    offsets = [sum(map(len, names[:count])) for count in range(len(names) + 1)]
    return bytes([1 | width - 1 << 6]) + numbers([len(names), *offsets], width) + b"".join(names)


def encoded(value, keys, chance):
    """Any valid encoding of a value: sizes and the order of an object's values are left to chance."""
    if value is None or isinstance(value, bool):
        return bytes([4 * [None, True, False].index(value)])
    if isinstance(value, int):
        size = chance.choice([size for size in range(4) if value.bit_length() < 8 << size])
        return bytes([4 * (3 + size)]) + value.to_bytes(1 << size, "little", signed=True)
    if isinstance(value, float):
        return b"\x1c" + struct.pack("<d", value)
    if isinstance(value, str):
        size = len(text := value.encode())
        return (
            bytes([4 * size + 1]) if size < 64 and chance.random() < 0.7 else b"\x40" + numbers([size], 4)
        ) + text
    keyed = isinstance(value, dict)
    items = [
        encoded(item, keys, chance) for item in ([value[key] for key in sorted(value)] if keyed else value)
    ]
    body, offsets = b"", [0] * len(items)
    for index in chance.sample(range(len(items)), len(items)) if keyed else range(len(items)):
        offsets[index] = len(body)
        body += items[index]
    width, id_width, large = width_for(len(body), chance), chance.randint(1, 4), chance.randint(0, 1)
    flags = width - 1 | (id_width - 1 << 2 | large << 4 if keyed else large << 2)
    ids = numbers(map(keys.index, sorted(value)), id_width) if keyed else b""
    head = bytes([flags << 2 | 3 - keyed]) + numbers([len(items)], 1 + 3 * large)
    return head + ids + numbers([*offsets, len(body)], width) + body


SCALARS = {int: pa.int64(), str: pa.string(), float: pa.float64(), bool: pa.bool_()}


def group_type(shape):
    if isinstance(shape, list):
        typed = pa.list_(pa.struct(group_type(shape[0])))
    elif isinstance(shape, dict):
        typed = pa.struct({key: pa.struct(group_type(inner)) for key, inner in shape.items()})
    else:
        typed = SCALARS.get(shape)
    return {"value": pa.binary()} | ({"typed_value": typed} if typed else {})


def shredded(value, shape, keys, chance):
    if isinstance(shape, list) and isinstance(value, list):
        return {"typed_value": [shredded(item, shape[0], keys, chance) for item in value]}
    if isinstance(shape, dict) and isinstance(value, dict):
        rest = {key: item for key, item in value.items() if key not in shape}
        fields = {
            key: shredded(value[key], shape[key], keys, chance) if key in value else {} for key in shape
        }
        return {"value": encoded(rest, keys, chance) if rest else None, "typed_value": fields}
    return {"typed_value": value} if type(value) is shape else {"value": encoded(value, keys, chance)}


def decoded(rows, kind=GROUP):
    """Each row's JSON, or the reason why it has none."""
    assert not layout_problem(kind)
    array, errors = variant_json(pa.array([None, *rows], kind)[1:])
    texts = array.storage.view(pa.binary()).to_pylist()
    return [next((why for bad, why in errors if bad[row]), text) for row, text in enumerate(texts)]


def nested(leaves, lists):
    keyed = st.sampled_from(KEYS)
    return st.recursive(
        leaves,
        lambda inner: lists(inner) | st.dictionaries(keyed, inner, min_size=lists is not st.lists),
        max_leaves=8,
    )


VALUES = nested(
    st.none() | st.booleans() | st.integers(1 - 2**63, 2**63 - 1) | st.sampled_from([0.1, -0.0, 3.0])
    | st.text(st.characters(min_codepoint=1, exclude_categories=["Cs"]), max_size=70),
    st.lists,
)  # fmt: skip
SHAPES = nested(st.sampled_from([None, *SCALARS]), lambda inner: st.lists(inner, min_size=1, max_size=1))


@settings(max_examples=50)
@given(st.lists(VALUES, min_size=1, max_size=6), SHAPES, st.integers())
def test_the_json_is_the_same_however_a_value_is_stored(values, shape, seed):
    chance, rows = random.Random(seed), []
    for value in values:
        keys = chance.sample(KEYS, len(KEYS))
        rows.append(
            {"metadata": metadata_of(keys, chance.randint(2, 4)), **shredded(value, shape, keys, chance)}
        )
    texts = [json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False) for value in values]
    kind = pa.struct({"metadata": pa.binary(), **group_type(shape)})
    assert decoded([*rows, None], kind) == [*map(str.encode, texts), None]


def test_any_damage_gives_json_or_a_bad_row_and_spares_the_other_rows():
    chance, rows = random.Random(1), []
    value = {"a": [1, "text", {"b": None, "é": [[], 2.5]}], "b": {"": 70000}, "é": "x" * 70}
    for _ in range(3000):
        row = {"metadata": metadata_of(KEYS[:5]), "value": encoded(value, KEYS, chance)}
        part = chance.choice(["metadata", "value", "value"])
        place = chance.randrange(len(row[part]))
        ending = chance.choice([b"", chance.randbytes(1) + row[part][place + 1 :], chance.randbytes(9)])
        rows += [{**row, part: row[part][:place] + ending}, row]
    results = decoded(rows)
    assert all(json.loads(text) == value for text in results[1::2])
    texts = [text for text in results[::2] if isinstance(text, bytes)]
    assert 0 < len(texts) < 1500
    assert all(json.loads(text.decode(errors="replace"), strict=False) for text in texts)


UUID = uuid.UUID("f24f9b64-81fa-49d1-b74e-8c09a6e31c56")
PRIMITIVES = [
    (7, struct.pack("<d", float("nan")), pa.array([float("nan")]), '"NaN"'),
    (8, b"\x02" + struct.pack("<i", -150), pa.array([Decimal("-1.50")]), "-1.50"),
    (8, b"\x0c" + struct.pack("<i", 1), pa.array([Decimal("1e-12")]), "0.000000000001"),
    (9, b"\x00" + struct.pack("<q", 10**17), pa.array([Decimal(10**17)]), str(10**17)),
    (10, b"\x01" + numbers([10**37 + 1], 16), pa.array([Decimal(f"{10**36}.1")]), f"{10**36}.1"),
    (11, struct.pack("<i", -1), pa.array([dt.date(1969, 12, 31)]), '"1969-12-31"'),
    (12, numbers([5], 8), pa.array([5], pa.timestamp("us", "UTC")), '"1970-01-01T00:00:00.000005+00:00"'),
    (13, numbers([5], 8), pa.array([5], pa.timestamp("us")), '"1970-01-01T00:00:00.000005"'),
    (14, struct.pack("<f", 0.1), pa.array([0.1], pa.float32()), "0.1"),
    (15, numbers([2], 4) + b"\0\xff", pa.array([b"\0\xff"]), '"AP8="'),
    (17, numbers([1500000], 8), pa.array([1500000], pa.time64("us")), '"00:00:01.5"'),
    (18, numbers([5], 8), pa.array([5], pa.timestamp("ns", "UTC")), '"1970-01-01T00:00:00.000000005+00:00"'),
    (19, numbers([5], 8), pa.array([5], pa.timestamp("ns")), '"1970-01-01T00:00:00.000000005"'),
    (20, UUID.bytes, pa.array([UUID.bytes], pa.uuid()), f'"{UUID}"'),
]


@pytest.mark.parametrize(("type_id", "content", "typed", "text"), PRIMITIVES)
def test_each_primitive_follows_the_json_rules(type_id, content, typed, text):
    assert decoded([(b"\x01\0", bytes([4 * type_id]) + content)]) == [text.encode()]
    group = pa.StructArray.from_arrays([pa.array([b"\x01\0\0"]), typed], ["metadata", "typed_value"])
    assert not layout_problem(group.type)
    assert variant_json(group)[0].to_pylist() == [text]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"value": b"\0", "metadata": b"\x02\0\0"}, "version 1"),
        ({"value": b"\0", "metadata": None}, "metadata is not valid"),
        ({"value": b""}, "do not fit"),
        ({"value": b"\0\0"}, "do not fit"),
        ({"value": b"\xfc"}, "not valid"),
        ({"value": b"\x13\xff\xff\xff\xff"}, "do not fit"),
        ({"value": b"\x02\x01\x09\x00\x01\0"}, "not in its metadata"),
        ({"value": b"\x02\x02\x00\x00\x00\x01\x02\0\0"}, "a key twice"),
        # Members that share their bytes could double the text at each depth.
        ({"value": b"\x02\x02\x00\x01\x00\x00\x01\0"}, "do not fit"),
        ({"value": b"\0", "typed_value": {"a": {}}}, "is no object"),
        ({"value": b"\x02\x01\x01\x00\x01\0", "typed_value": {"a": {}}}, "value too"),
        ({"typed_value": {"a": {"value": b"\0", "typed_value": 1}}}, "both a value and a typed_value"),
    ],
)
def test_what_is_damaged(row, reason):
    kind = pa.struct({"metadata": pa.binary(), **group_type({"a": int})})
    bad, neither = decoded([{"metadata": metadata_of(KEYS), **row}, {"metadata": b"\x01\0\0"}], kind)
    assert reason in bad and neither == b"null"


def test_limits():
    def arrays(depth):
        heads = (b"\x0f\x01" + numbers([0, 10 * left + 1], 4) for left in reversed(range(depth)))
        return b"\x01\0\0", b"".join(heads) + b"\0"

    uses = encoded([{"k": None}] * 200, ["k"], random.Random(1))
    found = decoded([arrays(100), arrays(101), arrays(20_000), (metadata_of(["k" * 3_000_000], 4), uses)])
    assert found[0] == b"[" * 100 + b"null" + b"]" * 100
    assert "100 levels" in found[1] and found[2] == found[1] and "512 MB" in found[3]
