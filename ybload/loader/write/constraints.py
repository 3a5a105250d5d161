"""Checking deferrable constraints early, since at the commit it is too late to find the row at fault."""

from collections.abc import Sequence

from ybload.loader.write.isolate import attempt
from ybload.postgres.modes import set_constraints
from ybload.postgres.session import Session


def make_immediate(session: Session, names: Sequence[str]) -> list[str]:
    """Have the server check these constraints after each statement, and return those for which it will.

    One that is broken now stays deferred. --before-sql may have broken it for the rows to repair, as when
    it deletes parents that the load brings again.
    """

    def accepted(some: Sequence[str]) -> bool:
        return not attempt(session, session.run, set_constraints(some, "IMMEDIATE"))

    return list(names) if not names or accepted(names) else [name for name in names if accepted([name])]
