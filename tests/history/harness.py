import os
from pathlib import Path

from tests.support.loading import load


def write(name, *values):
    """Write a CSV file with the one field `a`."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(f"{value}\n" for value in ("a", *values)))
    return os.path.abspath(name)


def catch_up(db, source, table="t", **options):
    """Run --skip-loaded, and return the number of rows that it loaded."""
    return load(db, source, table, skip_loaded=True, **options).result.rows_loaded


def stored(db, table="t"):
    return [value for (value,) in db.rows(f"SELECT a FROM {table} ORDER BY a")]
