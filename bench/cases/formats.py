"""Other sources than local Parquet files, and unloading."""

from dataclasses import replace

from bench import lakes
from bench.cases.case import duckdb_text, lineitem, only
from bench.loaders import (
    OURS,
    adbc,
    duckdb,
    everyone,
    pgpq,
    psql,
    ybload,
    ybunload,
)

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
        target=1.0,
    ),
]
