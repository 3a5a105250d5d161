"""The Python interface, `ybload.load`."""

import os
from typing import TYPE_CHECKING, Any

from ybload.cancel import CancelToken
from ybload.errors import Interrupted, UsageError
from ybload.options.settings import Settings

if TYPE_CHECKING:
    from ybload.loader.reporter import LoadResult


def load(source: Any, table: str, *, dask_client: Any = None, **options: Any) -> "LoadResult":
    """Load `source` into `table`, as the ybload command would, and return the counts.

    `source` is a path or URI, a list of them, an Arrow table or record batch, or any Arrow stream, such as
    a polars frame or a DuckDB result. The options are the command's, with underscores: `dbname`,
    `write_op`, `max_bad_rows`. The console gets only warnings unless `log_level` says otherwise. With a
    `distributed.Client` as `dask_client`, the load runs on its cluster.

    A failure raises a `YbloadError`. Nothing is committed then, unless it is a `PartlyCommitted` or an
    `UnknownOutcome`.
    """
    from ybload.loader.run import run_load
    from ybload.report.log import open_log

    if dask_client is not None:
        from ybload.loader.workers.dask.client import scheduler_address

        if options.get("dask_scheduler") is not None:
            raise UsageError("Give dask_client or dask_scheduler, not both")
        options["dask_scheduler"] = scheduler_address(dask_client)
    settings = Settings.of({"log_level": "WARN", **options, "table": table})
    if isinstance(source, str | os.PathLike):
        source = [source]
    if isinstance(source, list | tuple):
        if not source or not all(isinstance(path, str | os.PathLike) for path in source):
            raise UsageError("A list of sources must hold one or more paths or URIs")
        sources: Any = [os.fspath(path) for path in source]
    else:
        from ybload.formats.memory import arrow_reader

        sources = arrow_reader(source)
    with open_log(settings.log) as log:
        try:
            return run_load(sources, settings, log, CancelToken(), dask_client=dask_client)
        except Interrupted:
            # A caller that catches our errors and goes on to the next load must not swallow Ctrl-C.
            raise KeyboardInterrupt from None
