"""A pandas column of Python objects, as Arrow arrays of one type, a slice at a time.

Arrow takes the type from the first values, and forces the others into it: a datetime after a date loses its
time, and a dict gets the keys of all the others. Such a column is given as text or JSON instead.
"""

import json
import math
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import MAX_PREC, Context, Decimal, localcontext
from functools import partial
from operator import is_not
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types

from ybload.formats.memory import callers_code

Test = Callable[[Any], bool]
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False)


class ObjectColumn:
    def __init__(self, name: str, values: NDArray[np.object_], *, flatten: bool) -> None:
        """Find a type that alters no value. To `flatten` a dict, a missing key is rightly NULL."""
        self._what, self._values = f"column {name} of the DataFrame", values
        self._write: Callable[[Any], str] | None = None
        with callers_code(self._what):
            self.type = _inferred_type(values)
            altered = _alteration(self.type, flatten)
            if altered and any(map(altered, values)):
                nested = types.is_nested(self.type)
                self.type, self._write = (pa.json_(), _json_document) if nested else (pa.string(), _text)

    def convert(self, rows: slice) -> pa.Array:
        values, write = self._values[rows], self._write
        with callers_code(self._what):
            if not write:
                return pa.array(values, self.type, from_pandas=True)
            pairs = zip(values, sys.modules["pandas"].isna(values).tolist(), strict=True)
            texts = [None if missing else write(value) for value, missing in pairs]
            return pa.array(texts, pa.string()).cast(self.type)


def _inferred_type(values: NDArray[np.object_]) -> pa.DataType:
    classes = set(map(type, values)) - {type(None)}
    if classes == {Decimal}:
        # Arrow would take each number apart, which is slow. Their exact sum has the greatest scale.
        numbers = partial(filter, partial(is_not, None), values)
        with localcontext(Context(prec=MAX_PREC, traps=[])):
            if (total := sum(numbers(), Decimal(0))).is_finite():
                return pa.infer_type([total * 0, max(numbers(), key=Decimal.adjusted)])
    kind = pa.infer_type(values, from_pandas=True)
    return pa.binary() if types.is_string(kind) and not classes.isdisjoint([bytes, bytearray]) else kind


def _alteration(kind: pa.DataType, flatten: bool, *, inner: bool = False) -> Test | None:
    """Return a test of whether the type would alter a value, or None if it alters none."""
    # Arrow would take a number among dates or times for a count of days or microseconds.
    if types.is_date(kind):
        return lambda value: type(value) is not date and _is_other(value, date, datetime)
    if types.is_timestamp(kind):
        naive = kind.tz is None
        return lambda value: (
            (type(value) is not datetime and _is_other(value, datetime | np.datetime64))
            or ((getattr(value, "tzinfo", None) is None) != naive and not _missing(value))
        )
    if types.is_time(kind):
        return lambda value: value.tzinfo is not None if isinstance(value, time) else not _missing(value)
    if types.is_duration(kind):
        return _refuse_bare_number
    if types.is_floating(kind):
        # In JSON, 1 and 1.0 differ.
        other = int if inner and not flatten else bool
        return lambda value: isinstance(value, other)
    if types.is_list(kind) and (item := _alteration(kind.value_type, False, inner=inner)):
        return lambda value: (type(value) is list or not _missing(value)) and any(map(item, value))
    if types.is_struct(kind):
        tests = [
            (field.name, test) for field in kind if (test := _alteration(field.type, flatten, inner=True))
        ]
        size = kind.num_fields

        def alters_dict(value: Any) -> bool:
            if not isinstance(value, dict):
                return False
            if len(value) != size and not flatten:
                return True
            for name, test in tests:  # noqa: SIM110  # This runs for each row, and any() takes twice as long.
                if test(value.get(name)):
                    return True
            return False

        return alters_dict
    return None


def _refuse_bare_number(value: Any) -> bool:
    """Zero, as `fillna(0)` leaves it, is the same in any unit."""
    if _is_other(value, timedelta | np.timedelta64) and value != 0:
        raise ValueError(f"it mixes durations with {value!r}, which has no unit")
    return False


def _is_other(value: Any, usual: Any, but: Any = ()) -> bool:
    return (not isinstance(value, usual) or isinstance(value, but)) and not _missing(value)


def _missing(value: Any) -> bool:
    return value is None or sys.modules["pandas"].isna(value) is True


def _text(value: Any) -> str:
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _json_document(value: Any) -> str:
    # The standard encoder is several times as quick, but knows no Decimal, date or numpy value, and no NaN.
    with suppress(TypeError, ValueError):
        return _ENCODER.encode(value)
    return _json(value)


def _json(value: Any) -> str:
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind not in "mM":
        value = value.tolist()
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_json(key)}: {_json(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple | set | np.ndarray):
        return f"[{', '.join(map(_json, value))}]"
    if isinstance(value, bool | int | str):
        return _ENCODER.encode(value)
    if isinstance(value, float | Decimal) and math.isfinite(value):
        return str(value)
    if _missing(value):
        return "null"
    if isinstance(value, date | time | np.datetime64 | UUID):
        return json.dumps(_text(value))
    raise ValueError(f"its dicts differ in their keys or types, and JSON cannot hold the value {value!r}")
