"""Making a partition by CREATE TABLE and ATTACH PARTITION, which unlike PARTITION OF lets readers go on."""

import re
from collections.abc import Sequence
from itertools import count

from ybload.loader.alter.bounds import Bound
from ybload.postgres.catalog import Table
from ybload.postgres.session import Session
from ybload.sql import NAME_BYTES, quote

_LABEL_BYTES = 30

# What LIKE and ATTACH leave out. Without the parent's policies, row-level security hides all the rows from
# those who read the partition directly.
_PARENT = """
SELECT nspname, coalesce(' TABLESPACE ' || quote_ident(spcname), ''),
  concat_ws(', ', 'OWNER TO ' || relowner::regrole,
    CASE WHEN relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,
    CASE WHEN relreplident = 'f' THEN 'REPLICA IDENTITY FULL' END),
  ARRAY(SELECT ARRAY[privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
          || CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END]
        FROM aclexplode(relacl) WHERE grantee <> relowner),
  ARRAY(SELECT relname::text FROM pg_class WHERE relnamespace = n.oid
        UNION SELECT typname::text FROM pg_type WHERE typnamespace = n.oid)
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN pg_tablespace s ON s.oid = reltablespace
WHERE c.oid = {oid}
"""


def attach_partitions(
    session: Session, table: Table, bounds: Sequence[Bound]
) -> dict[Bound, tuple[str, str]]:
    """Create a partition for each bound, beside the table. Return each one's schema and name."""
    [(schema, tablespace, alterations, grants, names)] = session.rows(_PARENT.format(oid=table.oid))
    taken, created = set(names), {}
    for bound in bounds:
        created[bound] = schema, _free_name(table.name, bound.label, taken)
        taken.add(created[bound][1])
        partition = quote(*created[bound])
        # Attaching adds the parent's indexes, foreign keys and row triggers.
        statements = [
            f"CREATE TABLE {partition} (LIKE {table.sql} INCLUDING ALL "
            f"EXCLUDING IDENTITY EXCLUDING INDEXES EXCLUDING STATISTICS){tablespace}",
            f"ALTER TABLE {partition} {alterations}",
            *(f"GRANT {privilege} ON {partition} TO {grantee}" for privilege, grantee in grants),
            f"ALTER TABLE {table.sql} ATTACH PARTITION {partition} FOR VALUES {bound.sql}",
        ]
        session.run("; ".join(statements))
    return created


def _free_name(table: str, label: str, taken: set[str]) -> str:
    """Return an unused name such as `sales_2026`. If it is too long, the table's name is shortened."""
    words = _cut("_".join(re.findall(r"[^\W_]+", label.lower())), _LABEL_BYTES) or "value"
    endings = (f"_{words}_{number}" if number > 1 else f"_{words}" for number in count(1))
    names = (_cut(table, NAME_BYTES - len(ending.encode())) + ending for ending in endings)
    return next(name for name in names if name not in taken)


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")
