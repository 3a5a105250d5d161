"""The first load of the eight TPC-H tables, with all their keys, in one transaction."""

from bench.cases.case import KEY, LINEITEM, Case
from bench.inputs import SCRIPTS, WAREHOUSE_TABLES
from bench.loaders import OURS, duckdb

MONEY = "numeric(15,2)"


def _columns(prefix: str, **types: str) -> dict[str, str]:
    return {f"{prefix}_{name}": kind for name, kind in types.items()}


RELATED = {
    "region": _columns("r", regionkey="bigint", name="text", comment="text"),
    "nation": _columns("n", nationkey="bigint", name="text", regionkey="bigint", comment="text"),
    "part": _columns("p", partkey="bigint", name="text", mfgr="text", brand="text", type="text")
    | _columns("p", size="integer", container="text", retailprice=MONEY, comment="text"),
    "supplier": _columns("s", suppkey="bigint", name="text", address="text", nationkey="bigint")
    | _columns("s", phone="text", acctbal=MONEY, comment="text"),
    "partsupp": _columns(
        "ps", partkey="bigint", suppkey="bigint", availqty="integer", supplycost=MONEY, comment="text"
    ),
    "customer": _columns("c", custkey="bigint", name="text", address="text", nationkey="bigint")
    | _columns("c", phone="text", acctbal=MONEY, mktsegment="text", comment="text"),
    "orders": _columns("o", orderkey="bigint", custkey="bigint", orderstatus="text", totalprice=MONEY)
    | _columns(
        "o", orderdate="date", orderpriority="text", clerk="text", shippriority="integer", comment="text"
    ),
}
KEYS = f"""
    ALTER TABLE region ADD PRIMARY KEY (r_regionkey);
    ALTER TABLE nation ADD PRIMARY KEY (n_nationkey), ADD FOREIGN KEY (n_regionkey) REFERENCES region;
    ALTER TABLE part ADD PRIMARY KEY (p_partkey);
    ALTER TABLE supplier ADD PRIMARY KEY (s_suppkey), ADD FOREIGN KEY (s_nationkey) REFERENCES nation;
    ALTER TABLE partsupp ADD PRIMARY KEY (ps_partkey, ps_suppkey),
      ADD FOREIGN KEY (ps_partkey) REFERENCES part, ADD FOREIGN KEY (ps_suppkey) REFERENCES supplier;
    ALTER TABLE customer ADD PRIMARY KEY (c_custkey), ADD FOREIGN KEY (c_nationkey) REFERENCES nation;
    ALTER TABLE orders ADD PRIMARY KEY (o_orderkey), ADD FOREIGN KEY (o_custkey) REFERENCES customer;
    {KEY}, ADD FOREIGN KEY (l_orderkey) REFERENCES orders,
      ADD FOREIGN KEY (l_partkey, l_suppkey) REFERENCES partsupp"""

_INSERTS = "".join(f"INSERT INTO pg.{table} FROM '{{tpch_{table}}}'; " for table in WAREHOUSE_TABLES)
WAREHOUSE = [
    Case(
        "warehouse",
        "Eight TPC-H tables with all their keys",
        "tpch_t",
        {
            OURS: (str(SCRIPTS / "ybload"), "-d", "{uri}", "--job", "{tpch_job}"),
            "DuckDB": duckdb(f"BEGIN; {_INSERTS}COMMIT"),
        },
        columns=LINEITEM,
        after_create=KEYS,
        related={table: (f"tpch_{table}", columns) for table, columns in RELATED.items()},
    )
]
