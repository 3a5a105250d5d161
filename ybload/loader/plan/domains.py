"""Domains that refuse NULL. INSERT checks the NULL in a column that it leaves out, but COPY does not."""

from collections.abc import Collection, Sequence

from ybload.convert.column_type import ColumnType
from ybload.errors import MismatchError
from ybload.loader.plan.plan import Plan
from ybload.postgres.catalog import Column, Table
from ybload.postgres.session import Session
from ybload.sql import quote

FIRST_USER_OID = 16384


def is_domain(kind: ColumnType) -> bool:
    own_name = kind.sql.partition("(")[0] != kind.input_sql and not kind.sql.endswith("[]")
    return kind.oid >= FIRST_USER_OID and own_name


def refusing_null(session: Session, types: Collection[ColumnType]) -> set[ColumnType]:
    """Return those of these types that do not take NULL."""
    domains = list(filter(is_domain, types))
    # Unlike a cast, this works for a role that may not name the type.
    tests = ", ".join(f"domain_in(NULL, {kind.oid}, -1) IS NULL" for kind in domains)
    if not domains or session.succeeds(f"SELECT {tests}"):
        return set()
    if len(domains) == 1:
        return {*domains}
    return refusing_null(session, domains[::2]) | refusing_null(session, domains[1::2])


def unfilled_domains(session: Session, plan: Plan) -> list[Column]:
    """Return the columns in which a COPY or a sync would store a NULL that their domain refuses."""
    table = plan.target.table
    columns = {
        column: None
        for layout in plan.copy_layouts
        if layout.reset or layout.only_shares_stage or not layout.computed
        for column in _omitted(table, {*layout.columns} - {*layout.reset})
    }
    strict = set() if table.triggers else refusing_null(session, {column.type for column in columns})
    return [column for column in columns if column.type in strict]


def check_domains(session: Session, plan: Plan) -> None:
    """Raise if a source lacks such a column, just as for one that is NOT NULL."""
    # Another merge leaves the column as it is, or else has the server check the new row.
    if plan.target.keys and not plan.target.settings.cron.sync:
        return
    if columns := unfilled_domains(session, plan):
        raise MismatchError(
            "No source field found for the following destination columns:",
            [f"   {column.name}, whose domain {column.type.sql} does not take NULL" for column in columns],
        )


def left_to_triggers(table: Table, filled: Collection[str]) -> dict[str, str] | None:
    """Return the NULLs that an INSERT must give, as SQL, so that a trigger can fill them as in a COPY.

    None if the role may not give them.
    """
    columns = _omitted(table, filled) if table.triggers else []
    if not all("INSERT" in column.privileges for column in columns):
        return None
    return {column.name: f"(NULL::{table.sql}).{quote(column.name)}" for column in columns}


def _omitted(table: Table, filled: Collection[str]) -> Sequence[Column]:
    unfilled = (column for column in table.columns if column.name not in filled)
    return [column for column in unfilled if column.default == "none" and is_domain(column.type)]
