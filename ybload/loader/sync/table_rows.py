"""What a sync asks about the table's rows, and how it deletes those that the sources no longer have."""

import shlex
from collections.abc import Collection, Sequence

from ybload.errors import DatabaseError
from ybload.history.regions import Partition, Region
from ybload.loader.plan.column_text import text_sql
from ybload.loader.plan.target import Target
from ybload.loader.sync.doubts import Doubt
from ybload.loader.write.cascades import RowsUndone, delete_only
from ybload.loader.write.departing import Departing
from ybload.loader.write.groups import SOURCE
from ybload.loader.write.merge import Merge
from ybload.postgres.catalog import equality, self_references
from ybload.postgres.errors import FOREIGN_KEY, ServerError
from ybload.postgres.partitions import with_tree
from ybload.postgres.session import Session
from ybload.sql import quote, quote_all, shown

# The columns that other tables refer to with ON DELETE CASCADE, SET NULL or SET DEFAULT.
_CASCADING = """
SELECT DISTINCT ARRAY(SELECT attname::text FROM pg_attribute
                      WHERE attrelid = confrelid AND attnum = ANY (confkey))
FROM pg_constraint WHERE confrelid IN (TABLE tree) AND conrelid NOT IN (TABLE tree)
  AND confdeltype IN ('c', 'n', 'd')
"""


def _match_on(columns: Sequence[str]) -> str:
    names = ",".join(map(shown, columns))
    return f"Match the rows on what is referred to, with --key-field-names {shlex.quote(names)}"


class TableRows:
    """In the SQL here, `t` is a row of the table, and `s` a row of `staged`: a relation with the keys."""

    def __init__(
        self, session: Session, target: Target, scope: Region, region: Region, doubts: Sequence[Doubt]
    ) -> None:
        self._session, self._target, self._table = session, target, target.table
        self._scope, self._region, self._doubts = scope, region, doubts
        self._dryrun = target.settings.write.dryrun
        self._postponed = target.postponed
        self._free = f" AND {target.postponed.not_referred_to('t')}" if target.postponed else ""
        self._left_for_job = 0
        self._waiting = self._table.self_referencing
        self._replaced = f"{scope.condition('t')} AND {region.condition('t')}"
        self._same_key = self._equal(target.keys, target.keys, "s")

    def count(self, limit: int | None = None) -> int:
        """Count the rows of the scope, without those that a job will delete later."""
        limit = limit and limit + self._left_for_job
        rows = f"SELECT FROM {self._table.sql} t WHERE {self._scope.condition('t')} LIMIT {limit or 'ALL'}"
        count: int = self._session.value(f"SELECT count(*) FROM ({rows}) scope")
        return count - self._left_for_job

    def delete_absent(self, staged: Sequence[str]) -> int:
        """Delete the region's rows whose key is not staged, unless the table or the job refers to them."""
        referred = "" if self._dryrun or not self._target.keys else self._referred_to("true")
        free = self._absent(staged) + (f" AND NOT {referred}" if referred else "") + self._free
        if not self._table.deletes_cascade_back:
            return self._delete(free)
        self._session.savepoint()
        try:
            deleted = self._delete(free)
        except RowsUndone:
            # The merge may yet move the rows that the cascade reached.
            self._session.undo()
            self._waiting = True
            return 0
        self._session.release()
        return deleted

    def delete_before(self, merge: Merge, staged: Sequence[str]) -> int:
        """`delete_absent`, by the join that also tells the merge which rows differ, where that can be."""
        # A cascade could, through a trigger, change a row that has been found equal.
        cascades = self._table.referenced_by and self._session.rows(with_tree(self._table.oid) + _CASCADING)
        if cascades or not (differences := merge.compare(self._replaced)):
            return self.delete_absent(staged)
        gone = f"{self._has_key_in(differences.gone.sql)} AND {self._absent(staged[1:])}"
        deleted = self._delete(gone + self._free) if differences.gone_rows else 0
        if deleted == differences.gone_rows:
            self._postponed = None
        return deleted

    def refuse_put_back(self, staged: Sequence[str], given: Collection[str]) -> None:
        """Raise if a cascade would fire for a row that comes back under another key.

        The first of `staged` has the good rows, with the `given` columns.
        """
        if not self._table.referenced_by:
            return
        for (columns,) in self._session.rows(with_tree(self._table.oid) + _CASCADING):
            if {*self._target.keys} <= {*columns} or not {*columns} <= {*given}:
                continue
            returns = f"EXISTS (SELECT FROM {staged[0]} s WHERE {self._equal(columns, columns, 's')})"
            if key := self._first_key(f"{self._absent(staged)} AND {returns}"):
                names = ",".join(map(shown, columns))
                raise DatabaseError(
                    f"The row with {key} has another key in the sources, but the same {names}. Deleting it "
                    "and putting it back would cascade to the rows that refer to it",
                    [_match_on(columns)],
                )

    def departing(self, staged: Sequence[str]) -> Departing | None:
        """Return the rows that `delete_parents` will find, if there can be any."""
        if not (self._waiting or self._postponed):
            return None
        regions = [self._scope, self._region, *(region for region, _ in self._doubts)]
        fixed = {name for region in regions for name in region.columns}
        absent = self._absent(staged)
        return Departing(self._session, self._table, self._target.keys, absent, fixed, self._postponed)

    def delete_parents(self, staged: Sequence[str]) -> int:
        """Delete the rest, once the merge has had the chance to give their children other parents.

        A job deletes them after the other tables have had that chance too.
        """
        waited = self._waiting or self._postponed
        if self._dryrun or not self._target.keys or not waited:
            return 0
        absent = self._absent(staged)
        same_row = "t.tableoid = child.tableoid AND t.ctid = child.ctid"
        stays = f"NOT EXISTS (SELECT FROM {self._table.sql} t WHERE {same_row} AND {absent})"
        referred = self._referred_to(stays)
        if referred and (key := self._first_key(f"{absent} AND {referred}")):
            raise DatabaseError(
                f"The sources no longer have the row with {key}, but another row of {self._table.name} "
                "still refers to it"
            )
        if not self._postponed:
            return self._delete(absent)
        self._postponed.open(self._session, self._table, self._target.keys, self._replaced)
        self._left_for_job = self._session.run(self._postponed.insert("t", self._beyond_doubt(absent)))
        return self._left_for_job

    def delete_repeats(self, staged: Sequence[str]) -> int:
        """Where no index keeps the keys unique, leave one row for each.

        An index does not cover the tables that inherit. Nor does a foreign key, so their rows go first.
        """
        oid = self._table.oid
        inherited = f"SELECT relkind = 'r' AND relhassubclass FROM pg_class WHERE oid = {oid}"
        if self._table.is_unique(self._target.keys) and not self._session.value(inherited):
            return 0
        window = f"PARTITION BY {quote_all(self._target.keys)} ORDER BY tableoid <> {oid}"
        ranked = (
            f"SELECT tableoid, ctid, row_number() OVER ({window}) AS rank "
            f"FROM {self._table.sql} t WHERE {self._replaced}"
        )
        repeated = f"(t.tableoid, t.ctid) IN (SELECT tableoid, ctid FROM ({ranked}) ranked WHERE rank > 1)"
        surplus = f"{repeated} AND ({' OR '.join(map(self._has_key_in, staged))})"
        # Which of the rows stays is chance, so none may take other tables' rows with it.
        for (columns,) in self._session.rows(with_tree(oid) + _CASCADING):
            if not {*columns} <= {*self._target.keys} and (key := self._first_key(surplus)):
                raise DatabaseError(
                    f"Several rows of {self._table.name} have {key}. Deleting all but one could cascade to "
                    "the rows that refer to them",
                    [_match_on(columns), "Or delete the extra rows first."],
                )
        return self._delete(surplus)

    def key_outside_scope(self, staged: str) -> str | None:
        """Describe a staged key that a row outside the scope has."""
        if self._scope.columns <= {*self._target.keys}:
            return None
        return self._first_key(f"{self._scope.condition('t')} IS NOT TRUE AND {self._has_key_in(staged)}")

    def unread_matches(self, staged: str, columns: Sequence[str]) -> list[tuple[Partition, int]]:
        """Return the partitions outside the region that have a staged key, each with that row's source."""
        return [
            (tuple(zip(columns, texts, strict=True)), index)
            for index, *texts in self._session.rows(
                f"SELECT DISTINCT {', '.join([SOURCE, *self._texts(columns)])} FROM {staged} s "
                f"JOIN {self._table.sql} t ON {self._same_key} "
                f"WHERE {self._region.condition('t')} IS NOT TRUE"
            )
        ]

    def partitions_with(self, staged: str, columns: Sequence[str]) -> Region:
        """Return the partitions that have a staged key."""
        texts = f"ARRAY[{', '.join(self._texts(columns))}]::text[]"
        rows = self._session.rows(
            f"SELECT DISTINCT {texts} FROM {self._table.sql} t WHERE {self._has_key_in(staged)}"
        )
        return Region.of(tuple(zip(columns, values, strict=True)) for (values,) in rows)

    def _beyond_doubt(self, condition: str) -> str:
        """Return the FROM and WHERE of rows that are to be deleted, or raise if one of them is in doubt."""
        rows = f"FROM {self._table.sql} t WHERE {condition}"
        for region, refusal in self._doubts:
            if self._session.value(f"SELECT count(*) {rows} AND {region.condition('t')}"):
                raise refusal
        return rows

    def _delete(self, condition: str) -> int:
        rows = self._beyond_doubt(condition)
        try:
            return (
                self._session.value(f"SELECT count(*) {rows}")
                if self._dryrun
                else delete_only(self._session, self._table, f"DELETE {rows}")
            )
        except ServerError as error:
            if error.code != FOREIGN_KEY:
                raise
            raise DatabaseError(
                f"--sync cannot delete a row that the sources no longer have: {error.reason}",
                ["First sync or change the table that refers to it."],
            ) from None

    def _absent(self, staged: Sequence[str]) -> str:
        return " AND ".join([self._replaced, *(f"NOT {self._has_key_in(rows)}" for rows in staged)])

    def _has_key_in(self, staged: str) -> str:
        return f"EXISTS (SELECT FROM {staged} s WHERE {self._same_key})"

    def _referred_to(self, condition: str) -> str:
        """SQL that another row of the table, a `child` that meets the condition, refers to this one."""
        if not self._table.self_referencing:
            return ""
        children = [
            f"EXISTS (SELECT FROM {self._table.sql} child "
            f"WHERE {self._equal(referred, referring, 'child')} AND {condition})"
            for referring, referred in self_references(self._session, self._table)
        ]
        return f"({' OR '.join(children)})"

    def _equal(self, columns: Sequence[str], others: Sequence[str], alias: str) -> str:
        return " AND ".join(
            f"t.{quote(name)} {equality(self._session, self._table.column(name).type)} {alias}.{quote(other)}"
            for name, other in zip(columns, others, strict=True)
        )

    def _texts(self, columns: Sequence[str]) -> list[str]:
        return [text_sql(self._table.column(name), f"t.{quote(name)}") for name in columns]

    def _first_key(self, condition: str) -> str | None:
        keys = self._target.keys
        # With LIMIT, the planner would count on an early match and might compare every pair of rows.
        found = self._session.value(
            f"SELECT min(ARRAY[{', '.join(self._texts(keys))}]) FROM {self._table.sql} t WHERE {condition}"
        )
        return found and ", ".join(
            f"{shown(name)} = {value}" for name, value in zip(keys, found, strict=True)
        )
