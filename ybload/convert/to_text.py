"""Any Arrow value as its shortest exact text, in a form that PostgreSQL's text input reads."""

import pyarrow as pa

from ybload.arrow.layouts import as_bytes, is_bytes, plain
from ybload.convert.text.from_scalars import scalar_text


def to_text(array: pa.Array) -> pa.Array:
    """A binary array of each value's text, with NULLs kept.

    Strings stay byte for byte, even inside nested values, which are written as JSON.
    """
    array = plain(array)
    if len(array) and pa.types.is_nested(array.type):
        from ybload.convert.json.nested import nested_text

        return nested_text(array)
    return scalar_text(array)


def bytes_or_text(array: pa.Array) -> pa.Array:
    """Like `to_text` for a plain array, but binary values are taken as text, not written in hex."""
    return as_bytes(array) if is_bytes(array.type) else to_text(array)
