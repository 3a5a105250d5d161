"""Bulk loading of Parquet, lake tables, delimited text, JSON Lines and ORC into PostgreSQL."""

from importlib import import_module
from typing import TYPE_CHECKING

from ybload.api import load, run_job, unload
from ybload.errors import (
    Cancelled,
    DatabaseError,
    MismatchError,
    PartlyCommitted,
    SourceError,
    TableDiffers,
    TooManyBadRows,
    UnknownOutcome,
    UsageError,
    YbloadError,
)
from ybload.options.keywords import LoadOptions, UnloadOptions
from ybload.results import LoadResult, UnloadResult
from ybload.version import __version__

if TYPE_CHECKING:
    from ybload.loader.workers.dask.client import ClusterError
    from ybload.postgres.errors import ConnectionLost, ServerError
    from ybload.storage.tree import SourceChanged
else:
    # These modules import psycopg or pyarrow, so they wait until one of their errors is named.
    _MODULES = {
        "ClusterError": "ybload.loader.workers.dask.client",
        "ConnectionLost": "ybload.postgres.errors",
        "ServerError": "ybload.postgres.errors",
        "SourceChanged": "ybload.storage.tree",
    }

    def __getattr__(name: str) -> type[YbloadError]:
        if name not in _MODULES:
            raise AttributeError(f"module 'ybload' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)


__all__ = [
    "Cancelled",
    "ClusterError",
    "ConnectionLost",
    "DatabaseError",
    "LoadOptions",
    "LoadResult",
    "MismatchError",
    "PartlyCommitted",
    "ServerError",
    "SourceChanged",
    "SourceError",
    "TableDiffers",
    "TooManyBadRows",
    "UnknownOutcome",
    "UnloadOptions",
    "UnloadResult",
    "UsageError",
    "YbloadError",
    "__version__",
    "load",
    "run_job",
    "unload",
]
