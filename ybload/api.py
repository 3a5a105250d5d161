"""The Python interface, `ybload.load`, `ybload.run_job` and `ybload.unload`."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, Protocol, Unpack

from ybload.cancel import CancelToken
from ybload.errors import Interrupted, UsageError, YbloadError
from ybload.options.forms import is_collection
from ybload.options.keywords import LoadOptions, UnloadOptions
from ybload.options.settings import Settings
from ybload.options.unload import UnloadSettings
from ybload.results import LoadResult, UnloadResult

if TYPE_CHECKING:
    from ybload.formats.reader import Reader
    from ybload.report.log import Log


class ArrowStream(Protocol):
    """An Arrow table, batch or reader, a pandas or polars frame, or a DuckDB result."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class LazyFrame(Protocol):
    """A polars lazy frame."""

    def collect_schema(self) -> Any: ...


Path = str | os.PathLike[str]
Frame = ArrowStream | LazyFrame

_DEFAULTS = {"log_level": "WARN"}


def load(
    source: Path | Frame | Iterable[Path] | Iterable[Frame],
    table: str,
    *,
    connection: Any = None,
    dask_client: Any = None,
    **options: Unpack[LoadOptions],
) -> LoadResult:
    """Load `source` into `table`, as the ybload command would, and return the counts.

    `source` is a path or URI; a pandas or polars frame, lazy or not; an Arrow table, batch or stream; or
    an iterable of paths or of frames. The options are the command's, with underscores: `dbname`,
    `write_op`, `max_bad_rows`. With a `distributed.Client` as `dask_client`, the load runs on its cluster.

    `connection` is a psycopg connection, or a SQLAlchemy engine or connection. The load then runs inside
    the connection's transaction, which it neither commits nor closes.

    A failure raises a `YbloadError`. Nothing is committed then, unless it is a `PartlyCommitted` or an
    `UnknownOutcome`.
    """
    from ybload.loader.run import run_load
    from ybload.loader.start import check_options
    from ybload.report.log import open_log

    with _for_the_caller(repeatable=_can_be_read_again(source)):
        if dask_client is not None:
            from ybload.loader.workers.dask.client import scheduler_address

            if options.get("dask_scheduler") is not None:
                raise UsageError("Give dask_client or dask_scheduler, not both")
            options["dask_scheduler"] = scheduler_address(dask_client)
        settings = Settings.of(_with_defaults(options, table=table))
        # Check the options before an iterator of frames is used up.
        check_options(settings)
        with open_log(settings.log, in_program=True) as log:
            sources = _sources(source, settings, log)
            return run_load(
                sources, settings, log, CancelToken(), dask_client=dask_client, connection=connection
            )


def run_job(path: Path, *, connection: Any = None, **options: Unpack[LoadOptions]) -> dict[str, LoadResult]:
    """Load the tables of a job file in one transaction, and return each one's counts by its name there.

    The options win over the file's, and `connection` over the database that it names. A failure raises a
    `YbloadError`, whose `table` is the one at fault. No table is changed then, unless it is an
    `UnknownOutcome`.
    """
    from ybload.loader.job.run import run_job
    from ybload.options.job_file import read_job
    from ybload.report.log import open_log

    with _for_the_caller():
        entries = read_job(os.fspath(path), options, _DEFAULTS, connected=connection is not None)
        with open_log(entries[0].settings.log, in_program=True) as log:
            return run_job(entries, log, CancelToken(), connection)


def unload(table: str | None = None, output: Path = "", **options: Unpack[UnloadOptions]) -> UnloadResult:
    """Write a table, or the rows of `select`, to files in `output`, as the ybunload command would.

    A failure raises a `YbloadError`. No file is added or replaced then, unless it is a `PartlyCommitted`.
    """
    from ybload.report.log import open_log
    from ybload.unloader.run import Unload

    with _for_the_caller():
        settings = UnloadSettings.of(_with_defaults(options, table=table, output=output))
        unloader = Unload(settings, CancelToken())
        with open_log(settings.log, in_program=True) as log:
            return unloader.run(log)


def _with_defaults(options: Mapping[str, Any], **arguments: Any) -> dict[str, Any]:
    given = {**options, **arguments}
    return given | {name: value for name, value in _DEFAULTS.items() if given.get(name) is None}


@contextmanager
def _for_the_caller(*, repeatable: bool = True) -> Iterator[None]:
    """Fill in the attributes of errors that reach the caller. Unless `repeatable`, none is retryable."""
    try:
        yield
    except Interrupted:
        # A caller that catches our errors and goes on to the next load must not swallow Ctrl-C.
        raise KeyboardInterrupt from None
    except YbloadError as error:
        error.retryable &= repeatable
        if not hasattr(error, "result"):
            error.result = LoadResult()
        raise


def _can_be_read_again(source: object) -> bool:
    from ybload.formats.frames import can_be_read_again

    items = source if isinstance(source, list | tuple | set) else [source]
    return all(isinstance(item, str | os.PathLike) or can_be_read_again(item) for item in items)


def _sources(source: Any, settings: Settings, log: "Log") -> "Sequence[str] | Sequence[Reader]":
    from ybload.formats.frames import arrow_reader, frame_readers, is_frame
    from ybload.formats.memory import callers_code

    if isinstance(source, str | os.PathLike):
        return [os.fspath(source)]
    if isinstance(source, list | tuple) and not source:
        raise UsageError("A list of sources must hold one or more paths, URIs or frames")
    try:
        if is_frame(source) or not is_collection(source):
            return [arrow_reader(source, flatten=settings.columns.flatten)]
        with callers_code("the source"):
            rest = iter(source)
            first = list(islice(rest, 1))
            if first and isinstance(first[0], str | os.PathLike):
                paths = [*first, *rest]
                if not all(isinstance(path, str | os.PathLike) for path in paths):
                    raise UsageError("A list of sources must hold only paths and URIs, or only frames")
                return [os.fspath(path) for path in paths]
        items = chain(iter(first), rest)
        del first
        limit = None if settings.rows.where or settings.source.only_rows else settings.rows.limit
        # An empty iterable counts as an empty file: it fits any table, and may replace its rows.
        return frame_readers(items, limit, flatten=settings.columns.flatten) or [os.devnull]
    except YbloadError as error:
        log.fatal("fatal", error.message, error.details)
        raise
