"""The differences between staged rows and the table's. One statement finds them, and so sees one snapshot."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ybload.history.regions import Region
from ybload.loader.plan.copy_layout import POSITION, raw_name
from ybload.loader.plan.plan import Plan
from ybload.loader.write.comparison import stored_alike
from ybload.loader.write.fingerprints import may_repeat, take_fingerprints
from ybload.loader.write.ranking import Ranking
from ybload.loader.write.stage import Stage
from ybload.postgres.catalog import equality, has_arbiter
from ybload.postgres.session import Session
from ybload.sql import literal, quote, shown

ROWS_SHOWN = 5
_VALUE_CHARACTERS, _LINE_CHARACTERS = 60, 400


class Difference(NamedTuple):
    kind: str
    """missing, extra or different."""
    total: int
    """How many rows differ in this way."""
    position: int | None
    """Where the sources have the row, if it was matched by key."""
    text: str


class Comparison:
    """In the SQL here, `s` is a staged row and `t` a row of the table."""

    def __init__(
        self, session: Session, plan: Plan, stage: Stage, scope: Region, expected: Mapping[str, str]
    ) -> None:
        """`expected` has the SQL for the value that each compared column should hold."""
        self._session, self._plan, self._stage, self._expected = session, plan, stage, expected
        self._rows = f"{plan.target.table.sql} t WHERE {scope.condition('t')}"

    def check(self) -> None:
        """Raise if the server refuses the SQL, which may hold the user's own."""
        self._session.run(f"EXPLAIN {self._query(ranked=True)}")

    def differences(self) -> list[Difference]:
        """Return the first few rows of each kind."""
        session, stage, target = self._session, self._stage, self._plan.target
        keys = [target.table.column(name) for name in target.keys]
        ranked = bool(keys) and may_repeat(take_fingerprints(session, stage, keys, "true"))
        session.allow_memory("work_mem", 64)
        rows = session.rows(
            f"SET LOCAL jit = off; SET LOCAL default_statistics_target = 20; ANALYZE {stage.sql}; "
            f"SELECT kind, total::int8, place, left(text, {_LINE_CHARACTERS}) "
            f"FROM ({self._query(ranked=ranked)}) differences WHERE number <= {ROWS_SHOWN} "
            "ORDER BY kind DESC, number"
        )
        return [Difference(*row) for row in rows]

    def _query(self, *, ranked: bool) -> str:
        """`ranked` says that the sources may have a key twice."""
        return self._by_key(ranked) if self._plan.target.keys else self._as_multisets()

    def _as_multisets(self) -> str:
        """Rows are grouped by their text, since not every type has an equality operator."""
        held = ", ".join(f"t.{quote(name)}" for name in self._expected)
        both = (
            f'SELECT ROW({", ".join(self._expected.values())})::text COLLATE "C" AS image, 1 AS copies '
            f'FROM {self._stage.sql} s UNION ALL SELECT ROW({held})::text COLLATE "C", -1 FROM {self._rows}'
        )
        unequal = (
            "SELECT CASE WHEN sum(copies) > 0 THEN 'missing' ELSE 'extra' END AS kind, image, "
            f"abs(sum(copies)) AS copies FROM ({both}) sides GROUP BY image HAVING sum(copies) <> 0"
        )
        return (
            "SELECT kind, sum(copies) OVER (PARTITION BY kind) AS total, NULL::int8 AS place, "
            "CASE WHEN copies > 1 THEN copies || ' times ' ELSE '' END || image AS text, "
            f"row_number() OVER (PARTITION BY kind ORDER BY image) AS number FROM ({unequal}) unequal"
        )

    def _by_key(self, ranked: bool) -> str:
        session, plan, keys = self._session, self._plan, self._plan.target.keys
        same_key = " AND ".join(
            f"t.{quote(key)} {equality(session, plan.target.table.column(key).type)} s.{quote(key)}"
            for key in keys
        )
        losers = Ranking(session, plan, self._stage, {}, same_key).losers()
        winners = f"SELECT * FROM {self._stage.sql} s"
        if ranked:
            winners += f" WHERE NOT EXISTS (SELECT FROM ({losers}) losers WHERE loser = s.{POSITION})"
        held = ", ".join(f"t.{quote(name)}" for name in self._expected)
        aliases = {key: raw_name(number) for number, key in enumerate(keys)}
        either = (f"coalesce(s.{quote(key)}, t.{quote(key)}) AS {alias}" for key, alias in aliases.items())
        pairs = (
            f"SELECT s.{POSITION} AS place, t.ybload$held AS held, {', '.join(either)}, "
            f"CASE WHEN s.{POSITION} IS NOT NULL AND t.ybload$held "
            f"AND NOT {self._same(self._expected)} THEN {self._changes()} END AS changes "
            f"FROM ({winners}) s "
            f"FULL JOIN (SELECT true AS ybload$held, {held} FROM {self._rows}) t ON {same_key}"
        )
        table = plan.target.table
        if has_arbiter(session, table, keys) or (table.kind == "p" and table.is_unique(keys)):
            # A row has one match at most, so the equal ones need not be sorted below.
            pairs += f" WHERE s.{POSITION} IS NULL OR t.ybload$held IS NULL"
            pairs += f" OR NOT {self._same(self._expected)}"
        # Where the table has several rows with one key, the best match counts and the others are extra.
        kinds = (
            "SELECT *, CASE WHEN held IS NULL THEN 'missing' WHEN place IS NULL "
            "OR row_number() OVER (PARTITION BY place ORDER BY changes IS NOT NULL) > 1 THEN 'extra' "
            f"WHEN changes IS NOT NULL THEN 'different' END AS kind FROM ({pairs}) pairs"
        )
        key_text = _joined(
            [f"{literal(shown(key) + ' = ')} || {_shown(sql)}" for key, sql in aliases.items()]
        )
        return (
            "SELECT kind, count(*) OVER (PARTITION BY kind) AS total, "
            "CASE WHEN kind <> 'extra' THEN place END AS place, "
            f"{key_text} || CASE kind WHEN 'different' THEN ': ' || changes ELSE '' END AS text, "
            f"row_number() OVER (PARTITION BY kind ORDER BY {', '.join(aliases.values())}) AS number "
            f"FROM ({kinds}) kinds WHERE kind IS NOT NULL"
        )

    def _same(self, names: Iterable[str]) -> str:
        column = self._plan.target.table.column
        return stored_alike((column(name).type, f"t.{quote(name)}", self._expected[name]) for name in names)

    def _changes(self) -> str:
        """SQL for a text that names each differing column with its two values."""
        return _joined(
            [
                f"CASE WHEN NOT {self._same([name])} THEN concat({literal(shown(name))}, "
                f"' is ', {_shown('t.' + quote(name))}, ' and not ', {_shown(wanted)}) END"
                for name, wanted in self._expected.items()
            ]
        )


def _shown(value: str) -> str:
    return f'quote_nullable(left(({value})::text COLLATE "C", {_VALUE_CHARACTERS}))'


def _joined(texts: list[str]) -> str:
    return f"array_to_string(ARRAY[{', '.join(texts)}], ', ')"
