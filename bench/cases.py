"""What is timed: the cases, in their groups."""

from dataclasses import dataclass, replace

from bench import lakes
from bench.inputs import SCRIPTS
from bench.loaders import (
    FLOOR,
    OURS,
    Command,
    adbc,
    duckdb,
    everyone,
    floor,
    pgpq,
    psql,
    python,
    ybload,
    ybunload,
)

LINEITEM = {
    "l_orderkey": "bigint",
    "l_partkey": "bigint",
    "l_suppkey": "bigint",
    "l_linenumber": "integer",
    "l_quantity": "numeric(15,2)",
    "l_extendedprice": "numeric(15,2)",
    "l_discount": "numeric(15,2)",
    "l_tax": "numeric(15,2)",
    # With a char(n) column, DuckDB would fall back to text COPY and take twice as long.
    "l_returnflag": "varchar(1)",
    "l_linestatus": "varchar(1)",
    "l_shipdate": "date",
    "l_commitdate": "date",
    "l_receiptdate": "date",
    "l_shipinstruct": "varchar(25)",
    "l_shipmode": "varchar(10)",
    "l_comment": "varchar(44)",
}
KEY = "ALTER TABLE t ADD PRIMARY KEY (l_orderkey, l_linenumber)"
VALUES = [name for name in LINEITEM if name not in KEY]
TYPED = {
    "id": "bigint",
    "quantity": "integer",
    "price": "numeric(12,2)",
    "weight": "float8",
    "day": "date",
    "moment": "timestamp",
    "paid": "boolean",
    "token": "uuid",
}


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    expected: str | None
    """The Parquet input whose rows the table must hold afterwards, if the commands load any."""
    commands: dict[str, Command]
    target: float | None = None
    """The least that the fastest peer's time divided by ours should be."""
    columns: dict[str, str] | None = None
    """Column types, where they differ from the fields' own."""
    existing: str | None = None
    """The input that the table holds beforehand."""
    after_create: str = ""
    setup: Command | None = None
    """A command that fills the table beforehand, for a case that needs its history."""
    counted: str | None = None
    """The input whose rows the report counts, if not the expected one."""
    reload: Command | None = None
    """For an unload: loads the files in {out} into the table `back`, which is checked in place of t."""
    repeat: int = 1
    """A factor on --runs, for commands so short that their times are noisy."""
    huge: bool = False
    """Timed once and checked by its count of rows alone."""


def lineitem(name: str, title: str, expected: str | None, commands: dict[str, Command]) -> Case:
    return Case(name, title, expected, commands, columns=LINEITEM)


def only(commands: dict[str, Command], *peers: str) -> dict[str, Command]:
    return {name: commands[name] for name in (OURS, *peers)}


def shape(name: str, title: str) -> Case:
    return Case(name.replace("_", "-"), title, name, everyone(f"{{{name}}}"))


def to_jsonb(name: str, title: str, *nested: str) -> Case:
    """pgpq and ADBC have no way to JSON but Python objects for each row."""
    select = ", ".join(f"to_json({field})" for field in nested)
    peer = duckdb(f"INSERT INTO pg.t SELECT id, {select} FROM '{{{name}}}'")
    return Case(name, title, name, {OURS: ybload(f"{{{name}}}"), "DuckDB": peer})


def duckdb_text(function: str, source: str, options: str) -> Command:
    types = ", ".join(f"'{name}': '{kind}'" for name, kind in LINEITEM.items())
    read = f"{function}('{source}', auto_detect = false, columns = {{{{{types}}}}}, {options})"
    return duckdb(f"INSERT INTO pg.t FROM {read}")


def pgpq_upsert(source: str) -> Command:
    return pgpq(
        source,
        into="changes",
        before="CREATE TEMP TABLE changes (LIKE t)",
        after="INSERT INTO t SELECT * FROM changes ON CONFLICT (l_orderkey, l_linenumber) DO UPDATE SET "
        + ", ".join(f"{name} = excluded.{name}" for name in VALUES),
    )


def duckdb_merge(source: str) -> Command:
    """Fills an unlogged staging table, from which a MERGE writes only the rows that differ."""
    old, new = (", ".join(f"{table}.{name}" for name in VALUES) for table in "ts")
    merge = (
        "MERGE INTO t USING staged s ON (t.l_orderkey, t.l_linenumber) = (s.l_orderkey, s.l_linenumber) "
        f"WHEN MATCHED AND ({old}) IS DISTINCT FROM ({new}) THEN UPDATE SET ({', '.join(VALUES)}) = ({new}) "
        "WHEN NOT MATCHED THEN INSERT VALUES (s.*)"
    )
    return duckdb(
        "CALL postgres_execute('pg', 'CREATE UNLOGGED TABLE staged (LIKE t)'); CALL pg_clear_cache(); "
        f"INSERT INTO pg.staged FROM '{source}'; CALL postgres_execute('pg', '{merge}; DROP TABLE staged')"
    )


def headline(case: Case, target: float) -> Case:
    commands = case.commands if case.existing else {**case.commands, FLOOR: floor()}
    return replace(case, commands=commands, target=target)


SMALL_FILES = {
    **everyone("{small_files}"),
    "DuckDB": duckdb("INSERT INTO pg.t FROM '{small_files}/*.parquet'"),
}
CSV = {
    OURS: ybload("{csv}"),
    "DuckDB": duckdb_text("read_csv", "{csv}", "header = true"),
    "psql": psql(r"\copy t FROM '{csv}' (FORMAT csv, HEADER)"),
}
REPLACE = {
    OURS: ybload("--truncate-before-insert", "{second_half}"),
    "DuckDB": duckdb(
        "BEGIN; CALL postgres_execute('pg', 'TRUNCATE t'); INSERT INTO pg.t FROM '{second_half}'; COMMIT"
    ),
    "pgpq": pgpq("{second_half}", before="TRUNCATE t"),
}
UPSERT = {OURS: ybload("--write-op", "upsert", "{changes}"), "pgpq": pgpq_upsert("{changes}")}
SNAPSHOT = {
    OURS: ybload("--write-op", "upsert", "{snapshot}"),
    "--sync": ybload("--sync", "{snapshot}"),
    "DuckDB": duckdb_merge("{snapshot}"),
    "pgpq": pgpq_upsert("{snapshot}"),
}
HEADLINE = [
    headline(lineitem("lineitem", "TPC-H lineitem", "lineitem", everyone("{lineitem}")), 1.35),
    headline(shape("taxi", "Taxi-like, 16 columns, NULLs"), 1.25),
    headline(to_jsonb("orders", "Struct and list of structs to jsonb", "customer", "items"), 1.5),
    headline(shape("embeddings", "384 floats a row to real[]"), 1.15),
    headline(lineitem("small-files", "Files of 500 rows", "million", SMALL_FILES), 1.3),
    headline(lineitem("csv", "lineitem as CSV", "two_million", CSV), 1.4),
    headline(
        replace(
            lineitem("replace", "Replace under three indexes", "second_half", REPLACE),
            existing="first_half",
            after_create=f"{KEY}; CREATE INDEX ON t (l_partkey); CREATE INDEX ON t (l_shipdate)",
        ),
        2.0,
    ),
    headline(
        replace(
            lineitem("upsert", "Upsert, half new and half changed", "merged", UPSERT),
            existing="first_half",
            after_create=KEY,
            counted="changes",
        ),
        1.3,
    ),
    headline(
        replace(
            lineitem("snapshot", "Upsert of a snapshot, 2% changed", "snapshot", SNAPSHOT),
            existing="first_half",
            after_create=KEY,
        ),
        1.0,
    ),
    headline(replace(shape("match", "One small file"), repeat=3), 0.55),
]

DRYRUN = {
    "1 thread": ybload("--dryrun", "--num-cores", "1", "{lineitem}"),
    "2 threads": ybload("--dryrun", "--num-cores", "2", "{lineitem}"),
    "start-up": ybload("--dryrun", "{few}"),
}
START_UP = {
    "--help": (str(SCRIPTS / "ybload"), "--help"),
    "--version": (str(SCRIPTS / "ybload"), "--version"),
    "import click": python("-c", "import click"),
}
ONE_CONNECTION = {
    OURS: ybload("--connections", "1", "{lineitem}"),
    "DuckDB": everyone("{lineitem}")["DuckDB"],
}
BAD_ROWS = {
    name: ybload("--max-bad-rows", "-1", "--bad-row-file", "{out}/rows.bad", source)
    for name, source in {"clean": "{unspoiled}", "client": "{too_long}", "server": "{fails_check}"}.items()
}
CLIENT = [
    lineitem("dryrun", "lineitem with --dryrun", None, DRYRUN),
    replace(
        lineitem("tenfold", "lineitem, ten times the rows", "tenfold", {OURS: ybload("{tenfold}")}), huge=True
    ),
    replace(lineitem("start-up", "Start-up", None, START_UP), repeat=5),
    lineitem("one-connection", "lineitem with --connections 1", "lineitem", ONE_CONNECTION),
    replace(
        lineitem("bad-rows", "0.1% bad rows, by who sees them", "unspoiled", BAD_ROWS),
        after_create="ALTER TABLE t ADD CHECK (l_linenumber > 0)",
    ),
]

FROM_PYTHON = {
    OURS: python(
        "-c",
        "import sys, ybload; from pyarrow.parquet import ParquetFile; "
        "ybload.load(ParquetFile(sys.argv[2]).read(), 't', dbname=sys.argv[1])",
        "{uri}",
        "{million}",
    ),
    "DuckDB": duckdb("INSERT INTO pg.t FROM arrow", "{million}"),
    "pgpq": pgpq("memory:{million}"),
    "ADBC": adbc("memory:{million}"),
}
SHAPES = [
    # pgpq and ADBC send a string as it is, whatever the column's type.
    Case(
        "strings", "Strings to typed columns", "strings", only(everyone("{strings}"), "DuckDB"), columns=TYPED
    ),
    shape("wide", "500 columns"),
    shape("decimals", "Decimals as fixed-length bytes"),
    # DuckDB takes 25 times and ADBC 70 times as long as pgpq, which would add minutes to each run.
    Case(
        "long-decimals", "Decimals of 38 digits", "long_decimals", only(everyone("{long_decimals}"), "pgpq")
    ),
    shape("views", "String views"),
    shape("uuids", "UUIDs"),
    shape("documents", "Strings of 10 kB"),
    shape("sparse", "60 columns, 95% NULL"),
    to_jsonb("deep", "Maps and deep nesting to jsonb", "tags", "tree"),
    lineitem("one-group", "One huge row group", "lineitem", only(everyone("{one_group}"), "DuckDB", "pgpq")),
    lineitem("tiny-groups", "Row groups of 200 rows", "million", everyone("{tiny_groups}")),
    lineitem("python", "An Arrow table, from Python", "million", FROM_PYTHON),
]

GZIP = {
    OURS: ybload("{gzip}"),
    "DuckDB": duckdb_text("read_csv", "{gzip}", "header = true"),
    "psql": psql(r"""\copy t FROM PROGRAM 'gzip -dc "{gzip}"' (FORMAT csv, HEADER)"""),
}
DELIMITER = {
    OURS: ybload("--delimiter", "|~|", "{long_delimiter}"),
    "DuckDB": duckdb_text("read_csv", "{long_delimiter}", "delim = '|~|'"),
}
JSON_LINES = {
    OURS: ybload("{jsonl}"),
    "DuckDB": duckdb_text("read_json", "{jsonl}", "format = 'newline_delimited'"),
}
# DuckDB reads S3 only with a further extension, so the peers are those that read through pyarrow.
S3 = {
    OURS: ybload("--object-store-endpoint", "{s3}", "s3://bench/million.parquet"),
    "pgpq": pgpq("{s3}/bench/million.parquet"),
    "ADBC": adbc("{s3}/bench/million.parquet"),
}
SOURCES = [
    lineitem("gzip", "lineitem as gzipped CSV", "million", GZIP),
    lineitem("delimiter", "lineitem with a 3-byte delimiter", "million", DELIMITER),
    lineitem("jsonl", "lineitem as JSON Lines", "million", JSON_LINES),
    lineitem("orc", "lineitem as ORC", "million", only(everyone("{orc}"), "pgpq", "ADBC")),
    lineitem("s3", "lineitem from S3 (moto on loopback)", "million", S3),
]
LAKES = [
    lineitem(
        name,
        f"lineitem as {format.title}",
        "lineitem",
        {
            OURS: ybload(f"{{{name}}}"),
            "plain files": ybload("--plain-files", f"{{{name}}}/{format.data_files}"),
        },
    )
    for name, format in lakes.FORMATS.items()
]

UNLOAD_TEXT = {
    OURS: ybunload("text"),
    "DuckDB": duckdb(r"COPY pg.t TO '{out}/t.txt' (DELIMITER '\t', NULLSTR '\N', QUOTE '', HEADER false)"),
    "psql": psql(r"\copy t TO '{out}/t.txt'"),
}
UNLOAD_PARQUET = {OURS: ybunload("parquet"), "DuckDB": duckdb("COPY pg.t TO '{out}/t.parquet'")}
UNLOAD = [
    replace(
        lineitem("unload-text", "Unload lineitem as text", "million", UNLOAD_TEXT),
        existing="million",
        reload=psql(r"""\copy back FROM PROGRAM 'cat "{out}"/[!_]*'"""),
    ),
    replace(
        lineitem("unload-parquet", "Unload lineitem as Parquet", "million", UNLOAD_PARQUET),
        existing="million",
        reload=duckdb("INSERT INTO pg.back FROM '{out}/*.parquet'"),
    ),
]

CLUSTER = {"threads": ybload("{lineitem}"), "Dask": ybload("--dask-scheduler", "{dask}", "{lineitem}")}
DASK = [lineitem("cluster", "lineitem on 2 Dask workers", "lineitem", CLUSTER)]


def memory(name: str, title: str, expected: str, *arguments: str) -> Case:
    return Case(name, title, expected, {OURS: ybload(*arguments)}, huge=True)


MEMORY = [
    memory("long-last", "Short strings, then 1,500 of 1 MB", "short_then_long", "{short_then_long}"),
    memory("long-last-orc", "The same strings as ORC", "short_then_long", "{short_then_long_orc}"),
    memory("long-repeated", "One string of 50 kB, 60,000 times", "one_long_value", "{one_long_value}"),
    memory(
        "short-lines",
        "CSV lines with 1 of 500 fields",
        "short_lines_filled",
        *("--on-missing-field", "SUPPLYNULL", "{short_lines}"),
    ),
]
SERIES = [
    Case(
        f"upsert-{files}-files",
        f"Upsert of {files} files with differing fields",
        f"series_{files}_merged",
        {OURS: ybload("--write-op", "upsert", f"{{series_{files}}}")},
        after_create="ALTER TABLE t ADD PRIMARY KEY (id)",
    )
    for files in (50, 500)
]

RESTATED = {
    "--sync": ybload("--sync", "{days}/steady", "{days}/after"),
    "reload": ybload("--truncate-before-insert", "{days}/steady", "{days}/after"),
}
IDLE = {
    "--sync": ybload("--sync", "{many_files}"),
    "listing": python(
        "-c",
        "import sys, ybload.loader.run as run; run.source_finder(run.Settings.of({{}})).find(sys.argv[1:])",
        "{many_files}",
    ),
}
SYNC = [
    Case(
        "sync-day",
        "One of 100 days restated",
        "days_restated",
        RESTATED,
        columns=LINEITEM | {"day": "date"},
        after_create=f"{KEY}; CREATE INDEX ON t (day)",
        setup=ybload("--sync", "{days}/steady", "{days}/before"),
    ),
    replace(
        lineitem("sync-idle", "Nothing changed in 10,000 files", None, IDLE),
        after_create=KEY,
        setup=IDLE["--sync"],
        repeat=3,
    ),
    *(
        replace(
            lineitem(f"sync-{name}", title, name, {OURS: ybload("--sync", f"{{{name}}}")}),
            after_create=KEY,
            huge=True,
        )
        for name, title in {
            "lineitem": "A first sync of lineitem",
            "tenfold": "The same, ten times the rows",
        }.items()
    ),
]

GROUPS = {
    "headline": HEADLINE,
    "client": CLIENT,
    "shapes": SHAPES,
    "sources": SOURCES,
    "lakes": LAKES,
    "unload": UNLOAD,
    "dask": DASK,
    "sync": SYNC,
    "uneven": MEMORY + SERIES,
}
CASES = {case.name: case for cases in GROUPS.values() for case in cases}
