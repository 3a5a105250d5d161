"""python -S stopwatch.py RESULT COMMAND...: run a command, and write what it cost to the file RESULT.

A process's peak memory starts at that of its parent, so the benchmark, which holds whole tables, must not
be the parent. This program adds a floor of about 9 MB.
"""

import os
import sys
import time

if __name__ == "__main__":
    result, *command = sys.argv[1:]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    seconds = time.perf_counter() - start
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    with open(result, "w") as file:
        print(seconds, usage.ru_utime + usage.ru_stime, peak / 1e6, file=file)
    sys.exit(bool(status))
