"""The fast path for dates and timestamps that are all written as ISO 8601 has them, with no offset."""

import re

import pyarrow as pa

from ybload.arrow.buffers import lengths_of, ticks_of, valid_of
from ybload.convert.combine import among
from ybload.convert.result import Converted
from ybload.convert.temporal.ticks import same_kind

_DATE = rb"\d{4}-\d\d-\d\d"
_YEAR_ONE = -719_162
_FORMS = {
    "date": (pa.date32(), re.compile(_DATE), 10, _YEAR_ONE),
    "timestamp": (
        pa.timestamp("us"),
        re.compile(_DATE + rb"[ T]\d\d:\d\d:\d\d(?:\.\d{1,6})?"),
        19,
        _YEAR_ONE * 86_400 * 10**6,
    ),
}
"""For each kind of column: the type that Arrow parses to, the form, its least length, and the least value."""


def from_iso(text: pa.Array, kind: str) -> Converted | None:
    """Convert with Arrow's parser, in a third of the time. None unless every row is valid and in the form."""
    if kind not in _FORMS:
        return None
    parsed_type, form, least_length, least = _FORMS[kind]
    valid = valid_of(text)
    # Arrow is slow to fail, as it words an error for each row.
    if not form.fullmatch(text.view(pa.binary())[0 if valid is None else valid.argmax()].as_py() or b""):
        return None
    # Arrow also accepts an hour with no minutes, and the year 0.
    if among(lengths_of(text) < least_length, valid).any():
        return None
    try:
        parsed = text.view(pa.string()).cast(parsed_type)
    except pa.ArrowInvalid:
        return None
    return None if ticks_of(parsed).min() < least else same_kind(parsed, kind)
