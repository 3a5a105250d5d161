"""Random nested Arrow arrays in every layout, and the JSON that they mean, worked out a value at a time."""

import base64
import datetime
import json
import math
import uuid
from decimal import Decimal

import pyarrow as pa
from hypothesis import strategies as st

TEXT = st.text(st.characters(codec="utf-8", min_codepoint=1) | st.sampled_from('"\\\n\t\x01/é'), max_size=6)


def _decimals(kind):
    limit = 10**kind.precision - 1
    return st.integers(-limit, limit).map(lambda digits: Decimal(f"{digits}e{-kind.scale}"))


SCALARS = {
    pa.null(): st.none(),
    pa.bool_(): st.booleans(),
    pa.int8(): st.integers(-128, 127),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float64(): st.floats(),
    pa.date32(): st.dates(),
    pa.time64("us"): st.times(),
    pa.timestamp("us"): st.datetimes(),
    pa.timestamp("us", "UTC"): st.datetimes(timezones=st.just(datetime.UTC)),
    pa.binary(3): st.binary(min_size=3, max_size=3),
    pa.dictionary(pa.int16(), pa.string()): TEXT,
    **dict.fromkeys([pa.string(), pa.large_string(), pa.string_view()], TEXT),
    **dict.fromkeys([pa.binary(), pa.large_binary(), pa.binary_view()], st.binary(max_size=7)),
    **{kind: _decimals(kind) for kind in [pa.decimal64(9, 2), pa.decimal128(38, 10), pa.decimal256(76, 40)]},
}
_KEYS = [pa.string(), pa.large_string(), pa.int64(), pa.date32(), pa.binary(), pa.bool_()]
_LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view, lambda kind: pa.list_(kind, 2)]


def _containers(kinds):
    return st.one_of(
        st.dictionaries(TEXT, kinds, max_size=3).map(pa.struct),
        st.builds(lambda make, kind: make(kind), st.sampled_from(_LISTS), kinds),
        st.builds(pa.map_, st.sampled_from(_KEYS), kinds),
    )


NESTED_TYPES = _containers(st.recursive(st.sampled_from(list(SCALARS)), _containers, max_leaves=4))


def values_of(kind):
    if pa.types.is_struct(kind):
        members = st.tuples(*(values_of(field.type) for field in kind))
        present = members.map(lambda values: dict(zip(kind.names, values, strict=True)))
    elif pa.types.is_map(kind):
        present = st.dictionaries(SCALARS[kind.key_type], values_of(kind.item_type), max_size=3)
    elif pa.types.is_fixed_size_list(kind):
        present = st.lists(values_of(kind.value_type), min_size=2, max_size=2)
    elif pa.types.is_nested(kind):
        present = st.lists(values_of(kind.value_type), max_size=3)
    else:
        present = SCALARS[kind]
    return st.integers(0, 5).flatmap(lambda roll: present if roll < 5 else st.none())


@st.composite
def slices(draw, kinds):
    """An array that starts and ends inside its buffers, and its values."""
    kind = draw(kinds)
    values = draw(st.lists(values_of(kind), min_size=1, max_size=7))
    start, cut = draw(st.integers(0, min(2, len(values) - 1))), draw(st.integers(0, 1))
    kept = values[start : max(len(values) - cut, start + 1)]
    return pa.array(values, kind).slice(start, len(kept)), kept


def meaning(value):
    """What the JSON should hold; `normal` makes it comparable with what `parsed` gives."""
    match value:
        case dict():
            return ("object", [(_key(key), meaning(item)) for key, item in value.items()])
        case list():
            return [meaning(item) for item in value]
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case float():
            return Decimal(repr(value))
        case bytes():
            return base64.b64encode(value).decode()
        case datetime.datetime() | datetime.time():
            micro = f".{value.microsecond:06}"
            return value.isoformat().replace(micro, micro.rstrip("0"))
        case datetime.date() | uuid.UUID():
            return str(value)
    return value


def _key(key):
    return json.dumps(key) if isinstance(key, int) else meaning(key)


def parsed(text, sort=False):
    """JSON with exact numbers, and objects as their pairs in order."""

    def refuse(name):
        raise ValueError(name)

    tree = json.loads(
        text, parse_float=Decimal, parse_constant=refuse, object_pairs_hook=lambda p: ("object", p)
    )
    return normal(tree, sort)


def normal(tree, sort):
    match tree:
        case ("object", pairs) if isinstance(tree, tuple):
            pairs = [(key, normal(item, sort)) for key, item in pairs]
            return ("object", sorted(pairs, key=lambda pair: pair[0]) if sort else pairs)
        case list():
            return [normal(item, sort) for item in tree]
        case bool():
            return ("boolean", tree)
    return tree
