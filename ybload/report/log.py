"""The log of a run: structlog events, passed to standard `logging` handlers."""

import logging
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from datetime import datetime
from typing import Any, BinaryIO, Self

import structlog

from ybload.errors import YbloadError
from ybload.options.shared import LogOptions
from ybload.report.handlers import ConsoleHandler, EventRecord, LogfileHandler, ProgramHandler


class Log:
    """The log of one run. Any thread may write to it."""

    def __init__(self, options: LogOptions, file: BinaryIO | None, *, in_program: bool = False) -> None:
        self.console = ConsoleHandler(options)
        # Not `getLogger`: runs in one process each have their own handlers.
        logger = logging.Logger("ybload")
        logger.addHandler(self.console)
        if in_program:
            logger.addHandler(program := ProgramHandler())
            self.console.addFilter(lambda record: not program.shows(record, options))
        if file:
            logger.addHandler(LogfileHandler(options, file, self.console))
        self._logger = structlog.BoundLogger(logger, [_to_record], {})
        self._prefix = ""

    def about(self, table: str | None) -> Self:
        """Return a log with the same handlers, whose events name one of a job's tables."""
        log = copy(self)
        log._logger, log._prefix = self._logger.bind(table=table), f"{table}: "
        return log

    def debug(self, event: str, message: str, details: Sequence[str] = (), **fields: Any) -> None:
        self._log("DEBUG", event, message, details, fields)

    def info(self, event: str, message: str, details: Sequence[str] = (), **fields: Any) -> None:
        self._log("INFO", event, message, details, fields)

    def warn(self, event: str, message: str, details: Sequence[str] = (), **fields: Any) -> None:
        self._log("WARN", event, message, details, fields)

    def error(self, event: str, message: str, details: Sequence[str] = (), **fields: Any) -> None:
        self._log("ERROR", event, message, details, fields)

    def fatal(self, event: str, message: str, details: Sequence[str] = (), **fields: Any) -> None:
        self._log("FATAL", event, message, details, fields)

    def _log(
        self, level: str, event: str, message: str, details: Sequence[str], fields: dict[str, Any]
    ) -> None:
        if details:
            fields["details"] = list(details)
        self._logger.handle(event, **fields | {"level": level, "message": self._prefix + message})


@contextmanager
def open_log(options: LogOptions, *, in_program: bool = False) -> Iterator[Log]:
    """With `in_program`, the events also go to the standard logger `ybload`."""
    with ExitStack() as stack:
        file = None
        if options.logfile is not None and options.logfile_log_level != "OFF":
            try:
                # Unbuffered and appended, so that the lines of overlapping runs stay whole.
                file = stack.enter_context(open(options.logfile, "ab", buffering=0))
            except OSError as error:
                raise YbloadError(
                    f"Cannot write the log to {options.logfile}: {error.strerror}. Give another --logfile"
                ) from None
        log = Log(options, file, in_program=in_program)
        if file:
            log.info("logfile", f"Logfile written to {options.logfile}", path=options.logfile)
        yield log


def _to_record(_logger: Any, _method: str, entry: MutableMapping[str, Any]) -> tuple[Any, Any]:
    """The structlog processor that adds the time, and puts first the keys that every event has."""
    file_only = entry.pop("file_only", False)
    head = {"time": datetime.now().astimezone(), **{key: entry[key] for key in ("level", "event", "message")}}
    return (EventRecord({**head, **entry, **head}, file_only),), {}
