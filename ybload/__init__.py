"""Bulk loading of Parquet, lake tables, delimited text, JSON Lines and ORC into PostgreSQL."""

from ybload.api import load
from ybload.errors import PartlyCommitted, TableDiffers, TooManyBadRows, UnknownOutcome, YbloadError
from ybload.version import __version__

__all__ = [
    "PartlyCommitted",
    "TableDiffers",
    "TooManyBadRows",
    "UnknownOutcome",
    "YbloadError",
    "__version__",
    "load",
]
