"""The type that holds all of a key's values with nothing lost."""

import pyarrow as pa

from ybload.convert.temporal.columns import temporal_type_of
from ybload.convert.text.columns import matches
from ybload.formats.jsonl.escapes import decoded
from ybload.formats.jsonl.values import BOOLEAN, NULL, NUMBER, STRING, Values
from ybload.options.load import ValueOptions

_ANY_NUMBER = pa.decimal256(76, -1000)
"""This has more digits than `numeric` can declare, so it gets a plain `numeric`, which keeps each scale."""
_BEYOND_NUMERIC = r"[eE][-+]?0*[1-9]\d{4}"
"""`numeric` ends at 16,383 places after the point."""


class KeyType:
    """Infers one key's type from its values, a block at a time."""

    def __init__(self, options: ValueOptions) -> None:
        self._options = options
        self._kinds = 0
        self._types: set[pa.DataType] = set()

    @property
    def type(self) -> pa.DataType:
        if not self._kinds:
            return pa.null()
        if self._kinds == BOOLEAN:
            return pa.bool_()
        if self._kinds not in (NUMBER, STRING):
            # Only JSON itself tells 1 from "1".
            return pa.json_()
        if self._types == {pa.int64(), _ANY_NUMBER}:
            return _ANY_NUMBER
        return next(iter(self._types)) if len(self._types) == 1 else pa.string()

    def add(self, values: Values) -> None:
        kinds = values.all_kinds & ~NULL
        self._kinds |= kinds
        if kinds == self._kinds == NUMBER:
            self._types.add(_number_type(values.only(NUMBER).unquoted))
        elif kinds == self._kinds == STRING and pa.string() not in self._types:
            texts = decoded(values.only(STRING).unquoted.unique()).view(pa.string())
            self._types.add(temporal_type_of(texts, self._options) or pa.string())


def _number_type(texts: pa.Array) -> pa.DataType:
    try:
        return texts.view(pa.string()).cast(pa.int64()).type
    except pa.ArrowInvalid:
        return pa.string() if matches(texts, _BEYOND_NUMERIC).any() else _ANY_NUMBER
