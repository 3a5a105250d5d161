"""Keeping a fixed bad row from undoing what was written after its load.

The `.bad` file has a baseline: a hash of what the table held for each bad row's key when the load committed.
A fixed row is stale if the table now holds something else. Values are compared, and not row versions, so this
works through views and after a restore or ALTER TABLE. But a key that could not be read has no hash, and
then only a row version that is older than the load shows that nothing has been written since.

A later load may also leave a key as it was: by bringing the same values, or by deleting a key that the table
lacked. Only a new row version or that load's counts in history hint at this, and then the row is stale too.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import islice

from ybload.formats.reader import UNRECORDED, Baseline
from ybload.history.later_loads import LaterLoads, later_loads
from ybload.loader.plan.copy_layout import DELETING, POSITION
from ybload.loader.plan.plan import Plan
from ybload.loader.write.comparison import stored_alike
from ybload.loader.write.isolate import attempt_optional
from ybload.loader.write.stage import ROWS_PER_QUERY, Refusal, Stage
from ybload.postgres.errors import ServerError
from ybload.postgres.partitions import descendants
from ybload.postgres.session import Session
from ybload.postgres.transactions import full_id
from ybload.row_ranges import END
from ybload.sql import literal, quote, quote_all, shown_table

ABSENT, UNKNOWN = "'-'", "'?'"
"""The states of a key that the table lacks, and of one whose rows cannot be read."""
JUDGED = "pg_temp.ybload$judged"
_RECORDED = "pg_temp.ybload$recorded"
_STALE = "pg_temp.ybload$stale"
_KEYS_PER_LINE = 100
_CAUSES = {
    "changed": "the table's row with this key has changed since the load that set this row aside",
    "deleted": "the table's row with this key has been deleted since the load that set this row aside",
    "unknown": "the table's row with this key may be newer than the load that set this row aside",
    "rewritten": "the table's row with this key has been written again since this row was set aside",
    "equal": "load {load} has since brought values that the table had already, perhaps for this key",
    "absent": "load {load} has since deleted keys, perhaps this one",
}


class KeyStates:
    """What the table holds for the keys of staged rows. In the SQL, `s` is such a row and `t` the table's."""

    def __init__(self, session: Session, plan: Plan, stage: Stage, same_key: str) -> None:
        self._session, self._plan, self._stage, self._same_key = session, plan, stage, same_key
        self._target, self._table = plan.target, plan.target.table
        self._readable = {column.name for column in self._table.columns if "SELECT" in column.privileges}
        self._present = f"t.{quote(plan.target.keys[0])} IS DISTINCT FROM NULL"
        self._judged = False
        table = self._table
        self._has_versions = table.kind in "rp" and not table.has_foreign and "SELECT" in table.privileges

    def new_baseline(self) -> Baseline:
        """A baseline with no keys yet. It covers the columns that a fixed row could overwrite."""
        target, plan = self._target, self._plan
        columns = plan.updated() if target.updates else [column.name for column in plan.given]
        [(time, snapshot, transaction)] = self._session.rows(
            "SELECT extract(epoch FROM clock_timestamp())::float8, txid_current_snapshot()::text, "
            "txid_current()"
        )
        deletes = target.deletes or target.delete_when
        columns = self._table.column_names if deletes else columns
        return Baseline(columns, time, self._server(), snapshot, transaction, [])

    def of(self, rows: str, columns: Sequence[str]) -> Iterator[str]:
        """Yield lines of `Baseline.states` for the keys of a relation that is like a staging table."""
        pair = f"concat(key, ':', state, CASE WHEN state <> {UNKNOWN} THEN '@' || version END)"
        states = f"SELECT DISTINCT {pair} FROM ({self._states(rows, columns)}) states ORDER BY 1"
        self._session.run(f"DECLARE ybload$states CURSOR FOR {states}")
        while found := self._session.rows(f"FETCH {ROWS_PER_QUERY} FROM ybload$states"):
            yield from state_lines(pair for (pair,) in found)
        self._session.run("CLOSE ybload$states")

    def judge(self) -> None:
        """Fill `JUDGED`, once, with the `recorded` and the present `state` of each fixed row's key.

        A `doubt` is the cause for which equal states prove nothing, and `load` the later load behind it.
        """
        if self._judged:
            return
        self._judged, session = True, self._session
        session.run(
            f"CREATE TEMPORARY TABLE {_RECORDED} (line int, pairs text) ON COMMIT DROP; "
            f"CREATE TEMPORARY TABLE {JUDGED} (place int8, recorded text, state text, old bool, "
            f"doubt text, load int8) ON COMMIT DROP; ANALYZE {self._stage.sql}"
        )
        server = self._server()
        for baseline, indexes in self._plan.baselines:
            lines = (f"({number}, {literal(line)})" for number, line in enumerate(baseline.states))
            while some := list(islice(lines, ROWS_PER_QUERY // _KEYS_PER_LINE)):
                session.run(f"INSERT INTO {_RECORDED} VALUES {', '.join(some)}")
            latest = (
                "SELECT DISTINCT ON (1) split_part(pair, ':', 1) AS key, "
                "substring(pair, ':([^@]*)') AS state, substring(pair, '@(.*)')::int8 AS version "
                f"FROM {_RECORDED}, unnest(string_to_array(pairs, ' ')) pair ORDER BY 1, line DESC"
            )
            own = f"{POSITION} >= {indexes[0] * END} AND {POSITION} < {(indexes[-1] + 1) * END}"
            # A fixed line of JSON may fill a column that no row of the first load did.
            further = [name for name in self._plan.updated() if name not in baseline.columns]
            same_server = bool(server and server == baseline.server)
            old = self._is_older(baseline) if same_server else "false"
            if baseline.server == UNRECORDED:
                # A server's identifier begins with the time of its making. An older file is not checked.
                old = "true" if server and int(server) >> 32 > baseline.time else self._is_older(baseline)
            states = self._states(
                f"(SELECT * FROM {self._stage.sql} WHERE {own})",
                baseline.columns,
                old,
                further if self._target.updates else (),
            )
            doubts = self._doubts(baseline, same_server=same_server)
            session.run(
                f"INSERT INTO {JUDGED} SELECT place, latest.state, states.state, old, {doubts} "
                f"FROM ({states}) states "
                f"LEFT JOIN ({latest}) latest USING (key); DELETE FROM {_RECORDED}"
            )
        session.run(f"ANALYZE {JUDGED}")

    def drop_stale(self, losers: str) -> list[Refusal]:
        """Remove the stale rows from the stage, and return those that would have changed the table.

        `losers` is the query of `Ranking.losers`.
        """
        target, stage = self._target, self._stage.sql
        if target.operation.if_present == "insert":
            return []
        self.judge()
        deleting = f"s.{DELETING} IS TRUE" if target.delete_when else str(target.deletes)
        changed = (
            f"CASE WHEN state = {ABSENT} THEN recorded <> {ABSENT} "
            f"ELSE NOT old AND (state = {UNKNOWN} OR state IS DISTINCT FROM recorded) "
            f"AND {target.operation.if_present != 'skip'} END"
        )
        cause = (
            f"CASE WHEN state = {ABSENT} THEN 'deleted' "
            f"WHEN recorded IS NULL OR {UNKNOWN} IN (state, recorded) THEN 'unknown' ELSE 'changed' END"
        )
        cause = f"CASE WHEN {changed} THEN {cause} ELSE doubt END"
        wins = self._outranks()
        needless = (
            f"CASE WHEN state = {ABSENT} THEN {deleting} OR NOT {target.inserts} "
            f"ELSE NOT {wins} OR (NOT {deleting} AND {self._alike()}) END"
        )
        if not self._session.run(
            f"CREATE TEMPORARY TABLE {_STALE} ON COMMIT DROP AS SELECT place, {cause} AS cause, load, "
            f"bool_and(({needless}) IS TRUE) AS needless FROM {JUDGED} JOIN {stage} s ON {POSITION} = place "
            f"LEFT JOIN {self._table.sql} t ON {self._same_key} WHERE {cause} IS NOT NULL "
            f"GROUP BY 1, 2, 3 HAVING NOT bool_and({wins} IS TRUE)"
        ):
            return []
        refused = self._session.rows(
            f"ANALYZE {_STALE}; SELECT place, cause, load FROM {_STALE} WHERE NOT needless "
            f"AND NOT EXISTS (SELECT FROM ({losers}) ranks WHERE loser = place) ORDER BY 1"
        )
        self._session.run(f"DELETE FROM {stage} USING {_STALE} WHERE {POSITION} = place")
        error = cache(lambda cause, load: _stale_error(_CAUSES[cause].format(load=load)))
        return [(place, error(cause, load)) for place, cause, load in refused]

    def _doubts(self, baseline: Baseline, *, same_server: bool) -> str:
        """SQL for the `doubt` and `load` of a key, from its `states` and its `latest` recorded state."""
        target, later = self._target, self._later_loads(baseline)
        # Without history, a new version counts only if no other column can be the reason for it.
        others = {column.name for column in self._table.columns if not column.generated} - {*target.keys}
        skips = target.operation.if_present == "skip"
        telling = same_server and not skips and (later.wrote or others <= {*baseline.columns})
        absent = f"states.state = {ABSENT}"
        return (
            f"CASE WHEN {absent} THEN {literal(later.deleted and 'absent')} "
            f"WHEN {skips and not self._plan.rivals} THEN NULL "
            f"WHEN {bool(telling)} AND states.version <> latest.version AND NOT altered THEN 'rewritten' "
            f"ELSE {literal(later.left_equal and 'equal')} END, "
            f"CASE WHEN {absent} THEN {later.deleted or 0} ELSE {later.left_equal or 0} END"
        )

    def _later_loads(self, baseline: Baseline) -> LaterLoads:
        """What history shows, if the role may read it."""
        target, found = self._target, [LaterLoads()]
        look = partial(
            later_loads,
            self._session,
            self._table.oid,
            shown_table(target.settings.write.table or ""),
            baseline.time,
            deletes=bool(target.delete_when),
            skips=bool(target.where or target.version) or target.operation.if_present == "skip",
        )
        attempt_optional(self._session, lambda: found.append(look()))
        return found[-1]

    def _states(
        self, rows: str, columns: Sequence[str], old: str = "false", further: Sequence[str] = ()
    ) -> str:
        """A query for each row's `place`, `key` and `state`, and the `version` of its matches.

        It also tells whether they are all `old`, and whether they were last written as the table was
        `altered`. The state is unknown unless the `further` columns are NULL.
        """
        key = _hash(f"ROW({', '.join(f's.{quote(name)}' for name in self._target.keys)})")
        if not self._readable.issuperset(self._target.keys):
            return (
                f"SELECT {POSITION} AS place, {key} AS key, {UNKNOWN} AS state, false AS old, "
                f"NULL::int8 AS version, false AS altered FROM {rows} s"
            )
        version, altered = "NULL::int8", "false"
        if self._has_versions:
            version, tables = "t.xmin::text::int8", descendants(self._table.oid)
            altered = (
                f"t.xmin IN (SELECT xmin FROM pg_class WHERE oid = ANY ({tables}) "
                f"UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = ANY ({tables}))"
            )
        row, blind = "''", "true"
        if self._readable.issuperset([*columns, *further]):
            row = _hash(f"ROW({', '.join(f't.{quote(name)}' for name in columns)})")
            blind = " OR ".join(f"t.{quote(name)} IS DISTINCT FROM NULL" for name in further) or "false"
        matches = (
            f"SELECT s.{POSITION} AS place, {key} AS key, {self._present} AS present, "
            f'{row} COLLATE "C" AS image, {blind} AS blind, {old} AS old, '
            f"{version} AS version, {altered} AS altered "
            f"FROM {rows} s LEFT JOIN {self._table.sql} t ON {self._same_key}"
        )
        images = _hash("string_agg(image, '' ORDER BY image)")
        return (
            f"SELECT place, key, CASE WHEN NOT bool_or(present) THEN {ABSENT} WHEN bool_or(blind) "
            f"THEN {UNKNOWN} ELSE {images} END AS state, bool_and(old) IS TRUE AS old, "
            f"sum(version)::int8 AS version, bool_and(altered) AS altered "
            f"FROM ({matches}) matches GROUP BY 1, 2"
        )

    def _is_older(self, baseline: Baseline) -> str:
        """SQL that `t` was last written before the baseline's load. Wraparound can only make it false."""
        if not self._has_versions:
            return "false"
        writer = full_id("t.xmin")
        return (
            f"{writer} < {baseline.transaction} "
            f"AND txid_visible_in_snapshot({writer}, {literal(baseline.snapshot)})"
        )

    def _outranks(self) -> str:
        """SQL for whether the user's order puts `s` strictly before `t`. NULL if it cannot tell."""
        target = self._target
        names = [column.name for column in self._plan.given if column.name in target.ranked_by]
        stored = {*target.keys, target.version, *(self._plan.updated() if target.updates else ())}
        carried = any(layout.carried for layout in self._plan.copy_layouts)
        if carried or {*names} <= {*target.keys} or not {*names} <= stored & self._readable:
            return "NULL::bool"
        fixed, held = (", ".join(f"{row}.{quote(name)}" for name in names) for row in "st")
        return (
            f"(SELECT ybload$fixed FROM (VALUES (true, {fixed}), (false, {held})) "
            f"pair (ybload$fixed, {quote_all(names)}) WHERE num_nulls({held}) = 0 "
            f"ORDER BY {target.ranking}\n, ybload$fixed LIMIT 1)"
        )

    def _alike(self) -> str:
        """SQL that an update would leave `t` as it is."""
        names = self._plan.updated() if self._target.updates else []
        if not names or not self._readable.issuperset(names):
            return "false"
        column = self._table.column
        return stored_alike((column(name).type, f"t.{quote(name)}", f"s.{quote(name)}") for name in names)

    def _server(self) -> str | None:
        """What tells this server's transaction ids from another's, if the role may see it."""
        found: list[str] = []
        query = "SELECT system_identifier::text FROM pg_control_system()"
        attempt_optional(self._session, lambda: found.append(self._session.value(query)))
        return next(iter(found), None)


def state_lines(pairs: Iterator[str]) -> Iterator[str]:
    while line := " ".join(islice(pairs, _KEYS_PER_LINE)):
        yield line


def _hash(value: str) -> str:
    return f"left(encode(sha256(convert_to({value}::text, getdatabaseencoding())), 'hex'), 16)"


def _stale_error(cause: str) -> ServerError:
    error = ServerError(cause)
    error.reason = f"{cause} (--allow-stale-rows would load it anyway)"
    return error
