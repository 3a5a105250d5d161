"""The SQL of each keyed write operation."""

from ybload.loader.plan.copy_layout import POSITION, raw_name
from ybload.loader.plan.plan import Plan
from ybload.loader.plan.target import OPERATIONS, Operation
from ybload.loader.write.groups import SourceGroup
from ybload.loader.write.stage import Stage
from ybload.postgres.catalog import equality, has_arbiter
from ybload.postgres.session import Session
from ybload.sql import quote, quote_all


class MergeStatements:
    def __init__(self, session: Session, plan: Plan, stage: Stage) -> None:
        target, table = plan.target, plan.target.table
        self._plan, self._stage = plan, stage
        self._generated = {column.name for column in table.columns if column.generated}
        self._equals = {key: equality(session, table.column(key).type) for key in target.keys}
        self.same_key = " AND ".join(
            f"t.{quote(key)} {sql} s.{quote(key)}" for key, sql in self._equals.items()
        )
        self._changes_every_match = table.is_plain and not table.row_security
        self._arbitrated = (
            target.operation == OPERATIONS["upsert"]
            and not plan.rivals
            and self._changes_every_match
            and "SELECT" in table.privileges
            and has_arbiter(session, table, target.keys)
        )

    def is_plain_upsert(self, group: SourceGroup) -> bool:
        """Whether to use ON CONFLICT, which takes a fifth less time than a join. It first builds and checks
        the row that it would insert, so it means the same only where that row is also the updated one.
        """
        target, columns = self._plan.target, group.columns
        others = {*target.table.column_names} - self._generated - {*target.keys}
        whole = {*self._plan.updated(columns)} == others and not self._generated & {*columns}
        conditional = target.settings.write.update_condition or group.present
        return self._arbitrated and bool(others) and whole and others <= {*columns} and not conditional

    def statement(self, group: SourceGroup, where: str, located: str, operation: Operation) -> str:
        """Return SQL that writes the staged rows that meet `where`, and counts the changed and the inserted.

        As one statement it sees one snapshot, so another session cannot slip a row in between its halves.
        """
        target, table, columns = self._plan.target, self._plan.target.table.sql, group.columns
        # Renamed, so that a bare name in the update condition can only mean the table's row.
        alias = {name: raw_name(number) for number, name in enumerate(columns)}
        renamed = ", ".join(f"{quote(name)} AS {alias[name]}" for name in columns)
        source = f"(SELECT {POSITION}, {renamed} FROM {self._stage.sql} s WHERE {where}) ybload$source"
        updated = [name for name in self._plan.updated(columns) if name in alias]
        if self.is_plain_upsert(group):
            values = ", ".join(f"{quote(name)} = excluded.{quote(name)}" for name in updated)
            # Only a row version that replaces another carries the lock that was taken for that.
            return (
                f"WITH done AS (INSERT INTO {table} AS ybload$target ({quote_all(columns)}) "
                "OVERRIDING SYSTEM VALUE "
                f"SELECT {', '.join(alias.values())} FROM {source} ON CONFLICT ({quote_all(target.keys)}) "
                f"DO UPDATE SET {values} RETURNING xmax = 0 AS new) "
                "SELECT count(*) FILTER (WHERE NOT new), count(*) FILTER (WHERE new) FROM done"
            )
        comparisons = (f"{table}.{quote(key)} {sql} {alias[key]}" for key, sql in self._equals.items())
        same_key = " AND ".join(comparisons) + located
        insert = change = f"SELECT 0 AS {POSITION} WHERE false"
        new = f"WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE {same_key})"
        if operation.if_present == "insert":
            new = ""
        elif operation.if_present == "delete":
            change = f"DELETE FROM {table} USING {source} WHERE {same_key} RETURNING {POSITION}"
        elif operation.if_present == "update" and updated:
            values = ", ".join(
                f"{quote(name)} = {group.value(name, alias[name], f'{table}.{quote(name)}')}"
                for name in updated
            )
            condition = target.settings.write.update_condition
            change = (
                f"UPDATE {table} SET {values} FROM {source} WHERE {same_key} AND ({condition or 'true'}\n) "
                f"RETURNING {POSITION}"
            )
            if not condition and self._changes_every_match:
                # That spares a second look at the table. A full join is never planned as a nested loop,
                # which a wrong guess at the number of matches would make quadratic.
                new = f"FULL JOIN changed USING ({POSITION}) WHERE changed.{POSITION} IS NULL"
        if operation.if_absent == "insert":
            # A generated column is here only as a key.
            stored = [name for name in columns if name not in self._generated]
            row = (group.value(name, alias[name], group.defaults.get(name, "")) for name in stored)
            insert = (
                f"INSERT INTO {table} ({quote_all(stored)}) OVERRIDING SYSTEM VALUE "
                f"SELECT {', '.join(row)} FROM {source} {new} ORDER BY {POSITION} RETURNING 1"
            )
        return (
            f"WITH changed AS ({change}), inserted AS ({insert}) "
            f"SELECT (SELECT count(DISTINCT {POSITION}) FROM changed), (SELECT count(*) FROM inserted)"
        )
