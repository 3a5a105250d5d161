"""A sync's part in a load: what it does before the rows, between staging and merging, and at the end."""

from collections.abc import Iterable

from ybload.counts import Counts
from ybload.errors import MismatchError
from ybload.history import syncs
from ybload.history.regions import WHOLE, Partition, Region, partition_of
from ybload.history.syncs import SyncedFile, SyncState
from ybload.loader.context import LoadContext
from ybload.loader.pipeline.chunk import Chunk
from ybload.loader.plan.column_text import has_one_text
from ybload.loader.plan.plan import Plan
from ybload.loader.retry import RetryLoad
from ybload.loader.sync.doubts import doubts_about
from ybload.loader.sync.guards import check_loss
from ybload.loader.sync.keys import StagedKeys
from ybload.loader.sync.partitions import PartitionCheck
from ybload.loader.sync.signature import storage_of
from ybload.loader.sync.survey import Survey
from ybload.loader.sync.table_rows import TableRows
from ybload.loader.workers.connection_loader import ConnectionLoader
from ybload.loader.write.direct import MergeNeeded
from ybload.loader.write.merge import Merge
from ybload.postgres.session import Session

# For 1% of the keys, the planner would otherwise walk the whole index or table rather than look each one up.
_LOOKUPS = {"enable_mergejoin": "off", "random_page_cost": "1.1"}


class TableSync:
    def __init__(self, load: LoadContext, session: Session, survey: Survey, plan: Plan) -> None:
        self._load, self._session, self._survey, self._plan = load, session, survey, plan
        self._selection, self._table = survey.selection, plan.target.table
        region = survey.selection.region
        doubts = list(doubts_about(load, session, plan.target, survey.scope, region)) if region else []
        self._rows = TableRows(session, plan.target, survey.scope, region, doubts)
        self._columns = self._partition_columns()
        self._check = PartitionCheck(plan, {*self._columns, *survey.scope.columns})
        self._keys: StagedKeys | None = None
        self._shared = self._unsettled = Region()
        load.tally.reads_all = not self._selection.unread
        load.count_sources(len(plan.inputs))

    def write(self, leader: ConnectionLoader, chunks: Iterable[Chunk]) -> None:
        """Bring the table in step. In a dry run of a sync with a key, only count what that would do."""
        looks_up = bool(leader.merge and self._selection.unread)
        if looks_up:
            self._session.run("; ".join(f"SET LOCAL {name} = {value}" for name, value in _LOOKUPS.items()))
        may_stray = self._survey.signature.rewrites_rows and not self._survey.scope.is_whole
        before = self._rows.count() if may_stray and not self._load.settings.write.dryrun else None
        self._delete_unkeyed()
        leader.load(map(self.watch, chunks), before_merge=self._rows_staged)
        if leader.merge and leader.merge.cascaded and self._selection.unread:
            self._load.contested.update(WHOLE.partitions)
            raise RetryLoad(
                "An update may have cascaded to the rows of files that were passed over. "
                "Starting again with all the files"
            )
        if self._plan.direct and self._rows.count() != self._load.tally.counts.rows_inserted:
            raise MergeNeeded("Another session has added rows to the table")
        self._rows_merged()
        if before is not None:
            self._check_none_strayed(before)
        if looks_up:
            self._session.run("; ".join(f"SET LOCAL {name} TO DEFAULT" for name in _LOOKUPS))

    def count_unwritten(self) -> None:
        """After a dry run that staged no rows, count what the sync would have done."""
        tally = self._load.tally
        tally.count(Counts(rows_inserted=tally.counts.good_rows))
        self._delete_unkeyed()
        self._rows_staged(None)
        self._rows_merged()

    def watch(self, chunk: Chunk) -> Chunk:
        self._check.note(chunk)
        return chunk

    def record(self, load_id: int) -> None:
        load, survey, selection, oid = self._load, self._survey, self._selection, self._table.oid
        files, partitions = dict(selection.unread), self._partitions()
        for index, partition in partitions.items():
            source = load.sources[index]
            digest = load.digests.of(index) if index in self._plan.inputs else None
            files[index] = SyncedFile(source.name, source.size, source.stamp, digest, partition)
        before = selection.state
        state = SyncState(
            scope=survey.scope,
            signature=survey.signature.digest,
            storage=storage_of(self._session, oid),
            columns=self._columns,
            files=[files[index] for index in sorted(files)],
            shared=self._shared | (before.shared - selection.region if before else Region()),
            unsettled=self._unsettled | (before.unsettled - selection.region if before else Region()),
            notations_scanned=survey.scans_notations,
            reloaded=bool(before and before.reloaded),
        )
        written = selection.region | Region.of(partitions.values()) | self._shared
        comparable = [column.name for column in self._table.columns if has_one_text(column)]
        syncs.note_overwrite(
            self._session, oid, state, survey.scope if written.is_whole else written, comparable
        )
        syncs.save_state(self._session, load_id, oid, state)
        replaced = {file.name for file in survey.changes.outdated} | {
            files[index].name for index in partitions
        }
        every = survey.scope.is_whole and not before
        syncs.forget_files(self._session, load_id, oid, None if every else replaced)

    def _delete_unkeyed(self) -> None:
        # With no key, rows go straight into the table. With no source to read, there is no merge.
        if self._selection.region and not (self._plan.target.keys and self._plan.inputs):
            self._count_deleted(self._rows.delete_absent([]))

    def _rows_staged(self, merge: Merge | None) -> None:
        """Check what was read, and delete before the merge, whose rows may want the values freed."""
        self._load.tally.check()
        self._check_partitions()
        if not merge:
            return
        self._keys = StagedKeys(self._load, self._session, self._survey, self._plan, merge, self._rows)
        self._shared = self._keys.shared(self._partitions(), self._columns)
        if self._selection.region:
            self._rows.refuse_put_back(self._keys.relations, [column.name for column in self._plan.given])
            self._count_deleted(self._rows.delete_before(merge, self._keys.relations))
            self._count_deleted(self._rows.delete_repeats(self._keys.relations))
            merge.departing = self._rows.departing(self._keys.relations)

    def _rows_merged(self) -> None:
        tally = self._load.tally
        tally.check()
        if self._selection.region and not self._plan.direct:
            self._count_deleted(self._rows.delete_parents(self._keys.relations if self._keys else []))
        check_loss(self._load.settings, self._survey.scope, self._rows, tally.counts)
        partitions = self._partitions()
        self._unsettled = Region.of(partitions[index] for index in tally.bad_sources)
        if self._keys:
            self._unsettled |= self._keys.kept(self._columns)

    def _check_none_strayed(self, rows_before: int) -> None:
        """No later sync of the scope would replace a row that a trigger has stored outside it."""
        counts = self._load.tally.counts
        if self._rows.count() < rows_before + counts.rows_inserted - counts.rows_deleted:
            raise MismatchError(
                f"A trigger or a rule of {self._table.name} puts rows outside {self._survey.scope}, "
                "which is all that this sync may touch",
                ["Sync the directory that holds all the partitions."],
            )

    def _partition_columns(self) -> list[str]:
        if self._selection.state:
            return list(self._selection.state.columns)
        directories = [set(values) for values in self._survey.directories.values()]
        if not directories or self._survey.signature.rewrites_rows:
            return []
        names = set.intersection(*directories) & {*self._table.column_names} - {
            *self._plan.target.expressions
        }
        return sorted(name for name in names if has_one_text(self._table.column(name)))

    def _partitions(self) -> dict[int, Partition]:
        return {
            index: partition_of(values, self._columns) for index, values in self._survey.directories.items()
        }

    def _check_partitions(self) -> None:
        """Keep as partition columns only those in which every row has its directory's value."""
        scope, directories = self._survey.scope, self._survey.directories
        mismatched: set[str] = set()
        for index, found in self._check.found(self._session, directories).items():
            if not scope.holds(found):
                raise MismatchError(
                    f"{self._load.sources[index].name} has rows that do not belong to {scope}, "
                    "which is all that this sync may touch",
                    ["Sync the directory that holds all the partitions."],
                )
            mismatched.update(
                name for name, _ in {*partition_of(directories[index], self._columns)} - {*found}
            )
        if mismatched and self._selection.state:
            self._load.contested.update(WHOLE.partitions)
            raise RetryLoad(
                f"Some rows do not have their directory's value of {min(mismatched)}. "
                "Starting again with all the files"
            )
        self._columns = [name for name in self._columns if name not in mismatched]

    def _count_deleted(self, rows: int) -> None:
        self._load.tally.count(Counts(rows_deleted=rows, rows_absent=rows))
