"""The identity partition values of an Iceberg data file."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from pyiceberg.conversions import to_bytes
from pyiceberg.manifest import DataFile
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import DoubleType, FloatType, NestedField, PrimitiveType

from ybload.lake.iceberg.schema import scalar


def partition_values(
    file: DataFile, spec: PartitionSpec, columns: Mapping[int, NestedField]
) -> dict[str, pa.Scalar]:
    """Return a file's partition values by column name, or raise ValueError. `columns` are the table's, by id.

    If the file also stores a column, the stored values count. Its partition value is then left out, unless
    the file's statistics show that the two agree.
    """
    values = {}
    for place, field in enumerate(spec.fields):
        column, value = columns.get(field.source_id), file.partition[place]
        if column is None or not isinstance(field.transform, IdentityTransform):
            continue
        is_stored = any(column.field_id in (sizes or ()) for sizes in (file.value_counts, file.column_sizes))
        if not is_stored and isinstance(column.field_type, DoubleType):
            raise ValueError(f'pyiceberg would round the partition values of the double "{column.name}"')
        if not is_stored or _holds_only(file, column, value):
            values[column.name] = scalar(value, column.field_type)
    return values


def _holds_only(file: DataFile, column: NestedField, value: Any) -> bool:
    """Tell whether a file's statistics prove that all its rows have this value."""
    nulls, kind = (file.null_value_counts or {}).get(column.field_id), column.field_type
    if value is None:
        return nulls == file.record_count
    # Bounds say nothing of NaN.
    if nulls != 0 or not isinstance(kind, PrimitiveType) or isinstance(kind, FloatType | DoubleType):
        return False
    lower, upper = ((bounds or {}).get(column.field_id) for bounds in (file.lower_bounds, file.upper_bounds))
    return lower == upper == to_bytes(kind, value)
