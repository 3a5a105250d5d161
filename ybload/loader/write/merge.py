"""Running a keyed write operation from a staging table, and finding the rows that the table refuses."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

from ybload.counts import Counts
from ybload.loader.plan.copy_layout import DELETING, POSITION
from ybload.loader.plan.plan import Plan
from ybload.loader.plan.target import OPERATIONS, Operation
from ybload.loader.write.departing import Departing
from ybload.loader.write.differences import Differences, may_compare
from ybload.loader.write.fingerprints import Fingerprints, may_repeat
from ybload.loader.write.foreign_keys.check import ForeignKeyCheck
from ybload.loader.write.groups import SOURCE, SourceGroup, group_sources
from ybload.loader.write.held_rows import HeldRows
from ybload.loader.write.isolate import Search, attempt
from ybload.loader.write.new_rows import NewRows
from ybload.loader.write.ordering import parents_first, swap_sets
from ybload.loader.write.ranking import Ranking
from ybload.loader.write.server_search import REFUSED, TRIED, queries, search_of
from ybload.loader.write.source_order import refuse_unpadded_numbers
from ybload.loader.write.stage import Refusal, Stage, among, int8_array, stage_columns
from ybload.loader.write.statements import MergeStatements
from ybload.postgres.errors import VALUE_TAKEN, ServerError, blame_option
from ybload.postgres.modes import set_constraints
from ybload.postgres.session import Session
from ybload.row_ranges import ROW_BITS
from ybload.sql import literal, quote

LOSERS = "pg_temp.ybload$losers"
_MATCHES = "pg_temp.ybload$matches"
# The join that finds equal rows is wasted on a large upsert that has none.
ALWAYS_SCREENED_ROWS, SAMPLE_ROWS = 20_000, 4_000
# The server's search runs every group's statement in each try.
MAX_SEARCHED_GROUPS = 4


class Merge:
    def __init__(
        self, session: Session, plan: Plan, deferrable: Sequence[str], check: ForeignKeyCheck | None
    ) -> None:
        """`deferrable` names the deferrable constraints that have been made immediate."""
        self.counts = Counts()
        self.refused: list[int] = []
        """The positions of the staged rows that the table refused."""
        self.fingerprints: Fingerprints | None = None
        self.held: HeldRows | None = None
        """The rows that a job's later steps must leave as they are."""
        self.cascaded = False
        """True if the updates may have cascaded to rows of the table that were not staged."""
        self.departing: Departing | None = None
        """The rows that a sync will delete after the merge."""
        self._deferrable, self._check = deferrable, check
        self._replacing: str | None = None
        self._winners = ""
        self._located = False
        self._session, self._plan, self._target = session, plan, plan.target
        self._table, self._operation = plan.target.table, plan.target.operation
        columns = self._columns = stage_columns(session, plan)
        self.stage = Stage.of(session, "ybload$rows", columns)
        self._sql = MergeStatements(session, plan, self.stage)
        self._same_key = self._sql.same_key
        self.ranking = Ranking(session, plan, self.stage, columns, self._same_key)
        self._groups = group_sources(session, plan)
        # Planning finds what is wrong with the keys, the order and the condition before any row is read.
        ranking_option = "--version-field" if self._target.version else "--duplicate-handler"
        with blame_option(ranking_option if self._target.ranking else None):
            session.run(f"EXPLAIN {self.ranking.losers()}")
        session.run_each(
            [f"EXPLAIN {self._sql.statement(g, 'true', '', self._operation)}" for g in self._groups]
        )

    def apply(self, also: Collection[str], *, rivals_wanted: bool) -> Iterator[Refusal]:
        """Write the staged rows, and yield the refused.

        `also` has further SQLSTATEs that blame a row. `rivals_wanted` says that the load may have bad rows
        besides those refused here, so that the winners of their keys must be known.
        """
        doubted: dict[int, ServerError] = {}
        departs = self.departing or self._target.postponed
        for place, error in self._apply(also, rivals_wanted):
            self.refused.append(place)
            if self._target.postponed and not self._target.delete_when:
                self._target.postponed.check_refusal(self._session, error)
            if doubted or (departs and error.code in VALUE_TAKEN):
                doubted[place] = error
            else:
                yield place, error
        if doubted and (departing := self.departing or self._postponed_rows()):
            taken = [place for place, error in doubted.items() if error.code in VALUE_TAKEN]
            sets = [*([place] for place in taken), *(rows for rows in self._swap_sets(taken) if rows[1:])]
            steps = self._steps(TRIED, "", [(group, group.sources) for group in self._groups])
            if blocked := departing.first_blocked([statement for _, statement in steps], sets):
                raise departing.failure(doubted[blocked].reason)
        yield from doubted.items()
        last_wins = self._target.settings.write.duplicate_handler in (None, "none")
        if self._target.updates and last_wins and not self._target.version and len(self._plan.inputs) > 1:
            refuse_unpadded_numbers(self._plan, self.rival_sources())
        if self.fingerprints and self.refused:
            # A refused row does not compete with another connection's.
            self.fingerprints = self.ranking.fingerprints(self.stage, self.refused)

    def rank(self, *, rivals_wanted: bool = False, joins: bool = False) -> str:
        """Decide, once, which staged row wins each key, and return the condition for the winners.

        `joins` says that the caller will join the staged rows to the table.
        """
        if self._winners:
            return self._winners
        ranked = True
        if self._target.updates:
            self.fingerprints = self.ranking.fingerprints(self.stage)
            ranked = bool(self._plan.rivals) or may_repeat(self.fingerprints)
            self._sql.staged_rows = self.fingerprints.count
            self._sql.screened = self._worth_screening(self.fingerprints.count)
        if ranked or joins or self._sql.screened:
            self._prepare_joins()
        if rivals_wanted:
            self._drop_existing()
        self._replacing = self.ranking.replacing()
        self._winners = "true"
        find_losers = f"CREATE TEMPORARY TABLE {LOSERS} ON COMMIT DROP AS {self.ranking.losers()}"
        if ranked and self._session.run(find_losers):
            self._session.run(f"CREATE INDEX ON {LOSERS} (loser); CREATE INDEX ON {LOSERS} (winner, rank)")
            self._session.run(f"ANALYZE {LOSERS}")
            self._winners = f"NOT EXISTS (SELECT 1 FROM {LOSERS} WHERE loser = s.{POSITION})"
        return self._winners

    def compare(self, region: str) -> Differences | None:
        """For a sync, find the differences from the table's rows, `t`, that meet `region`, if that pays.

        The merge then leaves out the equal rows, so nothing but a deletion of others may come before it.
        """
        sql, (group, *others) = self._sql, self._groups
        distinct, staged = self.rank(joins=True) == "true", sql.staged_rows or 0
        pays = sql.screened and staged > ALWAYS_SCREENED_ROWS
        if not (pays and distinct and not others and may_compare(self._plan) and (alike := sql.alike(group))):
            return None
        found = Differences(self._session, self._target, self.stage, self._columns)
        found.find(region, self._same_key, alike)
        self._count(self._operation, 0, 0, staged - found.differing_rows)
        sql.stage, sql.staged_rows, sql.screened = found.differing, found.differing_rows, False
        return found

    def rival_sources(self) -> list[tuple[int, int]]:
        """Return the indexes of each two sources of which the first has lost a key to the second."""
        if self.rank() == "true":
            return []
        return self._session.rows(f"SELECT DISTINCT loser >> {ROW_BITS}, winner >> {ROW_BITS} FROM {LOSERS}")

    def preview(self) -> None:
        """Count what an upsert would do if the table refused no row, and write nothing."""
        for group in self._groups:
            where = f"{self.rank(joins=True)} AND {SOURCE} = ANY ({int8_array(group.sources)})"
            self._count(self._operation, *self._session.rows(self._sql.preview(group, where))[0])

    def _apply(self, also: Collection[str], rivals_wanted: bool) -> Iterator[Refusal]:
        return self._settle(self.rank(rivals_wanted=rivals_wanted, joins=bool(self._check)), also)

    def _settle(self, winners: str, also: Collection[str]) -> Iterator[Refusal]:
        """Write these winners, or their runners-up, and yield the refused rows."""
        for place, error in self._drain(winners, also):
            yield place, error
            if self._winners != "true":
                yield from self._runners_up(place, also)

    def _drain(self, rows: str, also: Collection[str]) -> Iterator[Refusal]:
        return self._sql.stage.drain(
            lambda where: self._move_all(where) if where == self._winners else self._move(where),
            also,
            where=rows,
            parents_first=self._parents_first if self._table.self_referencing else None,
            swaps=self._swaps if self._target.updates else None,
            before_isolating=self._prepare_isolating,
            search=partial(self._search, also=also),
        )

    def _move_all(self, where: str) -> None:
        """Try to merge all the staged rows at once. Those known to be new go by a plain INSERT."""
        if not (new := self._new_among(where)):
            self._move(where)
            return
        before = self.counts
        if self._target.updates:
            self._move(f"{where} AND NOT ({new})")
        # The rows count only once all have moved.
        moved, self.counts = self.counts, before
        insert = self._check.insert if self._check else self._session.run_each
        statements = []
        for group in self._groups:
            of_group = f" AND {SOURCE} = ANY ({int8_array(group.sources)})" if self._groups[1:] else ""
            statements.append(self._sql.insert(group, f"{where} AND {new}{of_group}"))
        self.counts = moved + Counts(rows_inserted=insert(statements))

    def _new_among(self, where: str) -> str | None:
        new_rows = NewRows(self._session, self._target, self._sql.stage)
        if self._check:
            return (
                "true"
                if self._operation.if_present == "insert"
                else new_rows.not_in_table(where, self._same_key)
            )
        # Rows are left unscreened only for one large ON CONFLICT.
        large = not self._sql.screened and self._sql.is_plain_upsert(self._groups[0])
        ordered = self._target.delete_when or self._table.self_referencing
        return new_rows.above_greatest_key() if large and not ordered else None

    def _prepare_joins(self) -> None:
        # The server's default of 4 MB would spill the sort and the joins of even a modest load to disk.
        self._session.allow_memory("work_mem", 64)
        if len(self._groups) > 1:
            self._session.run(f"CREATE INDEX ON {self.stage.sql} ({SOURCE})")
        # A small sample is quick, and tells the planner how wide the rows are, and so which side to hash.
        usual = self._session.value("SHOW default_statistics_target")
        self._session.run(
            f"SET LOCAL default_statistics_target = 20; ANALYZE {self.stage.sql}; "
            f"SET LOCAL default_statistics_target = {usual}"
        )

    def _worth_screening(self, staged: int) -> bool:
        """Whether to look for equal rows before ON CONFLICT, which would lock them. A sample tells."""
        group, *others = self._groups
        if staged <= ALWAYS_SCREENED_ROWS or others or not self._sql.is_plain_upsert(group):
            return True
        return bool(self._session.value(self._sql.any_unchanged(group, SAMPLE_ROWS / staged)))

    def _runners_up(self, winner: int, also: Collection[str]) -> Iterator[Refusal]:
        """After the winner of a key is refused, try the key's other rows in order of rank."""
        # Usually there is none, or it is good, and then this is the only round trip.
        error = attempt(self._session, self._move, f"{POSITION} = ({_losers_to(winner)} LIMIT 1)", also=also)
        if not error:
            return
        # A trigger for each statement may fail even if there is none.
        losers = [place for (place,) in self._session.rows(_losers_to(winner))]
        yield from zip(losers, [error], strict=False)
        for place in losers[1:]:
            error = attempt(self._session, self._move, among([place]), also=also)
            if not error:
                return
            yield place, error

    def _parents_first(self, where: str) -> list[int]:
        values = {column.name: quote(column.name) for column in self._plan.given}
        return parents_first(self._session, self._table, values, f"{self.stage.sql} WHERE {where}")

    def _postponed_rows(self) -> Departing | None:
        """Return the rows that --delete-when has so far left for the job to delete."""
        target = self._target
        waiting = target.postponed.waiting(self._session) if target.postponed and target.delete_when else None
        if not waiting:
            return None
        return Departing(
            self._session, self._table, target.keys, waiting, target.telling_apart, target.postponed
        )

    def _swaps(self, positions: list[int]) -> list[list[int]]:
        if departing := self._postponed_rows():
            departing.vacate(self.stage.sql, self._columns)
        return self._swap_sets(positions)

    def _swap_sets(self, positions: list[int]) -> list[list[int]]:
        matches = f"{self._table.sql} t ON {self._same_key}"
        joined = f"{self.stage.sql} s LEFT JOIN {matches} WHERE {among(positions)}"
        given = {column.name for column in self._plan.given} & {*self._plan.updated(), *self._target.keys}
        return swap_sets(self._session, self._table, given, joined, positions)

    def _drop_existing(self) -> None:
        """A row that insert-new skips is no rival. After the merge it would look like one that is stored."""
        if self._operation.if_present == "skip":
            self.ranking.drop_existing(self.stage)

    def _prepare_isolating(self) -> None:
        self._drop_existing()
        self._locate()
        if self.departing:
            self.departing.vacate(self.stage.sql, self._columns)

    def _locate(self) -> None:
        """Without an index, each try of a few rows would read the whole table. So find their matches once.

        A row keeps its address until it is changed. The lock keeps others from doing that, and we do it
        only once for each key, unless a trigger, a rule or a cascade is at work.
        """
        table = self._table
        stays = table.is_plain and not (table.self_referencing or table.referenced_by)
        allowed = not table.row_security and {"SELECT", "UPDATE"} <= table.privileges
        matches = self._operation.if_present != "insert"
        if table.is_unique(self._target.keys) or not (stays and allowed and matches):
            return
        self._session.run(
            f"CREATE TEMPORARY TABLE {_MATCHES} ON COMMIT DROP AS SELECT s.{POSITION}, t.ctid AS address "
            f"FROM {table.sql} t JOIN {self.stage.sql} s ON {self._same_key} FOR NO KEY UPDATE OF t; "
            f"CREATE INDEX ON {_MATCHES} ({POSITION}); ANALYZE {_MATCHES} ({POSITION})"
        )
        self._located = True

    def _move(self, where: str) -> None:
        located = ""
        if self._located:
            found = self._session.value(f"SELECT ARRAY(SELECT address FROM {_MATCHES} WHERE {where})::text")
            located = f" AND {self._table.sql}.ctid = ANY ({literal(found)}::tid[])"
        steps = self._steps(where, located, self._groups_among(where))
        statements = [statement for _, statement in steps]
        # Several statements are checked together, as one would be.
        if self._deferrable and statements[1:]:
            self._session.queue(set_constraints(self._deferrable, "DEFERRED"))
            statements.append(set_constraints(self._deferrable, "IMMEDIATE"))
        for (operation, _), rows in zip(steps, self._session.rows_of_each(statements), strict=False):
            self._count(operation, *rows[0])

    def _search(self, places: Sequence[int], also: Collection[str]) -> Search | None:
        """Let the server search by itself. It pauses at a refused row that has a runner-up."""
        if len(self._groups) > MAX_SEARCHED_GROUPS and not self._session.distant:
            return None
        matches = f"ARRAY(SELECT address FROM {_MATCHES} WHERE {TRIED})"
        located = f" AND {self._table.sql}.ctid = ANY ({matches})" if self._located else ""
        steps = self._steps(TRIED, located, [(group, group.sources) for group in self._groups])

        def count(totals: Sequence[int]) -> None:
            for number, (operation, _) in enumerate(steps):
                self._count(operation, *totals[3 * number : 3 * number + 3])

        pause = "false" if self._winners == "true" else f"EXISTS ({_losers_to(REFUSED)})"
        tries = queries([statement for _, statement in steps], self._deferrable if steps[1:] else ())
        return search_of(self._session, tries, places, count, also=also, pause=pause)

    def _operations(self) -> list[tuple[Operation, str]]:
        """Each operation that the load does, in order, with any condition for its staged rows."""
        if self._replacing:
            return [(OPERATIONS["update"], self._replacing), (self._operation, f"NOT {self._replacing}")]
        if not self._target.delete_when:
            return [(self._operation, "")]
        # Deletes go first, to free unique values. But a child must leave its parent before that goes.
        both = [(OPERATIONS["delete"], DELETING), (self._operation, f"NOT {DELETING}")]
        return both[::-1] if self._table.self_referencing else both

    def _count(self, operation: Operation, changed: int, inserted: int, unchanged: int) -> None:
        kind = "rows_deleted" if operation.if_present == "delete" else "rows_updated"
        self.counts += Counts(rows_inserted=inserted, rows_unchanged=unchanged, **{kind: changed + unchanged})

    def _groups_among(self, where: str) -> list[tuple[SourceGroup, Sequence[int]]]:
        """Return the groups that may have rows which meet the condition, each with the sources that may."""
        if len(self._groups) == 1:
            return [(self._groups[0], ())]
        found = self._session.rows(f"SELECT DISTINCT {SOURCE} FROM {self.stage.sql} s WHERE {where}")
        sources = {index for (index,) in found}
        return [
            (group, own) for group in self._groups if (own := sorted(sources.intersection(group.sources)))
        ]

    def _steps(
        self, where: str, located: str, groups: Sequence[tuple[SourceGroup, Sequence[int]]]
    ) -> list[tuple[Operation, str]]:
        """Return a statement for each operation and group, for the rows that meet the condition."""
        steps = []
        for operation, rows in self._operations():
            for group, sources in groups:
                of_group = f"{SOURCE} = ANY ({int8_array(sources)})" if self._groups[1:] else ""
                condition = " AND ".join(filter(None, (where, rows, of_group)))
                steps.append((operation, self._sql.statement(group, condition, located, operation)))
        return steps


def _losers_to(winner: int | str) -> str:
    return f"SELECT loser FROM {LOSERS} WHERE winner = {winner} ORDER BY rank"
