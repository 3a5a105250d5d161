"""The keys of a sync's rows: staging those of bad rows, and finding those that several partitions have."""

from collections.abc import Mapping, Sequence

from ybload.errors import MismatchError, TooManyBadRows
from ybload.history.regions import Partition, Region
from ybload.loader.context import LoadContext
from ybload.loader.plan.copy_layout import CopyLayout
from ybload.loader.plan.plan import Plan
from ybload.loader.retry import RetryLoad
from ybload.loader.rivals import stage_bad_keys
from ybload.loader.sync.survey import Survey
from ybload.loader.sync.table_rows import TableRows
from ybload.loader.write.merge import Merge
from ybload.loader.write.stage import among
from ybload.postgres.session import Session


class StagedKeys:
    """The keys of the rows that a sync has read. Create this after staging and before the merge."""

    def __init__(
        self, load: LoadContext, session: Session, survey: Survey, plan: Plan, merge: Merge, rows: TableRows
    ) -> None:
        self._load, self._session, self._survey, self._plan = load, session, survey, plan
        self._merge, self._rows = merge, rows
        self._bad_keys = self._stage_bad_keys() if load.tally.counts.bad_rows else None
        self.relations = [merge.stage.sql, *filter(None, [self._bad_keys])]
        merge.rank(joins=True)
        if key := rows.key_outside_scope(merge.stage.sql):
            raise MismatchError(
                f"The sources have the key {key}, and so has a row of the table outside {survey.scope}, "
                "which this sync may not touch",
                [
                    "If rows move between partitions, sync the directory that holds them all.",
                    "If a key may come once in each partition, add the partition's columns to the key.",
                ],
            )

    def shared(self, partitions: Mapping[int, Partition], columns: Sequence[str]) -> Region:
        """Return the partitions that have a key in common. `partitions` are those of the sources read.

        If a file that was passed over may have the winning row of a staged key, start again and read it.
        """
        pairs = [(partitions[loser], partitions[winner]) for loser, winner in self._merge.rival_sources()]
        last_unread = {file.partition: index for index, file in self._survey.selection.unread.items()}
        ranked = self._plan.target.ranking is not None

        def may_lose(partition: Partition, index: int) -> bool:
            return partition in last_unread and (ranked or index < last_unread[partition])

        apart = {*columns} <= {*self._plan.target.keys}
        if self._survey.selection.state and (
            not apart or any(map(may_lose, partitions.values(), partitions))
        ):
            matches = self._rows.unread_matches(self._merge.stage.sql, columns)
            if self._bad_keys:
                # The `.bad` file must name the row that outranks a bad one, or a reload would overwrite it.
                first = min(self._load.tally.bad_sources)
                kept = self._rows.unread_matches(self._bad_keys, columns)
                matches += [(partition, first) for partition, _ in kept]
            if contested := {partition for partition, index in matches if may_lose(partition, index)}:
                self._load.contested.update(contested)
                raise RetryLoad(
                    "A key is also in a file that was passed over, and whose row may be the one that counts. "
                    f"Starting again with the files of {Region.of(contested)}"
                )
            pairs += [(partition, partitions[index]) for partition, index in matches]
        return Region.of(partition for pair in pairs if pair[0] != pair[1] for partition in pair)

    def kept(self, columns: Sequence[str]) -> Region:
        """After the merge, return the partitions of the table's rows that have the key of a bad row."""
        region = self._rows.partitions_with(self._bad_keys, columns) if self._bad_keys else Region()
        if refused := self._merge.refused:
            staged = f"(SELECT * FROM {self._merge.stage.sql} WHERE {among(refused)})"
            region |= self._rows.partitions_with(staged, columns)
        return region

    def _stage_bad_keys(self) -> str:
        tally, plan = self._load.tally, self._plan
        assert tally.file
        stage = self._merge.ranking.new_stage("ybload$kept_keys", plan.target.keys)
        layouts = {plan.inputs[index].copy_layout for index in tally.bad_sources}
        lenient = all(self._keys_come_first(layout) for layout in layouts)
        stage_bad_keys(self._session, plan, tally.file, stage, lenient=lenient)
        found = self._session.value(f"ANALYZE {stage.sql}; SELECT count(*) FROM {stage.sql}")
        if unreadable := tally.counts.bad_rows - found:
            raise TooManyBadRows(
                f"The key of {unreadable} bad row(s) cannot be read, so --sync cannot tell which of the "
                "table's rows to keep for them",
                ["Fix those rows in the source, or remove them from it."],
            )
        return stage.sql

    def _keys_come_first(self, layout: CopyLayout) -> bool:
        """Tell whether the key is the first fields of a line, and so can be read from a malformed one.

        In a line with too many or too few fields, later fields may be out of place.
        """
        target = self._plan.target
        places = {column.field.place for column in layout.copy_columns if column.name in target.keys} - {None}
        return places == {*range(len(places))} and not target.expressions.keys() & target.keys
