"""The log of a run: structlog events, written to the console and to a file."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import date, datetime
from typing import Any, BinaryIO

import structlog

from ybload.errors import YbloadError
from ybload.options.shared import LogOptions
from ybload.report.lines import json_line, text_lines, write_quietly
from ybload.version import __version__

_RANK = {"DEBUG": 0, "INFO": 1, "WARN": 2, "ERROR": 3, "FATAL": 4, "OFF": 5}
_ERASE_LINE = "\r\x1b[K"

Entry = MutableMapping[str, Any]


class Log:
    """Any thread may log. A console or file that stops taking lines never stops the run."""

    def __init__(self, options: LogOptions, console: bool, file: BinaryIO | None) -> None:
        self._outputs = _Outputs(options, console, file)
        self._logger = structlog.BoundLogger(self._outputs, [_stamped], {})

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

    def info_to_file(self, event: str, message: str, **fields: Any) -> None:
        """For what the console already shows in another form."""
        self._logger.to_file(event, **fields | {"level": "INFO", "message": message})

    @property
    def on_terminal(self) -> bool:
        """Whether a person is watching INFO lines, so that `show_status` may be used."""
        return self._outputs.on_terminal()

    def show_status(self, line: str) -> None:
        """Keep one line, which may hold colour codes, below the log lines. An empty one removes it."""
        self._outputs.show_status(line)

    def _log(self, level: str, event: str, message: str, details: Sequence[str], fields: Entry) -> None:
        if details:
            fields["details"] = list(details)
        self._logger.to_all(event, **{**fields, "level": level, "message": message})


@contextmanager
def open_log(options: LogOptions, *, console: bool = True) -> Iterator[Log]:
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
        log = Log(options, console, file)
        if file:
            log.info("logfile", f"Logfile written to {options.logfile}", path=options.logfile)
        yield log


def _stamped(_logger: Any, _method: str, entry: Entry) -> tuple[tuple[Entry], dict[str, Any]]:
    head = {"time": datetime.now().astimezone(), **{key: entry[key] for key in ("level", "event", "message")}}
    return ({**head, **entry, **head},), {}


class _Outputs:
    def __init__(self, options: LogOptions, console: bool, file: BinaryIO | None) -> None:
        self._options = options
        self._console_rank = _RANK[options.log_level if console else "OFF"]
        if options.quiet:
            self._console_rank = max(self._console_rank, _RANK["WARN"])
        self._text = options.log_format == "text"
        self._render: Callable[[Entry], str] = text_lines if self._text else json_line
        self._file = file
        self._file_date: date | None = None
        self._file_failed = False
        self._status = ""
        self._lock = threading.RLock()

    def to_all(self, entry: Entry) -> None:
        with self._lock:
            self.to_file(entry)
            self._to_console(entry)

    def to_file(self, entry: Entry) -> None:
        if not self._file or _RANK[entry["level"]] < _RANK[self._options.logfile_log_level]:
            return
        with self._lock:
            text = self._render(entry)
            today = entry["time"].date()
            if self._text and today != self._file_date:
                heading = f"ybload {__version__} on {entry['time']:%Y-%m-%d %z}, process {os.getpid()}"
                text = text_lines({"time": entry["time"], "level": "INFO", "message": heading}) + text
                self._file_date = today
            try:
                self._file.write(text.encode())
            except ValueError:
                pass  # A thread that outlived the run found the file closed.
            except OSError as error:
                if not self._file_failed:
                    self._file_failed = True
                    message = f"Lines are missing from {self._options.logfile}: {error.strerror}"
                    self._to_console(
                        {
                            "time": entry["time"],
                            "level": "WARN",
                            "event": "logfile_failed",
                            "message": message,
                        }
                    )

    def on_terminal(self) -> bool:
        shown = self._text and self._console_rank <= _RANK["INFO"] and os.environ.get("TERM") != "dumb"
        return shown and sys.stdout is not None and not sys.stdout.closed and sys.stdout.isatty()

    def show_status(self, line: str) -> None:
        with self._lock:
            if line or self._status:
                write_quietly(sys.stdout, _ERASE_LINE + line)
            self._status = line

    def _to_console(self, entry: Entry) -> None:
        rank = _RANK[entry["level"]]
        if rank >= self._console_rank:
            status = self._status
            self.show_status("")
            write_quietly(sys.stdout if rank <= _RANK["INFO"] else sys.stderr, self._render(entry))
            self.show_status(status)
