"""Before a keyed load commits: noting in the `.bad` file what its fixed rows will be judged against."""

from collections.abc import Sequence
from dataclasses import replace

from ybload.badrows.reader import all_rows_readers
from ybload.badrows.writer import BadRowFile
from ybload.formats.reader import Baseline, Reader
from ybload.loader.pipeline.scheduler import replay
from ybload.loader.plan.mapping import FieldMapping
from ybload.loader.plan.plan import Input, Plan, group_by_schema
from ybload.loader.prepare import planning
from ybload.loader.workers.protocol import TransactionResult
from ybload.loader.write.baseline import state_lines
from ybload.loader.write.fingerprints import may_share
from ybload.loader.write.merge import Merge
from ybload.loader.write.stage import Stage
from ybload.loader.write.writer import stage_rows
from ybload.postgres.barrier import SelfDeadlock
from ybload.postgres.session import Session
from ybload.row_ranges import RowRanges, whole


def record_keys(
    session: Session,
    plan: Plan,
    merge: Merge,
    followers: Sequence[TransactionResult],
    file: BadRowFile,
    *,
    first: bool,
) -> None:
    """Write the baseline and the rivals to `file`. `first` says that no earlier step had a bad row.

    `merge` is the leader's, and has been applied.
    """
    ranking, keys, good = merge.ranking, plan.target.keys, merge.ranking.good_rows(merge.refused)
    bad_keys = new_keys = ranking.new_stage("ybload$bad_keys", keys)
    stage_bad_keys(session, plan, file, bad_keys, lenient=True, all_steps=True)
    session.run(f"ANALYZE {bad_keys.sql}")
    # What a follower has written is hidden from the leader.
    if theirs := [result.fingerprints for result in followers if result.fingerprints]:
        own = ranking.fingerprints(bad_keys)
        if any(may_share([own, other]) for other in theirs):
            raise SelfDeadlock("Another connection has the key of a bad row")
    if first:
        file.add_baseline(_carried(plan) if plan.baselines else ranking.states.new_baseline())
    assert file.baseline
    columns = file.baseline.columns
    # A key's state is taken when it is first bad, and again only when this load writes it. So a row that
    # is bad again stays as stale as it was.
    if plan.baselines:
        file.add_states(ranking.states.of(good, columns))
    else:
        if not first:
            written = f"(SELECT * FROM {good} s WHERE {ranking.has_key_in(bad_keys)})"
            new_keys = ranking.new_stage("ybload$new_keys", keys)
            stage_bad_keys(session, plan, file, new_keys, lenient=True)
            file.add_states(ranking.states.of(written, columns))
        file.add_states(ranking.states.of(new_keys.sql, columns))
    if not plan.target.deletes:
        file.add_rivals(ranking.winners(bad_keys, good))


def _carried(plan: Plan) -> Baseline:
    """One baseline for the rows that are bad again. A key on which the files disagree is unknown."""
    oldest, *others = (baseline for baseline, _ in plan.baselines)
    if not others:
        return oldest
    states: dict[str, str] = {}
    for baseline in (oldest, *others):
        own = dict(pair.split(":") for line in baseline.states for pair in line.split())
        states |= {key: state if states.get(key, state) == state else "?" for key, state in own.items()}
    return oldest._replace(states=list(state_lines(map(":".join, states.items()))))


def stage_bad_keys(
    session: Session, plan: Plan, file: BadRowFile, stage: Stage, *, lenient: bool, all_steps: bool = False
) -> None:
    """Stage the keys that can be read. With `lenient`, also from lines with too many or too few fields."""
    readers = all_rows_readers(file.snapshot(all_steps=all_steps), lenient=lenient)
    keys_plan = _keys_plan(session, plan, readers)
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
