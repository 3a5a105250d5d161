"""`inet` and `cidr` columns.

Whole addresses are read a column at a time. PostgreSQL's short forms of IPv4 (`10/8`, `192.168`) and IPv4
within IPv6 are first written out in full, a row at a time.
"""

import re
from bisect import bisect
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ybload.arrow.buffers import arrow_of, as_binary, numbers_of, only, split, take, valid_of
from ybload.convert.binary import unhex
from ybload.convert.column_type import ColumnType
from ybload.convert.combine import redone, with_faults
from ybload.convert.copy_rows import record
from ybload.convert.result import Converted, Mask, faults_where
from ybload.convert.text.columns import matches
from ybload.convert.text.from_bytes import strings_of

_BYTE = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_FOUR = rf"{_BYTE}(?:\.{_BYTE}){{3}}"
_VERSION_4 = f"^{_FOUR}(?:/(?:3[0-2]|[12]?[0-9]))?$"
_GROUP = "[0-9a-fA-F]{1,4}"
_SHORTENED = [
    ":".join([_GROUP] * left) + "::" + (f"(?:{_GROUP}(?::{_GROUP}){{0,{6 - left}}})?" if left < 7 else "")
    for left in range(8)
]
_EIGHT = "|".join([f"{_GROUP}(?::{_GROUP}){{7}}", *_SHORTENED])
_VERSION_6 = f"^(?:{_EIGHT})(?:/(?:12[0-8]|1[01][0-9]|[1-9]?[0-9]))?$"


def to_network(array: pa.Array, column: ColumnType, in_full: bool = False) -> Converted:
    text = array.view(pa.binary())
    four = matches(text, _VERSION_4)
    quick = _packed(*_version_4(text, four), four, column)._replace(valid=valid_of(text))
    return redone(quick, ~four, text, partial(_others, column=column, in_full=in_full))


def _others(text: pa.Array, column: ColumnType, in_full: bool) -> Converted:
    six = matches(text, _VERSION_6)
    quick = _packed(*_version_6(text, six), six, column)
    if in_full:
        return with_faults(quick, faults_where(~six, f"not a valid {column.sql}"))

    def written_out(rest: pa.Array) -> Converted:
        full = [_in_full(row.decode("latin-1"), column.kind == "cidr") for row in rest.to_pylist()]
        return to_network(strings_of(full), column, in_full=True)

    return redone(quick, ~six, text, written_out)


def _without_prefix(text: pa.Array, default: int) -> tuple[pa.Array, NDArray[np.uint8]]:
    """The addresses, and the number after each one's slash."""
    bits = np.full(len(text), default, np.uint8)
    if not (split(text)[1] == ord("/")).any():
        return text, bits
    tokens = pc.split_pattern(text, pattern="/")
    offsets = numbers_of(tokens.offsets, np.int32)
    rows = np.flatnonzero(np.diff(offsets) > 1)
    bits[rows] = numbers_of(take(tokens.values, offsets[rows] + 1).cast(pa.uint8()), np.uint8)
    return pc.list_element(tokens, arrow_of(np.zeros(1, np.int32))[0]), bits


def _version_4(text: pa.Array, good: Mask) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    text, bits = _without_prefix(only(text, good), 32)
    octets = numbers_of(pc.split_pattern(text, pattern=".").values.cast(pa.uint8()), np.uint8)
    addresses = np.zeros(len(text), "V4")
    addresses[good] = octets.view("V4")
    return addresses.view(np.uint8).reshape(-1, 4), bits


def _version_6(text: pa.Array, good: Mask) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    text, bits = _without_prefix(only(text, good), 128)
    tokens = pc.split_pattern(text, pattern=":")
    offsets = numbers_of(tokens.offsets, np.int32)
    counts = np.diff(offsets)
    rows = np.repeat(np.arange(len(text)), counts)
    # Groups before the gap count from the left, and the others from the right.
    filled = np.diff(split(tokens.values)[0]) > 0
    gaps = np.concatenate(([0], np.cumsum(~filled)))
    after = gaps[1:] > gaps[offsets[rows]]
    places = np.arange(len(rows)) - offsets[rows] + after * (8 - counts[rows])
    padded = pc.ascii_lpad(tokens.values.view(pa.string()), width=4, padding="0")
    groups = np.zeros((len(text), 8), np.uint16)
    groups[rows[filled], places[filled]] = unhex(split(padded)[1])[0].view(np.uint16)[filled]
    return groups.view(np.uint8), bits


def _packed(addresses: NDArray[np.uint8], bits: NDArray[Any], good: Mask, column: ColumnType) -> Converted:
    count, size = addresses.shape
    is_cidr = column.kind == "cidr"
    faults = []
    if is_cidr:
        host_masks = np.packbits(np.arange(8 * size) >= np.arange(8 * size + 1)[:, None], axis=1)
        stray: Any = (addresses & host_masks.take(bits, axis=0)).any(axis=1)
        reason = f"not a valid {column.sql}: it has bits set to the right of the mask"
        faults = faults_where(stray, reason, good)
    family = b"\x02" if size == 4 else b"\x03"
    fields: list[Any] = [family, bits, bytes([is_cidr, size]), addresses.ravel().view(f"V{size}")]
    return Converted(as_binary(record(fields, count)), None, faults)


def _in_full(text: str, is_cidr: bool) -> str:
    """The long form of an unusual address, or nothing if it is not one."""
    if found := re.fullmatch(rf"(.*:)({_FOUR})(/\d+)?", text, re.ASCII):
        return found[1] + bytes(map(int, found[2].split("."))).hex(":", 2) + (found[3] or "")
    found = re.fullmatch(r"(0*\d{1,3}(?:\.0*\d{1,3}){0,3})(?:/0*(\d{1,2}))?", text[:200], re.ASCII)
    if not found or len(text) > 200:
        return ""
    octets = [int(octet) for octet in found[1].split(".")]
    if found[2]:
        bits = int(found[2])
    elif is_cidr:
        # The class of the network, widened to the octets that were given.
        first = octets[0]
        bits = max((8, 16, 24, 8, 32)[bisect([128, 192, 224, 240], first)], 8 * len(octets))
        bits = 4 if (bits, first) == (8, 224) else bits
    else:
        bits = 32
    if not is_cidr and bits // 8 > len(octets):
        return ""
    return "{}.{}.{}.{}".format(*octets, 0, 0, 0) + f"/{bits}"
