"""What the server's catalog says about a table."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ybload.convert.column_type import ColumnType
from ybload.errors import MismatchError
from ybload.postgres.cascades import cascades_back_query
from ybload.postgres.errors import ServerError
from ybload.postgres.partitions import ancestors, lineage, with_tree
from ybload.postgres.session import Session
from ybload.postgres.types import column_types, described_types, types_query
from ybload.sql import literal, quote


class Column(NamedTuple):
    name: str
    type: ColumnType
    not_null: bool
    default: str
    """none, constant or computed."""
    generated: bool
    always_identity: bool
    collation: str | None
    """The quoted collation, where it is not the type's own."""
    sequence: str | None
    """The quoted name of the sequence that fills the column."""
    may_default: bool
    privileges: frozenset[str]


class Table(NamedTuple):
    oid: int
    name: str
    """The name without schema or quotes, for messages."""
    sql: str
    kind: str
    """As in `pg_class`: r, p, v or f."""
    columns: tuple[Column, ...]
    privileges: frozenset[str]
    """The role's privileges on the whole table, with OWNER, and TEMP for the database."""
    row_security: bool
    triggers: bool
    update_triggers: bool
    rules: bool
    """True if the table has a rule on INSERT."""
    has_foreign: bool
    """True if the table, or a partition or child, is a foreign table."""
    refers: bool
    """True if the table, or a partition or child, has a foreign key."""
    self_referencing: bool
    referenced_by: tuple[str, ...]
    primary_key: tuple[str, ...]
    unique_keys: tuple[frozenset[str], ...]
    revision: str
    postgis: str | None = None
    """What `postgis_prefix` gives."""
    deferrable: bool = True
    """False if no deferrable constraint concerns the table."""
    time_zone: str = "UTC"
    """The time zone of the session that read the table."""
    hidden_tables: bool = False
    """True if `HIDDEN_TABLES` finds any."""
    deletes_cascade_back: bool = False
    """True if deleting a row may cascade to other rows of the table, directly or through other tables."""
    updates_cascade_back: frozenset[str] = frozenset()
    """The columns whose update may do so."""

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def is_plain(self) -> bool:
        """True for a local table in which no trigger or rule changes what a statement does."""
        return self.kind in "rp" and not (self.triggers or self.rules or self.has_foreign)

    def is_unique(self, columns: Sequence[str]) -> bool:
        return any(key <= set(columns) for key in self.unique_keys)

    def column(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)


class FoundTable(NamedTuple):
    oid: int
    lockable: bool
    """Whether the role can LOCK it."""
    ancestors: list[int]
    lineage: list[int]


HIDDEN_PREFIX = "ybload$new$"
HIDDEN_TABLES = f"""
SELECT oid::regclass::text FROM pg_class
WHERE relname LIKE '{HIDDEN_PREFIX}%' AND substr(relname, {len(HIDDEN_PREFIX) + 1}) ~ '^[0-9]+$'
  AND relkind = 'r' AND pg_has_role(relowner, 'USAGE')
"""
"""A query for the role's new tables that loads are filling, or have left behind."""

_DEFERRABLE = """
SELECT connamespace::regnamespace || '.' || quote_ident(conname), bool_or(condeferred) FROM pg_constraint
WHERE condeferrable AND contype <> 't' AND has_schema_privilege(connamespace, 'USAGE')
  AND (conrelid IN (TABLE tree) OR confrelid IN (TABLE tree))
GROUP BY 1
"""

_SELF_REFERENCES = """
SELECT DISTINCT array_agg(child.attname::text ORDER BY n), array_agg(parent.attname::text ORDER BY n)
FROM pg_constraint k CROSS JOIN unnest(conkey, confkey) WITH ORDINALITY pairs(referring, referred, n)
JOIN pg_attribute child ON (child.attrelid, child.attnum) = (conrelid, referring)
JOIN pg_attribute parent ON (parent.attrelid, parent.attnum) = (confrelid, referred)
WHERE conrelid IN (TABLE tree) AND confrelid IN (TABLE tree) GROUP BY k.oid
"""

_POSTGIS = """
SELECT CASE WHEN pg_type_is_visible(t.oid) THEN '' ELSE extnamespace::regnamespace || '.' END
FROM pg_extension JOIN pg_type t ON typnamespace = extnamespace AND typname = 'geometry'
WHERE extname = 'postgis'
"""

# Bit 16 of a trigger's type stands for UPDATE.
_TABLE = """
SELECT nspname, relname, relkind::text, row_security_active(c.oid),
  ARRAY(SELECT p FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE', 'TRUNCATE']) p
        WHERE has_table_privilege(c.oid, p)
        UNION ALL SELECT 'OWNER' WHERE pg_has_role(relowner, 'USAGE')
        UNION ALL SELECT 'TEMP' WHERE has_database_privilege(current_database(), 'TEMP')),
  EXISTS (SELECT 1 FROM pg_trigger WHERE tgrelid IN (TABLE tree) AND NOT tgisinternal AND tgenabled <> 'D'),
  EXISTS (SELECT 1 FROM pg_trigger WHERE tgrelid IN (TABLE tree) AND NOT tgisinternal AND tgenabled <> 'D'
          AND tgtype & 16 <> 0),
  EXISTS (SELECT 1 FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '3' AND ev_enabled <> 'D'),
  EXISTS (SELECT 1 FROM pg_foreign_table WHERE ftrelid IN (TABLE tree)),
  EXISTS (SELECT 1 FROM pg_constraint WHERE conrelid IN (TABLE tree) AND contype = 'f'),
  EXISTS (SELECT 1 FROM pg_constraint WHERE conrelid IN (TABLE tree) AND confrelid IN (TABLE tree)),
  ARRAY(SELECT DISTINCT conrelid::regclass::text FROM pg_constraint
        WHERE confrelid IN (TABLE tree) AND conrelid NOT IN (TABLE tree)),
  ({postgis}), EXISTS ({deferrable}), current_setting('TimeZone'), EXISTS ({hidden})
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = {oid}
"""

# In a default's parse tree, call formats 1 and 2 are casts, which leave a constant constant.
_COLUMNS = """
SELECT attnum, attname, atttypid, atttypmod, attnotnull OR typnotnull,
  CASE WHEN attidentity <> '' OR tree ~ ':funcformat [03]|SQLVALUEFUNCTION' THEN 'computed'
       WHEN tree IS NOT NULL THEN 'constant' ELSE 'none' END,
  attgenerated <> '', attidentity = 'a',
  (SELECT collnamespace::regnamespace || '.' || quote_ident(collname) FROM pg_collation
   WHERE oid = attcollation AND attcollation <> typcollation),
  coalesce(drawn, owned)::regclass::text, coalesce(has_sequence_privilege(drawn, 'USAGE, UPDATE'), true),
  ARRAY(SELECT p FROM unnest(ARRAY['INSERT', 'UPDATE', 'SELECT']) p
        WHERE has_column_privilege(attrelid, attnum, p))
FROM (
  SELECT a.*, typnotnull, typcollation, coalesce(adbin::text, typdefaultbin::text) AS tree,
    (SELECT min(refobjid::int8)::oid FROM pg_depend JOIN pg_sequence ON seqrelid = refobjid
     WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid AND refclassid = 'pg_class'::regclass) AS drawn,
    CASE WHEN attidentity <> '' THEN
      pg_get_serial_sequence(attrelid::regclass::text, attname)::regclass::oid END AS owned
  FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid
  LEFT JOIN pg_attrdef d ON adrelid = attrelid AND adnum = attnum
  WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped
) columns ORDER BY attnum
"""

_KEYS = """
SELECT indisprimary, (indkey::int2[])[0:indnkeyatts - 1] FROM pg_index
WHERE indrelid = {oid} AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
"""


_TYPES_USED = "SELECT atttypid, atttypmod FROM pg_attribute WHERE attrelid = {oid} AND attnum > 0"

_REVISION = """
SELECT concat(min(attrelid::int8), ' ', string_agg(xmin::text, ' ' ORDER BY attnum))
FROM pg_attribute WHERE attrelid = {oid} AND attnum > 0
"""


def find_query(name: str) -> str:
    """The query of `find_table`, for a caller that can read it ahead."""
    return (
        "SELECT oid, relkind IN ('r', 'p') AND has_table_privilege(oid, 'INSERT, UPDATE, DELETE'), "
        f"{ancestors('found.oid')}, {lineage('found.oid')} "
        f"FROM pg_class found WHERE oid = to_regclass({literal(name)})"
    )


def find_table(session: Session, name: str) -> FoundTable | None:
    """Look for the relation with this quoted name."""
    found = session.rows(find_query(name))
    return FoundTable(*found[0]) if found else None


def similar_tables(session: Session, name: str) -> list[str]:
    """Return the tables whose name differs only in case, or that are in another schema."""
    rows = session.rows(
        "SELECT oid::regclass::text FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'f') "
        f"AND lower(relname) = lower({literal(name)}) ORDER BY 1 LIMIT 5"
    )
    return [row[0] for row in rows]


def postgis_prefix(session: Session) -> str | None:
    """What must stand before the names of PostGIS's types, if the database has them."""
    prefix: str | None = session.value(f"SELECT ({_POSTGIS})")
    return prefix


def revision_of(session: Session, name: str) -> str:
    """Return a text that changes when the table is replaced or a column is altered."""
    revision: str = session.value(_REVISION.format(oid=f"to_regclass({literal(name)})"))
    return revision


def table_queries(oid: int) -> list[str]:
    """The queries of `read_table`, for a caller that can read them ahead."""
    return [
        with_tree(oid)
        + _TABLE.format(oid=oid, postgis=_POSTGIS, deferrable=_DEFERRABLE, hidden=HIDDEN_TABLES),
        *(query.format(oid=oid) for query in (_COLUMNS, types_query(_TYPES_USED), _KEYS, _REVISION)),
        cascades_back_query(oid),
    ]


def read_table(session: Session, oid: int) -> Table:
    queries = table_queries(oid)
    session.read_ahead(*queries[1:])
    [facts], rows, type_rows, key_rows, [(revision,)], causes = map(session.rows, queries)
    schema, name, kind, row_security, privileges, triggers, update_triggers, *others, hidden = facts
    rules, has_foreign, refers, self_referencing, referenced_by, postgis, deferrable, time_zone = others
    if kind not in "rpvf":
        raise MismatchError(f"{name} is not a table, so it cannot be loaded")
    types = described_types(type_rows, [(row[2], row[3]) for row in rows])
    columns = {
        row[0]: Column(row[1], column_type, *row[4:11], frozenset(row[11]))  # type: ignore[call-arg]
        for row, column_type in zip(rows, types, strict=True)
    }
    keys = [(primary, tuple(columns[number].name for number in numbers)) for primary, numbers in key_rows]
    # A view may rename the columns.
    any_column = kind == "v" and any(cause for (cause,) in causes)
    return Table(
        oid=oid,
        name=name,
        sql=quote(schema, name),
        kind=kind,
        columns=tuple(columns.values()),
        privileges=frozenset(privileges),
        row_security=row_security,
        triggers=triggers,
        update_triggers=update_triggers,
        rules=rules,
        has_foreign=has_foreign,
        refers=refers,
        self_referencing=self_referencing,
        referenced_by=tuple(referenced_by),
        primary_key=next((names for primary, names in keys if primary), ()),
        unique_keys=tuple(frozenset(names) for _, names in keys),
        revision=revision,
        postgis=postgis,
        deferrable=deferrable,
        time_zone=time_zone,
        hidden_tables=hidden,
        deletes_cascade_back=(None,) in causes,
        updates_cascade_back=frozenset(
            column.name for column in columns.values() if any_column or (column.name,) in causes
        ),
    )


def deferrable_constraints(session: Session, table: Table) -> dict[str, bool]:
    """Map each deferrable constraint that a write might break to whether it is initially deferred.

    Constraint triggers are not among them: they are deferred so as to see several rows together.
    """
    return dict(session.rows(with_tree(table.oid) + _DEFERRABLE)) if table.deferrable else {}


def default_expressions(session: Session, table: Table) -> dict[str, str]:
    """The SQL for the default of each column that has one, its own or its domain's."""
    rows = session.rows(
        "SELECT attname, coalesce(pg_get_expr(adbin, adrelid), pg_get_expr(typdefaultbin, 0)) "
        "FROM pg_attribute JOIN pg_type t ON t.oid = atttypid "
        f"LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) WHERE attrelid = {table.oid}"
    )
    return {name: sql for name, sql in rows if sql}


def self_references(session: Session, table: Table) -> list[tuple[list[str], list[str]]]:
    """For each foreign key from the table to itself, the columns that refer and those referred to."""
    return session.rows(with_tree(table.oid) + _SELF_REFERENCES)


def equality(session: Session, column_type: ColumnType) -> str:
    """Return the type's own `=`. Off the search path, that of citext would silently give way to text's."""
    if column_type.kind not in ("other", "vector"):
        return "="
    own = session.value(
        "SELECT 'OPERATOR(' || oprnamespace::regnamespace || '.=)' FROM pg_operator WHERE oprname = '=' "
        f"AND oprleft = oprright AND oprleft = {literal(column_type.input_sql)}::regtype ORDER BY oid"
    )
    return own or "="


def has_arbiter(session: Session, table: Table, keys: Sequence[str]) -> bool:
    """Whether ON CONFLICT on these columns would find just the rows that `=` does."""
    return frozenset(keys) in table.unique_keys and bool(
        session.value(
            "SELECT bool_and(indimmediate AND NOT indisexclusion AND opcdefault AND NOT relhassubclass "
            "AND relkind = 'r' AND indcollation[n] = attcollation) "
            "FROM pg_index, generate_series(0, indnkeyatts - 1) n, pg_opclass o, pg_attribute, pg_class c "
            f"WHERE indrelid = {table.oid} AND indisunique AND o.oid = indclass[n] AND c.oid = indrelid "
            f"AND attrelid = indrelid AND attnum = indkey[n] AND attname IN ({', '.join(map(literal, keys))})"
        )
    )


def named_types(session: Session, names: Iterable[str]) -> dict[str, ColumnType]:
    """Look up types by the names that a user or a `.bad` file gave."""
    pairs = {}
    for name in dict.fromkeys(names):
        try:
            # The cast takes nothing but a type's name, so the text is safe to use as one afterwards.
            session.run(f"SELECT {literal(name)}::regtype")
            [pairs[name]] = session.types_of(f"SELECT NULL::{name}")
        except ServerError as error:
            raise MismatchError(f"{name!r} cannot be the type of a field: {error.reason}") from None
    # No query has run then, so the session may not have sent a rollback to a savepoint yet.
    if not pairs:
        return {}
    with session.guarded() as connection:
        return dict(zip(pairs, column_types(connection, list(pairs.values())), strict=True))
