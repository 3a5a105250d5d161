"""Columns of raw bytes, whose text is hexadecimal: `bytea`, `uuid` and `macaddr`."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ybload.arrow import buffers
from ybload.arrow.buffers import Bytes
from ybload.convert.combine import among, marked, redone, with_faults
from ybload.convert.result import Converted, Mask, faults_where
from ybload.convert.text.columns import clean_text, matches
from ybload.convert.text.from_bytes import texts_of, uuid_text
from ybload.options.load import ValueOptions

_HEX = "[0-9a-fA-F]"


def unhex(data: Bytes) -> tuple[Bytes, Mask]:
    """The bytes for pairs of hex digits, and which pairs were not digits."""
    values = data - np.uint8(ord("0"))
    letters = data | np.uint8(32)
    letters -= np.uint8(ord("a"))
    wrong = values > 9
    wrong &= letters > 5
    # Of a digit's two readings the wrong one is the greater, as it has wrapped around or is past 15.
    letters += np.uint8(10)
    pairs = np.minimum(values, letters, out=values).view("<u2")
    pairs *= np.uint16(0x1001)
    pairs >>= np.uint16(8)
    return pairs.astype(np.uint8), wrong.view(np.uint16) != 0


def _items(array: pa.Array, width: int) -> tuple[NDArray[Any], Mask]:
    """The rows as items of `width` bytes, and which rows have that length."""
    offsets, data = buffers.split(array)
    fits = buffers.lengths_of(array) == width
    if fits.all():
        return data.view(f"V{width}"), fits
    if not fits.any():
        return np.zeros(len(array), f"V{width}"), fits
    return buffers.windows(data, f"V{width}")[offsets[:-1] * fits], fits


def _from_layout(text: pa.Array, layout: str) -> tuple[NDArray[Any], Mask]:
    """The bytes of the rows that look like `layout`, in which x is a digit, and which rows those are."""
    items, fits = _items(text, len(layout))
    characters = items.view(np.uint8).reshape(len(text), len(layout))
    size = layout.count("x") // 2
    digits = np.empty((len(text), 2 * size), np.uint8)
    place = 0
    for run in re.finditer("x+|.", layout):
        if run[0][0] != "x":
            fits &= characters[:, run.start()] == ord(run[0])
            continue
        item = f"V{len(run[0])}"
        digits[:, place : place + len(run[0])].view(item)[:] = characters[:, slice(*run.span())].view(item)
        place += len(run[0])
    values, wrong = unhex(digits.ravel())
    if wrong.any():
        fits[np.flatnonzero(wrong) // size] = False
    return values.view(f"V{size}"), fits


def _without(text: pa.Array, characters: str) -> pa.Array:
    for character in characters:
        text = pc.replace_substring(text, pattern=character, replacement="")
    return text


def to_uuid(array: pa.Array) -> Converted:
    valid = buffers.valid_of(array)
    if isinstance(array.type, pa.UuidType):
        return Converted(buffers.numbers_of(array.storage, "V16"), valid)
    if array.type == pa.binary():
        items, raw = _items(array, 16)
        return redone(Converted(items.copy(), valid), ~raw, array.view(pa.string()), to_uuid)
    values, fits = _from_layout(array, "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx")
    return redone(Converted(values, valid), ~fits, array.view(pa.binary()), _unusual_uuid)


def _unusual_uuid(text: pa.Array) -> Converted:
    body = f"(?:{_HEX}{{4}}-?){{7}}{_HEX}{{4}}"
    good = matches(text, rf"^(?:{body}|\{{{body}\}})$")
    values, _ = _from_layout(_without(text, "-{}"), "x" * 32)
    return Converted(values, None, faults_where(~good, "not a valid uuid"))


def binary_uuid_text(array: pa.Array) -> pa.Array:
    """The text of uuids in a binary field. A value that is not 16 bytes long is text already."""
    rows = np.flatnonzero(among(buffers.lengths_of(array) == 16, buffers.valid_of(array)))
    return buffers.replace_rows(array, rows, uuid_text(buffers.take(array, rows)))


def to_macaddr(text: pa.Array) -> Converted:
    values, fits = _from_layout(text, "xx:xx:xx:xx:xx:xx")
    return redone(Converted(values, buffers.valid_of(text)), ~fits, text.view(pa.binary()), _unusual_macaddr)


def _unusual_macaddr(text: pa.Array) -> Converted:
    """Read the seven layouts that PostgreSQL documents. One digit is enough between colons or hyphens."""
    text = pc.ascii_trim_whitespace(text.view(pa.string())).view(pa.binary())
    single = matches(text, f"^{_HEX}{{1,2}}(?:(?::{_HEX}{{1,2}}){{5}}|(?:-{_HEX}{{1,2}}){{5}})$")
    grouped = matches(text, "^(?:x{6}[:-]?x{6}|x{4}-x{4}-x{4}|x{4}[.]x{4}[.]x{4})$".replace("x", _HEX))
    text = _without(pc.replace_substring(text, pattern="-", replacement=":"), ".")
    groups = pc.split_pattern(buffers.only(text, single | grouped), pattern=":")
    padded = pc.ascii_lpad(groups.values.view(pa.string()), width=2, padding="0")
    offsets, data = buffers.split(padded)
    values, _ = _from_layout(buffers.binary(offsets[buffers.offsets_of(groups)], data), "x" * 12)
    return Converted(values, None, faults_where(~(single | grouped), "not a valid macaddr"))


def to_bytea(array: pa.Array, values: ValueOptions) -> Converted:
    """Binary is taken as it is. Strings are read as PostgreSQL reads them: in hex after \\x, else escaped."""
    valid = buffers.valid_of(array)
    if isinstance(array.type, pa.UuidType):
        return to_uuid(array)
    if array.type == pa.binary():
        return Converted(array, valid)
    text, faults = clean_text(array, values)
    text = text.view(pa.binary())
    in_hex = buffers.mask_of(pc.starts_with(text, pattern="\\x"))
    if not among(~in_hex, valid).any():
        return with_faults(_from_hex(text), faults)
    offsets, data = buffers.split(text)
    escaped = marked(buffers.rows_holding(offsets, data == ord("\\")), len(text))
    converted = redone(Converted(text, valid), in_hex, text, _from_hex)
    return with_faults(redone(converted, escaped & ~in_hex, text, _from_escapes), faults)


def _from_hex(text: pa.Array, blanks_removed: bool = False) -> Converted:
    valid = buffers.valid_of(text)
    digits = pc.binary_replace_slice(text, start=0, stop=2, replacement="")
    bad = buffers.lengths_of(digits) % 2 == 1
    offsets, data = buffers.split(buffers.join([buffers.only(digits, ~bad)]))
    values, wrong = unhex(data)
    bad[buffers.rows_holding(offsets // 2, wrong)] = True
    converted = Converted(buffers.binary(offsets // 2, values), valid)
    return converted if blanks_removed else redone(converted, bad, text, _from_spaced_hex)


def _from_spaced_hex(text: pa.Array) -> Converted:
    good = matches(text, rf"^\\x(?:[ \t\n\r]|{_HEX}{{2}})*$")
    converted = _from_hex(_without(text, " \t\n\r"), blanks_removed=True)
    return with_faults(converted, faults_where(~good, "not a valid bytea: \\x needs pairs of hex digits"))


def _from_escapes(text: pa.Array) -> Converted:
    good = matches(text, r"^(?:[^\\]|\\\\|\\[0-3][0-7][0-7])*$")
    # What is left is a subset of Python's own escapes.
    rows = buffers.only(text, good).to_pylist()
    values = [(row or b"").decode("unicode_escape").encode("latin-1") for row in rows]
    reason = "not a valid bytea: a backslash needs another, or three octal digits"
    return Converted(texts_of(*values), None, faults_where(~good, reason))
