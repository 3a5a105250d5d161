"""One join for all that a sync must know: the staged rows that differ, and the table's rows that are gone."""

from collections.abc import Mapping

from ybload.loader.plan.column_text import has_one_text
from ybload.loader.plan.copy_layout import POSITION
from ybload.loader.plan.plan import Plan
from ybload.loader.plan.target import Target
from ybload.loader.write.stage import Stage
from ybload.postgres.session import Session
from ybload.sql import literal, quote, quote_all

IN_ORDER = 0.9
"""The least correlation between key and position at which staged rows count as sorted by key."""


def may_compare(plan: Plan) -> bool:
    """Whether the keys suit a full join, and each staged row is simply written or not."""
    target, table = plan.target, plan.target.table
    keys = all(column.not_null and has_one_text(column) for column in map(table.column, target.keys))
    chooses = plan.rivals or target.delete_when or target.settings.write.dryrun
    return keys and table.is_plain and not (chooses or table.self_referencing)


class Differences:
    def __init__(self, session: Session, target: Target, stage: Stage, columns: Mapping[str, str]) -> None:
        """`stage` has been analysed, and `columns` are its definitions."""
        self._session, self._target, self._stage = session, target, stage
        self.differing = Stage.of(session, "ybload$differing_rows", columns)
        """The staged rows that the table does not hold as they are."""
        self.gone = Stage.of(session, "ybload$gone_keys", {name: columns[name] for name in target.keys})
        """The keys of the table's rows that are not staged."""
        self.differing_rows = self.gone_rows = 0
        self._names = quote_all([POSITION, *columns])

    def find(self, region: str, same_key: str, alike: str) -> None:
        """Compare the staged rows, `s`, with those of the table, `t`, that meet `region`.

        No key may be NULL or come twice on either side. `alike` is SQL that an update would change nothing.
        """
        session, keys = self._session, self._target.keys
        # Hashing wide rows spills both sides to disk. The planner does not know how cheaply sorted rows sort.
        [(usual, in_order)] = session.rows(
            "SELECT current_setting('enable_hashjoin'), current_setting('enable_mergejoin')::bool AND "
            f"(SELECT correlation > {IN_ORDER} FROM pg_stats "
            "WHERE schemaname = pg_my_temp_schema()::regnamespace::text "
            f"AND tablename = {literal(self._stage.name)} AND attname = {literal(keys[0])})"
        )
        held = {f"ybload$key_{number}": f"t.{quote(name)}" for number, name in enumerate(keys)}
        joined = (
            f"SELECT s.*, {', '.join(f'{sql} AS {name}' for name, sql in held.items())} "
            f"FROM {self._stage.sql} s FULL JOIN (SELECT * FROM {self._target.table.sql} t WHERE {region}) t "
            f"ON {same_key} WHERE s.{POSITION} IS NULL OR t.{quote(keys[0])} IS NULL OR NOT {alike}"
        )
        [(self.differing_rows, self.gone_rows)] = session.rows(
            f"SET LOCAL enable_hashjoin = {'off' if in_order else usual}; WITH joined AS ({joined}), "
            f"differing AS (INSERT INTO {self.differing.sql} ({self._names}) "
            f"SELECT {self._names} FROM joined WHERE {POSITION} IS NOT NULL), "
            f"gone AS (INSERT INTO {self.gone.sql} ({quote_all(keys)}) "
            f"SELECT {', '.join(held)} FROM joined WHERE {POSITION} IS NULL) "
            f"SELECT count({POSITION}), count(*) - count({POSITION}) FROM joined"
        )
        session.queue(
            f"SET LOCAL enable_hashjoin = {usual}; "
            f"ANALYZE {self.differing.sql} ({quote_all(keys)}), {self.gone.sql}"
        )
