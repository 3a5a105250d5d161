"""Comparing values as they are stored, which works for json and NULL, and tells 1.0 from 1.00."""

from collections.abc import Iterable

from ybload.convert.column_type import ColumnType

_ONE_FORM = ("bool", "int2", "int4", "int8", "date", "time", "timestamp", "timestamptz", "uuid", "bytea")


def stored_alike(pairs: Iterable[tuple[ColumnType, str, str]]) -> str:
    """SQL that is true if the two values of each pair are stored alike, and is never NULL.

    Where a type's `=` says the same it is used instead, since forming records makes a join a third slower.
    """
    tests, lefts, rights = [], [], []
    for column_type, left, right in pairs:
        if column_type.kind in _ONE_FORM or (column_type.kind == "numeric" and column_type.typmod >= 0):
            tests.append(f"{left} IS NOT DISTINCT FROM {right}")
        elif column_type.kind in ("text", "varchar"):
            tests.append(f'{left} COLLATE "C" IS NOT DISTINCT FROM {right}')
        else:
            lefts.append(left)
            rights.append(right)
    if lefts:
        tests.append(f"ROW({', '.join(lefts)})::record *= ROW({', '.join(rights)})::record")
    return f"({' AND '.join(tests)})"
