"""How far a run has got: a live bar on a terminal, else a throughput line every few seconds."""

import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Self

from ybload.counts import Counts
from ybload.report.log import Log

LINE_SECONDS = 5.0
# A run that ends sooner needs no bar, and is spared the import of rich.
BAR_AFTER_SECONDS = 0.5
REDRAW_SECONDS = 0.2


class ProgressMeter:
    """Reports `counts()` while its `with` block runs. `total_bytes` may be set once it is known."""

    def __init__(self, log: Log, counts: Callable[[], Counts], total_bytes: int | None) -> None:
        self.total_bytes = total_bytes
        self._log = log
        self._counts = counts
        self._started = time.monotonic()
        self._ended: float | None = None
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._report, name="ybload-meter", daemon=True)

    def __enter__(self) -> Self:
        self._started = time.monotonic()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finish()

    @property
    def seconds(self) -> float:
        """Time since the meter was started, up to its end."""
        return (self._ended or time.monotonic()) - self._started

    def final(self) -> None:
        """Stop the clock and log the final throughput line."""
        self._finish()
        self._log_line()

    def summary(self) -> str:
        counts, seconds = self._counts(), self.seconds
        read, written = _rate(counts.bytes_read, seconds), _rate(counts.bytes_written, seconds)
        return f"in {_clock(seconds)} (READ: {read}B/s WRITE: {written}B/s)"

    def _finish(self) -> None:
        self._ended = self._ended or time.monotonic()
        self._done.set()
        if self._thread.is_alive():
            self._thread.join()

    def _report(self) -> None:
        if not self._log.console.on_terminal:
            while not self._done.wait(LINE_SECONDS):
                self._log_line()
        elif not self._done.wait(BAR_AFTER_SECONDS):
            try:
                self._draw_until_done()
            finally:
                self._log.console.show_status("")

    def _draw_until_done(self) -> None:
        from ybload.report.bar import bar_line

        next_line = LINE_SECONDS
        while not self._done.is_set():
            counts, seconds = self._counts(), self.seconds
            text = (
                f"{counts.good_rows:,} rows, {counts.bad_rows:,} bad  {_rate(counts.bytes_read, seconds)}B/s"
                f"  {_clock(seconds).strip()}/{_clock(self._remaining(counts)).strip()}"
            )
            self._log.console.show_status(bar_line(self.fraction_done(counts), text))
            if seconds >= next_line:
                self._log_line(file_only=True)
                next_line = seconds + LINE_SECONDS
            self._done.wait(REDRAW_SECONDS)

    def _log_line(self, file_only: bool = False) -> None:
        counts, seconds = self._counts(), self.seconds
        fields = asdict(counts)
        fields.update(seconds=round(seconds, 3), share=self.fraction_done(counts))
        line = throughput_line(counts, seconds, self._remaining(counts))
        self._log.info("progress", line, file_only=file_only, **fields)

    def fraction_done(self, counts: Counts) -> float | None:
        return min(counts.bytes_read / self.total_bytes, 1.0) if self.total_bytes else None

    def _remaining(self, counts: Counts) -> float | None:
        done = self.fraction_done(counts)
        return self.seconds * (1 - done) / done if done and done < 1 and not self._ended else None


def throughput_line(counts: Counts, seconds: float, remaining: float | None) -> str:
    return (
        f"READ:{_scaled(counts.bytes_read)}B({_rate(counts.bytes_read, seconds)}B/s). "
        f"ROWS G/B: {counts.good_rows}/{counts.bad_rows}({_rate(counts.rows_read, seconds)}/s). "
        f"WRITE:{_scaled(counts.bytes_written)}B({_rate(counts.bytes_written, seconds)}B/s).  "
        f"TIME E/R: {_clock(seconds)}/{_clock(remaining)}"
    )


def size_text(size: float) -> str:
    """A number of bytes for use in a sentence: `41.07KB`, `260.0 B`."""
    return _scaled(size).lstrip() + "B"


def _rate(amount: int, seconds: float) -> str:
    return _scaled(amount / seconds if seconds else 0)


def _scaled(amount: float) -> str:
    """Five characters and a unit's prefix, in steps of 1024."""
    prefixes = " KMGTPE"
    while amount >= 1024 and prefixes[1:]:
        amount, prefixes = amount / 1024, prefixes[1:]
    decimals = 2 if round(amount, 2) < 100 else 1 if round(amount, 1) < 1000 else 0
    return f"{amount:5.{decimals}f}{prefixes[0]}"


def _clock(seconds: float | None) -> str:
    if seconds is None:
        return " --:--:--"
    whole = int(seconds)
    return f"{whole // 3600:3}:{whole // 60 % 60:02}:{whole % 60:02}"
