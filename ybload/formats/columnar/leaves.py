"""Correcting the scalars that pyarrow reads as something else, however deep they lie in a field."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import offsets_for
from ybload.arrow.layouts import plain
from ybload.convert.result import Mask, faults_where
from ybload.formats.columnar.batches import row_numbers
from ybload.formats.columnar.schemas import shown_column
from ybload.formats.reader import Batch

RowErrors = list[tuple[Mask, str]]
"""Values that cannot be corrected, and why."""
Fixup = Callable[[pa.Array], tuple[pa.Array, RowErrors]]
Mends = Sequence[Fixup | None]
"""For each leaf of a field, depth first."""

_FLAT = {
    *(pa.Int32Array, pa.Int64Array, pa.FloatArray, pa.DoubleArray, pa.Decimal128Array),
    *(pa.BooleanArray, pa.StringArray, pa.Date32Array, pa.TimestampArray),
}


def leaf_types(kind: pa.DataType) -> list[pa.DataType]:
    inner = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    if not pa.types.is_nested(inner):
        return [kind]
    return [leaf for index in range(inner.num_fields) for leaf in leaf_types(inner.field(index).type)]


def mended_type(kind: pa.DataType, mends: Mends) -> pa.DataType:
    return mended(pa.nulls(0, kind), mends)[0].type


def mended_field(field: pa.Field, mends: Mends) -> pa.Field:
    """The field as it is once mended, without the metadata that spoke of its stored type."""
    return field.with_type(mended_type(field.type, mends)).remove_metadata()


def mended(array: pa.Array, mends: Mends) -> tuple[pa.Array, RowErrors]:
    if not any(mends):
        return array, []
    array = plain(array)
    if pa.types.is_struct(array.type):
        return _struct(array, mends)
    if pa.types.is_list(array.type) or pa.types.is_map(array.type):
        return _list(array, mends)
    if pa.types.is_union(array.type):
        return _union(array, mends)
    assert mends[0]
    return mends[0](array)


def _members(array: pa.Array, mends: Mends) -> Iterator[tuple[pa.Array, RowErrors]]:
    for index, field in enumerate(array.type):
        count = len(leaf_types(field.type))
        yield mended(array.field(index), mends[:count])
        mends = mends[count:]


def _struct(array: pa.Array, mends: Mends) -> tuple[pa.Array, RowErrors]:
    members, doubts = zip(*_members(array, mends), strict=True)
    names = [field.name for field in array.type]
    result = pa.StructArray.from_arrays(members, names, mask=_nulls(array))
    return result, [doubt for each in doubts for doubt in each]


def _union(array: pa.Array, mends: Mends) -> tuple[pa.Array, RowErrors]:
    """Only ORC has unions, which are read as sparse ones with NULL in the members that are not chosen."""
    members, doubts = zip(*_members(array, mends), strict=True)
    codes = pa.Array.from_buffers(pa.int8(), len(array), [None, array.buffers()[1]], offset=array.offset)
    names = [field.name for field in array.type]
    result = pa.UnionArray.from_sparse(
        pa.array(codes.to_numpy()), list(members), names, array.type.type_codes
    )
    return result, [doubt for each in doubts for doubt in each]


def _list(array: pa.Array, mends: Mends) -> tuple[pa.Array, RowErrors]:
    offsets = array.offsets.to_numpy()
    values, doubts = mended(array.values[offsets[0] : offsets[-1]], mends)
    offsets = offsets - offsets[0]
    if pa.types.is_map(array.type):
        result = pa.MapArray.from_arrays(offsets, values.field(0), values.field(1), mask=_nulls(array))
    else:
        result = pa.ListArray.from_arrays(offsets, values, mask=_nulls(array))
    return result, [(np.diff(offsets_for(bad)[offsets]) > 0, reason) for bad, reason in doubts]


def _nulls(array: pa.Array) -> pa.Array | None:
    return array.is_null() if array.null_count else None


def _unshared(column: pa.Array) -> pa.Array:
    """Without dictionaries inside it: small batches are joined, and Arrow cannot unite all dictionaries."""
    return mended(column, _unsharing(column.type))[0] if pa.types.is_nested(column.type) else column


def _unsharing(kind: pa.DataType) -> Mends:
    if pa.types.is_union(kind) or pa.types.is_run_end_encoded(kind) or not pa.types.is_nested(kind):
        return [_written_out if pa.types.is_dictionary(kind) else None] * len(leaf_types(kind))
    return [mend for index in range(kind.num_fields) for mend in _unsharing(kind.field(index).type)]


def _written_out(array: pa.Array) -> tuple[pa.Array, RowErrors]:
    """`mended` has made it plain already."""
    return array, []


def as_batches(
    decoded: Iterable[tuple[pa.RecordBatch, int]],
    start: int,
    order: Sequence[int],
    mends: Mapping[int, Mends],
) -> Iterator[Batch]:
    """Number the rows from `start`, put the columns in `order`, and mend those at the places in `mends`."""
    for batch, size in decoded:
        read = batch.columns
        columns = [read[index] for index in order]
        # By class, since asking thousands of small batches for their types adds up.
        columns = [each if type(each) in _FLAT else _unshared(shown_column(each)) for each in columns]
        faults = []
        for place, each in mends.items():
            columns[place], doubts = mended(columns[place], each)
            faults += [(place, fault) for bad, reason in doubts for fault in faults_where(bad, reason)]
        yield Batch(columns, row_numbers(start, batch.num_rows), faults=faults, size=size)
        start += batch.num_rows
