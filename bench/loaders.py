"""The command line of each loader. A name in braces is filled in by `Workbench`."""

import sys

from bench.inputs import SCRIPTS

Command = tuple[str, ...]

OURS = "ybload"
FLOOR = "floor"
SCRIPT = "script"
PEERS = ("DuckDB", "pgpq", "ADBC", "psql")


def ybload(*arguments: str, table: str = "t") -> Command:
    return (str(SCRIPTS / "ybload"), "-d", "{uri}", "-t", table, *arguments)


def ybunload(file_format: str) -> Command:
    return (str(SCRIPTS / "ybunload"), "-d", "{uri}", "-t", "t", "-o", "{out}", "--format", file_format)


def python(*arguments: str) -> Command:
    return (sys.executable, *arguments)


def duckdb(sql: str, *in_memory: str) -> Command:
    return python("-m", "bench.peers.with_duckdb", "{uri}", sql, *in_memory)


def on_server(sql: str) -> str:
    """DuckDB's statement to have PostgreSQL run some SQL."""
    return f"CALL postgres_execute('pg', '{sql}')"


def pgpq(source: str, into: str = "t", before: str = "", after: str = "") -> Command:
    return python("-m", "bench.peers.with_pgpq", "{uri}", source, into, before, after)


def adbc(source: str) -> Command:
    return python("-m", "bench.peers.with_adbc", "{uri}", source)


def psql(statement: str) -> Command:
    return ("{psql}", "-X", "-d", "{uri}", "-c", statement)


def floor() -> Command:
    """Replays the expected rows as ready-made binary COPY, half on each of two connections."""
    copy = '"$0" -X -d "$1" -c "COPY t FROM STDIN (FORMAT binary)"'
    script = f'{copy} <"$2/0" & {copy} <"$2/1" && wait $!'
    return ("sh", "-c", script, "{psql}", "{uri}", "{ready_made}")


def everyone(source: str) -> dict[str, Command]:
    """The loaders of a Parquet file whose fields have their columns' types."""
    return {
        OURS: ybload(source),
        "DuckDB": duckdb(f"INSERT INTO pg.t FROM '{source}'"),
        "pgpq": pgpq(source),
        "ADBC": adbc(source),
    }
