import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.convert.harness import BAD, reference, reloaded, rules, stored
from tests.support.loading import load, refusal


@pytest.fixture(scope="module")
def types_db(module_db):
    module_db.run("""
        CREATE DOMAIN positive AS smallint CHECK (VALUE > 0);
        CREATE TYPE pair AS (a text, gone int, b varchar(2));
        ALTER TYPE pair DROP ATTRIBUTE gone;
        CREATE TYPE item AS (n positive, inner_pair pair, pairs pair[], day date);
        CREATE TYPE ranged AS (n positive, inner_pair pair, pairs pair[], day date, span int4range);
        CREATE TYPE facts AS (n int, at timestamp, days date[], flag bool, code varchar(2));
        CREATE TYPE more_facts AS (facts facts, span int4range)""")
    return module_db


def literal(value):
    def quoted(item):
        return '"' + literal(item).replace("\\", "\\\\").replace('"', '\\"') + '"'

    if isinstance(value, dict):
        return "(" + ",".join("" if item is None else quoted(item) for item in value.values()) + ")"
    if isinstance(value, list):
        return "{" + ",".join("NULL" if item is None else quoted(item) for item in value) + "}"
    return None if value is None else str(value)


def struct_of(**members):
    """Structs whose members are in this order, and NULLs."""
    values = st.tuples(*(st.none() | member for member in members.values()))
    return st.none() | values.map(lambda row: dict(zip(members, row, strict=True)))


WORDS = st.text('a"\\ ,()é', max_size=3)
PAIRS = struct_of(a=WORDS, b=WORDS)
MEMBERS = {
    "n": st.integers(-1, 40000),
    "inner_pair": PAIRS,
    "pairs": st.lists(PAIRS, max_size=2),
    "day": st.dates(),
}
PAIR = pa.struct({"b": pa.string(), "a": pa.large_string()})
ITEM = {"day": pa.date32(), "pairs": pa.list_(PAIR), "inner_pair": PAIR, "n": pa.int64()}
CASES = {
    "item": (struct_of(**MEMBERS), pa.struct(ITEM)),
    "item[]": (st.lists(struct_of(**MEMBERS), max_size=2), pa.list_(pa.struct(ITEM))),
    "ranged": (
        struct_of(**MEMBERS, span=st.sampled_from(["[1,3]", "x"])),
        pa.struct({**ITEM, "span": pa.string()}),
    ),
}


@pytest.mark.parametrize("column", CASES)
@settings(max_examples=25)
@given(data=st.data())
def test_a_struct_is_what_its_text_gives(types_db, column, data):
    values, kind = CASES[column]
    rows = data.draw(st.lists(values, min_size=1, max_size=6))
    array = pa.array([None, *rows], kind)[1:]
    expected = reference(types_db, list(map(literal, rows)), column)
    assert stored(types_db, array, column) == expected == reloaded(types_db, array, column)


PIECES = st.lists(
    st.sampled_from(["a", " ", '""', '"', '"a,)"', "\\", '\\"', "(", ")", ",", "\n"]), max_size=3
).map("".join)


@settings(max_examples=40)
@given(
    st.lists(
        PIECES
        | st.builds(
            "{}({},{}){}".format, st.sampled_from(["", " "]), PIECES, PIECES, st.sampled_from(["", "\n", "a"])
        ),
        min_size=8,
    )
)
def test_text_is_read_as_the_server_reads_it(types_db, texts):
    assert stored(types_db, pa.array(texts), "pair") == reference(types_db, texts, "pair")


def test_options_apply_also_where_the_server_reads_the_text(types_db):
    at = dt.datetime(2024, 1, 1, tzinfo=dt.UTC)
    facts = [{"n": Decimal("3.00"), "at": at, "days": ["01/02/2024", "infinity"], "flag": 1.0, "code": "abc"}]
    how = rules("Asia/Tokyo", date_style="DMY", on_string_too_long="TRUNCATE")
    text = '(3,"2024-01-01 09:00:00","{2024-02-01,infinity}",t,ab)'
    wrapped = pa.array([{"facts": facts[0], "span": "[1,2)"}])
    for convert in (stored, reloaded):
        assert convert(types_db, pa.array(facts), "facts", how) == [text]
        assert convert(types_db, wrapped, "more_facts", how) == reference(
            types_db, [literal({"facts": text, "span": "[1,2)"})], "more_facts"
        )
        assert convert(types_db, wrapped, "more_facts", rules(on_string_too_long="TRUNCATE")) == [BAD]
    assert stored(types_db, pa.array([{"b": "abc"}]), "pair")[0].reason.startswith("member b: too long")


def test_members_match_attributes_as_fields_match_columns(types_db):
    types_db.run("CREATE TABLE t (v item)")

    def table(**members):
        return pa.table({"v": [members]})

    load(types_db, table(N=1, InnerPair={"a": "x"}))
    run = load(types_db, table(n=2, inner_pair=None, pairs=[{"a": "x", "b": "y", "c": 1}], day=None, more=1))
    assert "v.more, v.pairs.c" in str(run.events)
    assert "--allow-unmatched-fields" in refusal(types_db, table(n=3, dya="2024-01-01"))
    load(types_db, table(n=3, dya="2024-01-01"), allow_unmatched_fields=True)
    assert "no member matches" in refusal(types_db, table(other=1), allow_unmatched_fields=True)
    assert "all match attribute day" in refusal(types_db, table(DAY=None, Day=None))
    assert "member day: " in refusal(types_db, table(day=True))
    assert types_db.rows("SELECT v::text FROM t") == [
        ('(1,"(x,)",,)',),
        ('(2,,"{""(x,y)""}",)',),
        ("(3,,,)",),
    ]
