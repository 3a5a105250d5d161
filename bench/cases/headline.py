"""The headline loads, each with the lead over the fastest peer that it should have."""

from dataclasses import replace

from bench.cases.case import KEY, LINEITEM, Case, duckdb_text, lineitem, shape, to_jsonb
from bench.loaders import (
    FLOOR,
    OURS,
    SCRIPT,
    Command,
    duckdb,
    everyone,
    floor,
    on_server,
    pgpq,
    psql,
    ybload,
)

VALUES = [name for name in LINEITEM if name not in KEY]
INDEXES = f"{KEY}; CREATE INDEX by_part ON t (l_partkey); CREATE INDEX by_day ON t (l_shipdate)"
NO_INDEXES = "ALTER TABLE t DROP CONSTRAINT t_pkey; DROP INDEX by_part, by_day"
# Analysed, as autovacuum leaves them. Each is tiny or is searched by its index, so no check has a slow plan.
PARENTS = """
    CREATE TABLE suppliers AS SELECT generate_series(1, 5000)::bigint AS id;
    CREATE TABLE days AS SELECT date '1992-01-01' + generate_series(0, 2556) AS id;
    CREATE TABLE modes AS SELECT unnest(string_to_array('AIR,FOB,MAIL,RAIL,REG AIR,SHIP,TRUCK', ',')) AS id;
    ALTER TABLE suppliers ADD PRIMARY KEY (id);
    ALTER TABLE days ADD PRIMARY KEY (id);
    ALTER TABLE modes ADD PRIMARY KEY (id);
    ANALYZE suppliers, days, modes"""
REFERENCES = {"l_suppkey": "suppliers", "l_shipdate": "days", "l_shipmode": "modes"}
FOREIGN_KEYS = "ALTER TABLE t " + ", ".join(
    f"ADD CONSTRAINT {parent} FOREIGN KEY ({column}) REFERENCES {parent}"
    for column, parent in REFERENCES.items()
)
NO_FOREIGN_KEYS = "ALTER TABLE t " + ", ".join(f"DROP CONSTRAINT {parent}" for parent in REFERENCES.values())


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
        f"{on_server('CREATE UNLOGGED TABLE staged (LIKE t)')}; CALL pg_clear_cache(); "
        f"INSERT INTO pg.staged FROM '{source}'; {on_server(f'{merge}; DROP TABLE staged')}"
    )


def script(source: str, drop: str, rebuild: str) -> Command:
    """What an expert would write: drop what slows each row, load with DuckDB, rebuild and analyse."""
    finish = f'SET LOCAL maintenance_work_mem = "256MB"; {rebuild}; ANALYZE t'
    return duckdb(f"BEGIN; {on_server(drop)}; INSERT INTO pg.t FROM '{source}'; {on_server(finish)}; COMMIT")


def headline(case: Case, target: float) -> Case:
    """A plain append gets a floor too."""
    plain = not (case.after_create or case.creates)
    return replace(case, commands=case.commands | ({FLOOR: floor()} if plain else {}), target=target)


SMALL_FILES = {
    **everyone("{small_files}"),
    "DuckDB": duckdb("INSERT INTO pg.t FROM '{small_files}/*.parquet'"),
}
CSV = {
    OURS: ybload("{csv}"),
    "DuckDB": duckdb_text("read_csv", "{csv}", "header = true"),
    "psql": psql(r"\copy t FROM '{csv}' (FORMAT csv, HEADER)"),
}
CREATE = {
    OURS: ybload("--create-table", "{lineitem}"),
    "DuckDB": duckdb(f"CREATE TABLE pg.t AS FROM '{{lineitem}}'; {on_server('ANALYZE t')}"),
    "pgpq": pgpq(
        "{lineitem}",
        before=f"CREATE TABLE t ({', '.join(map(' '.join, LINEITEM.items()))})",
        after="ANALYZE t",
    ),
}
REFERRING = everyone("{million}") | {SCRIPT: script("{million}", NO_FOREIGN_KEYS, FOREIGN_KEYS)}
FILL = everyone("{first_half}") | {SCRIPT: script("{first_half}", NO_INDEXES, INDEXES)}
REPLACE = {
    OURS: ybload("--truncate-before-insert", "{second_half}"),
    "DuckDB": duckdb(f"BEGIN; {on_server('TRUNCATE t')}; INSERT INTO pg.t FROM '{{second_half}}'; COMMIT"),
    "pgpq": pgpq("{second_half}", before="TRUNCATE t"),
    SCRIPT: script("{second_half}", f"TRUNCATE t; {NO_INDEXES}", INDEXES),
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
    headline(shape("taxi", "Taxi-like, 16 columns, NULLs"), 1.4),
    headline(to_jsonb("orders", "Struct and list of structs to jsonb", "customer", "items"), 1.7),
    headline(shape("embeddings", "384 floats a row to real[]"), 1.25),
    headline(lineitem("small-files", "Files of 500 rows", "million", SMALL_FILES), 1.4),
    headline(lineitem("csv", "lineitem as CSV", "two_million", CSV), 1.2),
    headline(
        replace(lineitem("create", "Create the table and analyse it", "lineitem", CREATE), creates=True), 1.3
    ),
    headline(
        replace(
            lineitem("foreign-keys", "Append under three foreign keys", "million", REFERRING),
            after_create=f"{PARENTS}; {FOREIGN_KEYS}",
        ),
        8.0,
    ),
    headline(
        replace(
            lineitem("fill", "Fill an empty table with three indexes", "first_half", FILL),
            after_create=INDEXES,
        ),
        2.2,
    ),
    headline(
        replace(
            lineitem("replace", "Replace under three indexes", "second_half", REPLACE),
            existing="first_half",
            after_create=INDEXES,
        ),
        2.2,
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
    headline(replace(shape("match", "One small file"), repeat=3), 0.6),
]
