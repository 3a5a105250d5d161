"""The life of a command's process: a quick start, one line for any failure, and a quick exit."""

import atexit
import gc
import os
import sys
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

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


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
    return signals.cancelled() if signals.received else YbloadError(unexpected(error))


def complain(manual: Manual, error: YbloadError) -> None:
    """Report a failure that came before the log was open, or in a command that has none."""
    lines = [f"{manual.name}: {error.message}", *error.details]
    if isinstance(error, UsageError):
        lines.append(f"See {manual.name} --help.")
    write_quietly(sys.stderr, "".join(escaped(redact(line)) + "\n" for line in lines))


def exit_code(error: YbloadError, signals: Signals) -> int:
    return 128 + signals.received if signals.received and isinstance(error, Cancelled) else error.exit_code


@contextmanager
def quick_imports() -> Iterator[None]:
    """Import the heavy libraries inside this block. Its effects suit a process that is ours alone."""
    # numpy would start a thread for each core, which spin at first and are never used.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    _keep_freed_memory()
    # Imports make many objects and no garbage.
    gc.disable()
    # Where they are installed, pyarrow imports pandas on making its first array, and structlog imports much
    # of rich, for tracebacks. We use neither feature, though the progress bar needs rich later.
    absent = _Absent({"pandas", "rich"})
    sys.meta_path.insert(0, absent)
    try:
        import structlog  # noqa: F401

        absent.names.remove("rich")
        yield
    finally:
        gc.freeze()
        gc.enable()


def _keep_freed_memory() -> None:
    """glibc would give each batch's buffers back to the system, and the next batch would fault them in."""
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_TRIM_THRESHOLD, 256 << 20)
        mallopt(_MMAP_THRESHOLD, 32 << 20)


class _Absent:
    """Makes packages look as if they were not installed."""

    def __init__(self, names: set[str]) -> None:
        self.names = names

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in self.names:
            raise ModuleNotFoundError(f"ybload does not use {name}", name=name)


def _fill_standard_descriptors() -> None:
    """If one was closed, a connection could get its number and be read as data or receive messages."""
    with suppress(OSError):
        while (spare := os.open(os.devnull, os.O_WRONLY)) <= 2:
            pass
        os.close(spare)
