"""Telling which staged rows the table lacks, so that a bare INSERT can write them.

That takes half the time of ON CONFLICT, and may run with the foreign keys' triggers off. An update keeps its
triggers: they cost nothing while a key stays the same, and they guard the rows that refer to the updated one.
If another session inserts one of the keys meanwhile, the INSERT fails and the ordinary merge takes over.
"""

from ybload.loader.plan.copy_layout import DELETING, POSITION
from ybload.loader.plan.target import Target
from ybload.loader.write.stage import Stage
from ybload.postgres.session import Session
from ybload.sql import literal, quote

SAMPLE_PAGES = 64
MIN_SHARE = 0.1
"""The least share of new rows at which picking them out saves more time than it takes."""
_ASCENDING = ("int2", "int4", "int8", "date", "timestamp", "timestamptz")


class NewRows:
    """Each method returns a condition on the staged rows, `s`, that no later write changes.

    It returns None if few rows would meet it.
    """

    def __init__(self, session: Session, target: Target, stage: Stage) -> None:
        self._session, self._target, self._stage = session, target, stage

    def above_greatest_key(self) -> str | None:
        """The rows whose key is beyond the table's greatest, as new ids and times tend to be."""
        table = self._target.table
        first = table.column(table.primary_key[0]) if {*table.primary_key} == {*self._target.keys} else None
        if not first or first.type.kind not in _ASCENDING:
            return None
        name = quote(first.name)
        # JSON spells a time in a way that no setting changes.
        last = self._session.value(f"SELECT to_json(max({name})) #>> '{{}}' FROM {table.sql}")
        beyond = "true" if last is None else f"s.{name} > {literal(last)}"
        return beyond if self._are_many(beyond) else None

    def not_in_table(self, where: str, same_key: str) -> str | None:
        """All the new rows among those that meet `where`."""
        lacked = f"{where} AND NOT EXISTS (SELECT FROM {self._target.table.sql} t WHERE {same_key})"
        if self._target.delete_when:
            lacked += f" AND NOT {DELETING}"
        if not self._are_many(lacked):
            return None
        found = Stage(self._session, "ybload$new", [])
        self._session.run(
            f"INSERT INTO {found.sql} SELECT {POSITION} FROM {self._stage.sql} s WHERE {lacked}; "
            f"ANALYZE {found.sql}"
        )
        return f"EXISTS (SELECT FROM {found.sql} n WHERE n.{POSITION} = s.{POSITION})"

    def _are_many(self, condition: str) -> bool:
        pages = f"pg_relation_size('{self._stage.sql}') / current_setting('block_size')::int"
        percent = f"least(100, 100.0 * {SAMPLE_PAGES} / greatest({pages}, 1))"
        sample = f"{self._stage.sql} s TABLESAMPLE SYSTEM ({percent}) REPEATABLE (0)"
        many: bool = self._session.value(
            f"SELECT count(*) > {MIN_SHARE} * (SELECT count(*) FROM {sample}) FROM {sample} WHERE {condition}"
        )
        return many
