"""Keeping --skip-loaded from losing the rows that --where ruled out of a file that counts as loaded."""

import shlex
from collections.abc import Collection, Iterable, Sequence

from ybload.errors import DatabaseError, SourceError, UsageError
from ybload.history.compare import FILES_SHOWN
from ybload.history.files import LoadedFile
from ybload.history.schema import version_of
from ybload.postgres.session import Session
from ybload.postgres.volatility import Volatility, volatility_of
from ybload.sql import literal
from ybload.storage.source import Source

_ANYWAY = "To leave each file as it was first filtered, give --allow-changed-where."


def check_recordable(session: Session) -> None:
    if version_of(session) == 1:
        raise DatabaseError(
            "Version 1 of the ybload schema cannot record that --where left rows out",
            ["Have the role that owns the schema run this once on the database: ybjobs upgrade"],
        )


def record_filter(session: Session, load: int, sources: Iterable[Source], parts: Sequence[str]) -> None:
    """Note the parts of --where that the rows of these sources were tested by."""
    if parts and (names := ", ".join(literal(source.name) for source in sources)):
        session.queue(
            f"UPDATE ybload.files SET row_filter = ARRAY[{', '.join(map(literal, parts))}] "
            f"WHERE load_id = {load} AND source IN ({names})"
        )


def refuse_unsteady(session: Session, parts: Collection[str]) -> None:
    """Raise for a part of --where that may later hold for a row that it rules out now."""
    for part in parts:
        if volatility_of(session, part) > Volatility.FIXED:
            raise UsageError(
                f"--where {part!r} may give another answer on a later run, but --skip-loaded reads each file "
                "once, so it would never load the rows that are ruled out now",
                ["Such a condition is safe if it names only partition fields.", _ANYWAY],
            )


def refuse_changed_filter(records: Collection[LoadedFile], parts: Collection[str]) -> None:
    """Raise if files were loaded under a condition that is not among `parts`, those of today's --where.

    Adding a condition is allowed, since it cannot admit a row that was left out before.
    """
    changed = [file for file in records if not file.is_empty and not set(file.row_filter or ()) <= set(parts)]
    if changed:
        shown = (
            f"{file.name} (load {file.load_id}) with --where {shlex.quote(part)}"
            for file in changed[:FILES_SHOWN]
            for part in file.row_filter or ()
            if part not in parts
        )
        raise SourceError(
            f"{len(changed)} file(s) were loaded with another --where, so --skip-loaded could pass over rows "
            "that the table never received:",
            [
                *shown,
                "If the sources hold all the rows that the table should have, replace it: run the command "
                "once with --history --truncate-before-insert in place of --skip-loaded.",
                _ANYWAY,
            ],
        )
