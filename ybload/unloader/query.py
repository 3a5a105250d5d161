"""What is unloaded: its columns, and the SQL that selects them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ybload.convert.column_type import CatalogType, ColumnType
from ybload.errors import MismatchError
from ybload.options.unload import QueryOptions
from ybload.postgres.session import Session
from ybload.postgres.types import column_types
from ybload.sql import literal, quote, quote_all, table_name

TID_RANGE_SCAN_VERSION = 140000
"""Older servers would scan the whole table for each range of pages."""

# Only an ordinary heap can be split into page ranges, and only for a role that may read its ctid.
# The default of an added column is stored once, in the catalog, so the pages do not show its size.
_TABLE = """
SELECT reltuples, CASE WHEN relkind IN ('r', 'm') AND NOT relhassubclass AND relam = 2
                        AND pg_catalog.has_table_privilege(oid, 'SELECT')
                  THEN pg_catalog.pg_relation_size(oid) / pg_catalog.current_setting('block_size')::int END,
       NOT relrowsecurity AND (reltoastrelid = 0 OR pg_catalog.pg_relation_size(reltoastrelid) = 0)
       AND NOT EXISTS (SELECT FROM pg_catalog.pg_attribute
                       WHERE attrelid = c.oid AND pg_catalog.length(attmissingval::pg_catalog.text) > 2000)
FROM pg_catalog.pg_class c WHERE oid = {}::pg_catalog.regclass
"""
_HAS_CHILDREN = "SELECT relhassubclass FROM pg_catalog.pg_class WHERE oid = {}::pg_catalog.regclass"
_GENERATED = """
SELECT attname::pg_catalog.text FROM pg_catalog.pg_attribute
WHERE attrelid = {}::pg_catalog.regclass AND attgenerated <> '' AND NOT attisdropped
"""
# A query's result has the type under a domain, so a table's own types are looked up. An array of a domain
# falls back on the array of the type under it.
_CATALOG_TYPES = """
WITH RECURSIVE chain (place, depth, oid, typmod) AS (
    SELECT place, 0, coalesce(atttypid, found.oid::pg_catalog.oid), coalesce(atttypmod, typmod)
    FROM (VALUES {columns}) found (place, name, oid, typmod)
    LEFT JOIN pg_catalog.pg_attribute ON attrelid = {table}::pg_catalog.regclass AND attname = name
  UNION ALL
    SELECT place, depth + 1, coalesce(under.typarray, t.typbasetype), coalesce(e.typtypmod, t.typtypmod)
    FROM chain JOIN pg_catalog.pg_type t USING (oid)
    LEFT JOIN pg_catalog.pg_type e ON e.oid = t.typelem AND e.typtype = 'd' AND t.typtype <> 'd'
    LEFT JOIN pg_catalog.pg_type under ON under.oid = e.typbasetype
    WHERE t.typtype = 'd' OR under.typarray <> 0
)
SELECT place, nspname::pg_catalog.text, typname::pg_catalog.text, typmod
FROM chain JOIN pg_catalog.pg_type t USING (oid) JOIN pg_catalog.pg_namespace n ON n.oid = t.typnamespace
ORDER BY place, depth
"""


@dataclass(frozen=True)
class Part:
    """The rows for one connection. For a table, they are those from page `start` up to `stop` or the end."""

    sql: str
    start: int = 0
    stop: int | None = None


@dataclass(frozen=True)
class Query:
    sql: str
    names: Sequence[str]
    types: Sequence[ColumnType]
    catalog_types: Sequence[Sequence[CatalogType]]
    """The declared type of each column, then those under its domains."""
    table: str | None = None
    """The table's name, quoted for SQL."""
    estimated_rows: float = 0
    pages: int | None = None
    """The table's size, if it can be split among connections."""
    has_compact_pages: bool = False
    """Whether a few pages are quick to read and give few bytes: no policy, TOAST or long added default."""

    def split(self, count: int) -> list[Part]:
        """Parts that together give each row once. The last is open-ended, so `pages` need not be exact."""
        if count == 1 or self.pages is None:
            return [Part(self.sql)]
        starts = [self.pages * index // count for index in range(count)]
        select = f"SELECT {quote_all(self.names)} FROM ONLY {self.table}"
        return [
            Part(
                f"{select} WHERE ctid >= '({start},0)'" + f" AND ctid < '({stop},0)'" * (stop is not None),
                start,
                stop,
            )
            for start, stop in zip(starts, [*starts[1:], None], strict=True)
        ]


def describe_query(session: Session, options: QueryOptions, *, has_column_names: bool) -> Query:
    """Find the query's columns. This also takes its locks, which keep the columns as they are.

    Files without column names leave out generated columns, as a load expects.
    """
    table = table_name(options.table) if options.table else None
    # The line end closes a trailing -- comment.
    sql = f"SELECT * FROM {table}" if table else (options.select or "").rstrip("; \t\r\n") + "\n"
    no_rows = f"SELECT * FROM ({sql}) unloaded LIMIT 0"
    pairs = session.types_of(no_rows)
    with session.guarded() as connection:
        names = [column.name for column in connection.execute(no_rows).description or ()]
        types = column_types(connection, pairs)
    pair_of = dict(zip(names, pairs, strict=True))
    if table and not has_column_names and session.version >= 120000:
        generated = {name for (name,) in session.rows(_GENERATED.format(literal(table)))}
        types = [column for name, column in zip(names, types, strict=True) if name not in generated]
        names = [name for name in names if name not in generated]
        sql = f"SELECT {quote_all(names)} FROM {table}"
    if not names:
        raise MismatchError("There is no column to unload")
    if repeated := [quote(name) for name, count in Counter(names).items() if count > 1]:
        raise MismatchError(f"The query has more than one column named {repeated[0]}; rename them with AS")
    declared = _catalog_types(session, table, {name: pair_of[name] for name in names})
    if not table:
        return Query(sql, names, types, declared)
    [(rows, pages, compact)] = session.rows(_TABLE.format(literal(table)))
    by_page = pages is not None and session.version >= TID_RANGE_SCAN_VERSION
    return Query(sql, names, types, declared, table, rows, pages, by_page and compact)


def gained_child(session: Session, query: Query) -> bool:
    """Whether a table that is read by its own pages has since been inherited from, which no lock prevents."""
    return query.pages is not None and session.value(_HAS_CHILDREN.format(literal(query.table)))


def _catalog_types(
    session: Session, table: str | None, columns: Mapping[str, tuple[int, int]]
) -> list[list[CatalogType]]:
    rows = (
        f"({place}, {literal(name)}, {oid}, {typmod})"
        for place, (name, (oid, typmod)) in enumerate(columns.items())
    )
    found: list[list[CatalogType]] = [[] for _ in columns]
    for place, *named in session.rows(_CATALOG_TYPES.format(columns=", ".join(rows), table=literal(table))):
        found[place].append(CatalogType(*named))
    return found
