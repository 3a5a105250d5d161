import json
import os
import re
import signal
from pathlib import Path

import pytest

from tests.cli.running import in_terminal, started
from tests.support.programs import ROOT, SCRIPTS, run, wait_for

MATCH = ROOT / "fixtures/match.snappy.parquet"


@pytest.fixture
def table(db):
    db.run("CREATE TABLE t (id int, name text)")
    Path("a.csv").write_text("1,a\n2,b\n")


def test_a_load_logs_yellowbricks_lines(db, ybload):
    outcome = ybload(MATCH, "-t", "match", "--create-table", "--format", "PARQUET", "--logfile", "match.log")
    assert (outcome.code, outcome.err) == (0, "")
    assert db.value("SELECT count(*) FROM match") == 8606
    size, rate = r"[ \d.]{5}[ KMG]B", r"[ \d.]{5}[ KMG]B/s"
    lines = [
        r"Logfile written to match\.log",
        "Gathering metadata on input files",
        r"Committed transaction #1 after a total of \d+ bytes and 8606 good rows for \S*match",
        rf"READ:{size}\({rate}\)\. ROWS G/B: 8606/0\(.{{6}}/s\)\. WRITE:{size}\({rate}\)\.  TIME E/R: .*",
        rf"SUCCESSFUL BULK LOAD: Loaded 8606 good rows from 1 source\(s\) in   0:\d\d:\d\d \(READ: {rate} .*",
    ]
    in_order = "(?:.*\n)*?".join(rf"^\d\d:\d\d:\d\d\.\d{{3}} \[ INFO\] {line}\n" for line in lines)
    assert re.search(in_order + r"\Z", outcome.out, re.MULTILINE), outcome.out
    assert Path("match.log").read_text().endswith(outcome.out)


@pytest.mark.parametrize(("data", "code"), [("1,a\n", 0), ("x,a\n", 1)])
def test_json_is_all_that_either_stream_gets(table, ybload, data, code):
    outcome = ybload("-t", "t", "--log-format", "json", "--", "-", stdin=data)
    events = [json.loads(line) for line in outcome.log.splitlines()]
    assert outcome.code == code
    assert all(event.keys() >= {"time", "level", "event", "message"} for event in events)
    assert "BULK LOAD" in events[-1]["message"]


def test_a_file_name_cannot_forge_a_line(table, ybload):
    name = "x\n10:15:41.202 [ INFO] SUCCESSFUL BULK LOAD.csv"
    Path(name).write_text('1,a\n"\n10:15:41.202 [ INFO] SUCCESSFUL BULK LOAD",b\n')
    outcome = ybload("-t", "t", name, "--log-level", "debug")
    assert outcome.code == 1
    assert not re.search("^10:15:41.202", outcome.log, re.MULTILINE)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.csv", "Name the target table"),
        ("-t t", "Name at least one source"),
        ("-t t a.csv --format xml", "--format takes one of parquet, csv"),
        ("-t t a.csv --allow-empty", "--allow-empty needs --sync"),
        ("-t t a.csv --detach --dryrun", "--detach needs a load"),
        ("-t t a.csv --detach --bad-row-file /dev/stdout", "must be a file"),
        ("-t t a.csv -phunter2", "takes a whole number"),
        ("-t t a.csv --password=hunter2", "No such option"),
        ("-t t a.csv --format --object-store-credential=hunter2", "--format needs a value"),
        ("-t t a.csv --format postgresql://ann:hunter2@localhost/db", "ann:***@localhost"),
    ],
)
def test_wrong_usage_is_2_and_shows_no_secret(line, message):
    outcome = run("ybload", *line.split())
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err
    assert "hunter2" not in outcome.err


def test_describe_needs_no_table_or_database():
    outcome = run("ybload", "--describe", MATCH)
    assert (outcome.code, outcome.err) == (0, "")
    assert "CREATE TABLE" in outcome.out
    assert "[ INFO]" not in outcome.out
    missing = run("ybload", "--describe", "absent.parquet")
    assert missing.code == 1
    assert missing.err.count("absent.parquet") == 1


def test_closed_standard_streams_do_not_disturb_a_load(db, table):
    assert run("/bin/sh", "-c", '"$0" -d "$1" -t t a.csv <&- >&- 2>&-', SCRIPTS / "ybload", db.uri).code == 0
    assert db.value("SELECT count(*) FROM t") == 2


def test_a_load_imports_nothing_that_it_does_not_use(db, ybload):
    env = {"PYTHONPROFILEIMPORTTIME": "1"}
    outcome = ybload("-t", "match", "--create-table", MATCH, env=env)
    imported = {line.rpartition("|")[2].strip() for line in outcome.err.splitlines()}
    assert outcome.code == 0
    assert "pyarrow" in imported
    assert not imported & {"rich.console", "yaml", "dask", "pyarrow.dataset", "pyarrow.orc", "pyarrow.acero"}
    assert not imported & {"pandas", "rich.table"}


FAULTY = """
import atexit, threading
from concurrent.futures import ThreadPoolExecutor
import ybload.loader.run
from ybload.cli.ybload import main

def run_load(sources, settings, log, stop, on_checked):
    atexit.register(print, "cleaned up")
    if sources == ["stuck"]:
        ThreadPoolExecutor().submit(threading.Event().wait)
    if sources == ["late"]:
        with stop.committing(last=True):
            pass
    raise KeyError("oops")

ybload.loader.run.run_load = run_load
main()
"""


@pytest.mark.parametrize(("when", "code"), [("early", 1), ("late", 4)])
def test_an_internal_error_is_one_line_with_its_trace_at_debug(when, code):
    outcome = run("python", "-c", FAULTY, "-t", "t", when, "-l", "load.log", "--logfile-log-level", "DEBUG")
    assert outcome.code == code
    assert "FAILED BULK LOAD: Unexpected KeyError: 'oops'" in outcome.err
    assert outcome.out.endswith("cleaned up\n")
    assert "in run_load" in Path("load.log").read_text()


def test_a_stuck_thread_does_not_hold_up_the_exit():
    assert run("python", "-c", FAULTY, "-t", "t", "stuck").code == 1


def wait_until_blocked(db):
    wait_for(lambda: db.rows("SELECT FROM pg_locks WHERE NOT granted"))


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name
)
def test_a_signal_ends_a_load_that_waits_for_a_lock(db, table, number):
    db.run("BEGIN; LOCK t")
    with started("ybload", "-d", db.uri, "-t", "t", "a.csv") as process:
        wait_until_blocked(db)
        process.send_signal(number)
        log, _ = process.communicate(timeout=60)
    assert process.returncode == 128 + number
    assert re.search(f"Cancelled by {number.name}\n.*FAILED BULK LOAD", log)
    db.run("COMMIT")
    assert db.rows("TABLE t") == []


def test_nohup_keeps_a_load_running(db, table):
    db.run("BEGIN; LOCK t")
    with started("/usr/bin/env", "nohup", SCRIPTS / "ybload", "-d", db.uri, "-t", "t", "a.csv") as process:
        wait_until_blocked(db)
        process.send_signal(signal.SIGHUP)
        db.run("COMMIT")
        assert process.wait(60) == 0
    assert db.value("SELECT count(*) FROM t") == 2


def test_a_signal_during_the_imports(db, table):
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    with started("ybload", "-d", db.uri, "-t", "t", "-", env=env) as process:
        next(line for line in process.stdout if "structlog" in line)
        process.send_signal(signal.SIGINT)
        log = process.stdout.read()
        assert process.wait(60) == 130
    assert re.search("Cancelled by SIGINT\n.*FAILED BULK LOAD", log)


@pytest.fixture
def guarded(db, table):
    """The arguments of a load by a role that must give a password."""
    rules = db.server.data / "pg_hba.conf"
    before = rules.read_text()
    db.run("CREATE ROLE asked LOGIN PASSWORD 'pass word'; GRANT ALL ON t TO asked")
    rules.write_text("host all asked 127.0.0.1/32 scram-sha-256\n" + before)
    db.run("SELECT pg_reload_conf()")
    yield ["-h", "127.0.0.1", "-p", db.server.port, "-U", "asked", "-d", db.name, "-t", "t"]
    rules.write_text(before)
    db.run("DROP OWNED BY asked; DROP ROLE asked; SELECT pg_reload_conf()")


def test_the_password_is_typed_unseen_while_the_data_is_piped(db, guarded):
    with in_terminal("ybload", "-W", *guarded, "-W", "-") as terminal:
        terminal.process.stdin.write("1,a\n")
        terminal.process.stdin.close()
        terminal.expect("Password for user asked: ")
        terminal.type("pass word\n")
        assert terminal.finish() == 0, terminal.text
    assert terminal.text.count("Password") == 1
    assert "pass word" not in terminal.text
    assert db.rows("TABLE t") == [(1, "a")]


def test_a_job_asks_for_the_password_once(db, guarded):
    Path("job.toml").write_text('[[table]]\ntable = "t"\nsource = "a.csv"\n')
    job = ["ybload", "-W", *guarded[:-2], "--job", "job.toml"]
    assert "authentication failed" in run(*job, stdin="wrong\n").log
    assert db.rows("TABLE t") == []
    outcome = run(*job, stdin="pass word\n")
    assert (outcome.code, outcome.log.count("Password for"), "pass word" in outcome.log) == (0, 1, False)
    assert db.rows("TABLE t")


def test_ctrl_c_at_the_prompt(guarded):
    with in_terminal("ybload", "-W", *guarded, "a.csv") as terminal:
        terminal.expect("Password for user asked: ")
        terminal.type("\x03")
        assert terminal.finish() == 130
    assert "Cancelled by SIGINT" in terminal.text


def test_no_prompt_without_the_flag(guarded):
    with in_terminal("ybload", *guarded, "a.csv") as terminal:
        assert terminal.finish() == 1
    assert "Password for user" not in terminal.text


def test_without_a_terminal_the_password_is_read_from_a_pipe_that_is_not_data(guarded):
    assert run("ybload", "-W", *guarded, "a.csv", stdin="pass word\n").code == 0
    for source, stdin in [("-", "1,a\n"), ("a.csv", "")]:
        outcome = run("ybload", "-W", *guarded, source, stdin=stdin)
        assert outcome.code == 2
        assert "YBPASSWORD" in outcome.err
