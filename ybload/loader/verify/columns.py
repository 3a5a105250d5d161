"""Which columns --verify compares, and with what."""

from ybload.errors import MismatchError
from ybload.loader.plan.plan import Plan
from ybload.loader.write.groups import SOURCE
from ybload.loader.write.stage import int8_array
from ybload.postgres.session import Session
from ybload.postgres.volatility import Volatility, volatility_of
from ybload.sql import quote


def unrepeatable_columns(session: Session, plan: Plan) -> set[str]:
    """The columns whose --set gives another value in every load, as now() does."""
    varying = (Volatility.CLOCK, Volatility.EVERY_CALL)
    return {name for name, sql in plan.target.expressions.items() if volatility_of(session, sql) in varying}


def expected_values(plan: Plan, unrepeatable: set[str]) -> dict[str, str]:
    """For each column that has one right value, SQL for it over a staged row `s` and the table's row `t`."""
    target, expected = plan.target, {}
    if keys := sorted(unrepeatable & {*target.keys}):
        raise MismatchError(f"--verify cannot match rows on {keys[0]}: its --set is different every time")
    for name in target.table.column_names:
        # A trigger may fill a column that has no field.
        known = {
            layout
            for layout in plan.copy_layouts
            if name in layout.columns and not (target.table.triggers and name in layout.reset)
        }
        if name in unrepeatable:
            continue
        if len(known) == len(plan.copy_layouts):
            expected[name] = f"s.{quote(name)}"
        elif known and target.keys:
            sources = int8_array([index for index, item in plan.inputs.items() if item.copy_layout in known])
            expected[name] = (
                f"CASE WHEN {SOURCE} = ANY ({sources}) THEN s.{quote(name)} ELSE t.{quote(name)} END"
            )
    return expected


def check_access(plan: Plan, columns: list[str]) -> None:
    table = plan.target.table
    if table.row_security:
        raise MismatchError(
            f"--verify cannot check {table.name}: row-level security may hide some of its rows"
        )
    if denied := [name for name in columns if "SELECT" not in table.column(name).privileges]:
        raise MismatchError(f"Permission denied: --verify needs SELECT on {table.name} ({', '.join(denied)})")
    if "TEMP" not in table.privileges:
        raise MismatchError("Permission denied: --verify needs TEMPORARY on the database")
