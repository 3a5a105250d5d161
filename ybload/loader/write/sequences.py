"""Moving sequences past the ids that a load stored."""

from collections.abc import Iterator, Mapping

from ybload.counts import Counts
from ybload.loader.plan.casts import INTEGERS
from ybload.loader.plan.plan import Plan
from ybload.loader.write.isolate import attempt
from ybload.postgres.errors import DEADLOCK, LOCK_TIMEOUT, NO_PRIVILEGE
from ybload.postgres.session import Session
from ybload.sql import literal, quote

Extremes = Mapping[str, tuple[int, int] | None]
"""The least and greatest id in each column that has a sequence, or None if the role cannot find them out."""
_LOCK_WAIT = "200ms"
"""Those who draw from a sequence queue behind a wait for its lock."""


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
        # Reading pg_sequences waits for another load's `_tie`, whose move must not be overwritten.
        [(step, least, greatest, last, allowed)] = session.rows(
            "SELECT increment_by, min_value, max_value, coalesce(last_value, start_value), "
            "has_sequence_privilege(c.oid, 'SELECT') AND has_sequence_privilege(c.oid, 'UPDATE') "
            "FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
            "JOIN pg_sequences ON schemaname = nspname AND sequencename = relname "
            f"WHERE c.oid = {literal(sequence)}::regclass"
        )
        rising = step > 0
        furthest = f"(SELECT {'max' if rising else 'min'}({quote(name)}) FROM {table.sql})"
        if allowed and ids:
            furthest = f"{literal(str(ids[rising]))}::numeric"
        statement = (
            f"SELECT setval({literal(sequence)}, least(greatest({furthest}, {least}), {greatest})::int8) "
            f"FROM {sequence} WHERE {furthest} {'>=' if rising else '<='} last_value"
        )
        if allowed and ids:
            halfway = (last + (greatest if rising else least)) // 2
            if (float(ids[rising]) - halfway) * step > 0:
                attempt(session, _tie, session, sequence, step, also=(LOCK_TIMEOUT, DEADLOCK, NO_PRIVILEGE))
            session.run(statement)
        else:
            denied = "read which were stored" if allowed else "move its sequence"
            warning = f"Column {name} got its own values, but this role may not {denied}."
            yield name, f"{warning} Later inserts may collide unless the owner runs: {statement}"


def _tie(session: Session, sequence: str | None, step: int) -> None:
    """Make what this transaction does to a sequence roll back with it. Only its owner can.

    ALTER SEQUENCE gives the transaction a copy of its own, and others wait to draw until it ends. That is
    worth it only for a move that uses up most of the sequence. Moving it back afterwards is never safe:
    another load may have stored ids meanwhile, and found the sequence past them already.
    """
    usual = session.value("SHOW lock_timeout")
    session.run(
        f"SET LOCAL lock_timeout = '{_LOCK_WAIT}'; ALTER SEQUENCE {sequence} INCREMENT BY {step}; "
        f"SET LOCAL lock_timeout = {literal(usual)}"
    )
