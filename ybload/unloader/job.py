"""An unload from start to end."""

import shlex
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

from ybload.cancel import CancelToken
from ybload.errors import PartlyCommitted, UsageError, YbloadError
from ybload.options.unload import UnloadSettings
from ybload.postgres.endpoint import open_endpoint
from ybload.postgres.lock_waits import LockWaitLog
from ybload.postgres.session import Session
from ybload.report.counts import Counts
from ybload.report.fault import own_fault
from ybload.report.log import Log
from ybload.report.progress import Meter, size_text
from ybload.storage.uris import scheme_of
from ybload.threads import supervise
from ybload.unloader import connections
from ybload.unloader.destination import Destination
from ybload.unloader.folders import Directory, Folder, Part
from ybload.unloader.parts import Format, Parts
from ybload.unloader.query import Query, describe

RUN_BYTES = 2 << 20
"""Enough rows to hide the cost of each numpy call, and few enough to stay in cache."""
RUNS_AHEAD = 8
"""What a connection may receive while a row group is being written."""
GRACE_SECONDS = 1.5
"""After a stop, a thread that is stuck on a silent store or server is left behind. It cannot publish."""


class Unload:
    def __init__(self, settings: UnloadSettings, cancel_token: CancelToken) -> None:
        """Checks the options, and imports only the libraries that they need."""
        self._settings, self._cancel_token = settings, cancel_token
        self._format, self._folder = _format(settings), _folder(settings)
        self._writers: list[Parts[Any]] = []
        self._received: list[int] = []

    def run(self, log: Log) -> None:
        """Logs how it ends."""
        with Meter(log, self._counts, None) as self._meter:
            try:
                files = supervise(lambda: self._work(log), self._cancel_token, GRACE_SECONDS)
            except Exception as error:
                failure = (
                    error if isinstance(error, YbloadError) else own_fault(log, error, self._cancel_token)
                )
                untouched = failure.exit_code < PartlyCommitted.exit_code
                left = "No file was added or replaced" if untouched else "The files are incomplete"
                log.fatal("fatal", failure.message, failure.details)
                log.fatal("failed", f"FAILED UNLOAD: {left}", error=failure.message)
                raise failure from None
            self._meter.final()
        self._report(log, files)

    def _work(self, log: Log) -> dict[str, Part]:
        settings = self._settings
        destination = Destination(self._folder, settings.files)
        with destination.claimed(log):
            with ExitStack() as resources:
                endpoint = resources.enter_context(
                    open_endpoint(settings.connection, lock_waits=LockWaitLog(log))
                )
                first = resources.enter_context(Session(endpoint, self._cancel_token))
                connections.begin(first)
                query = describe(first, settings.query, named=settings.named)
                sessions = connections.readers(first, query, settings.query.connections, resources, log)
                what = f"{len(query.names)} column(s) of {settings.query.table or 'the query'}"
                message = f"Unloading {what} to {self._folder.shown} over {len(sessions)} connection(s)"
                log.info("started", message, connections=len(sessions))
                self._fetch(sessions, query, destination)
                while reason := self._format.again():
                    log.warn("again", reason)
                    destination.discard()
                    self._fetch(sessions, query, destination)
                # A pooler would drop a server connection that is left in a transaction.
                first.commit()
            if not any(writer.parts for writer in self._writers):
                self._writers[0].start_part()
                self._writers[0].finish()
            parts = [part for writer in self._writers for part in writer.parts]
            with self._cancel_token.committing(last=True):
                return dict(zip(destination.publish(parts, self._format.extension), parts, strict=True))

    def _fetch(self, sessions: Sequence[Session], query: Query, destination: Destination) -> None:
        self._writers = [self._format.parts(query, destination.new_part) for _ in sessions]
        self._received = [0] * len(sessions)
        with ThreadPoolExecutor(len(sessions), "ybunload-receive") as threads:
            for lane, sql in enumerate(query.shares(len(sessions))):
                threads.submit(self._copy, lane, sessions[lane], query, sql)
        self._cancel_token.check()

    def _copy(self, lane: int, session: Session, query: Query, sql: str) -> None:
        """Receives on this thread and writes on another. A failure stops the other lanes too."""
        writer, pending = self._writers[lane], deque[Future[None]]()
        thread = ThreadPoolExecutor(1, "ybunload-write")
        try:
            for data, ends in session.copy_out(self._format.copy(query, sql), RUN_BYTES):
                pending.append(thread.submit(writer.take, data, ends))
                self._received[lane] += len(data)
                if query.estimated_rows > 0 and self._meter.total_bytes is None:
                    self._meter.total_bytes = int(query.estimated_rows * len(data) / len(ends))
                # Long rows make long runs, of which fewer may wait.
                ahead = RUNS_AHEAD if len(data) < 2 * RUN_BYTES else 1
                while pending and (len(pending) > ahead or pending[0].done()):
                    pending.popleft().result()
            for each in pending:
                each.result()
            writer.finish()
        except Exception as error:
            self._cancel_token.request(error)
        finally:
            thread.shutdown(cancel_futures=True)

    def _counts(self) -> Counts:
        written = sum(part.size for writer in self._writers for part in writer.parts)
        rows = sum(writer.rows for writer in self._writers)
        return Counts(rows_read=rows, bytes_read=sum(self._received), bytes_written=written)

    def _report(self, log: Log, files: dict[str, Part]) -> None:
        limit, counts = self._settings.files.max_bytes, self._counts()
        for name, part in files.items():
            log.debug(
                "file", f"{name}: {part.rows} rows, {size_text(part.size)}", rows=part.rows, size=part.size
            )
        if large := [name for name, part in files.items() if part.size > limit]:
            message = f"{len(large)} file(s) of one row pass --max-file-size: {large[0]}"
            log.warn("oversize", message)
        options = self._format.load_options
        command = shlex.join(["ybload", "-t", "TABLE", *options, self._folder.shown])
        log.info("reload", f"To load the files back: {command}", options=options)
        written = f"{counts.rows_read} rows to {len(files)} file(s)"
        log.info(
            "succeeded",
            f"SUCCESSFUL UNLOAD: Wrote {written} {self._meter.summary()}",
            rows=counts.rows_read,
            bytes_written=counts.bytes_written,
            files=list(files),
            seconds=round(self._meter.seconds, 3),
        )


def _format(settings: UnloadSettings) -> Format:
    if settings.files.format == "parquet":
        from ybload.unloader.parquet import ParquetFormat

        return ParquetFormat(settings.files)
    from ybload.unloader.text import TextFormat

    return TextFormat(settings)


def _folder(settings: UnloadSettings) -> Folder:
    if scheme_of(settings.files.output):
        from ybload.unloader.bucket import BucketFolder

        return BucketFolder(settings)
    if flags := settings.store.given():
        raise UsageError(f"{next(iter(flags))} needs -o to be a URI, such as s3://bucket/directory/")
    return Directory(settings.files.output)
