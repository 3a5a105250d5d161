"""The staged rows of a merge that the table lacks. Only they are written with the triggers off.

An update keeps its triggers: they cost nothing while a key stays the same, and they guard the rows that
refer to the updated one.
"""

from ybload.loader.plan.copy_layout import DELETING, POSITION
from ybload.loader.plan.target import Target
from ybload.loader.write.stage import Stage
from ybload.postgres.session import Session

SAMPLE_PAGES = 64
MIN_SHARE = 0.1
"""With fewer new rows than this, their triggers take less time than the join that finds them."""


class NewRows:
    def __init__(self, session: Session, target: Target, stage: Stage, same_key: str) -> None:
        self._session, self._stage = session, stage
        self._lacked = f"NOT EXISTS (SELECT FROM {target.table.sql} t WHERE {same_key})"
        if target.delete_when:
            self._lacked += f" AND NOT {DELETING}"

    def are_many(self) -> bool:
        pages = f"pg_relation_size('{self._stage.sql}') / current_setting('block_size')::int"
        percent = f"least(100, 100.0 * {SAMPLE_PAGES} / greatest({pages}, 1))"
        sample = f"{self._stage.sql} s TABLESAMPLE SYSTEM ({percent}) REPEATABLE (0)"
        many: bool = self._session.value(
            f"SELECT count(*) > {MIN_SHARE} * (SELECT count(*) FROM {sample}) "
            f"FROM {sample} WHERE {self._lacked}"
        )
        return many

    def find(self, where: str) -> str:
        """Return a condition for the new rows among those that meet `where`. No later write changes it."""
        found = Stage(self._session, "ybload$new", [])
        self._session.run(
            f"INSERT INTO {found.sql} SELECT {POSITION} FROM {self._stage.sql} s "
            f"WHERE {where} AND {self._lacked}; ANALYZE {found.sql}"
        )
        return f"EXISTS (SELECT FROM {found.sql} n WHERE n.{POSITION} = s.{POSITION})"
