"""bytea, uuid, macaddr, inet and cidr columns."""

import string
import uuid

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.convert.harness import BAD, reference, reloaded, stored
from ybload.convert.binary import unhex

ID = uuid.UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")
ADDRESSES = """
    1.2.3.4 0.0.0.0/0 255.255.255.255/32 1.2.3.4/33 1.2.3.4/24 1.2.3.0/24 256.1.1.1 1.2.3.4.5 10 10/8
    10.1/8 10.1/16 10.1/24 10.1 128 192.168 192.168.1 224 224.1 225 240 010.001.2.3 1.2.3.4/08 1.2.3.4/
    1..2 :: ::1 1:: ::/0 1:2:3:4:5:6:7:8 1:2:3:4:5:6:7:: ::2:3:4:5:6:7:8 1::2:3:4:5:6:7:8 1:2:3:4:5:6:7
    1::2::3 :1 1: ::: 12345:: FE80::A/64 fe80::/10 ::1/129 ::1/01 ::ffff:1.2.3.4 ::ffff:1.2.3.0/120
    1:2:3:4:5:6:1.2.3.4 ::1.2.3.256 fe80::1%eth0 g::
"""
MACS = """
    08:00:2b:01:02:03 08-00-2B-01-02-03 08002b:010203 08002b-010203 0800.2b01.0203 0800-2b01-0203
    08002b010203 8:0:2b:1:2:3 08:00:2b:01:02 08:00:2b:01:02:0g 08:00-2b:01:02:03 108:00:2b:01:02:03
"""
EXAMPLES = {
    "uuid": [
        *(
            form
            for text in (str(ID), ID.hex)
            for form in (text, text.upper(), f"{{{text}}}", f" {text}", text[1:])
        ),
        *[
            "a0ee-bc99-9c0b-4ef8-bb6d-6bb9-bd38-0a11",
            f"{ID}-",
            f"{{{ID}",
            "g" + str(ID)[1:],
            str(ID).replace("-", "_"),
        ],
    ],
    "macaddr": [*MACS.split(), " 08:00:2b:01:02:03 "],
    "bytea": [
        r"\x",
        r"\x00fF",
        r"\x0",
        r"\xzz",
        "\\x 00\n11 ",
        r"\x0 0",
        "é",
        r"é\\\000\377",
        r"\400",
        "\\",
        r"\X00",
        "a\0",
    ],
    "inet": ADDRESSES.split(),
    "cidr": ADDRESSES.split(),
}
DRAWN = {
    "uuid": st.uuids().map(str),
    "macaddr": st.binary(min_size=6, max_size=6).map(lambda value: value.hex(":")),
    "bytea": st.text("\\x07a ", max_size=6) | st.binary(max_size=4).map(lambda value: r"\x" + value.hex()),
    "inet": st.builds("{}{}".format, st.ip_addresses(), st.sampled_from(["", "/0", "/17", "/32", "/99"])),
    "cidr": st.builds("{}/{}".format, st.ip_addresses(), st.integers(0, 128)),
}


def check(db, texts, sql_type):
    found = stored(db, pa.array(["skipped", *texts], pa.string())[1:], sql_type)
    assert dict(zip(texts, found, strict=True)) == dict(
        zip(texts, reference(db, texts, sql_type), strict=True)
    )
    assert not [value for value in found if value == BAD and value.by_server]


@pytest.mark.parametrize("sql_type", EXAMPLES)
def test_every_input_format(module_db, sql_type):
    check(module_db, [*EXAMPLES[sql_type], "", "é", None], sql_type)
    for text in ("", *EXAMPLES[sql_type]):
        check(module_db, [text], sql_type)


@pytest.mark.parametrize("sql_type", DRAWN)
@settings(max_examples=20)
@given(st.data())
def test_drawn_values(module_db, sql_type, data):
    check(module_db, data.draw(st.lists(st.none() | DRAWN[sql_type], max_size=10)), sql_type)


@pytest.mark.parametrize("kind", [pa.uuid(), pa.binary(16), pa.binary()])
def test_sixteen_bytes(module_db, kind):
    array = pa.array([bytes(16), ID.bytes, None], kind)[1:]
    for sql_type, text in ("uuid", str(ID)), ("bytea", r"\x" + ID.hex):
        assert stored(module_db, array, sql_type) == reloaded(module_db, array, sql_type) == [text, None]


def test_binary_may_hold_the_text_of_a_uuid(module_db):
    array = pa.array([str(ID).encode(), ID.bytes, b"short"])
    assert stored(module_db, array, "uuid") == reloaded(module_db, array, "uuid") == [str(ID), str(ID), BAD]


def test_binary_is_never_unescaped(module_db):
    array = pa.array([rb"\x00", b"", b"\0\xff"])
    wanted = [r"\x5c783030", r"\x", r"\x00ff"]
    assert stored(module_db, array, "bytea") == reloaded(module_db, array, "bytea") == wanted


def test_every_pair_of_bytes_is_read_as_hex_or_refused():
    values, wrong = unhex(np.arange(1 << 16, dtype=">u2").view(np.uint8))
    found = {pair.to_bytes(2): values[pair] for pair in np.flatnonzero(~wrong).tolist()}
    pairs = (first + second for first in string.hexdigits for second in string.hexdigits)
    assert found == {pair.encode(): int(pair, 16) for pair in pairs}
