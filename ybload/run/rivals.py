"""Before a keyed load commits: noting in the `.bad` file which good rows won the keys of its bad rows."""

from collections.abc import Sequence
from dataclasses import replace

from ybload.badrows.reader import lenient_readers
from ybload.badrows.writer import BadRowFile
from ybload.database.session import Session
from ybload.feed.tasks import replay
from ybload.plan.mapping import Mapping
from ybload.plan.plan import Input, Plan, group_by_schema
from ybload.plan.shape import Shape
from ybload.plan.spans import Spans, whole
from ybload.run.lane import Share
from ybload.run.prepare import planning
from ybload.write.merge import Merge
from ybload.write.writer import stage_rows


def record_rivals(
    session: Session, plan: Plan, merge: Merge, followers: Sequence[Share], file: BadRowFile
) -> None:
    """`merge` is the leader's, and has been applied."""
    ranking = merge.ranking
    bad_keys = ranking.new_stage("ybload$bad_keys", plan.intent.keys)
    keys_plan = _keys_plan(session, plan, file)
    stage_rows(session, keys_plan, replay(keys_plan, Spans(map(whole, keys_plan.inputs))), bad_keys)
    # A follower's staging table is hidden from other connections, so its keys are read again.
    others = ranking.new_stage("ybload$others")
    if followers:
        narrow = _narrowed(plan, ranking.columns)
        stage_rows(
            session, narrow, replay(narrow, Spans(span for share in followers for span in share.good)), others
        )
        if plan.intent.settings.write.write_op == "insert-new":
            ranking.drop_existing(others)
    file.add_rivals(ranking.winners(bad_keys, others, merge.refused))


def _keys_plan(session: Session, plan: Plan, file: BadRowFile) -> Plan:
    """A plan that reads the bad rows so far as a reload would, but only their keys, as a delete does."""
    intent = plan.intent
    _, named_type = planning(session, intent.settings, intent.table)
    intent = replace(
        intent,
        settings=replace(intent.settings, write=replace(intent.settings.write, write_op="delete")),
        defs=[],
        expressions={name: sql for name, sql in intent.expressions.items() if name in intent.keys},
        ranking=None,
    )
    readers = dict(enumerate(lenient_readers(file.snapshot())))
    inputs: dict[int, Input] = {}
    shapes = []
    for indexes in group_by_schema(readers):
        shapes.append(Mapping(intent, readers[indexes[0]], named_type).shape)
        inputs |= {index: Input(index, readers[index], shapes[-1]) for index in indexes}
    return Plan(intent, inputs, shapes, [], [])


def _narrowed(plan: Plan, columns: Sequence[str]) -> Plan:
    """The plan, reading only these columns where no SQL needs the rest."""

    def narrow(shape: Shape) -> Shape:
        if shape.computed:
            return shape
        slots = [slot for slot in shape.slots if slot.name in columns]
        used = sorted(
            {index for slot, index in zip(shape.slots, shape.sources, strict=True) if slot.name in columns}
        )
        fields, types = [shape.fields[index] for index in used], tuple(shape.types[index] for index in used)
        return replace(shape, slots=slots, fields=fields, types=types, watch=None)

    shapes = {shape: narrow(shape) for shape in plan.shapes}
    inputs = {index: replace(source, shape=shapes[source.shape]) for index, source in plan.inputs.items()}
    return replace(plan, inputs=inputs, shapes=list(shapes.values()))
