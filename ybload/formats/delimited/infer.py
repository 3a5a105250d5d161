"""The narrowest type that holds all of a field's text with nothing lost."""

import pyarrow as pa
import pyarrow.compute as pc

from ybload.arrow.buffers import arrow_of, lengths_of, numbers_of
from ybload.convert.digits import without_thousands
from ybload.convert.temporal.columns import temporal_type_of
from ybload.options.load import ValueOptions

_WHOLE = r"(?:0|[1-9]\d{0,17})"
"""A leading zero or plus sign marks a code, as do more digits than a bigint is sure to hold."""
_DECIMAL_DIGITS = 38
_FLOAT_DIGITS = 17


class TypeGuess:
    """Infers one field's type from its values, a batch at a time."""

    def __init__(self, options: ValueOptions, *, skip_empty: bool = False) -> None:
        """With `skip_empty`, empty strings among numbers or dates are NULL."""
        self._options, self._skip_empty = options, skip_empty
        self._empty = False
        self._kinds: set[pa.DataType] = set()
        self._scale = self._digits = 0
        self._long_integers = False

    @property
    def type(self) -> pa.DataType:
        kinds = self._kinds
        if not kinds:
            return pa.string() if self._empty else pa.null()
        if kinds <= {pa.int64(), _decimal(0), pa.float64()} and kinds != {pa.int64()}:
            if pa.float64() in kinds:
                exact = self._digits <= _FLOAT_DIGITS and not self._long_integers
                return pa.float64() if exact else pa.string()
            return _decimal(self._scale) if self._scale + 18 <= _DECIMAL_DIGITS else pa.string()
        if kinds == {pa.date32(), pa.timestamp("us")}:
            return pa.timestamp("us")
        return next(iter(kinds)) if len(kinds) == 1 else pa.string()

    def add(self, strings: pa.Array) -> None:
        if pa.string() not in self._kinds and strings.null_count < len(strings):
            texts = strings.drop_null().view(pa.binary()).unique()
            if self._skip_empty and not (filled := lengths_of(texts) > 0).all():
                self._empty, texts = True, texts.filter(arrow_of(filled))
            if len(texts):
                self._kinds.add(self._kind_of(texts))

    def _kind_of(self, texts: pa.Array) -> pa.DataType:
        options, numbers = self._options, texts
        if options.decimal_comma or options.decimal_point:
            numbers, faults = without_thousands(texts, "," if options.decimal_comma else ".")
            if faults:
                return temporal_type_of(texts.view(pa.string()), options) or pa.string()
        # An exponent needs a point or a sign, as 12E3 is more often a code.
        exponent = r"\d(?:\.\d+[eE][-+]?|[eE][-+])(?:[0-2]?\d)?\d"
        if _all(numbers, rf"0|-?[1-9]\d{{0,17}}|-?{_WHOLE}\.\d+|-?{exponent}"):
            return self._number(numbers.view(pa.string()))
        if _all(texts, "(?i:true|false)"):
            return pa.bool_()
        return temporal_type_of(texts.view(pa.string()), self._options) or pa.string()

    def _number(self, texts: pa.Array) -> pa.DataType:
        plain = pc.replace_substring_regex(texts, "[eE].*", "") if _any(texts, "[eE]") else texts
        digits = pc.ascii_trim(pc.replace_substring(plain, ".", ""), "-0")
        self._digits = max(self._digits, pc.max(pc.binary_length(digits)).as_py())
        # A float's own text has up to 17 digits, but it holds every integer only up to 15.
        self._long_integers = self._long_integers or _any(texts, r"^-?\d{16,}$")
        if plain is not texts:
            return pa.float64()
        points = numbers_of(pc.find_substring(texts, "."))
        scales = (lengths_of(texts) - points)[points >= 0]
        if not len(scales):
            return pa.int64()
        self._scale = max(self._scale, int(scales.max()) - 1)
        return _decimal(0)


def _decimal(scale: int) -> pa.DataType:
    return pa.decimal128(_DECIMAL_DIGITS, scale)


def _all(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(texts, f"^(?:{pattern})$")).as_py())


def _any(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())
