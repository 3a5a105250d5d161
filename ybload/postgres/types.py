"""Column types, from the catalog."""

from collections.abc import Iterable, Sequence
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from ybload.convert.column_type import ColumnType

# Follows each domain to its base, each array to its element and each composite type to its attributes.
# An array that is not written with commas (of box, say) counts as a type that only the server can read.
_QUERY = """
WITH RECURSIVE wanted (oid, typmod) AS (
    {pairs}
  UNION
    SELECT parts.* FROM wanted w JOIN pg_catalog.pg_type t ON t.oid = w.oid, LATERAL (
        SELECT t.typbasetype, t.typtypmod WHERE t.typtype = 'd'
        UNION ALL SELECT t.typelem, w.typmod WHERE t.typtype <> 'd' AND t.typelem <> 0
        UNION ALL SELECT atttypid, atttypmod FROM pg_catalog.pg_attribute
        WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
    ) parts
)
SELECT w.oid, w.typmod,
       CASE WHEN t.typtype = 'd' THEN 'domain'
            WHEN t.typtype = 'e' THEN 'enum'
            WHEN t.typinput = 'pg_catalog.array_in'::pg_catalog.regproc
                THEN CASE t.typdelim WHEN ',' THEN 'array' ELSE 'other' END
            WHEN t.typnamespace = 11 THEN t.typname::pg_catalog.text
            WHEN t.typtype = 'c' THEN 'composite'
            WHEN t.typname IN ('vector', 'halfvec', 'hstore', 'geometry', 'geography') AND EXISTS (
                SELECT FROM pg_catalog.pg_depend d JOIN pg_catalog.pg_extension x ON x.oid = d.refobjid
                WHERE d.classid = t.tableoid AND d.objid = t.oid AND d.deptype = 'e'
                  AND x.extname IN ('vector', 'hstore', 'postgis')
            ) THEN t.typname::pg_catalog.text
            ELSE 'other' END,
       pg_catalog.format_type(w.oid, w.typmod), pg_catalog.format_type(w.oid, -1),
       t.typbasetype, t.typtypmod, t.typelem,
       ARRAY(SELECT enumlabel::pg_catalog.text FROM pg_catalog.pg_enum
             WHERE enumtypid = t.oid ORDER BY enumsortorder),
       ARRAY(SELECT ARRAY[attname::pg_catalog.text, atttypid::pg_catalog.text, atttypmod::pg_catalog.text]
             FROM pg_catalog.pg_attribute
             WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
FROM wanted w JOIN pg_catalog.pg_type t ON t.oid = w.oid
"""
_FAMILIES = ("composite", "halfvec", "hstore", "geometry", "geography")


def types_query(pairs: str) -> str:
    """Return the query for `described_types`, given a query for pairs of type oid and typmod."""
    return _QUERY.format(pairs=pairs)


def column_types(connection: psycopg.Connection[Any], pairs: Sequence[tuple[int, int]]) -> list[ColumnType]:
    """The type of each (type oid, typmod), in one round trip."""
    lists = ["{" + ",".join(str(int(pair[side])) for pair in pairs) + "}" for side in (0, 1)]
    query = types_query("SELECT * FROM unnest(%s::pg_catalog.oid[], %s::pg_catalog.int4[])")
    # A caller's connection may make other rows than tuples, and use another kind of cursor.
    with psycopg.Cursor(connection, row_factory=tuple_row) as cursor:
        return described_types(cursor.execute(query, lists, prepare=False), pairs)


def described_types(rows: Iterable[tuple[Any, ...]], pairs: Sequence[tuple[int, int]]) -> list[ColumnType]:
    """The type of each (type oid, typmod), from the rows of a `types_query` that covers them."""
    entries = {row[:2]: row[2:] for row in rows}

    def describe(oid: int, typmod: int) -> ColumnType:
        sql = entries[oid, typmod][1]
        base = oid
        while (entry := entries[base, typmod])[0] == "domain":
            base, typmod = entry[3:5]
        # Text is cast to the bare base type: a cast to bit(3), or to a domain over it, would cut silently.
        kind, _, input_sql, _, _, element_oid, labels, stored = entry
        element = describe(element_oid, typmod) if kind == "array" else None
        if element and element.kind != "array":
            input_sql = element.input_sql + "[]"
        kind, family = ("other", kind) if kind in _FAMILIES else (kind, "")
        attributes = tuple((name, describe(*map(int, pair))) for name, *pair in stored)
        return ColumnType(kind, sql, oid, typmod, tuple(labels), element, input_sql, family, attributes)

    return [describe(*pair) for pair in pairs]
