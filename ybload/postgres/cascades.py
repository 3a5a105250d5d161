"""Where the actions of foreign keys lead. CASCADE, SET NULL and SET DEFAULT all count as a cascade."""

from collections.abc import Sequence
from typing import NamedTuple

from ybload.postgres.partitions import lineage
from ybload.postgres.session import Session
from ybload.sql import literal

_ACTIONS = "('c', 'n', 'd')"
# The table, its partitions and children, and what it selects from if it is a view.
_PARTS = """
WITH RECURSIVE parts (oid) AS (
  SELECT {table}::oid UNION SELECT part FROM parts, LATERAL (
    SELECT inhrelid FROM pg_inherits WHERE inhparent = parts.oid
    UNION ALL SELECT refobjid FROM pg_rewrite r
    JOIN pg_depend ON (classid, objid, refclassid) = ('pg_rewrite'::regclass, r.oid, 'pg_class'::regclass)
    WHERE ev_class = parts.oid AND ev_type = '1') below (part))
"""
_SERVERS = "SELECT ftserver FROM pg_foreign_table WHERE ftrelid = ANY ({parts})"
_STORAGE = """
SELECT relkind = 'v', ARRAY({servers}), {parts}, ARRAY(
  SELECT oid FROM pg_class WHERE oid = ANY ({parts}) AND relkind IN ('r', 'p')
    AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = oid AND inhparent = ANY ({parts})))
FROM pg_class WHERE oid = {table}
"""
# A `cause` is the column of the first table that is updated, or NULL for a delete.
_REACHED = f"""
WITH RECURSIVE own (oid) AS (SELECT unnest({{own}})), reached (cause, oid, deleted, changed) AS (
  SELECT cause, conrelid, cause IS NULL AND confdeltype = 'c', conkey
  FROM pg_constraint, LATERAL (
    SELECT attname FROM pg_attribute
    WHERE attrelid = confrelid AND attnum = ANY (confkey) AND confupdtype IN {_ACTIONS}
    UNION ALL SELECT NULL WHERE confdeltype IN {_ACTIONS}) causes (cause)
  WHERE confrelid IN (TABLE own)
  UNION SELECT cause, conrelid, deleted AND confdeltype = 'c', conkey
  FROM pg_constraint JOIN reached ON confrelid = reached.oid
  WHERE CASE WHEN deleted THEN confdeltype IN {_ACTIONS} ELSE confupdtype IN {_ACTIONS} AND EXISTS (
    SELECT FROM pg_attribute WHERE attrelid = confrelid AND attnum = ANY (confkey)
      AND (attnum = ANY (changed) OR attgenerated <> '')) END)
"""
_ACTED_ON = f"""
SELECT DISTINCT attname FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
WHERE conrelid = ANY ({{own}}) AND (confdeltype IN {_ACTIONS} OR confupdtype IN {_ACTIONS})
"""


class Storage(NamedTuple):
    """Where the rows of a table or view are stored."""

    is_view: bool
    servers: list[int]
    """The foreign servers that have any. Their foreign keys are unknown, so each change there may cascade."""
    parts: list[int]
    roots: list[int]
    """The local tables among the `parts`, without their partitions and children."""

    @property
    def hidden(self) -> bool:
        """Whether the relation's own foreign keys say too little about its rows."""
        return self.is_view or bool(self.servers)


def read_storage(session: Session, table: int) -> Storage:
    servers = _SERVERS.format(parts=_parts(table))
    return Storage(*session.rows(_STORAGE.format(table=table, parts=_parts(table), servers=servers))[0])


def cascade_targets(table: int, keys: Sequence[str], *, deleted: bool, updated: bool) -> str:
    """Return a query for the tables in which foreign keys may change rows, when rows of `table` change.

    An update leaves the load's `keys` as they are, so it sets off no foreign key that refers only to them.
    """
    others = f"cause <> ALL (ARRAY[{', '.join(map(literal, keys))}]::name[])"
    return (
        f"{_REACHED.format(own=_own(table))}, targets AS (SELECT oid FROM reached "
        f"WHERE CASE WHEN cause IS NULL THEN {deleted} ELSE {updated} AND {others} END) "
        "TABLE targets UNION SELECT relid::oid FROM targets, pg_partition_ancestors(oid)"
    )


def cascades_back_query(table: int) -> str:
    """Return a query for the columns whose update may cascade back to the table, and NULL if a delete may."""
    return (
        f"{_REACHED.format(own=_own(table))} SELECT cause FROM reached JOIN own USING (oid) "
        f"UNION SELECT NULL WHERE EXISTS ({_SERVERS.format(parts='ARRAY(TABLE own)')})"
    )


def reached_from(session: Session, table: int, *, deleted: bool, updated: bool) -> set[int]:
    return {oid for (oid,) in session.rows(cascade_targets(table, [], deleted=deleted, updated=updated))}


def returns_to(session: Session, reached: set[int], tables: Sequence[int]) -> bool:
    """Whether a cascade goes on to one of the `tables` from a `reached` table that is none of them."""
    if reached.isdisjoint(tables):
        return False
    outside = reached - {*session.value(f"SELECT {' || '.join(map(lineage, tables))}")}
    return any(reached_from(session, oid, deleted=True, updated=True) & {*tables} for oid in outside)


def cascading_columns(session: Session, table: int) -> set[str]:
    """Return the columns of the table that a cascade may change."""
    return {name for (name,) in session.rows(_ACTED_ON.format(own=_own(table)))}


def _parts(table: int) -> str:
    return f"ARRAY({_PARTS.format(table=table)} TABLE parts)"


def _own(table: int) -> str:
    """Return SQL for an array of oids: the tables that may store rows of this table or view."""
    above = "SELECT relid::oid FROM parts, pg_partition_ancestors(oid)"
    return f"ARRAY({_PARTS.format(table=table)} TABLE parts UNION {above})"
