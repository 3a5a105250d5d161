"""Character and enum columns."""

import datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.convert.harness import BAD, reference, reloaded, rules, stored
from tests.support.database import Database


@pytest.mark.parametrize("sql_type", ["text", "varchar", "varchar(3)", "char(3)", "char", "bpchar"])
@settings(max_examples=15)
@given(st.lists(st.none() | st.text(" aé€😀\0\\\t\n", max_size=6), min_size=1, max_size=12))
def test_strings(module_db, sql_type, texts):
    found = stored(module_db, pa.array(["skipped", *texts], pa.string())[1:], sql_type)
    assert found == reference(module_db, texts, sql_type)
    assert not [value for value in found if value == BAD and value.by_server]


@settings(max_examples=40)
@given(
    st.lists(st.lists(st.sampled_from(b"a\x80\x90\xa0\xbf\xc0\xc3\xe0\xed\xf0\xf4"), max_size=4).map(bytes))
)
def test_binary_loads_where_it_is_valid_utf8(module_db, values):
    array = pa.array(values, pa.binary())
    repaired = [value.decode(errors="replace") for value in values]
    wanted = [text if text.encode() == value else BAD for text, value in zip(repaired, values, strict=True)]
    assert stored(module_db, array, "text") == reloaded(module_db, array, "text") == wanted
    assert stored(module_db, array.view(pa.string()), "text", rules(on_invalid_char="REPLACE")) == repaired


def test_a_character_split_between_rows_is_invalid_in_both(module_db):
    assert stored(module_db, pa.array([b"\xc3", b"\xa9", b"\xc3\xa9"]), "text") == [BAD, BAD, "é"]


def test_each_fault_names_its_repair(module_db):
    array = pa.array([b"a\0b", b"a\xff", "éééé".encode(), b"\0\xffabc", None])
    options = ["--on-zero-char", "--encoding", "--on-string-too-long"]
    for option, found in zip(options, stored(module_db, array, "varchar(3)"), strict=False):
        assert option in found.reason
    how = rules(on_zero_char="REMOVE", on_invalid_char="REPLACE", on_string_too_long="TRUNCATE")
    assert stored(module_db, array, "varchar(3)", how) == ["ab", "a\ufffd", "ééé", "\ufffdab", None]


def test_types_that_the_server_would_cut_silently(module_db):
    names = pa.array(["x" * 63, "é" * 32])
    assert stored(module_db, names, "name") == ["x" * 63, BAD]
    assert stored(module_db, names, "name", rules(on_string_too_long="TRUNCATE")) == ["x" * 63, "é" * 31]
    assert stored(module_db, pa.array(["a", "", "ab"]), '"char"') == ["a", "", BAD]
    assert stored(module_db, pa.array(["101", "1011", "1"]), "bit(3)") == ["101", BAD, BAD]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (7, "7"),
        (0.1, "0.1"),
        (True, "true"),
        (Decimal("1.50"), "1.50"),
        (datetime.date(1, 2, 3), "0001-02-03"),
    ],
)
def test_any_scalar_is_stored_as_text(module_db, value, text):
    assert stored(module_db, pa.array([value, None]), "text") == [text, None]


def test_enums(module_db):
    module_db.run("CREATE TYPE mood AS ENUM ('sad', 'é', '', '1')")
    texts = ["sad", "é", "", "Sad", " sad", "\0", None]
    found = stored(module_db, pa.array(texts), "mood")
    assert found == reference(module_db, texts, "mood")
    assert found[3].reason == "not a label of mood"
    assert stored(module_db, pa.array([1, 2]), "mood") == ["1", BAD]


def test_a_database_in_another_encoding(server):
    server.run("CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    database = Database(server, "latin")
    database.run("SET client_encoding = 'UTF8'")
    assert stored(database, pa.array(["ééé", "€"]), "varchar(3)") == ["ééé", BAD]
    database.close()
    server.run("DROP DATABASE latin WITH (FORCE)")
