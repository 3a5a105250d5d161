"""Deciding which of the source rows with one key is written, even across the reload of a `.bad` file.

A rival, as the `.bad` format calls it, is the good row that won a key which a bad row has too. The file
records its key, ranking values and position, so that the fixed rows compete with it as they first would have.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from ybload.errors import SourceError
from ybload.formats.reader import Rival
from ybload.loader.plan.copy_layout import POSITION
from ybload.loader.plan.plan import Plan
from ybload.loader.write.baseline import ABSENT, JUDGED, UNKNOWN, KeyStates
from ybload.loader.write.fingerprints import Fingerprints, take_fingerprints
from ybload.loader.write.stage import ROWS_PER_QUERY, Refusal, Stage, int8_array
from ybload.postgres.session import Session
from ybload.row_ranges import END, ROW_BITS
from ybload.sql import literal, quote, quote_all

_REPLACING = "pg_temp.ybload$replacing"


def _not_among(positions: Sequence[int]) -> str:
    """A condition on the staged row `s`, which the server plans as a join."""
    return (
        f"NOT EXISTS (SELECT FROM unnest({int8_array(positions)}) ybload$bad WHERE ybload$bad = s.{POSITION})"
    )


class Ranking:
    """The order of the rows with one key: those in a staging table, and the rivals that came with them."""

    def __init__(
        self, session: Session, plan: Plan, stage: Stage, definitions: Mapping[str, str], same_key: str
    ) -> None:
        """`definitions` are the stage's columns, and `same_key` is SQL that compares rows `t` and `s`."""
        self._session, self._target, self._stage, self._same_key = session, plan.target, stage, same_key
        self._plan, self._definitions = plan, definitions
        recorded = {*plan.target.keys, *plan.target.ranked_by}
        self._columns = [name for name in definitions if name in recorded]
        self._list = quote_all([POSITION, *self._columns])
        self.states = KeyStates(session, plan, stage, same_key)
        self._rivals = self._stage_rivals(plan.rivals) if plan.rivals else None

    def losers(self) -> str:
        """A query for the position of each row that loses its key, that of the winner, and its rank."""
        return (
            f"SELECT * FROM (SELECT {POSITION} AS loser, first_value({POSITION}) OVER rivals AS winner, "
            f"row_number() OVER rivals AS rank FROM {self._with_rivals(self._stage.sql)} "
            f"WINDOW rivals AS ({self._window()})) ranked WHERE rank > 1"
        )

    def drop_stale(self) -> list[Refusal]:
        """Before the merge, remove the fixed rows that would undo later writes, and return the bad ones."""
        checked = self._plan.baselines and not self._target.settings.bad_rows.allow_stale_rows
        return self.states.drop_stale(self.losers()) if checked else []

    def good_rows(self, refused: Sequence[int]) -> str:
        return f"(SELECT * FROM {self._stage.sql} s WHERE {_not_among(refused)})"

    def fingerprints(self, stage: Stage, refused: Sequence[int] = ()) -> Fingerprints:
        keys = [self._target.table.column(name) for name in self._target.keys]
        return take_fingerprints(self._session, stage, keys, _not_among(refused))

    def new_stage(self, name: str, columns: Sequence[str]) -> Stage:
        """Make another staging table, with some of the columns of the first."""
        sql = [f"{quote(column)} {self._definitions[column]}" for column in columns]
        return Stage(self._session, name, sql)

    def has_key_in(self, stage: Stage | None) -> str:
        """SQL that the row `s` has a key of this staging table."""
        return f"EXISTS (SELECT 1 FROM {stage.sql} t WHERE {self._same_key})" if stage else "false"

    def drop_existing(self, stage: Stage) -> None:
        """Remove the rows that insert-new will skip, after which the winners are the rows that it stores."""
        self._session.run(
            f"DELETE FROM {stage.sql} s WHERE EXISTS (SELECT 1 FROM {self._target.table.sql} t "
            f"WHERE {self._same_key}) AND NOT {self.has_key_in(self._rivals)}"
        )

    def replacing(self) -> str | None:
        """Return a condition for the rows of an insert-only load that, if they win, replace a stored rival.

        Where the table has several rows with the key, nothing tells which of them is the rival. A row with
        other values has been written since, and stays.
        """
        if self._target.updates or not self._rivals:
            return None
        self.states.judge()
        self._refuse_lost_rivals(self._rivals)
        found = self._session.run(
            f"CREATE TEMPORARY TABLE {_REPLACING} ON COMMIT DROP AS SELECT place FROM {JUDGED} "
            f"JOIN {self._stage.sql} s ON {POSITION} = place JOIN {self._target.table.sql} t "
            f"ON {self._same_key} WHERE state = recorded AND state <> {UNKNOWN} "
            f"AND {self.has_key_in(self._rivals)} GROUP BY 1 HAVING count(*) = 1"
        )
        self._session.run(f"CREATE INDEX ON {_REPLACING} (place); ANALYZE {_REPLACING}")
        return f"EXISTS (SELECT 1 FROM {_REPLACING} WHERE place = s.{POSITION})" if found else None

    def winners(self, bad_keys: Stage, good: str) -> Iterator[Rival]:
        """Find the rival for each of `bad_keys`. `good` is SQL for the staged rows that were not refused."""
        session, keys = self._session, quote_all(self._target.keys)
        if self._rivals:
            # A row that is bad again may have a key that can no longer be read.
            session.run(f"INSERT INTO {bad_keys.sql} ({keys}) SELECT {keys} FROM {self._rivals.sql}")
        texts = ", ".join(f"{quote(name)}::text" for name in self._columns)
        session.run(
            f"ANALYZE {bad_keys.sql}; DECLARE ybload$winners CURSOR FOR SELECT {POSITION}, {texts} "
            f"FROM (SELECT *, row_number() OVER ({self._window()}) AS ybload$rank "
            f"FROM (SELECT * FROM {self._with_rivals(f'{good} good')}) s "
            f"WHERE {self.has_key_in(bad_keys)}) ranked WHERE ybload$rank = 1"
        )
        while rows := session.rows(f"FETCH {ROWS_PER_QUERY} FROM ybload$winners"):
            for place, *values in rows:
                yield Rival(place, dict(zip(self._columns, values, strict=True)))
        session.run("CLOSE ybload$winners")

    def _refuse_lost_rivals(self, rivals: Stage) -> None:
        """Raise if a fixed row beats a rival that the first load could not find in the table."""
        lost = self._session.rows(
            f"SELECT winner, loser FROM ({self.losers()}) ranks JOIN {rivals.sql} t ON t.{POSITION} = loser "
            f"JOIN {JUDGED} ON place = winner "
            f"WHERE coalesce(recorded, {UNKNOWN}) IN ({ABSENT}, {UNKNOWN}) ORDER BY 1 LIMIT 1"
        )
        for winner, loser in lost:
            raise SourceError(
                f"Line {winner % END} of {self._plan.inputs[winner >> ROW_BITS].reader.source.name} should "
                "replace a row of the first load, which the role could not read, or which a trigger or rule "
                "stored under another key or not at all",
                [
                    "Delete that row from the table if it is there, and its #rival: line, "
                    f"line {loser % END}, from the file. Then load the file again."
                ],
            )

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

    def _stage_rivals(self, rivals: Sequence[Rival]) -> Stage:
        stage = self.new_stage("ybload$rivals", self._columns)
        rows = (
            f"({place}, {', '.join(literal(values.get(name)) for name in self._columns)})"
            for place, values in rivals
        )
        while some := list(islice(rows, ROWS_PER_QUERY)):
            self._session.run(f"INSERT INTO {stage.sql} ({self._list}) VALUES {', '.join(some)}")
        self._session.run(f"ANALYZE {stage.sql}")
        return stage
