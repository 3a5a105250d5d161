"""Arrow has many layouts for the same values. Conversions see only one of each."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import types

from ybload.arrow.buffers import arrow_of, mask_of, numbers_of, offsets_for, ticks_of

_USUAL = {
    kind.id for kind in (pa.int32(), pa.int64(), pa.float64(), pa.decimal128(1), pa.string(), pa.date32())
}
"""Common types that are already plain. Checking them first saves time on every batch."""
_NUMERALS = "ybload.numerals"
MAX_NUMERAL_DIGITS, MAX_NUMERAL_SCALE = 18, 6
"""With a greater scale, Arrow would write small decimals with an exponent."""


def numerals(unscaled: NDArray[np.int64], scale: int, valid: NDArray[np.bool_] | None) -> pa.Array:
    """Strings that are held as the decimals that they spell, for a reader that has had to parse them."""
    storage = arrow_of(unscaled, valid).view(pa.decimal64(MAX_NUMERAL_DIGITS, scale))
    return pa.ExtensionArray.from_storage(pa.opaque(storage.type, _NUMERALS, "ybload"), storage)


def is_numerals(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.OpaqueType) and kind.type_name == _NUMERALS


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type that `plain` gives. Only the top level changes; uuid and JSON keep their extension type."""
    if kind.id in _USUAL:
        return kind
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return plain_type(kind.value_type)
    if is_numerals(kind):
        return pa.string()
    if isinstance(kind, pa.BaseExtensionType):
        meant = {"arrow.uuid": pa.uuid(), "arrow.json": pa.json_(), "arrow.bool8": pa.bool_()}
        return meant.get(kind.extension_name) or plain_type(kind.storage_type)
    if types.is_large_string(kind) or types.is_string_view(kind):
        return pa.string()
    if types.is_large_binary(kind) or types.is_binary_view(kind) or types.is_fixed_size_binary(kind):
        return pa.binary()
    if isinstance(kind, pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType):
        return pa.list_(kind.value_field)
    return kind


def plain(array: pa.Array) -> pa.Array:
    """The same values with no dictionary, runs, views, fixed sizes or 64-bit offsets at the top level."""
    kind = array.type
    wanted = plain_type(kind)
    if kind == wanted:
        return array
    if types.is_dictionary(kind):
        return plain(array.dictionary).take(array.indices)
    if types.is_run_end_encoded(kind):
        return plain(runs_as_dictionary(array))
    if isinstance(kind, pa.BaseExtensionType):
        if isinstance(wanted, pa.BaseExtensionType):
            storage = array.storage if wanted == pa.uuid() else plain(array.storage)
            return pa.ExtensionArray.from_storage(wanted, storage)
        return plain(array.storage).cast(wanted)
    if types.is_list(wanted):
        lengths = numbers_of(pc.list_value_length(array)) * mask_of(array.is_valid())
        offsets = arrow_of(offsets_for(lengths)).cast(pa.int32())
        nulls = array.is_null() if array.null_count else None
        return pa.ListArray.from_arrays(offsets, array.flatten(), wanted, mask=nulls)
    if array.get_total_buffer_size() >= 2**31 and not types.is_fixed_size_binary(kind):
        # A slice keeps its parent's offsets, which may not fit in 32 bits until it is copied.
        array = pa.concat_arrays([array])
    return array.cast(wanted)


def runs_as_dictionary(array: pa.Array) -> pa.Array:
    """A run-end encoded array as a dictionary array, since Arrow cannot expand runs of every type."""
    rows = np.arange(array.offset, array.offset + len(array))
    runs = np.searchsorted(numbers_of(array.run_ends), rows, "right")
    return pa.DictionaryArray.from_arrays(arrow_of(runs), array.values, safe=False)


def is_number(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def is_bytes(kind: pa.DataType) -> bool:
    """Whether a plain type may hold text. Some writers store strings as unannotated binary."""
    return bool(kind == pa.string() or kind == pa.binary())


def infinite(array: pa.Array) -> Any:
    """1 and -1 where a date or timestamp is DuckDB's infinity: the greatest count, or its negative.

    In nanoseconds that count is a day in 2262, which pandas users write on purpose.
    """
    kind = array.type
    if kind != pa.date32() and not (types.is_timestamp(kind) and kind.unit != "ns"):
        return 0
    ticks = ticks_of(array)
    most = np.iinfo(ticks.dtype).max
    return (ticks == most).view(np.int8) - (ticks == -most).view(np.int8)


def as_bytes(array: pa.Array) -> pa.Array:
    return array.view(pa.binary())
