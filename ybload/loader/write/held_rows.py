"""The rows that a keyed load's sources hold, in so far as a cascade can undo them."""

from collections.abc import Collection

from ybload.loader.plan.copy_layout import POSITION
from ybload.loader.plan.plan import Plan
from ybload.loader.write.comparison import stored_alike
from ybload.loader.write.stage import Stage
from ybload.postgres.cascades import cascading_columns
from ybload.postgres.session import Session
from ybload.sql import quote


class HeldRows:
    """A temporary table with each row's position, its key, and its values in the columns that cascade.

    A value is NULL if the table's is not from the source. No cascade changes a NULL, so none is missed.
    A job reads it after the load's session has ended, so each method is given a session.
    In the SQL here, `t` is a row of the table, and `s` a staged or held row.
    """

    def __init__(self, session: Session, plan: Plan, stage: Stage, same_key: str, name: str) -> None:
        self._target, self._stage, self._same_key = plan.target, stage, same_key
        self._table, self._relation = plan.target.table, quote("pg_temp", name)
        self._matches = f"{self._table.sql} t ON {same_key}"
        # A view may rename the columns, and another server's foreign keys are unknown.
        unknown = self._table.kind == "v" or self._table.has_foreign
        cascading = self._table.column_names if unknown else cascading_columns(session, self._table.oid)
        names = {*cascading} - {*plan.target.keys}
        readable = (column for column in plan.given if "SELECT" in column.privileges)
        self._alike = {
            column.name: stored_alike([(column.type, f"t.{quote(column.name)}", f"s.{quote(column.name)}")])
            for column in readable
            if column.name in names
        }

    @property
    def has_key(self) -> str:
        """SQL that a held row has the key of the table's row."""
        return f"EXISTS (SELECT FROM {self._relation} s WHERE {self._same_key})"

    def take(self, session: Session, where: str) -> None:
        """Hold the staged rows that meet `where`, if the table has their keys now."""
        self._create(session, self._alike, f"JOIN {self._matches}", where)

    def expect(self, session: Session, where: str, updated: Collection[str], passed_over: str) -> None:
        """Hold the staged rows that meet `where`, as a merge should leave them.

        It will write the `updated` columns of the matches, except for the positions that the query
        `passed_over` gives.
        """
        new = f"t.{quote(self._target.keys[0])} IS NOT DISTINCT FROM NULL"
        from_source = {
            name: f"{alike} OR {new} OR ({name in updated} AND ybload$passed IS NULL)"
            for name, alike in self._alike.items()
        }
        joins = (
            f"{'LEFT ' * self._target.inserts}JOIN {self._matches} "
            f"LEFT JOIN ({passed_over}) passed (ybload$passed) ON ybload$passed = s.{POSITION}"
        )
        self._create(session, from_source, joins, where)

    def lost(self, session: Session, where: str = "true") -> int:
        """Count the held rows that meet `where`, and that the table lacks or has with other values."""
        same = "".join(
            f" AND (s.{quote(name)} IS NOT DISTINCT FROM NULL OR {alike})"
            for name, alike in self._alike.items()
        )
        count: int = session.value(
            f"SELECT count(DISTINCT {POSITION}) FROM {self._relation} s "
            f"WHERE {where} AND NOT EXISTS (SELECT FROM {self._table.sql} t WHERE {self._same_key}{same})"
        )
        return count

    def drop(self, session: Session) -> None:
        session.queue(f"DROP TABLE {self._relation}")

    def _create(self, session: Session, from_source: dict[str, str], joins: str, where: str) -> None:
        columns = [f"s.{POSITION}", *(f"s.{quote(key)}" for key in self._target.keys)] + [
            f"CASE WHEN {test} THEN s.{quote(name)} END AS {quote(name)}"
            for name, test in from_source.items()
        ]
        session.run(
            f"CREATE TEMPORARY TABLE {self._relation} ON COMMIT DROP AS SELECT {', '.join(columns)} "
            f"FROM (SELECT * FROM {self._stage.sql} s WHERE {where}) s "
            f"{joins}; ANALYZE {self._relation}"
        )
