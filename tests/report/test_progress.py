import re
from pathlib import Path

import pytest

from tests.cli.running import in_terminal, started
from tests.support.programs import wait_for
from ybload.counts import Counts
from ybload.report.progress import size_text, throughput_line

# Stands a quarter of the way through until its input ends.
RUN = """
import sys
from ybload.options.shared import LogOptions
from ybload.report import progress
from ybload.counts import Counts
from ybload.report.log import open_log

progress.LINE_SECONDS = progress.BAR_AFTER_SECONDS = progress.REDRAW_SECONDS = 0.02
counts = Counts(rows_read=12347, bad_rows=2, bytes_read=250)
options = LogOptions(logfile="load.log")
with open_log(options) as log, progress.ProgressMeter(log, lambda: counts, 1000) as meter:
    for line in sys.stdin:
        log.warn("sample", line.strip())
    meter.final()
"""


@pytest.mark.parametrize(
    ("counts", "seconds", "line"),
    [
        (
            Counts(rows_read=8606, bytes_read=42056, bytes_written=292604),
            2.348,
            "READ:41.07KB(17.49KB/s). ROWS G/B: 8606/0( 3.58K/s). WRITE:285.7KB(121.7KB/s).  "
            "TIME E/R:   0:00:02/ --:--:--",
        ),
        (
            Counts(rows_read=3, bytes_read=1843, bytes_written=260),
            1.1007,
            "READ: 1.80KB( 1.64KB/s). ROWS G/B: 3/0( 2.73 /s). WRITE:260.0 B(236.2 B/s).  "
            "TIME E/R:   0:00:01/ --:--:--",
        ),
    ],
)
def test_the_throughput_line_is_yellowbricks(counts, seconds, line):
    assert throughput_line(counts, seconds, None) == line


def test_good_and_bad_rows_and_long_times():
    line = throughput_line(Counts(rows_read=10, bad_rows=3), 3723, 59.9)
    assert "ROWS G/B: 7/3(" in line
    assert line.endswith("TIME E/R:   1:02:03/  0:00:59")


@pytest.mark.parametrize(
    ("size", "text"),
    [(0, "0.00 B"), (1023, "1023 B"), (1024, "1.00KB"), (102399, "100.0KB"), (5 << 40, "5.00TB")],
)
def test_sizes(size, text):
    assert size_text(size) == text


@pytest.mark.parametrize("columns", [100, 30])
def test_a_terminal_gets_a_bar_that_leaves_no_trace(columns):
    with in_terminal("python", "-c", RUN, columns=columns) as terminal:
        terminal.expect(" 25%  12,345 rows, 2 bad")
        assert len(terminal.screen()[-1]) < columns
        print("in between", file=terminal.process.stdin, flush=True)
        terminal.expect("in between")
        wait_for(lambda: "READ:" in Path("load.log").read_text())
        terminal.process.stdin.close()
        assert terminal.finish() == 0
    assert ("━" in terminal.text) == (columns == 100)
    left = [re.sub(r"^[\d:.]+ ", "", line)[:18] for line in terminal.screen()]
    assert left == ["[ INFO] Logfile wr", "[ WARN] in between", "[ INFO] READ:250.0", ""]


def test_a_dumb_terminal_gets_lines():
    with in_terminal("python", "-c", RUN, term="dumb") as terminal:
        terminal.expect("ROWS G/B: 12345/2")
    assert "\x1b" not in terminal.text


def test_a_pipe_gets_lines_and_no_control_codes():
    with started("python", "-c", RUN) as process:
        lines = [process.stdout.readline() for _ in range(3)]
    assert all(re.fullmatch(r"[\d:.]+ \[ INFO\] READ:[ -~]+/  0:\d\d:\d\d\n", line) for line in lines[1:])


def test_a_reader_that_goes_away_does_not_end_the_run():
    with started("python", "-c", RUN + "import os; os._exit(0)") as process:
        process.stdout.close()
        process.stdin.write("unseen\n")
        process.stdin.close()
        assert process.wait() == 0
    assert "unseen" in Path("load.log").read_text()
