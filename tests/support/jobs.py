"""Job files, and the eight tables of TPC-H with a few made-up rows."""

import json
import random
from pathlib import Path

import pyarrow as pa

import ybload
from tests.support.loading import parquet

TPCH = """
CREATE TABLE region (r_regionkey int PRIMARY KEY, version int);
CREATE TABLE nation (n_nationkey int PRIMARY KEY, n_regionkey int NOT NULL REFERENCES region, version int);
CREATE TABLE part (p_partkey int PRIMARY KEY, version int);
CREATE TABLE supplier (s_suppkey int PRIMARY KEY, s_nationkey int NOT NULL REFERENCES nation, version int);
CREATE TABLE partsupp (ps_partkey int REFERENCES part, ps_suppkey int REFERENCES supplier, version int,
  PRIMARY KEY (ps_partkey, ps_suppkey));
CREATE TABLE customer (c_custkey int PRIMARY KEY, c_nationkey int NOT NULL REFERENCES nation, version int);
CREATE TABLE orders (o_orderkey int PRIMARY KEY, o_custkey int NOT NULL REFERENCES customer, version int);
CREATE TABLE lineitem (l_orderkey int REFERENCES orders, l_linenumber int, l_partkey int NOT NULL,
  l_suppkey int NOT NULL, version int, PRIMARY KEY (l_orderkey, l_linenumber),
  FOREIGN KEY (l_partkey, l_suppkey) REFERENCES partsupp)
"""


def tpch_rows(version, orders=60):
    """Each table's columns and rows, children first. From one version to the next, half of all keys go."""
    pick = random.Random(version).choice

    def keys(count):
        return range(version * count // 2, version * count // 2 + count)

    supplies = [(part, pick(keys(4))) for part in keys(10)]
    tables = {
        "lineitem": (
            "l_orderkey l_linenumber l_partkey l_suppkey",
            [(order, line, *pick(supplies)) for order in keys(orders) for line in range(pick([1, 2, 3]))],
        ),
        "orders": ("o_orderkey o_custkey", [(key, pick(keys(10))) for key in keys(orders)]),
        "customer": ("c_custkey c_nationkey", [(key, pick(keys(6))) for key in keys(10)]),
        "partsupp": ("ps_partkey ps_suppkey", supplies),
        "supplier": ("s_suppkey s_nationkey", [(key, pick(keys(6))) for key in keys(4)]),
        "part": ("p_partkey", [(key,) for key in keys(10)]),
        "nation": ("n_nationkey n_regionkey", [(key, pick(keys(2))) for key in keys(6)]),
        "region": ("r_regionkey", [(key,) for key in keys(2)]),
    }
    return {
        name: ([*columns.split(), "version"], sorted((*row, version) for row in rows))
        for name, (columns, rows) in tables.items()
    }


def write_tpch(version, orders=60, folder="."):
    """Write a file for each table, and return the rows by table."""
    tables = tpch_rows(version, orders)
    for name, (columns, rows) in tables.items():
        values = (pa.array(column, pa.int32()) for column in zip(*rows, strict=True))
        parquet(Path(folder, f"{name}.parquet"), dict(zip(columns, values, strict=True)))
    return {name: rows for name, (_, rows) in tables.items()}


def held(db, names):
    return {name: sorted(db.rows(f"TABLE {name}")) for name in names}


def job_file(tables, path="job.toml", **shared):
    """Write a job file. `tables` has each table's options, whose source is by default NAME.parquet."""

    def lines(options):
        return "".join(f"{key} = {json.dumps(value)}\n" for key, value in options.items())

    tables = tables if isinstance(tables, dict) else {name: {} for name in tables}
    sections = (
        "[[table]]\n" + lines({"table": name, "source": f"{name}.parquet"} | options)
        for name, options in tables.items()
    )
    Path(path).write_text(lines(shared) + "".join(sections))
    return path


def run_job(db, path, **options):
    return ybload.run_job(path, **{"dbname": db.uri, "log_level": "OFF"} | options)
