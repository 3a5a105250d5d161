import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from tests.cli.running import in_terminal, started
from tests.support import programs
from tests.support.programs import wait_for
from tests.unloader.harness import everything, visible
from ybload.cancel import CancelToken
from ybload.errors import UsageError
from ybload.options.unload import UnloadSettings
from ybload.unloader.run import Unload

# A few megabytes of rows, and then a long wait.
STALLING = """SELECT repeat('x', 1000) AS x, pg_sleep(CASE n WHEN 6000 THEN 600 ELSE 0 END)::text AS y
    FROM generate_series(1, 6000) n"""
BACKEND = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"


def test_the_log_and_the_password_prompt(module_db):
    line = ["-d", module_db.uri, "--select", "SELECT 1 AS a", "-o", "a/b", "-W", "-q", "-l", "log"]
    done = programs.run("ybunload", *line, "--format", "TEXT", "--header", stdin="secret\n")
    assert (done.code, done.out, done.err) == (0, "", "Password for user postgres: \n")
    assert Path("a/b/unload_00001.txt").read_text() == "a\n1\n"
    assert "SUCCESSFUL UNLOAD: Wrote 1 rows to 1 file(s)" in Path("log").read_text()


def test_failure_and_wrong_usage(module_db):
    done = programs.run("ybunload", "-d", module_db.uri, "-t", "absent", "-o", "out")
    assert done.code == 1
    assert '"absent" does not exist' in done.err
    assert "FAILED UNLOAD: No file was added or replaced" in done.err
    assert programs.run("ybunload", "-t", "t", "out").code == 2


@pytest.mark.parametrize(
    "options, message",
    [
        ({"select": "SELECT 1"}, "either -t or --select"),
        ({"table": None}, "either -t or --select"),
        ({"output": ""}, "with -o"),
        ({"output": "-"}, "standard output"),
        ({"output": "gpfdist://127.0.0.1/x"}, "not supported"),
        ({"output": "s3://b/x", "max_file_size": "6GB"}, "at most 5GB"),
        ({"object_store_region": "x"}, "needs -o to be a URI"),
        ({"table": None, "select": "SELECT 1", "connections": 2}, "only a table"),
        ({"format": "parquet", "delimiter": "|", "header": False}, "--delimiter, --header"),
        ({"format": "parquet", "compress": "bzip2"}, "no bzip2"),
        ({"prefix": "_hidden"}, "--prefix"),
        ({"prefix": "a/b"}, "--prefix"),
        ({"max_file_size": "1"}, "1KB or more"),
        ({"max_file_size": "big"}, "1KB or more"),
        ({"delimiter": "||"}, "one ASCII character"),
        ({"delimiter": "0x00"}, "NUL"),
        ({"linesep": "$"}, "LF, CRLF or CR"),
        ({"quote_char": "off"}, "CSV needs its quote"),
        ({"quote_char": ","}, "cannot also be the quote"),
        ({"nullmarker": ["a", "b"]}, "only one --nullmarker"),
        ({"nullmarker": "a,b"}, "--nullmarker cannot hold"),
        ({"format": "text", "escape_char": "off"}, "escapes with a backslash"),
        ({"format": "text", "delimiter": "n"}, "uses in escapes"),
        ({"format": "text", "nullmarker": "\\t"}, "may hold a backslash"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_anything_is_done(options, message):
    with pytest.raises(UsageError, match=message):
        Unload(UnloadSettings.pick({"table": "t", "output": "out"} | options), CancelToken())
    assert os.listdir() == []


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL", "server"])
def test_a_run_that_is_ended_leaves_no_data(db, ending):
    line = ["-d", db.uri, "-o", "out", "--max-file-size", "1MB", "--select"]
    with started("ybunload", *line, STALLING) as process:
        wait_for(lambda: db.rows(f"SELECT {BACKEND}") and len(everything()) > 2)
        assert visible() == []
        if ending == "server":
            second = programs.run("ybunload", *line, "SELECT 1")
            assert (second.code, "Another unload is writing" in second.err) == (1, True)
            db.run(f"SELECT pg_terminate_backend(pid) {BACKEND}")
        else:
            process.send_signal(getattr(signal, ending))
        output = process.communicate(timeout=60)[0]
    assert process.returncode == {"SIGTERM": 143, "SIGKILL": -9, "server": 1}[ending], output
    wait_for(lambda: not db.rows(f"SELECT {BACKEND}"))
    if ending == "SIGKILL":
        assert visible() == []
        assert programs.run("ybunload", *line, "SELECT 1").code == 0
        assert everything() == ["unload_00001.csv"]
    else:
        assert everything() == []
        assert ("Lost the connection" if ending == "server" else "Cancelled by SIGTERM") in output


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_disk_that_takes_no_more(module_db, format):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    query = "SELECT md5(n::text) FROM generate_series(1, 20000) n"
    line = ["-d", module_db.uri, "--select", query, "-o", "out", "--format", format]
    with started("ybunload", *line, preexec_fn=limit, stdin=subprocess.DEVNULL) as process:
        output = process.communicate(timeout=60)[0]
    assert (process.returncode, everything()) == (1, [])
    assert "Cannot write to out: File too large" in output
    assert "Traceback" not in output


def test_a_terminal_gets_a_progress_bar(db):
    with in_terminal("ybunload", "-d", db.uri, "--select", STALLING, "-o", "out") as terminal:
        terminal.expect(" rows, 0 bad")
        terminal.type("\x03")
        assert terminal.finish() == 130
