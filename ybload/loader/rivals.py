"""Before a keyed load commits: noting in the `.bad` file which good rows won the keys of its bad rows."""

from collections.abc import Sequence
from dataclasses import replace

from ybload.badrows.reader import all_rows_readers
from ybload.badrows.writer import BadRowFile
from ybload.formats.reader import Reader
from ybload.loader.pipeline.scheduler import replay
from ybload.loader.plan.copy_layout import CopyLayout
from ybload.loader.plan.mapping import FieldMapping
from ybload.loader.plan.plan import Input, Plan, group_by_schema
from ybload.loader.prepare import planning
from ybload.loader.workers.protocol import TransactionResult
from ybload.loader.write.merge import Merge
from ybload.loader.write.stage import Stage
from ybload.loader.write.writer import stage_rows
from ybload.postgres.session import Session
from ybload.row_ranges import RowRanges, whole


def record_rivals(
    session: Session, plan: Plan, merge: Merge, followers: Sequence[TransactionResult], file: BadRowFile
) -> None:
    """Write the winning rows to `file`. `merge` is the leader's, and has been applied."""
    ranking = merge.ranking
    bad_keys = ranking.new_stage("ybload$bad_keys", plan.target.keys)
    stage_bad_keys(session, plan, file, bad_keys, lenient=True)
    # A follower's staging table is hidden from other connections, so its keys are read again.
    others = ranking.new_stage("ybload$others")
    if followers:
        narrow = narrowed(plan, ranking.columns)
        good = RowRanges(row_range for result in followers for row_range in result.good)
        stage_rows(session, narrow, replay(narrow, good), others)
        if plan.target.settings.write.write_op == "insert-new":
            ranking.drop_existing(others)
    file.add_rivals(ranking.winners(bad_keys, others, merge.refused))


def stage_bad_keys(session: Session, plan: Plan, file: BadRowFile, stage: Stage, *, lenient: bool) -> None:
    """Stage the keys that can be read. With `lenient`, also from lines with too many or too few fields."""
    keys_plan = _keys_plan(session, plan, all_rows_readers(file.snapshot(), lenient=lenient))
    stage_rows(session, keys_plan, replay(keys_plan, RowRanges(map(whole, keys_plan.inputs))), stage)


def _keys_plan(session: Session, plan: Plan, bad_rows: Sequence[Reader]) -> Plan:
    """Plan to read only the keys of this load's bad rows. A delete's plan reads just those fields."""
    target = plan.target
    _, named_type = planning(session, target.settings, target.table)
    target = replace(
        target,
        settings=replace(target.settings, write=replace(target.settings.write, write_op="delete")),
        defs=[],
        where=[],
        expressions={name: sql for name, sql in target.expressions.items() if name in target.keys},
        ranking=None,
        version=None,
        delete_when=None,
    )
    readers = dict(enumerate(bad_rows))
    inputs: dict[int, Input] = {}
    copy_layouts = []
    for indexes in group_by_schema(readers):
        copy_layouts.append(FieldMapping(target, readers[indexes[0]], named_type).copy_layout)
        inputs |= {index: Input(index, readers[index], copy_layouts[-1]) for index in indexes}
    return Plan(target, inputs, copy_layouts, [], [])


def narrowed(plan: Plan, columns: Sequence[str]) -> Plan:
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
