"""Text that PostgreSQL can store, and the columns that hold it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ybload.arrow import buffers
from ybload.convert.column_type import ColumnType
from ybload.convert.result import Converted, Fault, Mask, faults_where
from ybload.convert.text.from_bytes import strings_of
from ybload.options.load import ValueOptions

BLANKS = " \t\n\r\v\f"
"""What PostgreSQL's input functions skip around a value."""
_BYTE_LIMITS = {"name": 63, "char": 1}
TYPMOD_BIAS = 4
_NOT_UTF8 = "not valid UTF-8 (a text file in another encoding needs --encoding, such as cp1252)"
_NUL = "holds a NUL character (--on-zero-char REMOVE would drop it)"
_BINARY = "binary data, not text (a bytea column would hold it)"


def clean_text(array: pa.Array, values: ValueOptions) -> tuple[pa.Array, list[Fault]]:
    """Strings or bytes as valid UTF-8 with no NUL. Rows that may not be repaired are emptied."""
    text = array.view(pa.string())
    offsets, data = buffers.split(text)
    # As signed bytes, NUL and everything outside ASCII are the ones below 1.
    if data.view(np.int8).min(initial=1) > 0:
        return text, []
    valid = buffers.valid_of(text)
    faults = []
    if len(rows := _not_null(_invalid_rows(text), valid)):
        if values.on_invalid_char == "REPLACE":
            broken = buffers.take(array.view(pa.binary()), rows).to_pylist()
            repaired = strings_of(value.decode(errors="replace") for value in broken)
            text = buffers.replace_rows(text, rows, repaired)
        else:
            faults += _unless_binary(text, rows, _NOT_UTF8)
    if not data.all() and len(rows := _not_null(buffers.rows_holding(offsets, data == 0), valid)):
        if values.on_zero_char == "REMOVE":
            cleaned = pc.replace_substring(buffers.take(text, rows), pattern="\0", replacement="")
            text = buffers.replace_rows(text, rows, cleaned)
        else:
            for fault in faults:
                rows = np.setdiff1d(rows, fault.rows)
            faults += _unless_binary(text, rows, _NUL)
    for fault in faults:
        text = buffers.replace_rows(text, fault.rows, pa.repeat(strings_of([""])[0], len(fault.rows)))
    return text, faults


def _unless_binary(text: pa.Array, rows: NDArray[np.intp], reason: str) -> list[Fault]:
    """Faults for `rows`. Rows with control characters are called binary, as the hint would destroy them."""
    binary = matches(buffers.take(text, rows), r"[\x01-\x08]")
    found = [(rows[binary], _BINARY), (rows[~binary], reason)]
    return [Fault(some, why) for some, why in found if len(some)]


def _not_null(rows: NDArray[np.intp], valid: Mask | None) -> NDArray[np.intp]:
    return rows if valid is None else rows[valid[rows]]


def _invalid_rows(text: pa.Array) -> NDArray[np.intp]:
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        offsets, data = buffers.split(text)
        suspects = buffers.rows_holding(offsets, data > 127)
        pattern = (
            r"^(?:[\x00-\x7f]|[\xc2-\xdf][\x80-\xbf]"
            r"|(?:\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f])[\x80-\xbf]"
            r"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf]{2})*$"
        )
        return suspects[~matches(buffers.take(text, suspects), pattern)]
    return np.empty(0, np.intp)


def matches(text: pa.Array, pattern: str) -> Mask:
    """Which rows match, byte by byte, so that invalid UTF-8 can too. A NULL does not match."""
    text = text.view(pa.binary()) if text.type == pa.string() else text
    return buffers.mask_of(pc.match_substring_regex(text, pattern=pattern))


def trimmed(text: pa.Array) -> pa.Array:
    return pc.ascii_trim(text.view(pa.string()), characters=BLANKS)


def to_text_column(array: pa.Array, column: ColumnType, values: ValueOptions) -> Converted:
    text, faults = clean_text(array, values)
    valid = buffers.valid_of(text)
    if len(rows := _not_null(_too_long(text, column), valid)):
        if values.on_string_too_long == "TRUNCATE":
            text = buffers.replace_rows(text, rows, _cut(buffers.take(text, rows), column))
        else:
            reason = f"too long for {column.sql} (--on-string-too-long TRUNCATE would cut it)"
            faults.append(Fault(rows, reason))
    return Converted(text.view(pa.binary()), valid, faults)


def _too_long(text: pa.Array, column: ColumnType) -> NDArray[np.intp]:
    if column.kind in _BYTE_LIMITS:
        return np.flatnonzero(buffers.lengths_of(text) > _BYTE_LIMITS[column.kind])
    if column.kind not in ("varchar", "bpchar") or column.typmod < TYPMOD_BIAS:
        return np.empty(0, np.intp)
    limit = column.typmod - TYPMOD_BIAS
    rows = np.flatnonzero(buffers.lengths_of(text) > limit)
    if not len(rows):
        return rows
    # The server itself drops blanks that are past the limit.
    characters = pc.utf8_length(pc.ascii_rtrim(buffers.take(text, rows), characters=" "))
    return rows[buffers.numbers_of(characters, np.int32) > limit]


def _cut(text: pa.Array, column: ColumnType) -> pa.Array:
    if limit := _BYTE_LIMITS.get(column.kind):
        heads = pc.binary_slice(text.view(pa.binary()), start=0, stop=limit).to_pylist()
        return strings_of(head.decode(errors="ignore") for head in heads)
    return pc.utf8_slice_codeunits(text, start=0, stop=column.typmod - TYPMOD_BIAS)


def to_enum(array: pa.Array, column: ColumnType, values: ValueOptions) -> Converted:
    text, faults = clean_text(array, values)
    valid = buffers.valid_of(text)
    known = buffers.mask_of(pc.is_in(text, value_set=strings_of(column.labels)))
    faults += faults_where(~known, f"not a label of {column.sql}", valid)
    return Converted(text.view(pa.binary()), valid, faults)
