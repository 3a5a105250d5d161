"""The input files, made on first use and kept in a folder."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.orc
import pyarrow.parquet as pq

from bench import lakes, shapes

ROOT = Path(__file__).parents[1]
SCRIPTS = Path(sys.executable).parent

# DuckDB's default, and near what Spark's 128 MB gives for rows like these.
ROW_GROUP = 122_880
RESTATED_DAY = date(2026, 1, 30)
REFUSED_ROWS = 50
WAREHOUSE_TABLES = ("region", "nation", "part", "supplier", "partsupp", "customer", "orders", "t")
"""The tables of TPC-H, parents first. As in every case, lineitem is called t."""


class Inputs:
    def __init__(self, folder: Path, scale: float) -> None:
        self.folder = folder.absolute() / f"scale-{scale:g}"
        self.scale = scale
        self.folder.mkdir(parents=True, exist_ok=True)

    def __getitem__(self, name: str) -> Path:
        suffix, make = RECIPES[name]
        return self.cached(name + suffix, lambda path: make(self, path))

    def cached(self, name: str, make: Callable[[Path], object]) -> Path:
        """The rename comes last, so a file that exists is whole."""
        path, drafts = self.folder / name, self.folder / f"draft-{name}"
        if not path.exists():
            print(f"  making {name}", file=sys.stderr)
            shutil.rmtree(drafts, ignore_errors=True)
            drafts.mkdir()
            make(drafts / name)
            (drafts / name).rename(path)
            shutil.rmtree(drafts)
        return path

    def rows(self, at_full_scale: int) -> int:
        return max(10, round(at_full_scale * self.scale))

    def lineitem(self, rows: int | None = None, skip: int = 0) -> pa.Table:
        """Some of lineitem's rows, with plain strings, as most writers have."""
        table = pq.read_table(self["lineitem"])
        table = table.slice(round(skip * self.scale), rows and self.rows(rows))
        plain = {pa.string_view(): pa.string()}
        return table.cast(
            pa.schema({field.name: plain.get(field.type, field.type) for field in table.schema})
        )


Make = Callable[[Inputs, Path], object]
Rows = Callable[[Inputs], pa.Table]


def tpch(scale_factor: float, table: str = "lineitem") -> tuple[str, Make]:
    def make(inputs: Inputs, path: Path) -> None:
        options = ["--quiet", f"--tables={table}", f"--scale-factor={scale_factor * inputs.scale:f}"]
        subprocess.run([SCRIPTS / "tpchgen-cli", "parquet", *options, "-o", path.parent], check=True)
        (path.parent / f"{table}.parquet").rename(path)

    return ".parquet", make


def warehouse_job(inputs: Inputs, path: Path) -> None:
    sources = {table: inputs[f"tpch_{table}"].name for table in WAREHOUSE_TABLES}
    path.write_text(
        "".join(f'[[table]]\ntable = "{table}"\nsource = "{name}"\n' for table, name in sources.items())
    )


def parquet(rows: Rows, row_group: int = ROW_GROUP, *, short_decimals: bool = True) -> tuple[str, Make]:
    return ".parquet", lambda inputs, path: pq.write_table(
        rows(inputs), path, row_group_size=row_group, store_decimal_as_integer=short_decimals
    )


def shape(rows: Callable[[int], pa.Table], count: int, row_group: int = ROW_GROUP) -> tuple[str, Make]:
    return parquet(lambda inputs: rows(inputs.rows(count)), row_group, short_decimals=False)


def million(inputs: Inputs) -> pa.Table:
    return inputs.lineitem(1_000_000)


def small_files(inputs: Inputs, path: Path) -> None:
    path.mkdir()
    table = million(inputs)
    for number, first in enumerate(range(0, len(table), 500)):
        pq.write_table(table.slice(first, 500), path / f"{number:04}.parquet", store_decimal_as_integer=True)


def one_group(rows: Callable[[int], pa.Table], count: int) -> tuple[str, Make]:
    return ".parquet", lambda inputs, path: pq.write_table(rows(inputs.rows(count)), path, compression="zstd")


def short_then_long_orc(inputs: Inputs, path: Path) -> None:
    pyarrow.orc.write_table(shapes.short_then_long(inputs.rows(901_500)), path, compression="zstd")


def short_lines_filled(inputs: Inputs) -> pa.Table:
    """200 rows with all of 500 fields, then rows with the first alone."""
    full, count = np.arange(200), inputs.rows(1_000_000)
    rest = pa.chunked_array([full, pa.nulls(count, pa.int64())])
    return pa.table({"c0": np.arange(200 + count), **{f"c{index}": rest for index in range(1, 500)}})


def short_lines(inputs: Inputs, path: Path) -> None:
    table = short_lines_filled(inputs)
    write_csv(table.slice(0, 200), path)
    with open(path, "a") as file:
        file.writelines(f"{number}\n" for number in range(200, len(table)))


def _series(inputs: Inputs, files: int) -> list[pa.Table]:
    return [shapes.optional_columns(number, inputs.rows(1000)) for number in range(files)]


def series(files: int) -> tuple[str, Make]:
    def make(inputs: Inputs, path: Path) -> None:
        path.mkdir()
        for number, table in enumerate(_series(inputs, files)):
            pq.write_table(table, path / f"{number:04}.parquet")

    return "", make


def series_merged(files: int) -> tuple[str, Make]:
    """With every optional field, whether or not a file has it."""
    empty = shapes.optional_columns(2**10 - 2, 0)
    return parquet(
        lambda inputs: pa.concat_tables([empty, *_series(inputs, files)], promote_options="default")
    )


def write_csv(table: pa.Table, path: Path) -> None:
    with pa.output_stream(path) as file:
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(quoting_style="needed"))


def long_delimiter(inputs: Inputs, path: Path) -> None:
    options = pyarrow.csv.WriteOptions(delimiter="\t", quoting_style="none", include_header=False)
    pyarrow.csv.write_csv(million(inputs), path, options)
    path.write_bytes(path.read_bytes().replace(b"\t", b"|~|"))


def json_lines(inputs: Inputs, path: Path) -> None:
    """No string of lineitem needs an escape."""
    with open(path, "wb") as file:
        for batch in million(inputs).to_batches():
            pieces: list[str | pa.Array] = []
            for field, column in zip(batch.schema, batch.columns, strict=True):
                quote = "" if pa.types.is_integer(field.type) or pa.types.is_decimal(field.type) else '"'
                pieces += [f'{"," if pieces else "{"}"{field.name}":{quote}', column.cast(pa.string()), quote]
            file.write("".join(pc.binary_join_element_wise(*pieces, "}\n", "").to_pylist()).encode())


def _replace(table: pa.Table, name: str, values: pa.ChunkedArray) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, values)


def _one_in(step: int, table: pa.Table) -> pa.Array:
    return pa.array(np.random.default_rng(1).permutation(len(table)) % step == 0)


def changes(inputs: Inputs) -> pa.Table:
    """A sixth of the first half of lineitem, changed, and as many rows that it lacks."""
    old = inputs.lineitem(1_500_000)
    changed = old.filter(_one_in(6, old))
    changed = _replace(changed, "l_comment", pc.utf8_upper(changed["l_comment"]))
    return pa.concat_tables([changed, inputs.lineitem(250_000, skip=1_500_000)])


def merged(inputs: Inputs) -> pa.Table:
    old = inputs.lineitem(1_500_000)
    return pa.concat_tables([old.filter(pc.invert(_one_in(6, old))), changes(inputs)])


def snapshot(inputs: Inputs) -> pa.Table:
    """The first half of lineitem again, with one row in fifty changed."""
    old = inputs.lineitem(1_500_000)
    comments = old["l_comment"]
    return _replace(old, "l_comment", pc.if_else(_one_in(50, old), pc.utf8_upper(comments), comments))


def _days(inputs: Inputs, *, restated: bool) -> dict[date, pa.Table]:
    """lineitem in 100 days. Restating one of them drops a row in a hundred and changes one in fifty."""
    table = inputs.lineitem()
    size = -(-len(table) // 100)
    days = {RESTATED_DAY + timedelta(number - 50): table.slice(number * size, size) for number in range(100)}
    if restated:
        old = days[RESTATED_DAY]
        kept = old.filter(pc.invert(_one_in(100, old)))
        comments = kept["l_comment"]
        days[RESTATED_DAY] = _replace(
            kept, "l_comment", pc.if_else(_one_in(50, kept), pc.utf8_upper(comments), comments)
        )
    return days


def days(inputs: Inputs, path: Path) -> None:
    """`steady` holds 99 days, and `before` and `after` the two versions of the other."""
    old = _days(inputs, restated=False)
    files = {f"{'before' if day == RESTATED_DAY else 'steady'}/day={day}": rows for day, rows in old.items()}
    files[f"after/day={RESTATED_DAY}"] = _days(inputs, restated=True)[RESTATED_DAY]
    for directory, rows in files.items():
        (path / directory).mkdir(parents=True)
        pq.write_table(rows, path / directory / "part.parquet", store_decimal_as_integer=True)


def days_restated(inputs: Inputs) -> pa.Table:
    found = _days(inputs, restated=True).items()
    return pa.concat_tables(rows.append_column("day", pa.repeat(day, len(rows))) for day, rows in found)


def many_files(inputs: Inputs, path: Path) -> None:
    path.mkdir()
    table = inputs.lineitem(100_000)
    for first in range(0, len(table), 10):
        pq.write_table(table.slice(first, 10), path / f"{first:06}.parquet")


def spoiled(column: str, value: object) -> Rows:
    def rows(inputs: Inputs) -> pa.Table:
        table = inputs.lineitem()
        bad = pa.scalar(value, table[column].type)
        return _replace(table, column, pc.if_else(_one_in(1000, table), bad, table[column]))

    return rows


def unspoiled(inputs: Inputs) -> pa.Table:
    table = inputs.lineitem()
    return table.filter(pc.invert(_one_in(1000, table)))


def some_refused(inputs: Inputs) -> pa.Table:
    """As many refused rows at any scale, evenly spread."""
    table = inputs.lineitem(100_000)
    refused = np.isin(np.arange(len(table)), np.linspace(1, len(table) - 2, REFUSED_ROWS).astype(int))
    return _replace(
        table, "l_linenumber", pc.if_else(refused, pa.scalar(0, pa.int32()), table["l_linenumber"])
    )


def lake_table(format: lakes.LakeFormat) -> tuple[str, Make]:
    return "", lambda inputs, path: format.write(inputs.lineitem(), path)


RECIPES: dict[str, tuple[str, Make]] = {
    "lineitem": tpch(0.5),
    "tenfold": tpch(5),
    **{f"tpch_{table}": tpch(0.2, "lineitem" if table == "t" else table) for table in WAREHOUSE_TABLES},
    "tpch_job": (".toml", warehouse_job),
    "match": (".parquet", lambda _, path: shutil.copy(ROOT / "fixtures/match.snappy.parquet", path)),
    "few": parquet(lambda inputs: inputs.lineitem().slice(0, 10)),
    "million": parquet(million),
    "two_million": parquet(lambda inputs: inputs.lineitem(2_000_000)),
    "first_half": parquet(lambda inputs: inputs.lineitem(1_500_000)),
    "second_half": parquet(lambda inputs: inputs.lineitem(skip=1_500_000)),
    "changes": parquet(changes),
    "merged": parquet(merged),
    "snapshot": parquet(snapshot),
    "days": ("", days),
    "days_restated": parquet(days_restated),
    "many_files": ("", many_files),
    "too_long": parquet(spoiled("l_shipmode", "CARRIER PIGEON")),
    "fails_check": parquet(spoiled("l_linenumber", 0)),
    "unspoiled": parquet(unspoiled),
    "some_refused": parquet(some_refused),
    "accepted": parquet(lambda inputs: some_refused(inputs).filter(pc.field("l_linenumber") > 0)),
    "one_group": parquet(Inputs.lineitem, 64_000_000),
    "tiny_groups": parquet(million, 200),
    "small_files": ("", small_files),
    "csv": (".csv", lambda inputs, path: write_csv(inputs.lineitem(2_000_000), path)),
    "gzip": (".csv.gz", lambda inputs, path: write_csv(million(inputs), path)),
    "jsonl": (".jsonl", json_lines),
    "long_delimiter": (".txt", long_delimiter),
    "orc": (
        ".orc",
        lambda inputs, path: pyarrow.orc.write_table(million(inputs), path, compression="snappy"),
    ),
    **{name: lake_table(format) for name, format in lakes.FORMATS.items()},
    "taxi": shape(shapes.taxi, 3_000_000),
    "orders": shape(shapes.orders, 1_000_000),
    "embeddings": shape(shapes.embeddings, 150_000, 20_000),
    "strings": shape(shapes.strings, 1_000_000),
    "wide": shape(shapes.wide, 40_000, 20_000),
    "sparse": shape(shapes.sparse, 800_000),
    "decimals": shape(shapes.decimals, 1_000_000),
    "long_decimals": shape(shapes.long_decimals, 800_000),
    "views": shape(shapes.views, 2_000_000),
    "uuids": shape(shapes.uuids, 2_500_000),
    "documents": shape(shapes.documents, 8_000, 2_000),
    "deep": shape(shapes.deep, 400_000),
    "short_then_long": one_group(shapes.short_then_long, 901_500),
    "short_then_long_orc": (".orc", short_then_long_orc),
    "one_long_value": one_group(shapes.one_long_value, 60_000),
    "short_lines": (".csv", short_lines),
    "short_lines_filled": parquet(short_lines_filled),
    **{f"series_{files}": series(files) for files in (50, 500)},
    **{f"series_{files}_merged": series_merged(files) for files in (50, 500)},
}
