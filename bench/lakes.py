"""Lake tables as inputs. A format gets its case and its goals from its line in `FORMATS`."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa


class LakeFormat(NamedTuple):
    title: str
    write: Callable[[pa.Table, Path], None]
    """Writes the rows as a new table with no deletes. The directory is renamed afterwards."""
    data_files: str
    """A glob, below the table's directory, for its data files."""


def _write_delta(rows: pa.Table, path: Path) -> None:
    from deltalake import write_deltalake

    length = -(-len(rows) // 4)
    for first in range(0, len(rows), length):
        write_deltalake(path, rows.slice(first, length), mode="append")


def _write_iceberg(rows: pa.Table, path: Path) -> None:
    from pyiceberg.catalog.sql import SqlCatalog

    with SqlCatalog("bench", uri="sqlite:///:memory:") as catalog:
        catalog.create_namespace("bench")
        table = catalog.create_table("bench.lineitem", rows.schema, f"file://{path}")
        length = -(-len(rows) // 4)
        for first in range(0, len(rows), length):
            table.append(rows.slice(first, length))
        current = Path(table.metadata_location).name
        (path / "metadata/version-hint.text").write_text(current)


FORMATS = {
    "delta": LakeFormat("a Delta table", _write_delta, "*.parquet"),
    "iceberg": LakeFormat("an Iceberg table", _write_iceberg, "data/*.parquet"),
}
