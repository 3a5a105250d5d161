"""The `logging` handlers that write a run's events to the console, the log file and the calling program.

A console or file that stops taking lines never stops the run.
"""

import logging
import os
import sys
from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any, BinaryIO

from ybload.options.shared import LogOptions
from ybload.report.lines import escaped, json_line, text_lines, write_quietly
from ybload.version import __version__

_LEVELS = logging.getLevelNamesMapping() | {"OFF": logging.FATAL + 1}
_FORMATS = {"text": text_lines, "json": json_line}
_ERASE_LINE = "\r\x1b[K"


class EventRecord(logging.LogRecord):
    """A log record that carries the whole event: its time, level, name, message and fields."""

    def __init__(self, entry: Mapping[str, Any], file_only: bool = False) -> None:
        super().__init__("ybload", _LEVELS[entry["level"]], "", 0, entry["message"], None, None)
        self.entry = entry
        self.file_only = file_only


class ConsoleHandler(logging.Handler):
    """Writes warnings and errors to standard error and the rest to standard output, above the status line."""

    def __init__(self, options: LogOptions) -> None:
        super().__init__(max(_LEVELS[options.log_level], logging.WARNING if options.quiet else 0))
        self._format = options.log_format
        self._status = ""

    def emit(self, record: Any) -> None:
        if not record.file_only:
            status = self._status
            self.show_status("")
            stream = sys.stdout if record.levelno <= logging.INFO else sys.stderr
            write_quietly(stream, _FORMATS[self._format](record.entry))
            self.show_status(status)

    @property
    def on_terminal(self) -> bool:
        """Whether INFO lines go to a terminal as text, so that `show_status` may be used."""
        shown = self._format == "text" and self.level <= logging.INFO and os.environ.get("TERM") != "dumb"
        return shown and sys.stdout is not None and not sys.stdout.closed and sys.stdout.isatty()

    def show_status(self, line: str) -> None:
        """Keep one line, which may hold colour codes, below the log lines. An empty one removes it."""
        self.acquire()
        try:
            if line or self._status:
                write_quietly(sys.stdout, _ERASE_LINE + line)
            self._status = line
        finally:
            self.release()


class LogfileHandler(logging.Handler):
    """Appends to the log file. Text lines show only the time, so each day's first line gives the date."""

    def __init__(self, options: LogOptions, file: BinaryIO, console: ConsoleHandler) -> None:
        super().__init__(_LEVELS[options.logfile_log_level])
        self._format, self._file, self._console = options.log_format, file, console
        self._date: date | None = None
        self._warned = False

    def emit(self, record: Any) -> None:
        time, text = record.entry["time"], _FORMATS[self._format](record.entry)
        if self._format == "text" and time.date() != self._date:
            heading = f"ybload {__version__} on {time:%Y-%m-%d %z}, process {os.getpid()}"
            text = text_lines({"time": time, "level": "INFO", "message": heading}) + text
            self._date = time.date()
        try:
            self._file.write(text.encode())
        except ValueError:
            pass  # A thread that outlived the run found the file closed.
        except OSError as error:
            if not self._warned and self._console.level <= logging.WARNING:
                self._warned = True
                message = f"Lines are missing from {self._file.name}: {error.strerror}"
                warning = {"time": time, "level": "WARN", "event": "logfile_failed", "message": message}
                self._console.handle(EventRecord(warning))


class ProgramHandler(logging.Handler):
    """Passes events to the standard logger `ybload`, with the attributes `event` and `fields`."""

    def __init__(self) -> None:
        super().__init__()
        self._logger = logging.getLogger("ybload")

    def emit(self, record: Any) -> None:
        # With no handler, `logging` would print warnings itself, as the console does already.
        if self._logger.hasHandlers():
            fields = {key: value for key, value in record.entry.items() if key not in ("time", "level")}
            text = "\n".join(map(escaped, [fields.pop("message"), *fields.get("details", ())]))
            self._logger.log(record.levelno, text, extra={"event": fields.pop("event"), "fields": fields})

    def shows(self, record: logging.LogRecord, options: LogOptions) -> bool:
        """Whether the program's own handlers put the event on the console.

        One that is no plain stream, such as rich's or an orchestrator's, is taken to do so, unless the
        options ask for more than the console's usual warnings.
        """
        consoles = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
        return self._logger.isEnabledFor(record.levelno) and any(
            handler.stream in filter(None, consoles)
            if isinstance(handler, logging.StreamHandler)
            else options.log_level == "WARN" and not isinstance(handler, logging.NullHandler)
            for handler in self._handlers()
            if handler.level <= record.levelno
        )

    def _handlers(self) -> Iterator[logging.Handler]:
        logger: logging.Logger | None = self._logger
        while logger:
            yield from logger.handlers
            logger = logger.parent if logger.propagate else None
