"""Foreign keys among the tables of a job, and the deletes that must wait for the tables that refer."""

from collections.abc import Sequence
from typing import NamedTuple

from ybload.errors import DatabaseError
from ybload.postgres.catalog import Table, equality
from ybload.postgres.errors import FOREIGN_KEY, ServerError
from ybload.postgres.partitions import descendants, lineage
from ybload.postgres.session import Session
from ybload.sql import quote, quote_all

# The server copies a key for each partition on either side. A copy is left out if its original is found.
_REFERENCES = """
WITH found AS (
  SELECT k.*, child.oid AS child FROM pg_constraint k JOIN ({children}) child (oid, members)
    ON conrelid = ANY (members)
  WHERE contype = 'f' AND confrelid = ANY ({parents}))
SELECT child, connamespace::regnamespace || '.' || quote_ident(conname), quote_ident(conname),
  conrelid::regclass::text,
  (SELECT string_agg(format('@parent@.%I OPERATOR(%s.%s) ybload$child.%I',
                            p.attname, oprnamespace::regnamespace, oprname, c.attname), ' AND ')
   FROM unnest(confkey, conkey, conpfeqop) pairs (referred, referring, operator)
   JOIN pg_attribute p ON (p.attrelid, p.attnum) = (confrelid, referred)
   JOIN pg_attribute c ON (c.attrelid, c.attnum) = (conrelid, referring)
   JOIN pg_operator o ON o.oid = operator),
  condeferrable, condeferred,
  has_table_privilege(conrelid, 'SELECT') AND NOT row_security_active(conrelid)
FROM found WHERE conparentid NOT IN (SELECT oid FROM found same WHERE same.child = found.child) ORDER BY 2
"""


class Reference(NamedTuple):
    """A foreign key from one table of a job, the child, to another."""

    parent: int
    child: int
    name: str
    """With its schema, as SET CONSTRAINTS takes it."""
    bare_name: str
    relation: str
    """The child's name in SQL, or that of the partition which has the key."""
    matching: str
    deferrable: bool
    deferred: bool
    readable: bool

    def exists(self, row: str) -> str:
        """Return SQL that a row of the child, `ybload$child`, refers to the parent's `row`."""
        matching = self.matching.replace("@parent@", row)
        return f"EXISTS (SELECT FROM {self.relation} ybload$child WHERE {matching})"


def references_among(session: Session, tables: Sequence[int]) -> list[Reference]:
    found = []
    for parent in tables:
        if others := [f"({oid}::oid, {descendants(oid)})" for oid in tables if oid != parent]:
            query = _REFERENCES.format(children=f"VALUES {', '.join(others)}", parents=lineage(parent))
            found += [Reference(parent, *row) for row in session.rows(query)]
    return found


def referrers_outside(session: Session, table: int, tables: Sequence[int]) -> list[str]:
    """Name the tables that refer to `table`, and that emptying `tables` would leave with their rows."""
    emptied = " || ".join(map(descendants, tables))
    rows = session.rows(
        "SELECT DISTINCT conrelid::regclass::text FROM pg_constraint "
        f"WHERE confrelid = ANY ({descendants(table)}) AND conrelid <> ALL ({emptied}) ORDER BY 1"
    )
    return [name for (name,) in rows]


class PostponedDeletes:
    """The keys of a table's rows that its load would delete, but to which a later table still refers.

    With no `references`, every row waits.
    """

    def __init__(
        self, table: int, references: Sequence[Reference], *, later: Sequence[int], later_sql: bool
    ) -> None:
        self.later = later
        """The tables that may be written while the rows wait."""
        self.later_sql = later_sql
        """True if the options of those loads have SQL that could read the rows."""
        self._oid, self._references = table, references
        # Unlike a staging table, this one outlasts the load's savepoint.
        self._relation = quote("pg_temp", f"ybload postponed {table}")
        self._table: Table | None = None
        self._keys: Sequence[str] = ()
        self._within = "true"
        self._key_names: list[str] | None = None
        self._also: Sequence[str] = ()

    def referred_to(self, row: str) -> str:
        """Return SQL that the table's `row` has to wait."""
        if not self._references or not all(reference.readable for reference in self._references):
            return "true"
        return f"({' OR '.join(reference.exists(row) for reference in self._references)})"

    def not_referred_to(self, row: str) -> str:
        """The opposite of `referred_to`, in the form that the server plans as joins."""
        if self.referred_to(row) == "true":
            return "false"
        return " AND ".join(f"NOT {reference.exists(row)}" for reference in self._references)

    def check_refusal(self, session: Session, error: ServerError) -> None:
        """Raise if a row was refused only because another of the job's tables has not been loaded yet."""
        if error.code != FOREIGN_KEY:
            return
        if self._key_names is None:
            children = " || ".join(descendants(reference.child) for reference in self._references)
            which = f"= ANY ({children})" if children else f"<> ALL ({descendants(self._oid)})"
            self._key_names = session.value(
                "SELECT ARRAY(SELECT conname::text FROM pg_constraint "
                f"WHERE confrelid = ANY ({lineage(self._oid)}) AND conrelid {which})"
            )
        if error.constraint[1] in (self._key_names or ()):
            raise DatabaseError(
                f"The job cannot change a value that another of its tables still refers to: {error.reason}",
                ["Match the rows on what is referred to, or give the foreign key ON UPDATE CASCADE."],
            )

    def open(
        self,
        session: Session,
        table: Table,
        keys: Sequence[str],
        within: str = "true",
        also: Sequence[str] = (),
    ) -> None:
        """Only the rows, `t`, that are `within` will be deleted, though others may have their keys.

        `also` has further columns that tell such rows apart.
        """
        self._table, self._keys, self._within, self._also = table, keys, within, also
        session.run(
            f"CREATE TEMPORARY TABLE IF NOT EXISTS {self._relation} ON COMMIT DROP AS "
            f"SELECT {quote_all([*keys, *also])} FROM {table.sql} WITH NO DATA"
        )

    def insert(self, row: str, rows: str) -> str:
        """Return SQL that postpones the `rows`, a FROM clause in which the table is called `row`."""
        return f"INSERT INTO {self._relation} SELECT {self._keys_of(row, self._also)} {rows}"

    def waiting(self, session: Session) -> str | None:
        """Return SQL that the table's row `t` is postponed, or None if the load postponed nothing."""
        table = self._table
        if not table or not session.value(f"SELECT to_regclass('{self._relation}')"):
            return None
        same_key = " AND ".join(
            f"t.{quote(key)} {equality(session, table.column(key).type)} s.{quote(key)}" for key in self._keys
        )
        same_key += "".join(f" AND t.{name} IS NOT DISTINCT FROM s.{name}" for name in map(quote, self._also))
        listed = f"EXISTS (SELECT FROM {self._relation} s WHERE {same_key})"
        # No source row has a NULL in its key, so a sync deletes every row that has.
        lacks_key = f"num_nulls({self._keys_of('t')}) > 0"
        if session.value(f"SELECT EXISTS (SELECT FROM {self._relation} t WHERE {lacks_key})"):
            listed = f"({listed} OR {lacks_key})"
        return f"({self._within} AND {listed})"

    def delete(self, session: Session) -> None:
        table = self._table
        if not table or not (waiting := self.waiting(session)):
            return
        try:
            session.run(f"ANALYZE {self._relation}; DELETE FROM {table.sql} t WHERE {waiting}")
        except ServerError as error:
            if error.code != FOREIGN_KEY:
                raise
            raise DatabaseError(
                f"The job cannot delete a row of {table.name}: {error.reason}",
                ["Make the sources of the two tables agree."],
            ) from None

    def close(self, session: Session) -> None:
        session.queue(f"DROP TABLE IF EXISTS {self._relation}")

    def _keys_of(self, row: str, also: Sequence[str] = ()) -> str:
        return ", ".join(f"{row}.{quote(key)}" for key in (*self._keys, *also))
