"""A case's table, and the rows that it must end up with.

The reference is PostgreSQL's own text input: DuckDB spells each input as CSV, and the server parses that.
"""

import hashlib
from dataclasses import replace
from pathlib import Path

import duckdb
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq

from bench.cases.case import Case
from bench.inputs import Inputs

TYPES = {
    pa.int32(): "integer",
    pa.int64(): "bigint",
    pa.float64(): "float8",
    pa.string(): "text",
    pa.string_view(): "text",
    pa.timestamp("us"): "timestamp",
    pa.uuid(): "uuid",
}


def _sql_type(kind: pa.DataType) -> str:
    if pa.types.is_decimal(kind):
        return f"numeric({kind.precision},{kind.scale})"
    if pa.types.is_list(kind):
        return "real[]" if kind.value_type == pa.float32() else "jsonb"
    return "jsonb" if pa.types.is_nested(kind) else TYPES[kind]


def _as_text(name: str, kind: str) -> str:
    if kind.endswith("[]"):
        return f"translate({name}::varchar, '[]', '{{}}')"
    return f"to_json({name})" if kind == "jsonb" else name


def checksum(connection: psycopg.Connection, table: str) -> str:
    """Blind to the order of the rows, and to nothing else that SQL's equality sees."""
    query = f"SELECT count(*) || ' ' || coalesce(sum(hash_record_extended({table}, 0)), 0) FROM {table}"
    [(value,)] = connection.execute(query).fetchall()
    return str(value)


def _copy_in(connection: psycopg.Connection, statement: str, path: Path) -> None:
    with open(path, "rb") as file, connection.cursor().copy(statement) as copy:
        while block := file.read(1 << 20):
            copy.write(block)


class Table:
    def __init__(self, case: Case, inputs: Inputs) -> None:
        self.case = case
        self.inputs = inputs
        self.columns = case.columns or {
            field.name: _sql_type(field.type) for field in pq.read_schema(inputs[case.expected or ""])
        }
        self.definition = ", ".join(f"{name} {kind}" for name, kind in self.columns.items())
        self.related = {
            table: Table(replace(case, expected=expected, columns=columns, related={}), inputs)
            for table, (expected, columns) in case.related.items()
        }

    @property
    def rows(self) -> int:
        name = self.case.counted or self.case.expected
        own = pq.read_metadata(self.inputs[name]).num_rows if name else 0
        return int(own + sum(table.rows for table in self.related.values()))

    def create(self, connection: psycopg.Connection) -> None:
        if self.case.creates:
            return
        connection.execute(f"CREATE TABLE t ({self.definition})")
        for name, table in self.related.items():
            connection.execute(f"CREATE TABLE {name} ({table.definition})")
        if self.case.existing:
            for half in "01":
                path = self.reference(connection, self.case.existing) / half
                _copy_in(connection, "COPY t FROM STDIN (FORMAT binary)", path)
        connection.execute(self.case.after_create)
        if self.case.existing:
            connection.execute("VACUUM (FREEZE, ANALYZE) t")
        if self.case.reload:
            connection.execute("CREATE UNLOGGED TABLE back (LIKE t)")

    def holds_expected(self, connection: psycopg.Connection, name: str = "t") -> bool:
        if not self.case.expected:
            return True
        if self.case.huge:
            return connection.execute("SELECT count(*) FROM t").fetchall() == [(self.rows,)]
        expected = (self.reference(connection, self.case.expected) / "checksum").read_text()
        related = all(table.holds_expected(connection, other) for other, table in self.related.items())
        return related and checksum(connection, "back" if self.case.reload else name) == expected

    def reference(self, connection: psycopg.Connection, name: str) -> Path:
        """A folder with the input's checksum in these columns, and its two halves as binary COPY."""
        digest = hashlib.sha256(self.definition.encode()).hexdigest()[:8]
        return self.inputs.cached(
            f"{name}-{digest}.reference", lambda folder: self._make_reference(connection, name, folder)
        )

    def _make_reference(self, connection: psycopg.Connection, name: str, folder: Path) -> None:
        folder.mkdir()
        text = folder.parent / "rows.csv"
        select = ", ".join(_as_text(*column) for column in self.columns.items())
        duckdb.sql(f"COPY (SELECT {select} FROM '{self.inputs[name]}') TO '{text}' (HEADER false)")
        connection.execute(f"CREATE UNLOGGED TABLE reference ({self.definition})")
        _copy_in(connection, "COPY reference FROM STDIN (FORMAT csv)", text)
        (folder / "checksum").write_text(checksum(connection, "reference"))
        for half in "01":
            rows = f"SELECT * FROM reference WHERE (ctid::text::point)[0]::integer % 2 = {half}"
            with (
                open(folder / half, "wb") as file,
                connection.cursor().copy(f"COPY ({rows}) TO STDOUT (FORMAT binary)") as copy,
            ):
                file.writelines(copy)
        connection.execute("DROP TABLE reference")
