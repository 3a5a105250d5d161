"""Moving sequences past the ids that a load brought."""

from collections.abc import Iterator, Mapping

from ybload.database.session import Session
from ybload.database.sql import literal, quote
from ybload.plan.plan import Plan

Extremes = Mapping[str, tuple[int, int]]


def widened(known: Extremes, more: Extremes) -> Extremes:
    both = {name: (*known.get(name, ()), *more.get(name, ())) for name in {*known, *more}}
    return {name: (min(values), max(values)) for name, values in both.items()}


def advance_sequences(session: Session, plan: Plan, extremes: Extremes) -> Iterator[str]:
    """Gives a warning for each sequence that the role may not move."""
    intent = plan.intent
    for column in plan.given if intent.inserts else ():
        computed = column.name in intent.expressions and column.type.kind in ("int2", "int4", "int8")
        if not column.sequence or not (computed or column.name in extremes):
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
            f"SELECT setval({name}, least(greatest({furthest}, {least}), {greatest})) FROM {column.sequence} "
            f"WHERE {furthest} {'>=' if rising else '<='} last_value"
        )
        if allowed:
            session.run(statement)
        else:
            yield (
                f"Column {column.name} got its own values, but this role may not move its sequence. "
                f"Later inserts may collide unless the owner runs: {statement}"
            )
