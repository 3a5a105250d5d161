"""Choosing SQL types that hold Arrow fields without loss."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from ybload.arrow.layouts import plain_type
from ybload.arrow.spatial import spatial_of
from ybload.errors import MismatchError
from ybload.loader.plan.spatial_columns import differences, new_column_type, spatial_fields
from ybload.sql import NAME_BYTES, clipped

MAX_COLUMNS = 1600
_MAX_PRECISION = 1000

types = pa.types

_INTEGERS = {"smallint": 16, "integer": 32, "bigint": 64}
_EXACT_BITS = {"real": 24, "double precision": 53}
"""The integers that each float holds exactly."""


def sql_type(kind: pa.DataType) -> str:
    return _common([kind]) or "text"


def merged_columns(schemas: Iterable[pa.Schema], postgis: str | None = None) -> list[tuple[str, str]]:
    """Return the name and SQL type of every field of any schema, in order of first appearance."""
    distinct = list(dict.fromkeys({id(schema): schema for schema in schemas}.values()))
    problems = [problem for schema in distinct for problem in _repeats(schema)]
    kinds = _by_column(distinct)
    columns = []
    for name, found in kinds.items():
        common = _common(list(found))
        if postgis is not None and (spatial := spatial_fields(found)):
            common = new_column_type(spatial, postgis)
            if named := differences(spatial):
                problems.append(f'Field "{name}" is {named} in different sources')
        elif common is None:
            named = " and ".join(dict.fromkeys(sql_type(kind) for kind in found if not types.is_null(kind)))
            problems.append(f'Field "{name}" is {named} in different sources, and no type holds them all')
        columns.append((name, common or ""))
    problems += _name_problems(list(kinds))
    if problems:
        advice = "Create the table yourself, or rename the fields with --field-defs"
        raise MismatchError("Cannot make a table from the sources:", [*dict.fromkeys(problems), advice])
    return columns


def _by_column(schemas: Sequence[pa.Schema]) -> dict[str, dict[pa.DataType, None]]:
    """Names that differ only in case are one column, unless a source has both."""
    ambiguous = set()
    for schema in schemas:
        seen: dict[str, str] = {}
        ambiguous |= {name.lower() for name in schema.names if seen.setdefault(name.lower(), name) != name}
    first_names: dict[str, str] = {}
    kinds: dict[str, dict[pa.DataType, None]] = {}
    for schema in schemas:
        for field in schema:
            folded = field.name.lower()
            name = field.name if folded in ambiguous else first_names.setdefault(folded, field.name)
            kinds.setdefault(name, {})[field.type if spatial_of(field.type) else plain_type(field.type)] = (
                None
            )
    return kinds


def _repeats(schema: pa.Schema) -> list[str]:
    repeated = (name for name in schema.names if len(schema.get_all_field_indices(name)) > 1)
    return [f'A source has more than one field named "{name}"' for name in repeated]


def _name_problems(names: Sequence[str]) -> list[str]:
    problems = []
    if not 0 < len(names) <= MAX_COLUMNS:
        problems.append(f"They have {len(names)} fields, and a table takes from 1 to {MAX_COLUMNS} columns")
    kept: dict[str, str] = {}
    for name in names:
        if not name or "\0" in name:
            problems.append(f"A column cannot be named {name!r}")
        other = kept.setdefault(clipped(name), name)
        if other != name:
            problems.append(
                f'Fields "{other}" and "{name}" collide once PostgreSQL cuts names to {NAME_BYTES} bytes'
            )
    return problems


def _common(given: Sequence[pa.DataType]) -> str | None:
    """Return the narrowest SQL type that holds all these types, or None if there is none."""
    kinds = [kind for kind in map(plain_type, given) if not types.is_null(kind)]
    if not kinds:
        return "text"
    if all(map(types.is_list, kinds)):
        elements = [plain_type(kind.value_type) for kind in kinds]
        # Lists of lists may be ragged, which an array cannot be.
        element = "jsonb" if any(map(types.is_nested, elements)) else _common(elements)
        return "jsonb" if element in (None, "jsonb") else f"{element}[]"
    if all(types.is_integer(kind) or types.is_decimal(kind) or types.is_floating(kind) for kind in kinds):
        return _number(kinds)
    names = set(map(_simple, kinds))
    if len(names) == 1:
        return names.pop()
    if names == {"date", "timestamp"}:
        return "timestamp"
    # Every other scalar has an exact text. Bytes and nested values would need an option to become text.
    return None if "bytea" in names or any(map(types.is_nested, kinds)) else "text"


def _number(kinds: Sequence[pa.DataType]) -> str:
    floats = [kind.bit_width for kind in kinds if types.is_floating(kind)]
    bits = max((k.bit_width + types.is_unsigned_integer(k) for k in kinds if types.is_integer(k)), default=0)
    decimals = [kind for kind in kinds if types.is_decimal(kind)]
    if floats:
        if decimals or bits > _EXACT_BITS["double precision"]:
            return "numeric"
        return "real" if max(floats) <= 32 and bits <= _EXACT_BITS["real"] else "double precision"
    if not decimals and bits <= 64:
        return next(name for name, held in _INTEGERS.items() if bits <= held)
    whole = max(
        [len(str(2 ** (bits - 1))) if bits else 0, *(kind.precision - kind.scale for kind in decimals)]
    )
    scale = max([0, *(kind.scale for kind in decimals)])
    return f"numeric({whole + scale},{scale})" if whole + scale <= _MAX_PRECISION else "numeric"


def _simple(kind: pa.DataType) -> str:
    """Return the SQL type for anything but a number or a list."""
    if types.is_nested(kind) or kind == pa.json_():
        return "jsonb"
    if types.is_timestamp(kind):
        return "timestamptz" if kind.tz else "timestamp"
    tests = {
        "boolean": types.is_boolean(kind),
        "date": types.is_date(kind),
        "time": types.is_time(kind),
        "interval": types.is_duration(kind) or types.is_interval(kind),
        "uuid": kind == pa.uuid(),
        "bytea": types.is_binary(kind),
    }
    return next((name for name, holds in tests.items() if holds), "text")
