"""The foreign keys that the server checks on an insert, and whatever else the replica role would change."""

from typing import NamedTuple

from ybload.postgres.catalog import Table
from ybload.postgres.partitions import lineage, with_tree
from ybload.postgres.session import Session
from ybload.postgres.volatility import function_run_by_insert
from ybload.sql import quote

# An insert reaches partitions, but not the tables that inherit. Bit 4 of a trigger's type stands for INSERT.
_TRIGGERS = """,
reached AS (
  SELECT oid, relkind FROM pg_class WHERE oid IN (TABLE tree) AND (relispartition OR oid = {oid})),
fired AS (
  SELECT tgrelid, tgconstraint, tgisinternal,
    tgfoid = 'pg_catalog."RI_FKey_check_ins"'::regproc AND tgenabled = 'O' AS is_check
  FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM reached WHERE relkind = 'r' OR NOT tgisinternal)
    AND tgenabled <> 'D' AND tgtype & 4 <> 0)
"""

# The triggers count, and not the constraints: a key whose trigger is disabled is not checked.
_KEYS = """
SELECT confrelid::regclass::text, relkind = 'p', confmatchtype = 'f', columns,
  row_security_active(confrelid), confrelid = ANY ({lineage}),
  coalesce(to_jsonb(k) ->> 'conperiod' = 'true', false),
  count(DISTINCT tgrelid) < (SELECT count(*) FROM reached WHERE relkind = 'r')
FROM fired JOIN pg_constraint k ON k.oid = tgconstraint JOIN pg_class c ON c.oid = confrelid,
LATERAL (
  SELECT array_agg(ARRAY[child.attname::text, parent.attname::text,
    coalesce(' COLLATE ' || collnamespace::regnamespace || '.' || quote_ident(collname), ''),
    CASE WHEN parent.atttypid = oprleft THEN '' ELSE '::' || format_type(oprleft, -1) END,
    'OPERATOR(' || oprnamespace::regnamespace || '.' || oprname || ')',
    CASE WHEN child.atttypid = oprright THEN '' ELSE '::' || format_type(oprright, -1) END] ORDER BY n)
  FROM unnest(conkey, confkey, conpfeqop) WITH ORDINALITY pairs (referring, referred, equals, n)
  JOIN pg_attribute child ON (child.attrelid, child.attnum) = (conrelid, referring)
  JOIN pg_attribute parent ON (parent.attrelid, parent.attnum) = (confrelid, referred)
  JOIN pg_operator o ON o.oid = equals LEFT JOIN pg_collation l ON l.oid = parent.attcollation
) described (columns)
WHERE is_check GROUP BY confrelid, 2, 3, 4, 7 ORDER BY confrelid, 3, 4
"""

_OTHER_TRIGGERS = """
SELECT EXISTS (SELECT FROM fired WHERE NOT is_check AND NOT tgisinternal),
  EXISTS (SELECT FROM fired WHERE NOT is_check AND tgisinternal)
"""


class TriggersNeeded(Exception):
    """The foreign keys must be left to the server's triggers. The argument says why."""


class KeyColumn(NamedTuple):
    name: str
    referred: str
    """The parent's column. The other members are pieces of the SQL that compares the two."""
    collation: str
    parent_cast: str
    operator: str
    cast: str


class ForeignKey(NamedTuple):
    parent: str
    """The parent table, as SQL."""
    partitioned: bool
    match_full: bool
    columns: tuple[KeyColumn, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(column.name for column in self.columns))

    def lacks_parent(self) -> str:
        """SQL that the row `k` has no parent. Like the server's trigger, it locks a parent that it finds."""
        values = ", ".join(f"k.{quote(name)}" for name in self.names)
        checked = f"num_nonnulls({values}) > 0" if self.match_full else f"num_nulls({values}) = 0"
        same = " AND ".join(
            f"(p.{quote(column.referred)}{column.collation}){column.parent_cast} "
            f"{column.operator} k.{quote(column.name)}{column.cast}"
            for column in self.columns
        )
        parent = self.parent if self.partitioned else f"ONLY {self.parent}"
        return f"CASE WHEN {checked} THEN NOT EXISTS (SELECT FROM {parent} p WHERE {same} FOR KEY SHARE) END"


def read_foreign_keys(session: Session, table: Table) -> list[ForeignKey]:
    """Return the foreign keys. Raise TriggersNeeded if the replica role would skip more than their checks."""
    start = with_tree(table.oid) + _TRIGGERS.format(oid=table.oid)
    keys_query = start + _KEYS.format(lineage=lineage(table.oid))
    session.read_ahead(start + _OTHER_TRIGGERS, keys_query)
    function = function_run_by_insert(session, table.oid)
    [(triggers, internal)] = session.rows(start + _OTHER_TRIGGERS)
    obstacles = {
        "the table has triggers": triggers,
        "the table has rules": table.rules,
        "a partition or child is a foreign table": table.has_foreign,
        "row-level security applies to the table": table.row_security,
        "a unique or exclusion constraint is deferrable, or a key's trigger has been altered": internal,
        f"a default or a check calls {function}, which is not immutable": function,
    }
    keys = []
    for row in session.rows(keys_query):
        parent, partitioned, match_full, columns, hidden, own, period, partial = row
        keys.append(ForeignKey(parent, partitioned, match_full, tuple(KeyColumn(*each) for each in columns)))
        found = {
            "the table refers to itself": own,
            f"row-level security applies to {parent}": hidden,
            f"the key to {parent} has a PERIOD": period,
            f"only some partitions refer to {parent}": partial,
        }
        obstacles |= {reason: True for reason, applies in found.items() if applies}
    for reason, applies in obstacles.items():
        if applies:
            raise TriggersNeeded(reason)
    return keys
