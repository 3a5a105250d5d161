"""Send Arrow values to a real column, and ask PostgreSQL's text input what they should have become.

Stored values are compared as the server's own text for them. A row that is refused is a `Bad`.
"""

import psycopg
import pyarrow as pa

from ybload.convert.choose import choose
from ybload.convert.column_type import Rules
from ybload.convert.copy_rows import HEADER, TRAILER, encode_rows, payload
from ybload.options.load import ValueOptions
from ybload.postgres.types import column_types

REFUSALS = (psycopg.DataError, psycopg.IntegrityError, psycopg.errors.ProgramLimitExceeded)


class Bad:
    """A refused row. All are equal, so that `stored(...) == [..., BAD]` reads well."""

    def __init__(self, reason="", by_server=False):
        self.reason, self.by_server = reason, by_server

    def __eq__(self, other):
        return isinstance(other, Bad)

    def __repr__(self):
        return f"Bad({self.reason!r}{', by_server=True' * self.by_server})"


BAD = Bad()


def rules(zone="UTC", nested_as_text=False, **values):
    return Rules(zone, ValueOptions(**values), nested_as_text)


def _table(db, sql_type):
    """A temporary table with one column of the type, and that column's ColumnType."""
    tables = db.connection.__dict__.setdefault("harness_tables", {})
    if sql_type not in tables:
        name = f"harness_{len(tables)}"
        db.run(f"CREATE TEMP TABLE {name} (v {sql_type}, n bigserial)")
        pairs = db.rows(
            f"SELECT atttypid, atttypmod FROM pg_attribute WHERE attrelid = '{name}'::regclass AND attnum = 1"
        )
        tables[sql_type] = name, column_types(db.connection, pairs)[0]
    return tables[sql_type]


def column_type(db, sql_type):
    return _table(db, sql_type)[1]


def _results(db, table, count, send, refused):
    """Try all rows at once, then one by one if the server refuses any."""
    rows = [row for row in range(count) if row not in refused]
    try:
        send(rows)
    except REFUSALS:
        for row in rows:
            try:
                send([row])
            except REFUSALS as error:
                refused[row] = Bad(str(error), by_server=True)
    # format() calls the output function; a cast to text would trim char(n) and rewrite boolean and inet.
    found = db.rows(
        f"WITH gone AS (DELETE FROM {table} RETURNING *) "
        "SELECT CASE WHEN num_nulls(v) = 0 THEN format('%s', v) END FROM gone ORDER BY n"
    )
    assert len(found) == count - len(refused)
    values = iter(found)
    return [refused[row] if row in refused else next(values)[0] for row in range(count)]


def stored(db, array, sql_type, how=None, conversion=None):
    """What each value of `array` becomes through choose, encode and binary COPY: text, None or a Bad."""
    table, column = _table(db, sql_type)
    conversion = conversion or choose(array.type, column, how or Rules())
    converted = conversion.convert(array)
    refused = {}
    for fault in converted.faults:
        rows = fault.rows.tolist()
        assert rows and rows == sorted(set(rows))
        assert converted.valid is None or converted.valid[rows].all()
        refused = {row: Bad(fault.reason) for row in rows} | refused
    encoded = encode_rows([converted], len(array))
    staging = _table(db, "text")[0] if conversion.parsed_by_server else table

    def send(rows):
        with db.connection.transaction():
            with db.connection.cursor().copy(f"COPY {staging} (v) FROM STDIN (FORMAT binary)") as copy:
                copy.write(HEADER + payload(encoded.take(pa.array(rows, pa.int64()))) + TRAILER)
            if conversion.parsed_by_server:
                db.run(
                    f"WITH texts AS (DELETE FROM {staging} RETURNING *) "
                    f"INSERT INTO {table} (v) SELECT v::{column.input_sql} FROM texts ORDER BY n"
                )

    return _results(db, table, len(array), send, refused)


def reference(db, texts, sql_type):
    """What each text (or None) becomes through PostgreSQL's own text input: text, None or a Bad."""
    table, _ = _table(db, sql_type)

    def send(rows):
        with db.connection.cursor().copy(f"COPY {table} (v) FROM STDIN") as copy:
            for row in rows:
                copy.write_row([texts[row]])

    refused = {row: Bad("NUL") for row, text in enumerate(texts) if text and "\0" in text}
    return _results(db, table, len(texts), send, refused)


def reloaded(db, array, sql_type, how=None):
    """What `array` becomes by way of the text that a `.bad` file would hold for it."""
    conversion = choose(array.type, column_type(db, sql_type), how or Rules())
    return stored(db, conversion.to_text(array).view(pa.string()), sql_type, how)
