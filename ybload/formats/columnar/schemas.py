"""The schema that a reader shows."""

from functools import lru_cache

import pyarrow as pa

from ybload.arrow.layouts import plain_type
from ybload.errors import SourceError
from ybload.formats.columnar.batches import thinned


def check_depth(schema: pa.Schema, source: str) -> None:
    """Refuse what would overflow the stack of the code that walks a field."""
    for field in schema:
        if pa.types.is_nested(plain_type(field.type)):
            from ybload.convert.json.columns import MAX_DEPTH, depth

            if depth(field.type) > MAX_DEPTH:
                raise SourceError(
                    f'Field "{field.name}" of {source} is nested deeper than the limit of {MAX_DEPTH} levels'
                )


def shown_schema(schema: pa.Schema) -> pa.Schema:
    """Without dictionaries, which a batch may or may not have. Equal schemas become one object."""
    return _first_of(pa.schema([field.with_type(_shown_type(field.type)) for field in schema]))


def _shown_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _shown_type(kind.value_type)
    # Types that are defined in Python, as pandas' are, mean nothing to a conversion and cannot be hashed.
    return _shown_type(kind.storage_type) if isinstance(kind, pa.ExtensionType) else kind


def shown_column(column: pa.Array) -> pa.Array:
    """An array of the shown type, or a dictionary array of it."""
    if isinstance(column, pa.ExtensionArray) and isinstance(column.type, pa.ExtensionType):
        return shown_column(column.storage)
    return thinned(column)


@lru_cache(maxsize=64)
def _first_of(schema: pa.Schema) -> pa.Schema:
    return schema
