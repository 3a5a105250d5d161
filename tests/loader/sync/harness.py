"""A small lake of days, and syncs of it."""

import shutil
from pathlib import Path

from tests.support.loading import load, parquet, refusal

KEYED = "k int PRIMARY KEY, day int, v int2"
KEYLESS = "k int, day int, v int2"
TOO_LARGE = 2**20


def put(name, rows, **fields):
    """Write lake/NAME.parquet. `rows` maps keys to values."""
    return parquet(f"lake/{name}.parquet", {"k": list(rows), "v": list(rows.values()), **fields})


def remove(name):
    path = Path("lake", name)
    shutil.rmtree(path) if path.is_dir() else path.with_suffix(".parquet").unlink()


def create(db, columns=KEYED):
    db.run(f"CREATE TABLE t ({columns})")


def sync(db, source="lake", **options):
    return load(db, source, sync=True, **options)


def refused(db, source="lake", **options):
    """The text of a failure that must leave the table as it was."""
    before = table(db)
    text = refusal(db, source, sync=True, **options)
    assert table(db) == before
    return text


def table(db, columns="k, day, v"):
    return db.rows(f"SELECT {columns} FROM t ORDER BY {columns}")


def written(run):
    """Rows inserted, changed, deleted and unchanged."""
    result = run.result
    changed = result.rows_updated - result.rows_unchanged
    return result.rows_inserted, changed, result.rows_deleted, result.rows_unchanged


def files(run):
    """Files read and passed over."""
    return run.result.sources, run.result.sources_skipped


def versions(db):
    """Changes whenever a row is written."""
    return dict(db.rows("SELECT k, (xmin, ctid)::text FROM t"))
