"""Deciding which of the source rows with one key is written, even across the reload of a `.bad` file.

A rival, as the `.bad` format calls it, is the good row that won a key which a bad row has too. The file
records its key, ranking values and position, so that the fixed rows compete with it as they first would have.
A load that only inserts records all its values, to tell later whether the table still holds that row. Where a
trigger has changed one, it records the stored value too.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from ybload.errors import SourceError
from ybload.formats.reader import Rival
from ybload.loader.plan.copy_layout import POSITION
from ybload.loader.plan.plan import Plan
from ybload.loader.write.stage import ROWS_PER_QUERY, Stage, int8_array
from ybload.postgres.session import Session
from ybload.row_ranges import END, ROW_BITS
from ybload.sql import literal, quote, quote_all

_REPLACING = "pg_temp.ybload$replacing"
_STORED = " (as stored)"
"""Ends the name under which a rival has what the table made of one of its values."""
_HELD = "ybload$held"
"""In the rivals' staging table: as JSON, the text of each column that the table is known to have stored."""


class Ranking:
    """The order of the rows with one key: those in a staging table, and the rivals that came with them."""

    def __init__(
        self, session: Session, plan: Plan, stage: Stage, definitions: Mapping[str, str], same_key: str
    ) -> None:
        """`definitions` are the stage's columns, and `same_key` is SQL that compares rows `t` and `s`."""
        self._session, self._target, self._stage, self._same_key = session, plan.target, stage, same_key
        self._plan, self._definitions = plan, definitions
        self._compared = [] if plan.target.updates else [column.name for column in plan.given]
        recorded = {*plan.target.keys, *plan.target.ranked_by, *self._compared}
        self.columns = [name for name in definitions if name in recorded]
        self._list = quote_all([POSITION, *self.columns])
        self._rivals = self._stage_rivals(plan.rivals) if plan.rivals else None

    def losers(self) -> str:
        """A query for the position of each row that loses its key, that of the winner, and its rank."""
        return (
            f"SELECT * FROM (SELECT {POSITION} AS loser, first_value({POSITION}) OVER rivals AS winner, "
            f"row_number() OVER rivals AS rank FROM {self._with_rivals(self._stage.sql)} "
            f"WINDOW rivals AS ({self._window()})) ranked WHERE rank > 1"
        )

    def new_stage(self, name: str, columns: Sequence[str] | None = None) -> Stage:
        """Make another staging table, with some or all of the columns of the first."""
        sql = [f"{quote(column)} {self._definitions[column]}" for column in columns or self._definitions]
        return Stage(self._session, name, sql)

    def drop_existing(self, stage: Stage) -> None:
        """Remove the rows that insert-new will skip, after which the winners are the rows that it stores."""
        self._session.run(
            f"DELETE FROM {stage.sql} s WHERE EXISTS (SELECT 1 FROM {self._target.table.sql} t "
            f"WHERE {self._same_key}) AND NOT {self._has_key_in(self._rivals)}"
        )

    def replacing(self) -> str | None:
        """Return a condition for the rows of an insert-only load that, if they win, replace a stored rival.

        Where the table has several rows with the key, nothing tells which of them is the rival. A row with
        other values has been written since, and stays.
        """
        if self._target.updates or not self._rivals:
            return None
        self._refuse_lost_rivals(self._rivals)
        # Not every type has an equality operator.
        unchanged = " AND ".join(
            f"(rival.{_HELD} -> {literal(name)} IS NULL OR t.{quote(name)}::text IS NOT DISTINCT FROM "
            f"(rival.{_HELD} ->> {literal(name)})::{self._target.table.column(name).type.sql}::text)"
            for name in self._compared
        )
        rival = f"LATERAL (SELECT * FROM {self._rivals.sql} t WHERE {self._same_key}) rival"
        found = self._session.run(
            f"CREATE TEMPORARY TABLE {_REPLACING} ON COMMIT DROP AS SELECT s.{POSITION} AS place "
            f"FROM {self._stage.sql} s JOIN {self._target.table.sql} t ON {self._same_key} "
            f"JOIN {rival} ON true GROUP BY 1 "
            f"HAVING count(*) = count(DISTINCT rival.{POSITION}) AND bool_or({unchanged})"
        )
        self._session.run(f"CREATE INDEX ON {_REPLACING} (place); ANALYZE {_REPLACING}")
        return f"EXISTS (SELECT 1 FROM {_REPLACING} WHERE place = s.{POSITION})" if found else None

    def winners(self, bad_keys: Stage, others: Stage, refused: Sequence[int]) -> Iterator[Rival]:
        """Find the rival for each of `bad_keys`, among `others` and the staged rows not `refused`."""
        session, keys = self._session, quote_all(self._target.keys)
        if self._rivals:
            # A row that is bad again may have a key that can no longer be read.
            session.run(f"INSERT INTO {bad_keys.sql} ({keys}) SELECT {keys} FROM {self._rivals.sql}")
        good = (
            f"(SELECT {self._list} FROM {self._stage.sql} s WHERE NOT EXISTS (SELECT 1 FROM "
            f"unnest({int8_array(refused)}) ybload$bad "
            f"WHERE ybload$bad = s.{POSITION}) UNION ALL SELECT {self._list} FROM {others.sql}) good"
        )
        texts = ", ".join(f"s.{quote(name)}::text" for name in self.columns)
        won = (
            f"(SELECT * FROM (SELECT *, row_number() OVER ({self._window()}) AS ybload$rank "
            f"FROM (SELECT * FROM {self._with_rivals(good)}) s WHERE {self._has_key_in(bad_keys)}) ranked "
            "WHERE ybload$rank = 1) s"
        )
        query = f"SELECT s.{POSITION}, NULL::text[], {texts} FROM {won}"
        if changeable := self._changeable():
            stored = ", ".join(f"t.{quote(name)}::text" for name in changeable)
            alone = f"count(t.{quote(self._target.keys[0])}) OVER (PARTITION BY s.{POSITION}) <= 1"
            query = (
                f"SELECT DISTINCT ON (s.{POSITION}) s.{POSITION}, "
                f"CASE WHEN {alone} THEN ARRAY[{stored}] END, {texts} "
                f"FROM {won} LEFT JOIN {self._target.table.sql} t ON {self._same_key}"
            )
        session.run(f"ANALYZE {bad_keys.sql}; DECLARE ybload$winners CURSOR FOR {query}")
        earlier = {rival.position: rival for rival in self._plan.rivals}
        while rows := session.rows(f"FETCH {ROWS_PER_QUERY} FROM ybload$winners"):
            for place, held, *values in rows:
                yield earlier.get(place) or self._rival(
                    place, values, dict(zip(changeable, held or (), strict=False))
                )
        session.run("CLOSE ybload$winners")

    def _refuse_lost_rivals(self, rivals: Stage) -> None:
        """Raise if a fixed row beats a rival whose key the table did not keep, so that it cannot be found."""
        key = self._target.keys[0]
        lost = self._session.rows(
            f"SELECT winner, loser FROM ({self.losers()}) ranks JOIN {rivals.sql} t ON t.{POSITION} = loser "
            f"WHERE t.{_HELD} -> {literal(key)} = 'null' AND t.{quote(key)} IS NOT NULL "
            f"AND winner IN (SELECT {POSITION} FROM {self._stage.sql}) ORDER BY 1 LIMIT 1"
        )
        for winner, loser in lost:
            raise SourceError(
                f"Line {winner % END} of {self._plan.inputs[winner >> ROW_BITS].reader.source.name} should "
                "replace a row of the first load, which a trigger or rule stored under another key or not "
                "at all",
                [
                    "Delete that row from the table if it is there, and its #rival: line, "
                    f"line {loser % END}, from the file. Then load the file again."
                ],
            )

    def _changeable(self) -> list[str]:
        """The compared columns whose stored values may differ from the staged ones, and can be read."""
        table = self._target.table
        readable = all("SELECT" in table.column(name).privileges for name in self._compared)
        return self._compared if readable and (table.triggers or table.rules) else []

    def _rival(self, place: int, values: Sequence[str | None], stored: Mapping[str, str | None]) -> Rival:
        # A column that the row's source lacks is staged as NULL, whatever default the table gave it.
        filled = self._plan.inputs[place >> ROW_BITS].copy_layout.columns
        own = {
            name: value
            for name, value in zip(self.columns, values, strict=True)
            if name in filled or name not in self._compared
        }
        changed = {name + _STORED: value for name, value in stored.items() if value != own.get(name, value)}
        return Rival(place, own | changed)

    def _window(self) -> str:
        target = self._target
        order = f"{target.ranking}\n, " if target.ranking else ""
        return (
            f"PARTITION BY {quote_all(target.keys)} "
            f"ORDER BY {order}{POSITION} {'DESC' if target.updates else ''} ROWS UNBOUNDED PRECEDING"
        )

    def _with_rivals(self, rows: str) -> str:
        if not self._rivals:
            return rows
        select = f"SELECT {self._list} FROM"
        return f"({select} {rows} UNION ALL {select} {self._rivals.sql}) entrants"

    def _has_key_in(self, stage: Stage | None) -> str:
        return f"EXISTS (SELECT 1 FROM {stage.sql} t WHERE {self._same_key})" if stage else "false"

    def _stage_rivals(self, rivals: Sequence[Rival]) -> Stage:
        stage = self.new_stage("ybload$rivals", self.columns)
        self._session.run(f"ALTER TABLE {stage.sql} ADD {_HELD} jsonb")

        def row(rival: Rival) -> str:
            own = rival.values
            held = {name: own.get(name + _STORED, own[name]) for name in self._compared if name in own}
            texts = [*map(own.get, self.columns), json.dumps(held, ensure_ascii=False)]
            return f"({rival.position}, {', '.join(map(literal, texts))})"

        rows = map(row, rivals)
        while some := list(islice(rows, ROWS_PER_QUERY)):
            self._session.run(f"INSERT INTO {stage.sql} ({self._list}, {_HELD}) VALUES {', '.join(some)}")
        self._session.run(f"ANALYZE {stage.sql}")
        return stage
