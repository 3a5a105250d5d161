"""Building a replaced table's indexes after its rows, which is several times faster than row by row."""

from dataclasses import dataclass

from ybload.postgres.catalog import Table
from ybload.postgres.session import Session
from ybload.sql import literal

# Only what can be restored exactly, and what nothing else depends on. Exclusion constraints stay: they
# have no faster way to be built.
_INDEXES = """
SELECT i.indexrelid::regclass::text, quote_ident(c.relname), pg_get_indexdef(i.indexrelid),
  coalesce(spcname, ''), obj_description(i.indexrelid, 'pg_class'), indisclustered, indisreplident,
  quote_ident(conname), CASE contype WHEN 'p' THEN 'PRIMARY KEY' ELSE 'UNIQUE' END,
  concat(CASE WHEN condeferrable THEN 'DEFERRABLE' END, CASE WHEN condeferred THEN ' INITIALLY DEFERRED' END),
  obj_description(k.oid, 'pg_constraint')
FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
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


@dataclass(frozen=True)
class Index:
    sql: str
    name: str
    definition: str
    tablespace: str
    comment: str | None
    clustered: bool
    replica_identity: bool
    constraint: str | None
    constraint_kind: str
    deferral: str
    constraint_comment: str | None


def drop_indexes(session: Session, table: Table, *, only_plain: bool) -> list[Index]:
    """Drop the indexes that can be restored. With `only_plain`, keep any that could refuse a row."""
    # A trigger might look rows up by an index, or rely on a unique one.
    if table.kind != "r" or table.triggers or "OWNER" not in table.privileges:
        return []
    which = "NOT indisunique AND indexprs IS NULL AND indpred IS NULL" if only_plain else "true"
    indexes = [Index(*row) for row in session.rows(_INDEXES.format(oid=table.oid, which=which))]
    for index in indexes:
        drop_constraint = f"ALTER TABLE {table.sql} DROP CONSTRAINT {index.constraint}"
        session.run(drop_constraint if index.constraint else f"DROP INDEX {index.sql}")
    return indexes


def restore_indexes(session: Session, table: Table, indexes: list[Index]) -> None:
    # The default of 64 MB would sort on disk, and leave too little for parallel workers.
    session.allow_memory("maintenance_work_mem", 256)
    usual = session.value("SHOW default_tablespace")
    alter = f"ALTER TABLE {table.sql}"
    for index in indexes:
        statements = {
            f"SET LOCAL default_tablespace = {literal(index.tablespace)}": True,
            index.definition: True,
            f"{alter} ADD CONSTRAINT {index.constraint} {index.constraint_kind} "
            f"USING INDEX {index.name} {index.deferral}": index.constraint,
            f"COMMENT ON INDEX {index.sql} IS {literal(index.comment)}": index.comment,
            f"COMMENT ON CONSTRAINT {index.constraint} ON {table.sql} "
            f"IS {literal(index.constraint_comment)}": index.constraint_comment,
            f"{alter} CLUSTER ON {index.name}": index.clustered,
            f"{alter} REPLICA IDENTITY USING INDEX {index.name}": index.replica_identity,
        }
        session.run("; ".join(statement for statement, needed in statements.items() if needed))
    session.run(f"SET LOCAL default_tablespace = {literal(usual)}")
