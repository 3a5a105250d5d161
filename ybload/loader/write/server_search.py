"""The search for refused rows as a loop in the server, which takes no round trip for each try.

It follows isolate.py: rows are tried in order, and a row is bad only once it has failed alone. It catches the
usual faults of a row. After any other error it is undone, and leaves the rows to a search by the client.
"""

import struct
import zlib
from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import chain, groupby
from typing import NamedTuple

from ybload.loader.pipeline.joined import JoinedChunks
from ybload.loader.plan.copy_layout import POSITION, CopyColumn, CopyLayout, raw_name
from ybload.loader.plan.domains import left_to_triggers
from ybload.loader.write.isolate import Search, Searched, attempt_optional
from ybload.loader.write.pipelined_search import Into, parameter_search, pipelined_search
from ybload.loader.write.stage import copy_in, int8_array
from ybload.postgres.catalog import Table
from ybload.postgres.errors import server_error
from ybload.postgres.modes import set_constraints
from ybload.postgres.session import Session
from ybload.postgres.wire import Statement
from ybload.sql import literal, quote_all

TRIED = f"{POSITION} = ANY ($1)"
"""A condition for the rows of one try."""
REFUSED = "places[last_bad]"
"""The position of the row that has just been refused."""
# Often enough that a load that is over its limit stops early.
MAX_REFUSALS = 500
_MIN_WINDOW = 2048
_INT8, _INT8_ARRAY = 20, 1016
# In binary COPY, these are their text. That of jsonb follows a byte for its version.
_JSON = {"json": ("text", "{}::json"), "jsonb": ("text", "substr({}, 2)::jsonb")}

# `suspects` counts the rows from `start` on among which one is known to fail.
_LOOP = """
DECLARE
  places int8[] := {places}; start int := 1; width int := 1024; suspects int := 0; last_bad int := 0;
  tried int; counts int8[]; totals int8[] := array_fill(0, ARRAY[{counts}]); a int8; b int8; c int8;
  refusals json[]; message text; detail text; name text; violated text; home text;
BEGIN
  WHILE start <= cardinality(places) AND coalesce(cardinality(refusals), 0) < {most} LOOP
    tried := least(CASE WHEN suspects > 0 THEN (suspects + 1) / 2 ELSE width END,
                   cardinality(places) - start + 1);
    BEGIN
      counts := NULL;
      {tries}
      FOR i IN 1..{counts} LOOP totals[i] := totals[i] + counts[i]; END LOOP;
      start := start + tried;
      IF suspects > 0 THEN suspects := suspects - tried; ELSE width := 2 * tried; END IF;
    EXCEPTION WHEN data_exception OR integrity_constraint_violation OR raise_exception {also} THEN
      GET STACKED DIAGNOSTICS message = MESSAGE_TEXT, detail = PG_EXCEPTION_DETAIL, name = COLUMN_NAME,
                              violated = CONSTRAINT_NAME, home = SCHEMA_NAME;
      IF {expects_partitions} AND SQLSTATE = '23514' AND violated = '' THEN RAISE; END IF;
      suspects := tried;
      IF tried = 1 THEN
        refusals := refusals || json_build_array(start - 1, home, violated, SQLSTATE, message, detail, name);
        width := start - last_bad; last_bad := start; start := start + 1; suspects := 0;
        EXIT WHEN {pause};
      END IF;
    END;
  END LOOP;
  PERFORM set_config('ybload.search', json_build_array(start - 1, totals, refusals)::text, true);
END
"""
_ROWS = "places[start:start + tried - 1]"
_QUERY = f"EXECUTE {{}} INTO a, b, c USING {_ROWS}; counts := counts || ARRAY[a, b, c]"
_RUNS = f"""
DECLARE
  statements text[] := ARRAY[{{statements}}]; starts int8[] := {{starts}}; kinds int8[] := {{kinds}};
  run int; own int8[];
BEGIN
  counts := ARRAY[0];
  FOR run, own IN SELECT width_bucket(place, starts), array_agg(place ORDER BY place)
                  FROM unnest({_ROWS}) place GROUP BY 1 ORDER BY 1 LOOP
    FOR step IN 1..array_length(statements, 2) LOOP
      EXECUTE statements[kinds[run] + 1][step] USING own;
      GET DIAGNOSTICS a = ROW_COUNT; counts[1] := counts[1] + a;
    END LOOP;
  END LOOP;
END;
"""


class Tries(NamedTuple):
    """How to store the staged rows of one try. All its SQL has their positions in array $1."""

    block: str
    """PL/pgSQL that does so, and sets `counts`."""
    counts: int
    """How many of those there are."""
    statements: Callable[[Sequence[int]], list[tuple[str, Sequence[int]]]]
    """The same for some positions as plain statements, each with those that it takes."""
    counted: Callable[[Sequence[Sequence[int]]], Sequence[int]]
    """Makes the counts from those of the statements."""


def inserts_by_run(statements: Sequence[Sequence[str]], starts: Sequence[int], kinds: Sequence[int]) -> Tries:
    """Count the stored rows. Each run of rows has a least position, and a kind that picks its statements."""

    def plain(places: Sequence[int]) -> list[tuple[str, Sequence[int]]]:
        runs = [(run, list(own)) for run, own in groupby(sorted(places), partial(bisect_right, starts))]
        return [(sql, own) for run, own in runs for sql in statements[kinds[run - 1]]]

    lists = ", ".join(f"[{', '.join(map(literal, own))}]" for own in statements)
    block = _RUNS.format(statements=lists, starts=int8_array(starts), kinds=int8_array(kinds))
    return Tries(block, 1, plain, lambda counts: [sum(rows for (rows,) in counts)])


def queries(statements: Sequence[str], deferrable: Sequence[str] = ()) -> Tries:
    """Sum the three counts that each query gives. The `deferrable` constraints are checked after them all."""
    modes = [set_constraints(deferrable, mode) for mode in ("DEFERRED", "IMMEDIATE") if deferrable]
    before, after = modes[:1], modes[1:]
    steps = [*before, *(_QUERY.format(literal(sql)) for sql in statements), *after]
    return Tries(
        "".join(f"{step}; " for step in steps),
        3 * len(statements),
        lambda places: [(sql, places) for sql in (*before, *statements, *after)],
        lambda counts: [*chain(*counts[len(before) :][: len(statements)])],
    )


class CopyTarget(NamedTuple):
    """The relation and the list of columns that a COPY fills, as SQL."""

    relation: str
    columns: str
    """Empty if the rows go by INSERT, each with the columns of its layout."""


def search_of(
    session: Session,
    tries: Tries,
    places: Sequence[int],
    count: Callable[[Sequence[int]], None],
    *,
    also: Collection[str] = (),
    pause: str = "false",
) -> Search:
    """Make a search over the staged rows with these positions. The SQL of `tries` has them in array $1.

    `count` gets the sums of their counts. `also` has further SQLSTATEs that blame a row. The search goes no
    further than a refused row that meets the condition `pause`.
    """
    window, loops = len(places), True

    def statements(start: int, stop: int) -> list[Statement]:
        own = tries.statements(places[start:stop])
        return [Statement(sql, [_binary_array(rows)], [_INT8_ARRAY]) for sql, rows in own]

    pipelined = pipelined_search(
        session, len(places), statements, lambda counts: count(tries.counted(counts)), also=also
    )

    def search(first: int) -> Searched | None:
        nonlocal window, loops
        if not loops:
            return pipelined(first) if session.distant else None
        loop = _LOOP.format(
            places=literal(f"{{{','.join(map(str, places[first : first + window]))}}}"),
            most=MAX_REFUSALS,
            tries=tries.block,
            counts=tries.counts,
            also=" ".join(f"OR SQLSTATE {literal(code)}" for code in also),
            expects_partitions=session.expects_partitions,
            pause=pause,
        )
        request, answers = f"DO {literal(loop)}; SELECT current_setting('ybload.search')::json", []
        if attempt_optional(session, lambda: answers.append(session.value(request))):
            loops = False
            return search(first)
        [(done, totals, found)] = answers
        refusals = []
        for row, schema, violated, *facts in found or ():
            error = server_error(*facts)
            error.constraint = schema, violated
            if session.sees_errors:
                session.sees_errors(error)
            refusals.append((first + row, error))
            if not error.blames_a_row(also):
                raise error
        count(totals)
        # A search that pauses often would else send most positions many times over.
        window = max(_MIN_WINDOW, 8 * done)
        return first + done, refusals

    return search


def _binary_array(numbers: Sequence[int]) -> bytes:
    cells = chain.from_iterable((8, number) for number in numbers)
    return struct.pack(f">5i{'iq' * len(numbers)}", 1, 0, _INT8, len(numbers), 1, *cells)


def into_table(table: Table, layout: CopyLayout) -> Into | None:
    """How an INSERT does what the layout's COPY into the table does, if the role may run one."""
    if (nulls := left_to_triggers(table, layout.sent_names)) is None:
        return None
    rest = "".join(f", {sql}" for sql in nulls.values())
    return Into(f"{table.sql} ({quote_all([*layout.sent_names, *nulls])})", rest)


def chunk_search(
    session: Session,
    table: Table,
    target: CopyTarget,
    chunk: JoinedChunks,
    count: Callable[[Sequence[int]], None],
) -> Search | None:
    """Make a search over a chunk that is meant for `target`, staging it if that can be done."""
    own = target.relation == table.sql
    into = (
        into_table(table, chunk.chunks[0].copy_layout)
        if own
        else Into(f"{target.relation} ({target.columns})")
    )
    if not into:
        return None
    types, values = zip(*_staged([part.copy_layout for part in chunk.chunks]), strict=True)
    names = [raw_name(number) for number in range(len(types))]
    definitions = ", ".join(map("{} {}".format, names, types))
    stage = f"pg_temp.ybload$search_{zlib.crc32(definitions.encode())}"

    def fill() -> None:
        statements = (
            f"CREATE TEMPORARY TABLE IF NOT EXISTS {stage} ({definitions}, "
            f"{POSITION} int8 GENERATED ALWAYS AS IDENTITY PRIMARY KEY) ON COMMIT DROP; "
            f"TRUNCATE {stage} RESTART IDENTITY; COPY {stage} ({', '.join(names)}) FROM STDIN (FORMAT binary)"
        )
        copy_in(session, statements, chunk.data())

    # A value may be one that even these types cannot read, as inside an array or a geometry.
    if "TEMP" not in table.privileges or attempt_optional(session, fill):
        return parameter_search(session, into, chunk.rows, count)
    # These positions have no gaps. With no statistics, the planner uses the index only for a range.
    tried = f"{POSITION} BETWEEN $1[1] AND $1[cardinality($1)]"
    insert = (
        f"INSERT INTO {into.columns} OVERRIDING SYSTEM VALUE "
        f"SELECT {', '.join(map(str.format, values, names))}{into.rest} FROM {stage} "
        f"WHERE {tried} ORDER BY {POSITION}"
    )
    return search_of(session, inserts_by_run([[insert]], [0], [0]), range(1, len(chunk) + 1), count)


def staged_cell(column: CopyColumn) -> tuple[str, str]:
    """A type for the column's cells that refuses as little as may be, and SQL that reads one from {}.

    What the column would refuse is then met by the search, and not while the rows are staged.
    """
    if column.conversion.parsed_by_server:
        return "text", "{}"
    return _JSON.get(column.type.kind, (column.unconstrained_type, "{}"))


def _staged(layouts: Sequence[CopyLayout]) -> list[tuple[str, str]]:
    """The `staged_cell` of each cell of a COPY row."""
    layout = layouts[0]
    cells = list(map(staged_cell, layout.copy_columns))
    if layout.shared_names:
        own = {
            name: staged_cell(column)
            for each in dict.fromkeys(layouts)
            for name, column in zip(each.own_names, each.copy_columns, strict=True)
        }
        shared = zip(layout.shared_names, layout.shared_types, strict=True)
        cells = [own.get(name) or (sql, "{}") for name, sql in shared]
    return [("int8", "{}")] * layout.positioned + [("bool", "{}")] * bool(layout.deletion) + cells
