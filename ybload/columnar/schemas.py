"""The schema that a reader shows."""

import json
from collections.abc import Mapping
from functools import lru_cache

import pyarrow as pa

from ybload.convert.variants import plain_type
from ybload.errors import SourceError


def check_depth(schema: pa.Schema, source: str) -> None:
    """Refuse what would overflow the stack of the code that walks a field."""
    for field in schema:
        if pa.types.is_nested(plain_type(field.type)):
            from ybload.convert.json import MAX_DEPTH, depth

            if depth(field.type) > MAX_DEPTH:
                raise SourceError(
                    f'Field "{field.name}" of {source} is nested deeper than the limit of {MAX_DEPTH} levels'
                )


def shown_schema(schema: pa.Schema) -> pa.Schema:
    """Without dictionaries, which a batch may or may not have. Equal schemas become one object."""
    fields = [
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
        for field in schema
    ]
    return _first_of(pa.schema(fields))


@lru_cache(maxsize=64)
def _first_of(schema: pa.Schema) -> pa.Schema:
    return schema


def pandas_index(metadata: Mapping[bytes, bytes] | None) -> frozenset[str]:
    """The fields in which pandas stored its index."""
    try:
        indexes = json.loads((metadata or {})[b"pandas"])["index_columns"]
        return frozenset(name for name in indexes if isinstance(name, str))
    except (KeyError, TypeError, ValueError, RecursionError):
        return frozenset()
