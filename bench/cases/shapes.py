"""Other shapes of data than the headline loads have."""

from bench.cases.case import Case, lineitem, only, shape, to_jsonb
from bench.loaders import OURS, adbc, duckdb, everyone, pgpq, python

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
        "strings",
        "Strings to typed columns",
        "strings",
        only(everyone("{strings}"), "DuckDB"),
        columns=TYPED,
        target=1.0,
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
