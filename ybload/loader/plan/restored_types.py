"""The types that unloaded columns had, as far as this database has them."""

from collections.abc import Sequence

from ybload.convert.column_type import CatalogType
from ybload.postgres.session import Session
from ybload.sql import literal

# A file's names are only ever compared as values. The SQL for a type is the server's own spelling of it.
_USABLE = """
SELECT DISTINCT ON (wanted.place)
       wanted.place, pg_catalog.format_type(t.oid, CASE WHEN t.typmodin = 0 THEN -1 ELSE wanted.typmod END)
FROM (VALUES {}) wanted (place, rank, schema, name, typmod)
JOIN pg_catalog.pg_type t ON t.typname::pg_catalog.text = wanted.name
JOIN pg_catalog.pg_namespace n ON n.oid = t.typnamespace
WHERE (n.nspname::pg_catalog.text = wanted.schema OR pg_catalog.pg_type_is_visible(t.oid))
  AND t.typtype <> 'p' AND t.typisdefined AND n.nspname !~ '^pg_temp_'
  AND pg_catalog.has_schema_privilege(n.oid, 'USAGE') AND pg_catalog.has_type_privilege(t.oid, 'USAGE')
ORDER BY wanted.place, wanted.rank, n.nspname::pg_catalog.text <> wanted.schema
"""


def usable_types(session: Session, choices: Sequence[Sequence[CatalogType]]) -> list[str | None]:
    """For each list, the SQL for its first type that the database has, in that schema or on the path."""
    rows = [
        f"({place}, {rank}, {literal(choice.schema)}, {literal(choice.name)}, {choice.typmod})"
        for place, own in enumerate(choices)
        for rank, choice in enumerate(own)
    ]
    found = dict(session.rows(_USABLE.format(", ".join(rows)))) if rows else {}
    return [found.get(place) for place in range(len(choices))]
