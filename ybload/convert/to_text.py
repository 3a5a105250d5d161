"""Any Arrow value as its shortest exact text, in a form that PostgreSQL's text input reads."""

import pyarrow as pa
from pyarrow import types

from ybload.arrow.layouts import as_bytes, is_bytes, runs_as_dictionary
from ybload.convert.text.from_scalars import scalar_text


def to_text(array: pa.Array) -> pa.Array:
    """A binary array of each value's text, with NULLs kept.

    Strings stay byte for byte, even inside nested values, which are written as JSON.
    """
    kind = array.type
    if not len(array):
        return pa.nulls(len(array), pa.binary())
    if types.is_run_end_encoded(kind):
        return to_text(runs_as_dictionary(array))
    if types.is_dictionary(kind):
        return to_text(array.dictionary).take(array.indices)
    if isinstance(kind, pa.Bool8Type):
        return to_text(array.storage.cast(pa.bool_()))
    if isinstance(kind, pa.BaseExtensionType) and not isinstance(kind, pa.UuidType):
        return to_text(array.storage)
    if types.is_nested(kind):
        from ybload.convert.json.nested import nested_text

        return nested_text(array)
    return scalar_text(array)


def bytes_or_text(array: pa.Array) -> pa.Array:
    """Like `to_text` for a plain array, but binary values are taken as text, not written in hex."""
    return as_bytes(array) if is_bytes(array.type) else to_text(array)
