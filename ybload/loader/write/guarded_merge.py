"""A merge into a table that cascades can reach, from its own changes or from a job's other tables."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ybload.counts import Counts
from ybload.loader.plan.copy_layout import DELETING, POSITION
from ybload.loader.write.cascades import Loaded, Watch, keeping_rows, new_mark
from ybload.loader.write.held_rows import HeldRows
from ybload.loader.write.merge import LOSERS, Merge
from ybload.loader.write.stage import Refusal, among, int8_array


class GuardedMerge(Merge):
    """Raises `RowsUndone` rather than let a cascade remove or change a row that the sources hold."""

    def _apply(self, also: Collection[str], rivals_wanted: bool) -> Iterator[Refusal]:
        target = self._target
        name = f"ybload held {self._table.oid}"
        if target.exposed and self._operation.if_present == "skip":
            # The merge may remove the skipped rows from the stage. The job knows the others as its own.
            self.held = self._held_rows(name)
            self.held.take(self._session, self._writing)
        winners = self.rank(rivals_wanted=rivals_wanted, joins=True)
        deleting = f"{winners} AND NOT ({self._writing})"
        present = self._count_present(deleting) if target.deletes_cascade_back else 0
        with ExitStack() as checks:
            if self._plan.updates_cascade_back or self._plan.keys_cascade_back:
                checks.enter_context(self._checking_updates())
            if target.delete_when and (present or (target.deletes_cascade_back and winners != "true")):
                yield from self._deletes_last(winners, also)
            else:
                yield from super()._apply(also, rivals_wanted)
        if present:
            # A row that one statement cascades to is not there for a later one to delete.
            uncounted = present - self._count_present(deleting) - self.counts.rows_deleted
            self.counts += Counts(rows_deleted=max(0, uncounted))
        if target.exposed and target.updates:
            self.held = self._held_rows(name)
            self.held.take(self._session, f"{self._writing} AND {self._standing()}")

    @property
    def _writing(self) -> str:
        """The condition for the staged rows that do not delete."""
        return f"NOT {DELETING}" if self._target.delete_when else str(not self._target.deletes)

    def _deletes_last(self, winners: str, also: Collection[str]) -> Iterator[Refusal]:
        """Let every row leave its old parent before that is deleted.

        The refused rows get another try at the end, when the deletes have freed their unique values.
        """
        writing = f"{winners} AND NOT {DELETING}"
        began = 0 if self._table.is_plain else new_mark(self._session)
        refused = [place for place, _ in self._drain(writing, also)]
        held = self._held_rows("ybload$held")
        held.take(self._session, writing)
        watch = Watch(self._session, self._table.oid)
        before = self.counts
        deleting, rekeyed = f"{winners} AND {DELETING}", []
        # A trigger may have stored a row under another key, and a view may hide one.
        if began and self._any_absent(f"{writing} AND s.{POSITION} NOT IN {_listed(refused)}"):
            leaving = f"EXISTS (SELECT FROM {self.stage.sql} s WHERE {deleting} AND {self._same_key})"
            rekeyed = [Loaded(self._table.oid, False, held, leaving)]
        with keeping_rows(self._session, rekeyed, began, self._table.name):
            refused += [place for place, _ in self._drain(deleting, also)]
        watch.check(lambda: held.lost(self._session), own=self._written_since(before))
        if refused:
            yield from self._settle(among(refused), also)
            watch.check(lambda: held.lost(self._session, self._standing()), own=self._written_since(before))

    @contextmanager
    def _checking_updates(self) -> Iterator[None]:
        """An update cascades within its own statement, so what it should leave is worked out beforehand."""
        passed_over = " UNION ".join(map(self._sql.passed_over, self._groups))
        held = self._held_rows("ybload$expected")
        held.expect(self._session, self._writing, self._plan.updated(), passed_over)
        watch, before = Watch(self._session, self._table.oid), self.counts
        yield
        self.cascaded = watch.check(
            lambda: held.lost(self._session, self._standing()), own=self._written_since(before)
        )

    def _standing(self) -> str:
        """The condition for the staged rows that have won their keys, now that some have been refused."""
        if not self.refused:
            return self._winners
        refused = _listed(self.refused)
        good = f"{self._winners} AND s.{POSITION} NOT IN {refused}"
        if self._winners == "true":
            return good
        runners_up = (
            f"SELECT DISTINCT ON (winner) loser FROM {LOSERS} "
            f"WHERE winner IN {refused} AND loser NOT IN {refused} ORDER BY winner, rank"
        )
        return f"({good} OR s.{POSITION} IN ({runners_up}))"

    def _held_rows(self, name: str) -> HeldRows:
        return HeldRows(self._session, self._plan, self.stage, self._same_key, name)

    def _written_since(self, before: Counts) -> int:
        """Count rows that the merge has surely updated or deleted in the table itself."""
        done = self.counts - before
        deleted = 0 if self._target.postponed else done.rows_deleted
        return 0 if self._table.kind == "v" else deleted + done.rows_updated - done.rows_unchanged

    def _any_absent(self, where: str) -> bool:
        staged = self._session.value(f"SELECT count(*) FROM {self.stage.sql} s WHERE {where}")
        return bool(staged > self._count_present(where))

    def _count_present(self, where: str) -> int:
        count: int = self._session.value(
            f"SELECT count(*) FROM {self.stage.sql} s WHERE {where} "
            f"AND EXISTS (SELECT FROM {self._table.sql} t WHERE {self._same_key})"
        )
        return count


def _listed(positions: Sequence[int]) -> str:
    return f"(SELECT unnest({int8_array(positions)}))"
