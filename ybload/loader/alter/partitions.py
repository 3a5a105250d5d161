"""--create-partitions: finding the partitions that the rows lack, and making just those that get a row.

A load first counts on the partitions that exist, which costs nothing. If the server finds none for a row, the
load starts again, reads the rows' partition keys, and creates what is missing before it sends them.
"""

from collections.abc import Sequence
from dataclasses import replace

from ybload.errors import MismatchError
from ybload.loader.alter.attach import attach_partitions
from ybload.loader.alter.bounds import MAX_PARTITIONS, Bound, partition_key
from ybload.loader.alter.lock import lock_for_altering
from ybload.loader.context import LoadContext
from ybload.loader.pipeline.scheduler import replay
from ybload.loader.plan.copy_layout import DELETING, CopyLayout
from ybload.loader.plan.plan import Plan
from ybload.loader.retry import Precaution, RetryLoad
from ybload.loader.write.stage import Stage, stage_columns
from ybload.loader.write.writer import stage_rows
from ybload.postgres.session import Session
from ybload.report.lines import first_and_count
from ybload.row_ranges import RowRanges
from ybload.sql import quote, shown


class NewPartitions:
    """The partitions that one attempt adds.

    Call `create` before the rows are sent, and `confirm` once the first step's rows are in.
    """

    def __init__(self, load: LoadContext, session: Session, plan: Plan) -> None:
        self._load, self._session, self._plan, self._table = load, session, plan, plan.target.table
        self._key = partition_key(session, self._table, load.settings.write.create_partitions or "")
        self.created: dict[Bound, tuple[str, str]] = {}
        """The schema and name of each new partition."""

    def create(self, wanted: RowRanges, precautions: Precaution) -> None:
        load, session, key, table = self._load, self._session, self._key, self._table
        dryrun = load.settings.write.dryrun
        # A default partition takes any row, so the server would never say that one is missing.
        if not (Precaution.FIND_PARTITIONS in precautions or key.default or dryrun):
            self._plan.target = replace(self._plan.target, expects_partitions=True)
            return
        stage = self._stage_keys(wanted)
        if not (bounds := self._missing(stage)):
            return
        if "OWNER" not in table.privileges:
            raise MismatchError(
                f"Only the owner of {table.name} can add the partitions for {_labels(bounds)}",
                ["Run the load as that role, or as a member of it."],
            )
        if not dryrun:
            lock_for_altering(session, table)
            # Until this lock is held, another session may add a partition.
            session.run(f"LOCK TABLE ONLY {table.sql} IN SHARE UPDATE EXCLUSIVE MODE")
            bounds = self._missing(stage)
        bounds = self._not_in_default(bounds)
        if dryrun and bounds:
            message = f"A load would add {len(bounds)} partition(s) to {table.name}:"
            load.log.info("add_partitions", message, [f"FOR VALUES {bound.sql}" for bound in bounds])
        elif bounds:
            if key.default:
                load.log.warn(
                    "default_partition",
                    f"PostgreSQL locks the default partition {key.default} while another is added, so "
                    "queries that read it wait until this load commits",
                )
            self.created = attach_partitions(session, table, bounds)
            load.tally.keep_causes()

    def confirm(self, last_step: bool) -> None:
        """Log the new partitions. If one got no row, start the load again without it.

        Dropping the empty partition instead would block the table's readers.
        """
        load, created, self.created = self._load, self.created, {}
        filled = ", ".join(f"EXISTS (SELECT FROM {quote(*name)})" for name in created.values())
        if created and last_step:
            found = self._session.value(f"SELECT ARRAY[{filled}]")
            if empty := [bound for bound, has_rows in zip(created, found, strict=True) if not has_rows]:
                load.unused_partitions.update(bound.sql for bound in empty)
                reason = f"No row was stored for {_labels(empty)}. Loading again without such partitions"
                raise RetryLoad(reason, Precaution.FIND_PARTITIONS)
        if created:
            lines = [f"{shown(name)} FOR VALUES {bound.sql}" for bound, (_, name) in created.items()]
            message = f"Adding {len(created)} partition(s) to {self._table.name}:"
            load.log.info("add_partitions", message, lines, partitions=[name for _, name in created.values()])

    def _stage_keys(self, wanted: RowRanges) -> Stage:
        load, session, plan, columns = self._load, self._session, self._plan, self._key.columns
        if "TEMP" not in self._table.privileges:
            raise MismatchError("Permission denied: --create-partitions needs TEMPORARY on the database")
        unfilled = [column for column in plan.defaulted if column.name in columns]
        if numbered := [column.name for column in unfilled if column.sequence]:
            raise MismatchError(
                f"--create-partitions cannot tell the values of {numbered[0]}, which a sequence gives"
            )
        definitions = stage_columns(session, plan, columns)
        stage = Stage.of(session, "ybload$partition_keys", definitions)
        keys_plan = plan if unfilled else _narrowed(plan, [*columns, *plan.target.deciding])
        stage_rows(
            session, keys_plan, replay(keys_plan, wanted), stage, load.limit_after(load.tally.committed)
        )
        return stage

    def _missing(self, stage: Stage) -> list[Bound]:
        rows = stage.sql + f" WHERE NOT {DELETING}" * bool(self._plan.target.delete_when)
        bounds = self._key.missing(self._session, rows, MAX_PARTITIONS + 1)
        if len(bounds) > MAX_PARTITIONS:
            raise MismatchError(
                f"The rows need more than {MAX_PARTITIONS} new partitions of {self._table.name}, from "
                f"{bounds[0].label} on, which is more than one load may create",
                [f"Check the values of {self._key.sql}. If they are right, load the rows in several parts."],
            )
        return [bound for bound in bounds if bound.sql not in self._load.unused_partitions]

    def _not_in_default(self, bounds: list[Bound]) -> list[Bound]:
        """Leave out the bounds for which the default partition has rows, since the server refuses those."""
        key = self._key
        if not key.default:
            return bounds
        occupied = set(key.missing(self._session, key.default))
        if blocked := [bound for bound in bounds if bound in occupied]:
            self._load.log.warn(
                "default_partition",
                f"No partition is made for {_labels(blocked)}: the default partition {key.default} already "
                "has such rows, so it gets these too",
            )
        return [bound for bound in bounds if bound not in occupied]


def _labels(bounds: list[Bound]) -> str:
    return first_and_count([bound.label for bound in bounds])


def _narrowed(plan: Plan, columns: Sequence[str]) -> Plan:
    """The plan, reading only these columns where no SQL needs the rest."""

    def narrow(copy_layout: CopyLayout) -> CopyLayout:
        if copy_layout.computed or copy_layout.conditions:
            return copy_layout
        pairs = zip(copy_layout.copy_columns, copy_layout.field_indexes, strict=True)
        used = sorted({index for column, index in pairs if column.name in columns})
        copy_columns = [column for column in copy_layout.copy_columns if column.name in columns]
        fields = [copy_layout.fields[index] for index in used]
        types = tuple(copy_layout.types[index] for index in used)
        return replace(
            copy_layout,
            copy_columns=copy_columns,
            fields=fields,
            types=types,
            check_notation=None,
            shared_names=None,
        )

    copy_layouts = {copy_layout: narrow(copy_layout) for copy_layout in plan.copy_layouts}
    inputs = {
        index: replace(source, copy_layout=copy_layouts[source.copy_layout])
        for index, source in plan.inputs.items()
    }
    return replace(plan, inputs=inputs, copy_layouts=list(copy_layouts.values()))
