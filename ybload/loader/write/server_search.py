"""The search for refused rows as a loop in the server, which takes no round trip for each try.

It follows isolate.py: rows are tried in order, and a row is bad only once it has failed alone. It catches the
usual faults of a row. After any other error it is undone, and leaves the rows to the client's search.
"""

import zlib
from collections.abc import Callable, Sequence

from ybload.convert.copy_rows import HEADER, TRAILER
from ybload.loader.pipeline.chunk import Chunk
from ybload.loader.plan.copy_layout import POSITION
from ybload.loader.write.isolate import INPUT_ERRORS, Search, Searched, attempt
from ybload.postgres.catalog import Table
from ybload.postgres.errors import NO_PRIVILEGE, server_error
from ybload.postgres.session import Session
from ybload.sql import literal, quote, quote_all

TRIED = f"{POSITION} = ANY ($1)"
"""A condition for the rows of one try."""
# Often enough that a load that is over its limit stops early.
MAX_REFUSALS = 500
# These also cover a role that may not use PL/pgSQL, and a database without it.
_LEFT_TO_CLIENT = (*INPUT_ERRORS, NO_PRIVILEGE)

# `suspects` counts the rows from `start` on among which one is known to fail.
_LOOP = """
DECLARE
  places int8[] := {places}; start int := 1; width int := 1024; suspects int := 0; last_bad int := 0;
  tried int; a int8 := 0; b int8 := 0; c int8 := 0; totals int8[] := ARRAY[0, 0, 0]; refusals json[];
  message text; detail text; name text;
BEGIN
  WHILE start <= cardinality(places) AND coalesce(cardinality(refusals), 0) < {most} LOOP
    tried := least(CASE WHEN suspects > 0 THEN (suspects + 1) / 2 ELSE width END,
                   cardinality(places) - start + 1);
    BEGIN
      EXECUTE {statement} {into} USING places[start:start + tried - 1];
      {count}
      totals := ARRAY[totals[1] + a, totals[2] + b, totals[3] + c];
      start := start + tried;
      IF suspects > 0 THEN suspects := suspects - tried; ELSE width := 2 * tried; END IF;
    EXCEPTION WHEN data_exception OR integrity_constraint_violation OR raise_exception THEN
      suspects := tried;
      IF tried = 1 THEN
        GET STACKED DIAGNOSTICS message = MESSAGE_TEXT, detail = PG_EXCEPTION_DETAIL, name = COLUMN_NAME;
        refusals := refusals || json_build_array(start - 1, SQLSTATE, message, detail, name);
        width := start - last_bad; last_bad := start; start := start + 1; suspects := 0;
      END IF;
    END;
  END LOOP;
  PERFORM set_config('ybload.search', json_build_array(start - 1, totals, refusals)::text, true);
END
"""


def search_of(
    session: Session,
    statement: str,
    places: Sequence[int],
    count: Callable[..., None],
    *,
    query: bool = False,
) -> Search:
    """Make a search over the staged rows with these positions. `statement` stores those in array $1.

    `count` gets the number of rows stored or, if the statement is a `query`, the sums of its three counts.
    """

    def search(first: int) -> Searched | None:
        loop = _LOOP.format(
            places=literal(f"{{{','.join(map(str, places[first:]))}}}"),
            most=MAX_REFUSALS,
            statement=literal(statement),
            into="INTO a, b, c" if query else "",
            count="" if query else "GET DIAGNOSTICS a = ROW_COUNT;",
        )
        request, answers = f"DO {literal(loop)}; SELECT current_setting('ybload.search')::json", []
        if session.expects_partitions or attempt(
            session, lambda: answers.append(session.value(request)), also=_LEFT_TO_CLIENT
        ):
            return None
        [(done, totals, found)] = answers
        refusals = [(first + row, server_error(*facts)) for row, *facts in found or ()]
        for _, error in refusals:
            if not error.blames_a_row():
                raise error
        count(*totals[: 3 if query else 1])
        return first + done, refusals

    return search


def chunk_search(session: Session, table: Table, chunk: Chunk, count: Callable[[int], None]) -> Search | None:
    """Stage a chunk that is meant for the table, and make a search over it. None if it cannot be staged."""
    if "TEMP" not in table.privileges or table.has_foreign:
        return None
    names = chunk.copy_layout.sent_names
    definitions = ", ".join(f"{quote(name)} {table.column(name).type.sql}" for name in names)
    stage, columns = f"pg_temp.ybload$search_{zlib.crc32(definitions.encode())}", quote_all(names)

    def fill() -> None:
        session.start_copy(
            f"CREATE TEMPORARY TABLE IF NOT EXISTS {stage} ({definitions}, "
            f"{POSITION} int8 GENERATED ALWAYS AS IDENTITY PRIMARY KEY) ON COMMIT DROP; "
            f"TRUNCATE {stage} RESTART IDENTITY; COPY {stage} ({columns}) FROM STDIN (FORMAT binary)"
        )
        for data in (HEADER, chunk.data(), TRAILER):
            session.put(data)
        session.end_copy()

    if attempt(session, fill, also=_LEFT_TO_CLIENT):
        return None
    # These positions have no gaps. With no statistics, the planner uses the index only for a range.
    tried = f"{POSITION} BETWEEN $1[1] AND $1[cardinality($1)]"
    insert = (
        f"INSERT INTO {table.sql} ({columns}) OVERRIDING SYSTEM VALUE "
        f"SELECT {columns} FROM {stage} WHERE {tried} ORDER BY {POSITION}"
    )
    return search_of(session, insert, range(1, len(chunk) + 1), count)
