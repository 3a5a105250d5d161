"""Moving sequences past the ids that a load stored."""

from collections.abc import Iterator, Mapping

from ybload.counts import Counts
from ybload.loader.plan.casts import INTEGERS
from ybload.loader.plan.plan import Plan
from ybload.postgres.session import Session
from ybload.sql import literal, quote

Extremes = Mapping[str, tuple[int, int] | None]
"""The least and greatest id in each column that has a sequence, or None if the role cannot find them out."""


def widened(known: Extremes, more: Extremes) -> Extremes:
    both = {**known, **more}
    for name in known.keys() & more.keys():
        old, new = known[name], more[name]
        both[name] = (min(*old, *new), max(*old, *new)) if old and new else None
    return both


def stored_extremes(session: Session, plan: Plan, given: Extremes, sent: int, counts: Counts) -> Extremes:
    """The extremes of the ids that one connection stored, from those `given` in the rows that it `sent`.

    If some of those ids may not have been stored, the table is asked. Each connection must ask for itself,
    since it alone sees its rows.
    """
    target, table = plan.target, plan.target.table
    extremes: dict[str, tuple[int, int] | None] = {}
    for column in plan.given:
        name = column.name
        if not column.sequence or column.type.kind not in (*INTEGERS, "numeric"):
            continue
        updated = counts.rows_updated if name in plan.updated([name]) else 0
        if not counts.rows_inserted + updated:
            continue
        # Only the server saw the values of --set, and those that came as another type.
        fillers = (layout.copy_columns for layout in plan.copy_layouts if name in layout.columns)
        computed = not all(any(own.sequenced and own.name == name for own in copied) for copied in fillers)
        stored = counts.rows_loaded if name in target.keys else counts.rows_inserted + updated
        if not computed and name not in given:
            continue
        if not computed and stored == sent:
            extremes[name] = given[name]
        elif "SELECT" not in column.privileges or table.row_security:
            extremes[name] = None
        else:
            [found] = session.rows(f"SELECT min({quote(name)}), max({quote(name)}) FROM {table.sql}")
            if found[0] is not None:
                extremes[name] = found[0], found[1]
    return extremes


def advance_sequences(session: Session, plan: Plan, extremes: Extremes) -> Iterator[tuple[str, str]]:
    """Move the sequences, and yield the column and a warning for each that the role cannot move."""
    table = plan.target.table
    for name, ids in sorted(extremes.items()):
        sequence = table.column(name).sequence
        [(rising, least, greatest, allowed)] = session.rows(
            "SELECT seqincrement > 0, seqmin, seqmax, has_sequence_privilege(seqrelid, 'SELECT') "
            f"AND has_sequence_privilege(seqrelid, 'UPDATE') "
            f"FROM pg_sequence WHERE seqrelid = {literal(sequence)}::regclass"
        )
        furthest = f"(SELECT {'max' if rising else 'min'}({quote(name)}) FROM {table.sql})"
        if allowed and ids:
            furthest = f"{literal(str(ids[rising]))}::numeric"
        statement = (
            f"SELECT setval({literal(sequence)}, least(greatest({furthest}, {least}), {greatest})::int8) "
            f"FROM {sequence} WHERE {furthest} {'>=' if rising else '<='} last_value"
        )
        if allowed and ids:
            session.run(statement)
        else:
            denied = "read which were stored" if allowed else "move its sequence"
            warning = f"Column {name} got its own values, but this role may not {denied}."
            yield name, f"{warning} Later inserts may collide unless the owner runs: {statement}"
