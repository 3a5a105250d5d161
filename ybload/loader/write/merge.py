"""The keyed write operations, set-based from a staging table."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

from ybload.loader.plan.copy_layout import POSITION, raw_name
from ybload.loader.plan.plan import Plan
from ybload.loader.write.constraints import set_constraints
from ybload.loader.write.groups import SOURCE, SourceGroup, group_sources
from ybload.loader.write.isolate import attempt
from ybload.loader.write.lineage import parents_first
from ybload.loader.write.ranking import Ranking
from ybload.loader.write.stage import Refusal, Stage, among
from ybload.loader.write.swaps import swap_sets
from ybload.postgres.catalog import equality, has_arbiter
from ybload.postgres.errors import blame_option
from ybload.postgres.session import Session
from ybload.report.counts import Counts
from ybload.sql import literal, quote, quote_all

_LOSERS = "pg_temp.ybload$losers"
_TWICE = "21000"
_MATCHES = "pg_temp.ybload$matches"


class Merge:
    def __init__(self, session: Session, plan: Plan, deferrable: Sequence[str]) -> None:
        """`deferrable` names the deferrable constraints that have been made immediate."""
        self.counts = Counts()
        self.refused: list[int] = []
        """The positions of the staged rows that the table refused."""
        self._deferrable = deferrable
        self._replacing: str | None = None
        self._located = False
        self._session, self._plan, self._target = session, plan, plan.target
        self._table, self._operation = plan.target.table, plan.target.settings.write.write_op
        columns = {
            column.name: column.type.sql
            + (f" COLLATE {column.collation}" if column.collation else "")
            + (" NOT NULL" if column.name in self._target.keys else "")
            for column in plan.given
        }
        columns |= {
            name: sql for copy_layout in plan.copy_layouts for name, sql in copy_layout.carried.items()
        }
        self.stage = Stage(session, "ybload$rows", [f"{quote(name)} {sql}" for name, sql in columns.items()])
        self._generated = {column.name for column in self._table.columns if column.generated}
        self._equals = {key: equality(session, self._table.column(key).type) for key in self._target.keys}
        self._same_key = " AND ".join(
            f"t.{quote(key)} {equals} s.{quote(key)}" for key, equals in self._equals.items()
        )
        self.ranking = Ranking(session, plan, self.stage, columns, self._same_key)
        self._groups = group_sources(session, plan)
        self._arbitrated = (
            self._operation == "upsert"
            and not plan.rivals
            and self._changes_every_match
            and "SELECT" in self._table.privileges
            and has_arbiter(session, self._table, self._target.keys)
        )
        # Planning finds what is wrong with the keys, the order and the condition before any row is read.
        with blame_option("--duplicate-handler" if self._target.ranking else None):
            session.run(f"EXPLAIN {self.ranking.losers()}")
        for group in self._groups:
            session.run(f"EXPLAIN {self._statement(group, 'true', '', self._operation)}")

    def apply(self, also: Collection[str], *, rivals_wanted: bool) -> Iterator[Refusal]:
        """Write the staged rows. `rivals_wanted` says that the load may have bad rows besides those given."""
        for place, error in self._apply(also, rivals_wanted):
            self.refused.append(place)
            yield place, error

    def _apply(self, also: Collection[str], rivals_wanted: bool) -> Iterator[Refusal]:
        # ON CONFLICT fails if a key comes twice, so the usual load, with none that does, needs no ranking.
        if [self._is_plain_upsert(group) for group in self._groups] == [True] and not attempt(
            self._session, partial(self._move, "true"), (*also, _TWICE)
        ):
            return
        # The server's default of 4 MB would spill the sort and the joins of even a modest load to disk.
        self._session.allow_memory("work_mem", 64)
        self._session.run("SET LOCAL jit = off")
        if len(self._groups) > 1:
            self._session.run(f"CREATE INDEX ON {self.stage.sql} ({SOURCE})")
        # A small sample is quick, and tells the planner how wide the rows are, and so which side to hash.
        usual = self._session.value("SHOW default_statistics_target")
        self._session.run(
            f"SET LOCAL default_statistics_target = 20; ANALYZE {self.stage.sql}; "
            f"SET LOCAL default_statistics_target = {usual}"
        )
        if rivals_wanted:
            self._drop_existing()
        self._replacing = self.ranking.replacing()
        winners = "true"
        if self._session.run(f"CREATE TEMPORARY TABLE {_LOSERS} ON COMMIT DROP AS {self.ranking.losers()}"):
            self._session.run(f"CREATE INDEX ON {_LOSERS} (loser); CREATE INDEX ON {_LOSERS} (winner, rank)")
            self._session.run(f"ANALYZE {_LOSERS}")
            winners = f"NOT EXISTS (SELECT 1 FROM {_LOSERS} WHERE loser = s.{POSITION})"
        refusals = self.stage.drain(
            self._move,
            also,
            where=winners,
            lineage=self._lineage if self._table.self_referencing else None,
            swaps=self._swaps if self._target.updates else None,
            before_sifting=self._prepare_sifting,
        )
        for place, error in refusals:
            yield place, error
            if winners != "true":
                yield from self._runners_up(place, also)

    def _runners_up(self, winner: int, also: Collection[str]) -> Iterator[Refusal]:
        """A bad row cannot win its key, whether we or the server find the fault."""
        for (place,) in self._session.rows(
            f"SELECT loser FROM {_LOSERS} WHERE winner = {winner} ORDER BY rank"
        ):
            error = attempt(self._session, partial(self._move, among([place])), also)
            if not error:
                return
            yield place, error

    @property
    def _changes_every_match(self) -> bool:
        table = self._table
        return table.kind in "rp" and not (
            table.triggers or table.rules or table.row_security or table.foreign_parts
        )

    def _is_plain_upsert(self, group: SourceGroup) -> bool:
        """ON CONFLICT takes a fifth less time than a join. But it first builds and checks the row that it
        would insert, so it means the same only where that row is also the updated one.
        """
        columns = group.columns
        others = {column.name for column in self._table.columns} - self._generated - {*self._target.keys}
        whole = {*self._plan.updated(columns)} == others and not self._generated & {*columns}
        conditional = self._target.settings.write.update_condition or group.present
        return self._arbitrated and bool(others) and whole and others <= {*columns} and not conditional

    def _lineage(self, where: str) -> list[int]:
        values = {column.name: quote(column.name) for column in self._plan.given}
        return parents_first(self._session, self._table, values, f"{self.stage.sql} WHERE {where}")

    def _swaps(self, positions: list[int]) -> list[list[int]]:
        joined = f"{self.stage.sql} s JOIN {self._table.sql} t ON {self._same_key} WHERE {among(positions)}"
        updated = self._plan.updated([column.name for column in self._plan.given])
        given = {column.name for column in self._plan.given} & {*updated}
        return swap_sets(self._session, self._table, given, joined, positions)

    def _drop_existing(self) -> None:
        """A row that insert-new skips is no rival. After the merge it would look like one that is stored."""
        if self._operation == "insert-new":
            self.ranking.drop_existing(self.stage)

    def _prepare_sifting(self) -> None:
        self._drop_existing()
        self._locate()

    def _locate(self) -> None:
        """Without an index, each try of a few rows would read the whole table. So find their matches once.

        A row keeps its address until it is changed. The lock keeps others from doing that, and we do it
        only once for each key, unless a trigger, a rule or a cascade is at work.
        """
        table, keys = self._table, self._target.keys
        indexed = any(key <= set(keys) for key in table.unique_keys)
        moves = table.triggers or table.rules or table.self_referencing or table.referenced_by
        allowed = table.kind in "rp" and not table.row_security and {"SELECT", "UPDATE"} <= table.privileges
        if indexed or moves or table.foreign_parts or not allowed or self._operation == "insert":
            return
        self._session.run(
            f"CREATE TEMPORARY TABLE {_MATCHES} ON COMMIT DROP AS SELECT s.{POSITION}, t.ctid AS address "
            f"FROM {table.sql} t JOIN {self.stage.sql} s ON {self._same_key} FOR NO KEY UPDATE OF t; "
            f"CREATE INDEX ON {_MATCHES} ({POSITION}); ANALYZE {_MATCHES} ({POSITION})"
        )
        self._located = True

    def _move(self, where: str) -> None:
        near = ""
        if self._located:
            found = self._session.value(f"SELECT ARRAY(SELECT address FROM {_MATCHES} WHERE {where})::text")
            near = f" AND {self._table.sql}.ctid = ANY ({literal(found)}::tid[])"
        if self._replacing:
            statements = [
                *self._statements(f"{where} AND {self._replacing}", near, "update"),
                *self._statements(f"{where} AND NOT {self._replacing}", near, self._operation),
            ]
        else:
            statements = list(self._statements(where, near, self._operation))
        # Several statements are checked together, as one would be.
        together = self._deferrable if len(statements) > 1 else ()
        if together:
            self._session.run(set_constraints(together, "DEFERRED"))
        done = [self._session.rows(statement)[0] for statement in statements]
        if together:
            self._session.run(set_constraints(together, "IMMEDIATE"))
        for changed, inserted in done:
            kind = "rows_deleted" if self._operation == "delete" else "rows_updated"
            self.counts += Counts(rows_inserted=inserted, **{kind: changed})

    def _statements(self, where: str, near: str, operation: str) -> Iterator[str]:
        """One statement for each group of sources that has rows which meet the condition."""
        if len(self._groups) == 1:
            yield self._statement(self._groups[0], where, near, operation)
            return
        found = self._session.rows(f"SELECT DISTINCT {SOURCE} FROM {self.stage.sql} s WHERE {where}")
        sources = {index for (index,) in found}
        for group in self._groups:
            if indexes := sorted(sources.intersection(group.sources)):
                yield self._statement(
                    group, f"{where} AND {SOURCE} = ANY (ARRAY{indexes}::int8[])", near, operation
                )

    def _statement(self, group: SourceGroup, where: str, near: str, operation: str) -> str:
        """Gives the number of source rows that changed or removed table rows, and that were inserted.

        As one statement it sees one snapshot, so another session cannot slip a row in between its halves.
        """
        table, target, columns = self._table.sql, self._target, group.columns
        # Renamed, so that a bare name in the update condition can only mean the table's row.
        alias = {name: raw_name(number) for number, name in enumerate(columns)}
        renamed = ", ".join(f"{quote(name)} AS {alias[name]}" for name in columns)
        source = f"(SELECT {POSITION}, {renamed} FROM {self.stage.sql} s WHERE {where}) ybload$source"
        if self._is_plain_upsert(group):
            values = ", ".join(
                f"{quote(name)} = excluded.{quote(name)}" for name in self._plan.updated(columns)
            )
            # Only a row version that replaces another carries the lock that was taken for that.
            return (
                f"WITH done AS (INSERT INTO {table} AS ybload$target ({quote_all(columns)}) "
                "OVERRIDING SYSTEM VALUE "
                f"SELECT {', '.join(alias.values())} FROM {source} ON CONFLICT ({quote_all(target.keys)}) "
                f"DO UPDATE SET {values} RETURNING xmax = 0 AS new) "
                "SELECT count(*) FILTER (WHERE NOT new), count(*) FILTER (WHERE new) FROM done"
            )
        same_key = (
            " AND ".join(f"{table}.{quote(key)} {self._equals[key]} {alias[key]}" for key in target.keys)
            + near
        )
        insert = change = f"SELECT 0 AS {POSITION} WHERE false"
        new = "" if operation == "insert" else f"WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE {same_key})"
        updated = [name for name in self._plan.updated(columns) if name in alias]
        if operation == "delete":
            change = f"DELETE FROM {table} USING {source} WHERE {same_key} RETURNING {POSITION}"
        elif operation in ("update", "upsert") and updated:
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
        if operation not in ("update", "delete"):
            # A generated column is here only as a key.
            stored = [name for name in columns if name not in self._generated]
            row = (group.value(name, alias[name], group.defaults.get(name, "")) for name in stored)
            insert = (
                f"INSERT INTO {table} ({quote_all(stored)}) OVERRIDING SYSTEM VALUE "
                f"SELECT {', '.join(row)} FROM {source} {new} "
                f"ORDER BY {POSITION} RETURNING 1"
            )
        return (
            f"WITH changed AS ({change}), inserted AS ({insert}) "
            f"SELECT (SELECT count(DISTINCT {POSITION}) FROM changed), (SELECT count(*) FROM inserted)"
        )
