"""The modes of deferrable constraints in a caller's transaction, which a load must leave as they were.

The server does not report a mode, and SET CONSTRAINTS outlasts a savepoint that is released. So a constraint
is switched only after it has shown its mode, by refusing a row at once or by leaving a check pending.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from ybload.errors import DatabaseError
from ybload.postgres.errors import FOREIGN_KEY, ServerError
from ybload.postgres.session import Session
from ybload.sql import literal

_NAME = "connamespace::regnamespace || '.' || quote_ident(conname)"
# SET CONSTRAINTS switches all that have the name, and could not switch them back if their modes differ.
_SWITCHABLE = f"""
SELECT {_NAME} FROM pg_constraint WHERE {_NAME} = ANY ({{names}})
GROUP BY 1 HAVING bool_and(condeferrable) AND count(DISTINCT condeferred) = 1 ORDER BY 1
"""
_SCANS = f"""
WITH tables AS (SELECT unnest(ARRAY[conrelid, confrelid]) FROM pg_constraint WHERE {_NAME} = {{name}})
SELECT sum(pg_stat_get_xact_numscans(oid))
FROM (TABLE tables UNION SELECT indexrelid FROM pg_index WHERE indrelid IN (TABLE tables)) scanned (oid)
"""
# An error names a partition's copy of the key.
_COPIES = f"""
WITH RECURSIVE copies (oid, original) AS (
    SELECT oid, {_NAME} FROM pg_constraint WHERE {_NAME} = ANY ({{names}})
    UNION SELECT k.oid, original FROM pg_constraint k JOIN copies ON conparentid = copies.oid)
SELECT nspname::text, conname::text, original
FROM copies JOIN pg_constraint USING (oid) JOIN pg_namespace n ON n.oid = connamespace
"""


def set_constraints(names: Iterable[str], mode: str) -> str:
    return f"SET CONSTRAINTS {', '.join(names)} {mode}"


def switchable(session: Session, names: Collection[str]) -> list[str]:
    """Return those of these constraints that exist, and that can be switched and switched back."""
    return [name for (name,) in session.rows(_SWITCHABLE.format(names=_array(names)))] if names else []


@dataclass
class KeyIsImmediate(Exception):
    """A foreign key of a cycle has refused a row at once. The job defers it, and repeats the step."""

    name: str


@dataclass
class CallersModes:
    """What has shown of the modes that the caller's transaction has."""

    deferred: set[str] = field(default_factory=set)
    immediate: set[str] = field(default_factory=set)
    cyclic: dict[tuple[str, str], str] = field(default_factory=dict)
    """The keys that a job defers if they turn out to be immediate, by the schema and name in an error."""

    def watch(self, session: Session, names: Collection[str]) -> None:
        rows = session.rows(_COPIES.format(names=_array(names))) if names else []
        self.cyclic = {(schema, copy): name for schema, copy, name in rows}

    def note(self, error: ServerError) -> None:
        """Raise if the error comes from a key of a cycle, and so must not make a bad row."""
        if error.code != FOREIGN_KEY or not (name := self.cyclic.get(error.constraint)):
            return
        # ON DELETE RESTRICT refuses at once in either mode, so the first refusal has shown nothing.
        if name in self.immediate:
            raise DatabaseError(error.message, error.details)
        self.immediate.add(name)
        raise KeyIsImmediate(name)

    def find_broken(self, session: Session, names: Collection[str]) -> bool:
        """Run the pending checks of these constraints. Return whether one failed, and so is deferred."""
        known = len(self.deferred)
        for name in switchable(session, {*names} - self.deferred):
            scans = _SCANS.format(name=literal(name))
            session.savepoint()
            try:
                before, _, after = session.rows_of_each([scans, set_constraints([name], "IMMEDIATE"), scans])
            except ServerError as error:
                if not error.blames_a_row():
                    raise
                self.deferred.add(name)
                before = after = []
            if before == after:
                session.undo()
            else:
                # Checks were pending, so it was deferred. If undone, each later load would repeat them.
                session.queue(set_constraints([name], "DEFERRED"))
                session.release()
        return len(self.deferred) > known


def _array(names: Iterable[str]) -> str:
    return f"ARRAY[{', '.join(map(literal, names))}]"
