"""Building an empty table's indexes after its rows, which is several times faster than row by row."""

from typing import NamedTuple

from ybload.postgres.catalog import Table
from ybload.postgres.session import Session
from ybload.sql import literal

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


def may_rebuild(table: Table) -> bool:
    # A trigger might look rows up by an index, or rely on a unique one.
    return table.kind == "r" and not table.triggers and "OWNER" in table.privileges


def restorable_indexes(session: Session, table: Table, *, only_plain: bool) -> list[Index]:
    """Return the indexes that can be dropped. With `only_plain`, leave out any that could refuse a row."""
    which = "NOT indisunique AND indexprs IS NULL AND indpred IS NULL" if only_plain else "true"
    query = _INDEXES.format(oid=table.oid, table=literal(table.sql), which=which)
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
