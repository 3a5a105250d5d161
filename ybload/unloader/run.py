"""An unload from start to end."""

import os
import shlex
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from ybload.cancel import CancelToken
from ybload.counts import Counts
from ybload.errors import PartlyCommitted, UsageError
from ybload.options.unload import UnloadSettings
from ybload.postgres.endpoint import open_endpoint
from ybload.postgres.lock_waits import LockWaitLog
from ybload.postgres.session import Session
from ybload.report.failure import failure_for
from ybload.report.log import Log
from ybload.report.progress import ProgressMeter, size_text
from ybload.results import UnloadResult
from ybload.storage.uris import scheme_of
from ybload.threads import supervise
from ybload.unloader import connections
from ybload.unloader.folders import Directory, Folder, OutputFile
from ybload.unloader.publisher import Publisher
from ybload.unloader.query import Part, Query, describe_query, gained_child
from ybload.unloader.rolling import OutputFormat, RollingWriter

CHUNK_BYTES = 2 << 20
"""Enough rows to hide the cost of each numpy call, and few enough to stay in cache."""
CHUNKS_AHEAD = 8
"""What a connection may receive while a row group is being written."""
CANCEL_TIMEOUT = 1.5
"""After a cancel, a thread that is stuck on a silent store or server is left behind. It cannot publish."""


class Unload:
    def __init__(self, settings: UnloadSettings, cancel_token: CancelToken) -> None:
        """Check the options, and import only the libraries that they need."""
        self._settings, self._cancel_token = settings, cancel_token
        self._format, self._folder = _format(settings), _folder(settings)
        self._writers: list[RollingWriter[Any]] = []
        self._received: list[int] = []

    def run(self, log: Log) -> UnloadResult:
        """Run the unload, and log its outcome."""
        with ProgressMeter(log, self._counts, None) as self._meter:
            try:
                files = supervise(lambda: self._work(log), self._cancel_token, CANCEL_TIMEOUT)
            except Exception as error:
                failure = failure_for(log, error, self._cancel_token)
                untouched = failure.exit_code < PartlyCommitted.exit_code
                left = "No file was added or replaced" if untouched else "The files are incomplete"
                log.fatal("fatal", failure.message, failure.details)
                log.fatal("failed", f"FAILED UNLOAD: {left}", error=failure.message)
                raise failure from None
            self._meter.final()
        self._report(log, files)
        counts, paths = self._counts(), [os.path.join(self._folder.shown, name) for name in files]
        return UnloadResult(counts.rows_read, counts.bytes_written, paths, round(self._meter.seconds, 3))

    def _work(self, log: Log) -> dict[str, OutputFile]:
        settings = self._settings
        publisher = Publisher(self._folder, settings.files)
        with publisher.locked(log):
            with ExitStack() as resources:
                lock_waits = LockWaitLog(log)
                endpoint = resources.enter_context(open_endpoint(settings.connection, lock_waits=lock_waits))
                first = resources.enter_context(Session(endpoint, self._cancel_token))
                connections.begin(first)
                query = describe_query(first, settings.query, has_column_names=settings.has_column_names)
                sessions = connections.readers(first, query, settings.query.connections, resources, log)
                what = f"{len(query.names)} column(s) of {settings.query.table or 'the query'}"
                message = f"Unloading {what} to {self._folder.shown} over {len(sessions)} connection(s)"
                log.info("started", message, connections=len(sessions))
                while True:
                    self._fetch(sessions, query, publisher)
                    reason = self._format.retry_reason()
                    if gained_child(first, query):
                        sessions, query = [first], replace(query, pages=None, has_compact_pages=False)
                        reason = reason or "Starting again, since another table now inherits from this one"
                    if not reason:
                        break
                    log.warn("again", reason)
                    publisher.discard()
                # A pooler would drop a server connection that is left in a transaction.
                first.commit()
            if not any(writer.files for writer in self._writers):
                self._writers[0].start_file()
                self._writers[0].finish()
            files = [file for writer in self._writers for file in writer.files]
            with self._cancel_token.committing(last=True):
                return dict(zip(publisher.publish(files, self._format.extension), files, strict=True))

    def _fetch(self, sessions: Sequence[Session], query: Query, publisher: Publisher) -> None:
        self._writers = [self._format.writer(query, publisher.new_file) for _ in sessions]
        self._received = [0] * len(sessions)
        with ThreadPoolExecutor(len(sessions), "ybunload-receive") as threads:
            for index, part in enumerate(query.split(len(sessions))):
                threads.submit(self._copy, index, sessions[index], query, part)
        self._cancel_token.check()

    def _copy(self, index: int, session: Session, query: Query, part: Part) -> None:
        """Receive on this thread and write on another. A failure stops the other connections too."""
        writer, pending = self._writers[index], deque[Future[None]]()
        thread = ThreadPoolExecutor(1, "ybunload-write")
        try:
            for data, ends in session.copy_out(self._format.copy_statement(query, part), CHUNK_BYTES):
                pending.append(thread.submit(self._write, writer, query, data, ends))
                self._received[index] += len(data)
                # Long rows make large chunks, of which fewer may wait.
                ahead = CHUNKS_AHEAD if len(data) < 2 * CHUNK_BYTES else 1
                while pending and (len(pending) > ahead or pending[0].done()):
                    pending.popleft().result()
            for write in pending:
                write.result()
            writer.finish()
        except Exception as error:
            self._cancel_token.request(error)
        finally:
            thread.shutdown(cancel_futures=True)

    def _write(self, writer: RollingWriter[Any], query: Query, data: bytearray, ends: list[int]) -> None:
        rows = writer.write_chunk(data, ends)
        if rows and query.estimated_rows > 0 and self._meter.total_bytes is None:
            self._meter.total_bytes = int(query.estimated_rows * len(data) / rows)

    def _counts(self) -> Counts:
        written = sum(file.size for writer in self._writers for file in writer.files)
        rows = sum(writer.rows for writer in self._writers)
        return Counts(rows_read=rows, bytes_read=sum(self._received), bytes_written=written)

    def _report(self, log: Log, files: dict[str, OutputFile]) -> None:
        limit, counts = self._settings.files.max_bytes, self._counts()
        for name, file in files.items():
            message = f"{name}: {file.rows} rows, {size_text(file.size)}"
            log.debug("file", message, rows=file.rows, size=file.size)
        if large := [name for name, file in files.items() if file.size > limit]:
            log.warn("oversize", f"{len(large)} file(s) of one row pass --max-file-size: {large[0]}")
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


def _format(settings: UnloadSettings) -> OutputFormat:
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
