"""Write bad rows as a load does, and read them as the next load does."""

from pathlib import Path

import pyarrow as pa

from tests.storage.harness import find_sources
from ybload.badrows.reader import reopen
from ybload.badrows.row import BadRow, Origin
from ybload.badrows.writer import BadRowFile
from ybload.options.settings import Settings


def settings(**options):
    return Settings.of({"table": "t", **options})


def sources(*paths):
    return find_sources([str(path) for path in paths], settings())


def bad_file(*paths, keys=(), **options):
    paths = paths or [Path("in.parquet")]
    for path in map(Path, paths):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    return BadRowFile(settings(**options), sources(*paths), "public.t", keys, "Asia/Tokyo")


def origin(*fields, index=0, name="in.parquet", types=None, layout=None):
    nothing = (None,) * len(fields)
    return Origin(index, name, fields, types or nothing, tuple(range(len(fields))), nothing, layout)


def row(number, *values, of=None):
    return BadRow(of or origin(*"abcdef"[: len(values)]), number, "a", "too long", values)


def written(rows, outcome="committed", **options):
    with bad_file(**options) as file:
        file.add(rows)
        file.flush(700)
        if outcome:
            file.outcome(outcome)
    return Path(file.path)


def reopened(*paths, committed=None, **options):
    return reopen(sources(*paths), settings(**options), (committed or {}).get)


def batches(reader):
    return [batch for unit in reader.units(range(len(reader.schema))) for batch in unit.read()]


def rows_of(reader):
    columns = (
        [column.view(pa.binary()).to_pylist() for column in batch.columns] for batch in batches(reader)
    )
    return [values for batch in columns for values in zip(*batch, strict=True)]


def rows_in(path, **options):
    return [values for reader in reopened(path, **options)[0] for values in rows_of(reader)]


def edit(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))
