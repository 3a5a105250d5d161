"""The life of a command's process: a quick start, one line for any failure, and a quick exit."""

import atexit
import gc
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn

from ybload.cli.manual import Manual
from ybload.cli.parser import parse
from ybload.cli.signals import Signals
from ybload.errors import Cancelled, UnknownOutcome, UsageError, YbloadError
from ybload.report.lines import escaped, write_quietly, write_text
from ybload.stop import Stop

if TYPE_CHECKING:
    from ybload.report.log import Log

Action = Callable[[list[str], dict[str, Any], Signals], int]
"""Takes the positional arguments and the options that were given, and returns the exit code."""

_URI_PASSWORD = re.compile(r"(://[^:/@\s]*):\S*@")


def run(manual: Manual, action: Action) -> NoReturn:
    """Be the command that `manual` describes."""
    signals, code = Signals(), 0
    try:
        _fill_standard_descriptors()
        if parsed := parse(manual, sys.argv[1:]):
            code = action(*parsed, signals)
        signals.handle(lambda *_: None)
    except (Exception, KeyboardInterrupt) as error:
        signals.handle(lambda *_: None)
        failure = explained(error, signals)
        complain(manual, failure)
        code = exit_code(failure, signals)
    # Taking the interpreter apart takes time, and would wait for a thread that is stuck in a read.
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        write_quietly(stream, "")
    os._exit(code)


def print_lines(lines: Iterable[str]) -> None:
    """Print a command's answer. Unlike a log line, it must not be lost unnoticed."""
    try:
        write_text(sys.stdout, "".join(f"{escaped(line)}\n" for line in lines))
    except BrokenPipeError:
        pass  # The reader, such as head, has all that it wants.
    except OSError as error:
        raise YbloadError(f"Cannot write to standard output: {error.strerror}") from None


def explained(error: BaseException, signals: Signals) -> YbloadError:
    if isinstance(error, YbloadError):
        return error
    # An interrupted import of native code surfaces as an ImportError.
    return signals.cancelled() if signals.received else YbloadError(_unexpected(error))


def complain(manual: Manual, error: YbloadError) -> None:
    """Report a failure that came before the log was open, or in a command that has none."""
    lines = [f"{manual.name}: {error.message}", *error.details]
    if isinstance(error, UsageError):
        lines.append(f"See {manual.name} --help.")
    write_quietly(sys.stderr, "".join(escaped(_URI_PASSWORD.sub(r"\1:***@", line)) + "\n" for line in lines))


def exit_code(error: YbloadError, signals: Signals) -> int:
    return 128 + signals.received if signals.received and isinstance(error, Cancelled) else error.exit_code


def log_unexpected(log: "Log", error: Exception, stop: Stop) -> YbloadError:
    """Log a fault of our own as one line, with its trace at DEBUG, and return the failure that it means."""
    import traceback

    message = _unexpected(error)
    log.fatal("unexpected", f"{message}. Please report it, with the log of a run at --log-level DEBUG")
    log.debug("trace", "Where it was raised:", "".join(traceback.format_exception(error)).splitlines())
    if stop.request(error):
        return YbloadError(message)
    return UnknownOutcome(f"{message}, after the commit began. Check what was written before running again")


@contextmanager
def quick_imports() -> Iterator[None]:
    """Import the heavy libraries inside this block. Its effects suit a process that is ours alone."""
    # numpy would start a thread for each core, which spin at first and are never used.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Imports make many objects and no garbage.
    gc.disable()
    # Where they are installed, pyarrow imports pandas on making its first array, and structlog imports much
    # of rich, for tracebacks. We use neither feature. None in sys.modules says that a module is absent.
    modules: dict[str, Any] = sys.modules
    modules.setdefault("pandas", None)
    modules.setdefault("rich", None)
    try:
        import structlog  # noqa: F401

        if modules["rich"] is None:
            del modules["rich"]  # The progress bar needs it.
        yield
    finally:
        gc.freeze()
        gc.enable()


def _unexpected(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory"
    return f"Unexpected {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def _fill_standard_descriptors() -> None:
    """If one was closed, a connection could get its number and be read as data or receive messages."""
    with suppress(OSError):
        while (spare := os.open(os.devnull, os.O_WRONLY)) <= 2:
            pass
        os.close(spare)
