"""What a case is, and the builders that several groups share."""

from dataclasses import dataclass, field

from bench.loaders import OURS, Command, duckdb, everyone, ybload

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
    creates: bool = False
    """The commands create the table themselves."""
    distant: bool = False
    """The commands reach the server over a slow link, which counts their round trips."""
    related: dict[str, tuple[str, dict[str, str]]] = field(default_factory=dict)
    """Further tables that the commands fill, each with its expected input and its columns."""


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
