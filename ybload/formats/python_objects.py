"""A pandas column of Python objects, where one Arrow type for all its values would alter some.

Arrow takes the type from the first values, and forces the others into it: a datetime after a date loses its
time, and a dict gets the keys of all the others. Such a column is given as text or JSON instead.
"""

import json
import math
import sys
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
from pyarrow import types

Test = Callable[[Any], bool]


def unaltered(frame: Any, table: pa.Table, *, flatten: bool) -> pa.Table:
    """Correct the `table` that Arrow made of `frame`. To `flatten` a dict, a missing key is rightly NULL."""
    columns = [column for _, column in frame.items()]
    if frame.index.dtype == object:
        columns += map(frame.index.get_level_values, range(frame.index.nlevels))
    for index, (field, values) in enumerate(zip(table.schema, columns, strict=False)):
        if values.dtype != object or not (altered := _alteration(field.type, flatten)):
            continue
        if any(map(altered, values.dropna())):
            kind, write = (pa.json_(), _json) if types.is_nested(field.type) else (pa.string(), _text)
            texts = pa.array([None if _missing(value) else write(value) for value in values], pa.string())
            table = table.set_column(index, field.with_type(kind), texts.cast(kind))
    return table


def _alteration(kind: pa.DataType, flatten: bool, *, inner: bool = False) -> Test | None:
    """Return a test of whether the type would alter a value, or None if it alters none."""
    if types.is_date(kind):
        return lambda value: isinstance(value, datetime) and not _missing(value)
    if types.is_timestamp(kind):
        naive = kind.tz is None
        return lambda value: not _missing(value) and (getattr(value, "tzinfo", None) is None) != naive
    if types.is_time(kind):
        return lambda value: getattr(value, "tzinfo", None) is not None
    if types.is_floating(kind):
        # In JSON, 1 and 1.0 differ.
        return lambda value: isinstance(value, int if inner and not flatten else bool)
    if types.is_list(kind) and (item := _alteration(kind.value_type, False, inner=inner)):
        return lambda value: not _missing(value) and any(map(item, value))
    if types.is_struct(kind):
        tests = {field.name: _alteration(field.type, flatten, inner=True) for field in kind}
        return lambda value: (
            isinstance(value, dict)
            and (
                (len(value) != len(tests) and not flatten)
                or any(test(value.get(name)) for name, test in tests.items() if test)
            )
        )
    return None


def _missing(value: Any) -> bool:
    return sys.modules["pandas"].isna(value) is True


def _text(value: Any) -> str:
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _json(value: Any) -> str:
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind not in "mM":
        value = value.tolist()
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_json(key)}: {_json(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple | set | np.ndarray):
        return f"[{', '.join(map(_json, value))}]"
    if _missing(value):
        return "null"
    if isinstance(value, bool | int | str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, float | Decimal) and math.isfinite(value):
        return str(value)
    if isinstance(value, date | time | np.datetime64 | UUID):
        return json.dumps(_text(value))
    raise ValueError(f"its dicts differ in their keys or types, and JSON cannot hold the value {value!r}")
