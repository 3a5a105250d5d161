"""One join for all that a sync must know: the staged rows that differ, and the table's rows that are gone."""

from ybload.loader.plan.column_text import has_one_text
from ybload.loader.plan.copy_layout import POSITION
from ybload.loader.plan.plan import Plan
from ybload.loader.plan.target import Target
from ybload.loader.write.stage import Stage
from ybload.postgres.session import Session
from ybload.sql import literal, quote

_TABLE = "pg_temp.ybload$differences"
IN_ORDER = 0.9
"""The correlation from which staged rows count as sorted by their key."""


def may_compare(plan: Plan) -> bool:
    """Whether the keys suit a full join, and each staged row is simply written or not."""
    target, table = plan.target, plan.target.table
    keys = all(column.not_null and has_one_text(column) for column in map(table.column, target.keys))
    chooses = plan.rivals or target.delete_when or target.settings.write.dryrun
    return keys and table.is_plain and not (chooses or table.self_referencing)


class Differences:
    def __init__(
        self, session: Session, target: Target, stage: Stage, region: str, same_key: str, alike: str
    ) -> None:
        """Compare the analysed stage, `s`, with those rows of the table, `t`, that meet `region`.

        No key may be NULL or come twice on either side. `alike` is SQL that an update would change nothing.
        """
        keys = [quote(name) for name in target.keys]
        # Hashing wide rows spills both sides to disk. The planner does not know how cheaply sorted rows sort.
        [(usual, in_order)] = session.rows(
            f"SELECT current_setting('enable_hashjoin'), (SELECT correlation > {IN_ORDER} FROM pg_stats "
            "WHERE schemaname = pg_my_temp_schema()::regnamespace::text "
            f"AND tablename = {literal(stage.name)} AND attname = {literal(target.keys[0])})"
        )
        [(self.differing_rows, self.gone_rows)] = session.rows(
            f"SET LOCAL enable_hashjoin = {'off' if in_order else usual}; "
            f"CREATE TEMPORARY TABLE {_TABLE} ON COMMIT DROP AS "
            f"SELECT s.ctid AS ybload$address, {', '.join(f't.{key}' for key in keys)} FROM {stage.sql} s "
            f"FULL JOIN (SELECT * FROM {target.table.sql} t WHERE {region}) t ON {same_key} "
            f"WHERE s.{POSITION} IS NULL OR t.{keys[0]} IS NOT DISTINCT FROM NULL OR NOT {alike}; "
            f"SET LOCAL enable_hashjoin = {usual}; ANALYZE {_TABLE} (ybload$address); "
            f"SELECT count(ybload$address), count(*) - count(ybload$address) FROM {_TABLE}"
        )
        self.differing = f"s.ctid IN (SELECT ybload$address FROM {_TABLE})"
        """A condition for the staged rows that the region does not hold as they are."""
        self.gone = f"(SELECT * FROM {_TABLE} WHERE ybload$address IS NULL)"
        """A relation with the keys of the region's rows that are not staged."""
