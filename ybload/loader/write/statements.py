"""The SQL of each keyed write operation.

Each statement gives three counts of source rows: those that changed or deleted a row of the table, those that
were inserted, and those that the table held already.
"""

from collections.abc import Mapping

from ybload.loader.plan.copy_layout import POSITION, raw_name
from ybload.loader.plan.plan import Plan
from ybload.loader.plan.target import OPERATIONS, Operation
from ybload.loader.write.comparison import stored_alike
from ybload.loader.write.groups import SOURCE, SourceGroup
from ybload.loader.write.stage import Stage, int8_array
from ybload.postgres.catalog import equality, has_arbiter
from ybload.postgres.session import Session
from ybload.sql import quote, quote_all

_NO_ROWS = f"SELECT 0::int8 AS {POSITION} WHERE false"


class MergeStatements:
    def __init__(self, session: Session, plan: Plan, stage: Stage) -> None:
        target, table = plan.target, plan.target.table
        self.screened = True
        """Whether equal rows are left out before ON CONFLICT, which locks even those that it leaves alone."""
        self.staged_rows: int | None = None
        self.stage = stage
        self._plan, self._table = plan, table.sql
        self._generated = {column.name for column in table.columns if column.generated}
        self._equals = {key: equality(session, table.column(key).type) for key in target.keys}
        self.same_key = " AND ".join(
            f"t.{quote(key)} {sql} s.{quote(key)}" for key, sql in self._equals.items()
        )
        # Renamed, so that a bare name in the update condition can only mean the table's row.
        self._alias = {column.name: raw_name(number) for number, column in enumerate(plan.given)}
        version = f"{table.sql}.{quote(target.version or '')}"
        self._not_newer = target.version and f"({version} <= {self._alias[target.version]}) IS NOT FALSE"
        conditions = filter(None, [target.settings.write.update_condition, self._not_newer])
        self._condition = " AND ".join(f"({condition}\n)" for condition in conditions)
        self._postponed = target.postponed if target.delete_when else None
        if self._postponed:
            self._postponed.open(session, table, target.keys, also=target.telling_apart)
        self._changes_every_match = table.is_plain and not table.row_security
        arbiter = target.updates and has_arbiter(session, table, target.keys)
        self._one_match = arbiter or (table.kind == "p" and table.is_unique(target.keys))
        self._arbitrated = (
            arbiter
            and target.operation == OPERATIONS["upsert"]
            and not plan.rivals
            and self._changes_every_match
            and "SELECT" in table.privileges
        )
        # Behind a view or a foreign table there may be a trigger, and a policy may refuse even an equal row.
        self._compares = (
            target.updates
            and table.kind in "rp"
            and (
                target.settings.cron.sync
                or not (table.update_triggers or table.has_foreign or table.row_security)
            )
            and all("SELECT" in table.column(name).privileges for name in plan.updated())
        )

    def is_plain_upsert(self, group: SourceGroup) -> bool:
        """Whether to use ON CONFLICT, which takes a fifth less time than a join. It first builds and checks
        the row that it would insert, so it means the same only where that row is also the updated one.
        """
        target, columns = self._plan.target, group.columns
        others = {*target.table.column_names} - self._generated - {*target.keys}
        whole = {*self._plan.updated(columns)} == others and not self._generated & {*columns}
        conditional = self._condition or group.present
        return self._arbitrated and bool(others) and whole and others <= {*columns} and not conditional

    def any_unchanged(self, group: SourceGroup, fraction: float) -> str:
        """A query for whether the table holds any row of a sample of the staged rows."""
        sample = self._source(group, "true", f"TABLESAMPLE SYSTEM ({100 * fraction}) REPEATABLE (0)")
        # A subquery in the select list is looked up in the index for each row, and never made a join.
        same = f"SELECT {self._same(self._values(group))} FROM {self._table} WHERE {self._matching('')}"
        return f"SELECT bool_or(({same})) FROM {sample}"

    def alike(self, group: SourceGroup) -> str | None:
        """SQL that the table's row `t` equals its one match `s`, unless more than that decides an update."""
        names = self._values(group)
        if not (names and self._compares and self._one_match) or self._condition or group.present:
            return None
        return self._same({name: f"s.{quote(name)}" for name in names}, "t")

    def passed_over(self, group: SourceGroup) -> str:
        """A query for the positions of the staged rows that a condition keeps from updating their match."""
        if not self._condition:
            return _NO_ROWS
        return (
            f"SELECT {POSITION} FROM {self._source(group, 'true')}, {self._table} "
            f"WHERE {self._matching('')} AND {SOURCE} = ANY ({int8_array(group.sources)}) "
            f"AND ({self._condition}) IS NOT TRUE"
        )

    def preview(self, group: SourceGroup, where: str) -> str:
        """A query for the counts that an upsert of the staged rows that meet `where` would give."""
        values = self._values(group)
        matched = f"{self._table}.{quote(next(iter(self._equals)))} IS DISTINCT FROM NULL"
        same = self._same(values) if values else "NULL::bool"
        return (
            "SELECT count(*) FILTER (WHERE matched AND NOT same), count(*) FILTER (WHERE NOT matched), "
            f"count(*) FILTER (WHERE matched AND same) FROM (SELECT bool_or({matched}) AS matched, "
            f"bool_or({same}) AS same FROM {self._source(group, where)} "
            f"LEFT JOIN {self._table} ON {self._matching('')} GROUP BY {POSITION}) compared"
        )

    def statement(self, group: SourceGroup, where: str, located: str, operation: Operation) -> str:
        """Return SQL that writes the staged rows that meet `where`, and counts them.

        `located` is a further SQL condition on the table's rows, or empty. As one statement it sees one
        snapshot, so another session cannot slip a row in between its halves.
        """
        table, source, matching = self._table, self._source(group, where), self._matching(located)
        total = (where == "true" and self.staged_rows) or f"(SELECT count(*) FROM {source})"
        if operation.if_present == "update" and self.is_plain_upsert(group):
            return self._on_conflict(group, source, total)
        change, unchanged, steps = _NO_ROWS, "0", []
        new = f"WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE {matching})"
        if operation.if_present == "insert":
            new = ""
        elif operation.if_present == "delete":
            deleting = f"{matching} AND {self._not_newer or 'true'}"
            change = f"DELETE FROM {table} USING {source} WHERE {deleting} RETURNING {POSITION}"
            if self._postponed:
                # In a table that refers to itself, a row may have to wait for one that waits.
                waits = (
                    "true" if self._plan.target.table.self_referencing else self._postponed.referred_to(table)
                )
                rows = f"FROM {table}, {source} WHERE {deleting} AND {waits}"
                steps += [
                    f"ybload$postponed AS ({self._postponed.insert(table, rows)})",
                    f"ybload$gone AS (DELETE FROM {table} USING {source} WHERE {deleting} AND NOT {waits})",
                ]
                change = f"SELECT {POSITION} FROM {table}, {source} WHERE {deleting}"
        elif operation.if_present == "update" and (values := self._values(group)):
            updating = f"{matching} AND {self._condition or 'true'}"
            updates_every_match = not self._condition and self._changes_every_match
            if self._compares and self._one_match:
                steps.append(f"ybload$differing AS ({self._differing(source, updating, values)})")
                unchanged = f"{total} - (SELECT count(*) FROM ybload$differing)"
                source = "ybload$differing"
            elif self._compares:
                unchanged = (
                    f"(SELECT count(*) FROM (SELECT FROM {table}, {source} WHERE {updating} "
                    f"GROUP BY {POSITION} HAVING bool_and({self._same(values)})) same)"
                )
                updating, updates_every_match = f"{updating} AND NOT {self._same(values)}", False
            assignments = ", ".join(f"{quote(name)} = {sql}" for name, sql in values.items())
            change = f"UPDATE {table} SET {assignments} FROM {source} WHERE {updating} RETURNING {POSITION}"
            if updates_every_match:
                # That spares a second look at the table. A full join is never planned as a nested loop,
                # which a wrong guess at the number of matches would make quadratic.
                new = f"FULL JOIN changed USING ({POSITION}) WHERE changed.{POSITION} IS NULL"
        inserts = operation.if_absent == "insert"
        insert = f"{self._insert(group, f'{source} {new}')} RETURNING 1" if inserts else _NO_ROWS
        steps += [f"changed AS ({change})", f"inserted AS ({insert})"]
        return (
            f"WITH {', '.join(steps)} SELECT (SELECT count(DISTINCT {POSITION}) FROM changed), "
            f"(SELECT count(*) FROM inserted), {unchanged}"
        )

    def insert(self, group: SourceGroup, where: str) -> str:
        """Return a bare INSERT of the staged rows that meet `where`."""
        # Sorting wide rows would spill them to disk. Only a default could tell their order.
        return self._insert(group, self._source(group, where), ordered=bool(self._plan.defaulted))

    def _on_conflict(self, group: SourceGroup, source: str, total: int | str) -> str:
        values = self._values(group)
        rows = source
        if self.screened:
            rows = f"({self._differing(source, self._matching(''), values)}) ybload$differing"
        names = [quote(name) for name in values]
        same = self._same({name: f"excluded.{quote(name)}" for name in values}, "ybload$target")
        # ON CONFLICT locks a row before updating it, so xmax is 0 only for an inserted row.
        return (
            f"WITH done AS (INSERT INTO {self._table} AS ybload$target ({quote_all(group.columns)}) "
            f"OVERRIDING SYSTEM VALUE SELECT {', '.join(self._alias[name] for name in group.columns)} "
            f"FROM {rows} ON CONFLICT ({quote_all(self._equals)}) "
            f"DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in names)} WHERE NOT {same} "
            "RETURNING xmax = 0 AS new) SELECT count(*) FILTER (WHERE NOT new), count(*) FILTER (WHERE new), "
            f"{total} - count(*) FROM done"
        )

    def _insert(self, group: SourceGroup, rows: str, *, ordered: bool = True) -> str:
        # A generated column is here only as a key.
        stored = [name for name in group.columns if name not in self._generated]
        row = (group.value(name, self._alias[name], group.defaults.get(name, "")) for name in stored)
        return (
            f"INSERT INTO {self._table} ({quote_all(stored)}) OVERRIDING SYSTEM VALUE "
            f"SELECT {', '.join(row)} FROM {rows}{f' ORDER BY {POSITION}' if ordered else ''}"
        )

    def _differing(self, source: str, updating: str, values: Mapping[str, str]) -> str:
        """A query for the source rows that the table does not hold already. Each has at most one match.

        For an outer join, unlike NOT EXISTS, the server may hash whichever side is smaller.
        """
        key = f"{self._table}.{quote(next(iter(self._equals)))}"
        return (
            f"SELECT ybload$source.* FROM {source} LEFT JOIN {self._table} ON {updating} "
            f"WHERE ({key} IS NOT DISTINCT FROM NULL OR NOT {self._same(values)})"
        )

    def _source(self, group: SourceGroup, where: str, sampling: str = "") -> str:
        renamed = ", ".join(f"{quote(name)} AS {self._alias[name]}" for name in group.columns)
        return (
            f"(SELECT {POSITION}, {renamed} FROM {self.stage.sql} s {sampling} WHERE {where}) ybload$source"
        )

    def _matching(self, located: str) -> str:
        keys = (f"{self._table}.{quote(key)} {sql} {self._alias[key]}" for key, sql in self._equals.items())
        return " AND ".join(keys) + located

    def _values(self, group: SourceGroup) -> dict[str, str]:
        """For each column that an update sets, the SQL for its new value."""
        updated = (name for name in self._plan.updated(group.columns) if name in group.columns)
        return {
            name: group.value(name, self._alias[name], f"{self._table}.{quote(name)}") for name in updated
        }

    def _same(self, values: Mapping[str, str], row: str | None = None) -> str:
        """SQL that the table's row, or the one with the alias `row`, has these values."""
        columns = {column.name: column for column in self._plan.target.table.columns}
        return stored_alike(
            (columns[name].type, f"{row or self._table}.{quote(name)}", sql) for name, sql in values.items()
        )
