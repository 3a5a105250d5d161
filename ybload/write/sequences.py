"""Moving sequences past the ids that a load brought."""

from collections.abc import Iterator, Mapping

from ybload.database.session import Session
from ybload.database.sql import literal, quote
from ybload.plan.casts import INTEGERS
from ybload.plan.plan import Plan

Extremes = Mapping[str, tuple[int, int]]


def widened(known: Extremes, more: Extremes) -> Extremes:
    both = {name: (*known.get(name, ()), *more.get(name, ())) for name in {*known, *more}}
    return {name: (min(values), max(values)) for name, values in both.items()}


def advance_sequences(session: Session, plan: Plan, extremes: Extremes) -> Iterator[str]:
    """Gives a warning for each sequence that the role may not move."""
    intent = plan.intent
    for column in plan.given if intent.inserts else ():
        if not column.sequence:
            continue
        # Only the server saw the values of --set, and those that came as another type.
        computed = column.type.kind in (*INTEGERS, "numeric") and any(
            column.name in shape.columns
            and not any(s.sequenced and s.name == column.name for s in shape.slots)
            for shape in plan.shapes
        )
        if not computed and column.name not in extremes:
            continue
        name = literal(column.sequence)
        [(rising, least, greatest, allowed)] = session.rows(
            "SELECT seqincrement > 0, seqmin, seqmax, has_sequence_privilege(seqrelid, 'SELECT') "
            f"AND has_sequence_privilege(seqrelid, 'UPDATE') "
            f"FROM pg_sequence WHERE seqrelid = {name}::regclass"
        )
        if computed:
            furthest = f"(SELECT {'max' if rising else 'min'}({quote(column.name)}) FROM {intent.table.sql})"
            allowed = allowed and "SELECT" in column.privileges
        else:
            furthest = str(extremes[column.name][rising])
        statement = (
            f"SELECT setval({name}, least(greatest({furthest}, {least}), {greatest})::int8) "
            f"FROM {column.sequence} WHERE {furthest} {'>=' if rising else '<='} last_value"
        )
        if allowed:
            session.run(statement)
        else:
            yield (
                f"Column {column.name} got its own values, but this role may not move its sequence. "
                f"Later inserts may collide unless the owner runs: {statement}"
            )
