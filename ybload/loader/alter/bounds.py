"""A table's partition key, and the bounds of the partitions that some rows lack."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from ybload.errors import MismatchError
from ybload.postgres.catalog import Table
from ybload.postgres.session import Session
from ybload.sql import literal, names_in, quote

# Each partition holds several locks until the commit, and a server's default lock table has 6,400.
MAX_PARTITIONS = 1000
_LABELS = {"day": "YYYY_MM_DD", "month": "YYYY_MM", "year": "YYYY"}
_TIMES = ("date", "timestamp without time zone", "timestamp with time zone")
_RANGE = re.compile(r"FOR VALUES FROM \((.*)\) TO \((.*)\)")
_OPEN_ENDS = {"MINVALUE": "'-infinity'", "MAXVALUE": "'infinity'"}

_KEY = """
SELECT partstrat::text, partnatts, pg_get_partkeydef(partrelid),
  coalesce(pg_get_expr(partexprs, partrelid), quote_ident(attname)), nullif(partdefid, 0)::regclass::text
FROM pg_partitioned_table LEFT JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0])
WHERE partrelid = {oid}
"""


class Bound(NamedTuple):
    label: str
    """The period or the value, for the partition's name."""
    sql: str
    """The SQL that follows FOR VALUES."""


@dataclass(frozen=True)
class PartitionKey:
    table: Table
    unit: str
    """The value of --create-partitions."""
    sql: str
    """A column or an expression."""
    type: str
    default: str | None
    """The quoted name of the default partition."""

    @property
    def columns(self) -> list[str]:
        return [name for name in self.table.column_names if name in names_in(self.sql)]

    def missing(self, session: Session, relation: str, limit: int | None = None) -> list[Bound]:
        """Return bounds for those rows of a relation that fit no partition, or only the default."""
        existing = session.value(
            "SELECT ARRAY(SELECT pg_get_expr(relpartbound, oid) FROM pg_class JOIN pg_inherits "
            f"ON oid = inhrelid WHERE inhparent = {self.table.oid})"
        )
        bounds = [bound for bound in existing if bound not in ("DEFAULT", None)]
        keys, most = f"SELECT {self.sql} AS key FROM {relation}", f"LIMIT {limit or 'ALL'}"
        if self.unit == "value":
            rows = session.rows(f"{self._unlisted(keys, bounds)} {most}")
            return [Bound("null" if text is None else text, f"IN ({literal(text)})") for (text,) in rows]
        rows = session.rows(f"{self._uncovered(session, keys, bounds)} {most}")
        return [Bound(label, f"FROM ({literal(low)}) TO ({literal(high)})") for label, low, high in rows]

    def _unlisted(self, keys: str, bounds: list[str]) -> str:
        listed = ", ".join(bound.removeprefix("FOR VALUES IN (").removesuffix(")") for bound in bounds)
        values = f"{keys} EXCEPT SELECT unnest(ARRAY[{listed}]::{self.type}[])"
        return f"SELECT key::text FROM ({values}) unlisted ORDER BY unlisted.key"

    def _uncovered(self, session: Session, keys: str, bounds: list[str]) -> str:
        """A query for the periods of the keys, each cut down to a gap between the existing partitions.

        Among the sorted ends of those partitions, a key in a gap has an even number at or before it.
        """
        ends = [_OPEN_ENDS.get(end, end) for found in _RANGE.findall("\n".join(bounds)) for end in found]
        ordered = f"SELECT ARRAY(SELECT unnest(ARRAY[{', '.join(ends)}]::{self.type}[]) ORDER BY 1)::text"
        edges, step = f"({literal(session.value(ordered))}::{self.type}[])", f"interval '1 {self.unit}'"
        # Periods are counted in local time. Where midnight comes twice, the server takes it for the second.
        local = f"date_trunc('{self.unit}', key::timestamp)"
        period = f"CASE WHEN key < {local}::{self.type} THEN {local} - {step} ELSE {local} END"
        return (
            f"SELECT to_char(period, '{_LABELS[self.unit]}'), "
            f"greatest(period::{self.type}, {edges}[gap])::text, "
            f"least((period + {step})::{self.type}, {edges}[gap + 1])::text "
            f"FROM (SELECT {period} AS period, width_bucket(key, {edges}) AS gap "
            f"FROM ({keys} GROUP BY 1) keys WHERE key >= '0001-01-01' AND key < '10000-01-01' GROUP BY 1, 2) "
            "periods WHERE gap % 2 = 0 ORDER BY period, gap"
        )


def partition_key(session: Session, table: Table, unit: str) -> PartitionKey:
    """Read the table's partition key, or raise if --create-partitions does not suit it."""
    option = f"--create-partitions {unit}"
    found = session.rows(_KEY.format(oid=table.oid))
    if not found:
        raise MismatchError(
            f"{option} needs a partitioned table, and {table.name} is not one",
            ["Create the table with PARTITION BY RANGE or PARTITION BY LIST."],
        )
    [(strategy, count, definition, sql, default)] = found
    refusal = f"{option} cannot be used: {table.name} is partitioned by {definition}"
    if strategy == "h" or count > 1:
        raise MismatchError(refusal, ["It takes a range or a list over one column or expression."])
    # An empty row of the table gives the key's type without the privilege to read any.
    row = ", ".join(f"NULL::{column.type.input_sql} AS {quote(column.name)}" for column in table.columns)
    [(oid, _)] = session.types_of(f"SELECT {sql} FROM (SELECT {row} OFFSET 0) empty LIMIT 0")
    key_type = session.value(f"SELECT format_type({oid}, -1)")
    if strategy == "l" and unit != "value":
        raise MismatchError(refusal, ["For a list, give --create-partitions value."])
    if strategy == "r" and key_type not in _TIMES:
        raise MismatchError(
            refusal, [f"It makes ranges of dates and timestamps, and this key is {key_type}."]
        )
    if strategy == "r" and unit == "value":
        raise MismatchError(refusal, ["For a range, give --create-partitions day, month or year."])
    return PartitionKey(table, unit, sql, key_type, default)
