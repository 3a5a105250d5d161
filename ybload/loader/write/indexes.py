"""Building an empty table's indexes after its rows, which is several times faster than row by row."""

from typing import NamedTuple

from ybload.loader.plan.target import Target
from ybload.postgres.catalog import Table
from ybload.postgres.session import Session
from ybload.postgres.volatility import function_run_by_insert
from ybload.sql import literal, names_in

# A slot on a standby cannot be seen from here, but its publication can.
DECODED = """(
  EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database())
  OR EXISTS (SELECT FROM pg_publication_tables, pg_identify_object('pg_class'::regclass, {oid}, 0) ours
             WHERE format('%I.%I', schemaname, tablename) = ours.identity))"""
"""SQL for whether logical decoding may read the changes to the table `oid`."""

# Decoding tells a row's key by the index that the table had when the row came.
# Only what can be restored exactly, and what nothing else depends on. Exclusion constraints stay: they
# have no faster way to be built. A statement with a NULL in it does not apply, and concat_ws leaves it out.
_INDEXES = """
SELECT bare_name,
  coalesce(alter_table || ' DROP CONSTRAINT ' || quote_ident(conname), 'DROP INDEX ' || index_name),
  concat_ws('; ',
    'SET LOCAL default_tablespace = ' || quote_literal(coalesce(spcname, '')),
    pg_get_indexdef(indexrelid),
    alter_table || ' ADD CONSTRAINT ' || quote_ident(conname)
      || CASE contype WHEN 'p' THEN ' PRIMARY KEY' ELSE ' UNIQUE' END || ' USING INDEX ' || bare_name
      || CASE WHEN condeferred THEN ' INITIALLY DEFERRED' WHEN condeferrable THEN ' DEFERRABLE' ELSE '' END,
    'COMMENT ON INDEX ' || index_name || ' IS ' || quote_literal(obj_description(indexrelid, 'pg_class')),
    'COMMENT ON CONSTRAINT ' || quote_ident(conname) || ' ON ' || {table} || ' IS '
      || quote_literal(obj_description(k.oid, 'pg_constraint')),
    CASE WHEN indisclustered THEN alter_table || ' CLUSTER ON ' || bare_name END,
    CASE WHEN indisreplident THEN alter_table || ' REPLICA IDENTITY USING INDEX ' || bare_name END)
FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
CROSS JOIN LATERAL (SELECT 'ALTER TABLE ' || {table}, indexrelid::regclass::text, quote_ident(relname))
  names (alter_table, index_name, bare_name)
LEFT JOIN pg_tablespace s ON s.oid = c.reltablespace
LEFT JOIN pg_constraint k ON conindid = i.indexrelid AND conrelid = indrelid AND contype IN ('p', 'u')
WHERE indrelid = {oid} AND indisvalid AND NOT indisexclusion AND NOT c.relispartition AND {which}
  AND NOT ((indisprimary OR indisreplident) AND {decoded})
  AND has_schema_privilege(c.relnamespace, 'CREATE')
  AND (s.oid IS NULL OR has_tablespace_privilege(s.oid, 'CREATE'))
  AND NOT EXISTS (SELECT 1 FROM pg_attribute WHERE attrelid = c.oid AND attstattarget >= 0)
  AND NOT EXISTS (
    SELECT 1 FROM pg_depend
    WHERE (refclassid, refobjid) = ('pg_class'::regclass, c.oid)
      OR (refclassid, refobjid) = ('pg_constraint'::regclass, k.oid) AND deptype <> 'i'
      OR (classid, objid) = ('pg_class'::regclass, c.oid) AND deptype IN ('e', 'x'))
  AND NOT EXISTS (SELECT 1 FROM pg_event_trigger WHERE evtenabled <> 'D')
ORDER BY i.indexrelid
"""


class Index(NamedTuple):
    name: str
    """Quoted, and without its schema."""
    drop_sql: str
    restore_sql: str


def names_table(target: Target) -> bool:
    """Whether --set or --where may refer to the load's own table."""
    return any(target.table.name in names_in(sql) for sql in [*target.expressions.values(), *target.where])


def may_rebuild(session: Session, target: Target) -> bool:
    table = target.table
    if table.kind != "r" or "OWNER" not in table.privileges:
        return False
    # Code that runs for each row might look rows up by an index, or rely on a unique one.
    return table.is_plain and not (names_table(target) or function_run_by_insert(session, table.oid))


def restorable_indexes(session: Session, table: Table, *, only_plain: bool) -> list[Index]:
    """Return the indexes that can be dropped. With `only_plain`, leave out any that could refuse a row."""
    which = "NOT indisunique AND indexprs IS NULL AND indpred IS NULL" if only_plain else "true"
    if session.nested:
        # A constraint that is made anew has lost the mode that the transaction's owner gave it.
        which += " AND indimmediate"
    query = _INDEXES.format(
        oid=table.oid, table=literal(table.sql), which=which, decoded=DECODED.format(oid=table.oid)
    )
    return [Index(*row) for row in session.rows(query)]


def drop_indexes(session: Session, table: Table, *, only_plain: bool) -> list[Index]:
    indexes = restorable_indexes(session, table, only_plain=only_plain)
    if indexes:
        session.run("; ".join(index.drop_sql for index in indexes))
    return indexes


def restore_indexes(session: Session, table: Table, indexes: list[Index]) -> None:
    # The default of 64 MB would sort on disk, and leave too little for parallel workers.
    session.allow_memory("maintenance_work_mem", 256)
    usual = session.value("SHOW default_tablespace")
    for index in indexes:
        session.run(index.restore_sql)
    session.run(f"SET LOCAL default_tablespace = {literal(usual)}")
