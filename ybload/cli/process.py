"""Running a command's process: a quick start, one line for any failure, and a quick exit."""

import atexit
import gc
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from ybload.cli.manual import Manual
from ybload.cli.parser import parse
from ybload.cli.signals import Signals
from ybload.errors import Cancelled, UsageError, YbloadError, unexpected
from ybload.redact import redact
from ybload.report.lines import escaped, write_quietly, write_text

Action = Callable[[list[str], dict[str, Any], Signals], int]
"""Takes the positional arguments and the options that were given, and returns the exit code."""

# The numbers of glibc's mallopt parameters.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_THREAD_EXIT_TIMEOUT = 0.2


def run(manual: Manual, action: Action) -> NoReturn:
    """Parse the command line by `manual`, call `action`, and exit with its code."""
    signals, code = Signals(), 0
    # Exit handlers run in reverse order, so this one ends the process after those of the libraries. That
    # skips the interpreter's teardown, which is slow.
    atexit.register(lambda: _flush_and_exit(code))
    try:
        _fill_standard_descriptors()
        if parsed := parse(manual, sys.argv[1:]):
            code = action(*parsed, signals)
        signals.handle(lambda *_: None)
    except SystemExit as request:  # From click's shell completion.
        code = 1 if request.code else 0
    except (Exception, KeyboardInterrupt) as error:
        signals.handle(lambda *_: None)
        failure = as_failure(error, signals)
        print_failure(manual, failure)
        code = exit_code(failure, signals)
    # Before the exit handlers, Python waits for every executor's threads, even one that is stuck in a read.
    timer = threading.Timer(_THREAD_EXIT_TIMEOUT, _flush_and_exit, [code])
    timer.daemon = True
    timer.start()
    atexit.register(timer.cancel)
    sys.exit(code)


def _flush_and_exit(code: int) -> NoReturn:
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


def as_failure(error: BaseException, signals: Signals) -> YbloadError:
    if isinstance(error, YbloadError):
        return error
    # An interrupted import of native code surfaces as an ImportError.
    return signals.cancelled() if signals.received else YbloadError(unexpected(error))


def print_failure(manual: Manual, error: YbloadError) -> None:
    """Report a failure that came before the log was open, or in a command that has none."""
    lines = [f"{manual.name}: {error.message}", *error.details]
    if isinstance(error, UsageError):
        lines.append(f"See {manual.name} --help.")
    write_quietly(sys.stderr, "".join(escaped(redact(line)) + "\n" for line in lines))


def exit_code(error: YbloadError, signals: Signals) -> int:
    return 128 + signals.received if signals.received and isinstance(error, Cancelled) else error.exit_code


@contextmanager
def quick_imports() -> Iterator[None]:
    """Import the heavy libraries inside this block. It changes the whole process, so only commands use it."""
    # numpy would start a thread for each core, which spin at first and are never used.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    _keep_freed_memory()
    # Imports make many objects and no garbage.
    gc.disable()
    try:
        _import_structlog_without_rich()
        yield
    finally:
        gc.freeze()
        gc.enable()


def _import_structlog_without_rich() -> None:
    """structlog imports rich if it can, which takes 80 ms, for tracebacks that ybload does not print.

    The language reference defines that importing a module fails while its entry in `sys.modules` is None.
    """
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]
        try:
            import structlog  # noqa: F401
        finally:
            del sys.modules["rich"]


def _keep_freed_memory() -> None:
    """Stop glibc from returning each batch's buffers to the system, only to ask for them again."""
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_TRIM_THRESHOLD, 256 << 20)
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        # With one heap for all threads, and for Arrow and numpy alike, each reuses what another has freed.
        # For TPC-H's lineitem table that saves a fifth of the memory, and half of the time in the kernel.
        if mallopt(_ARENA_MAX, 1):
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def _fill_standard_descriptors() -> None:
    """Open /dev/null in place of a closed standard stream, or a connection could get its number."""
    with suppress(OSError):
        while (spare := os.open(os.devnull, os.O_WRONLY)) <= 2:
            pass
        os.close(spare)
