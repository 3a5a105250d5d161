"""A field's declaration as parquet-tools writes it, made from the schema that pyarrow prints."""

import re
from functools import lru_cache

_LINE = re.compile(r"\n(?= *(?:(?:required|optional|repeated) \S+ field_id=|\}$))", re.MULTILINE)
_ANNOTATION = re.compile(
    r" \((String|List|Map|Enum|Decimal|Date|Timestamp|Time|Interval|Int|Null|Float16"
    r"|Variant|Geometry|Geography)(?:\(([^()]*)\))?\)(?=(?:;| \{)$)"
)
_UNITS = {"milliseconds": "MILLIS", "microseconds": "MICROS", "nanoseconds": "NANOS"}


@lru_cache(maxsize=1)
def declarations(printed: str) -> list[list[str]]:
    """The lines of each top-level field."""
    fields: list[list[str]] = []
    for line in _LINE.split(printed.rstrip())[2:-1]:
        line = _ANNOTATION.sub(_annotation, re.sub(r" field_id=-?\d+", "", line[2:], count=1))
        if not fields or not line.startswith((" ", "}")):
            fields.append([])
        fields[-1].append(line)
    return fields


def _annotation(found: re.Match[str]) -> str:
    name = {"Int": "INTEGER", "Null": "UNKNOWN"}.get(found[1], found[1].upper())
    values = re.findall(r"=([^,]*)", found[2] or "")
    if name in ("TIME", "TIMESTAMP") and len(values) > 1:
        values = [_UNITS.get(values[1], values[1]), values[0]]
    return f" ({name}({','.join(values)}))" if values else f" ({name})"
