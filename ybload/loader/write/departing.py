"""The unique values of rows that a load deletes only after its merge, because other rows still refer to them.

A new row may want such a value. It must be stored before the children can move to it, and they must move
before the old row can go. So the old row gives up the value first, where nothing can see that happen.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ybload.errors import DatabaseError
from ybload.loader.write.indexes import DECODED
from ybload.loader.write.isolate import attempt, attempt_optional
from ybload.loader.write.stage import int8_array
from ybload.postgres.catalog import Column, Table
from ybload.postgres.partitions import with_tree
from ybload.postgres.references import PostponedDeletes
from ybload.postgres.session import Session
from ybload.sql import literal, quote

# Bits 2, 8 and 16 of a trigger's type stand for BEFORE, DELETE and UPDATE. A child's trigger may read the
# old parent, but one that runs before an update and does not name the table is taken to fill in a column.
_WATCHERS = """
, triggers AS (SELECT * FROM pg_trigger WHERE NOT tgisinternal AND tgenabled <> 'D'), children (oid) AS (
  TABLE tree UNION SELECT conrelid FROM pg_constraint JOIN children ON confrelid = children.oid)
SELECT EXISTS (SELECT FROM triggers JOIN pg_proc p ON p.oid = tgfoid
               WHERE tgrelid IN (TABLE children) AND (tgtype & 8 <> 0 OR tgtype & 16 <> 0 AND CASE
                 WHEN tgrelid IN (TABLE tree) THEN tgenabled <> 'O'
                 ELSE tgtype & 2 = 0 OR strpos(lower(prosrc), lower({name})) > 0 END))
    OR EXISTS (SELECT FROM triggers JOIN pg_proc p ON p.oid = tgfoid
               WHERE tgrelid = ANY ({later}) AND tgrelid NOT IN (TABLE children)
                 AND strpos(lower(prosrc), lower({name})) > 0)
    OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class IN (TABLE tree) AND ev_type IN ('2', '4')),
  EXISTS (SELECT FROM (SELECT unnest({lineage}) AS relation) related WHERE {decoded})
"""
# An index that has all the load's keys is left out, since no staged row has a departing row's key.
# The last two conditions leave out the columns of a partition key, and those whose change could cascade.
_UNIQUE_COLUMNS = """
, columns AS (
  SELECT a.*, EXISTS (SELECT FROM pg_constraint WHERE contype = 'f' AND conrelid = attrelid
                      AND attnum = ANY (conkey)) AS refers,
    EXISTS (SELECT FROM pg_constraint WHERE confrelid = attrelid AND attnum = ANY (confkey)) AS referred
  FROM pg_attribute a WHERE attrelid IN (TABLE tree) AND attnum > 0 AND NOT attisdropped)
SELECT attname::text, bool_or(refers), NOT bool_or(to_jsonb(i) @> '{{"indnullsnotdistinct": true}}')
FROM pg_index i JOIN columns ON attrelid = indrelid
WHERE (indisunique OR indisexclusion) AND attgenerated = ''
  AND (attnum = ANY (indkey[0:indnkeyatts - 1]) OR indexprs IS NOT NULL AND EXISTS (
    SELECT FROM pg_depend WHERE (classid, objid, refobjid, refobjsubid)
                                = ('pg_class'::regclass, indexrelid, indrelid, attnum)))
  AND NOT {keys} <@ ARRAY(SELECT attname FROM columns
                          WHERE attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1]))
  AND attname NOT IN (SELECT attname FROM columns JOIN pg_depend ON (objid, objsubid) = (attrelid, attnum)
                      WHERE classid = 'pg_class'::regclass AND refobjid = objid AND deptype = 'i')
  AND NOT EXISTS (SELECT FROM columns other
                  WHERE referred AND (other.attname = columns.attname OR other.attgenerated <> ''))
GROUP BY 1 ORDER BY 1
"""
_BLOCKED = "YB001"
# The function runs after the DELETE, but before the foreign keys refuse that. It always ends in an error.
_TRIAL = """
CREATE FUNCTION pg_temp.ybload$trial() RETURNS void LANGUAGE plpgsql AS {body};
WITH gone AS (DELETE FROM {table} t WHERE {condition} RETURNING 1)
SELECT pg_temp.ybload$trial() FROM (SELECT count(*) FROM gone) done WHERE count >= 0
"""
_TRIES = """
DECLARE places int8[];
BEGIN
  FOR places IN SELECT unnest(ARRAY[{sets}])::int8[] LOOP
    BEGIN
      {tries}
    EXCEPTION WHEN foreign_key_violation THEN NULL;
      WHEN data_exception OR integrity_constraint_violation OR raise_exception THEN CONTINUE;
    END;
    RAISE SQLSTATE '{blocked}' USING MESSAGE = places[1];
  END LOOP;
  RAISE SQLSTATE '{blocked}' USING MESSAGE = 0;
END
"""


class Departing(NamedTuple):
    """Rows that will be deleted before the commit, or else the transaction fails."""

    session: Session
    table: Table
    keys: Sequence[str]
    condition: str
    """SQL that the table's row `t` is one of them."""
    fixed: Collection[str] = ()
    """The columns besides the keys that `condition` reads."""
    postponed: PostponedDeletes | None = None
    """Set if the rows wait for the end of a job."""

    def vacate(self, stage: str, staged_columns: Collection[str]) -> None:
        """Give the rows values that no staged row wants, as far as the table's constraints allow."""
        session, table = self.session, self.table
        keys = f"ARRAY[{', '.join(map(literal, self.keys))}]::name[]"
        found = session.rows(with_tree(table.oid) + _UNIQUE_COLUMNS.format(keys=keys))
        names = {*table.column_names} - {*self.keys, *self.fixed}
        if not (found := [row for row in found if row[0] in names]) or self._watcher():
            return
        role = session.value("SHOW session_replication_role")
        for name, refers, nulls_differ in found:
            column, staged = table.column(name), stage if name in staged_columns else table.sql
            values = ["NULL"] * (nulls_differ and not column.not_null)
            for value in values + ([] if refers else list(self._unwanted(column, staged))):
                update = (
                    f"UPDATE {table.sql} t SET {quote(name)} = ({value})::{column.type.sql} "
                    f"WHERE {self.condition} AND (t.{quote(name)} IS NOT NULL OR {not nulls_differ})"
                )
                if table.update_triggers:
                    switch = "SET LOCAL session_replication_role ="
                    update = f"{switch} replica; {update}; {switch} {literal(role)}"
                if not attempt_optional(session, session.run, update):
                    break

    def first_blocked(self, statements: Sequence[str], sets: Sequence[Sequence[int]]) -> int | None:
        """Return a position from the first set of refused rows that only the departing rows keep out.

        `statements` store the staged rows whose positions are in array $1.
        """
        body = _TRIES.format(
            sets=", ".join(f"{int8_array(places)}::text" for places in sets),
            tries=" ".join(f"EXECUTE {literal(sql)} USING places;" for sql in statements),
            blocked=_BLOCKED,
        )
        trial = _TRIAL.format(body=literal(body), table=self.table.sql, condition=self.condition)
        error = attempt(self.session, self.session.run, trial)
        assert error
        if error.code != _BLOCKED:
            raise error
        return int(error.reason) or None

    def failure(self, reason: str) -> DatabaseError:
        """Return the error for a row that is refused for this `reason`, though it is not to blame."""
        cause = self._watcher() or (
            "the column is generated, is referred to, or allows no other value that ybload has tried"
            + ", or because the role may not switch off the UPDATE triggers" * self.table.update_triggers
        )
        return DatabaseError(
            f"A row for {self.table.name} needs a unique value of a row that is to be deleted, but to which "
            f"other rows still refer: {reason}",
            [
                f"The old row cannot give up the value first, because {cause}.",
                "Load once without the new row and the rows that refer to it, and then with them. If the "
                "column is what other rows refer to, match the rows on it with --key-field-names.",
            ],
        )

    def _watcher(self) -> str | None:
        """Say what would see a departing row's made-up value, if anything would."""
        table, postponed = self.table, self.postponed
        lineage = f"ARRAY(TABLE tree UNION SELECT relid::oid FROM pg_partition_ancestors({table.oid}))"
        query = _WATCHERS.format(
            lineage=lineage,
            name=literal(table.name),
            decoded=DECODED.format(oid="relation"),
            later=int8_array(postponed.later if postponed else ()),
        )
        [(code, decoded)] = self.session.rows(with_tree(table.oid) + query)
        watchers = {
            "the table is loaded through a view": table.kind == "v",
            "a trigger or a rule would see the change": code or table.has_foreign,
            "the SQL in a later table's options could read it": postponed and postponed.later_sql,
            "logical replication would pass the change on": decoded,
            "row-level security may keep the row from being deleted": table.row_security,
        }
        return next((watcher for watcher, applies in watchers.items() if applies), None)

    def _unwanted(self, column: Column, staged: str) -> Iterator[str]:
        """Yield SQL for distinct values, each for some types. The server refuses those that do not suit."""
        name, table = quote(column.name), self.table.sql
        greatest = f"greatest((SELECT max({name}) FROM {table}), (SELECT max({name}) FROM {staged}))"
        least = f"(SELECT min({name}) FROM {table} t WHERE {self.condition})"
        for step in ("1", "interval '1 second'"):
            yield f"{greatest} + (t.{name} - {least}) + {step}"
        yield f"concat(md5(random()::text), t.{name})"
        yield "md5(random()::text)"
        yield f"upper(concat(md5(random()::text), t.{name}))"
