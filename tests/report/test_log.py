import json
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from pathlib import Path

import orjson
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.programs import ROOT
from ybload.errors import YbloadError
from ybload.options.shared import LogOptions
from ybload.report.lines import json_line, text_lines
from ybload.report.log import open_log

CLOCK = r"\d\d:\d\d:\d\d\.\d{3} "
FORGED = "\n10:15:41.202 [ INFO] SUCCESSFUL BULK LOAD"
ANY_TEXT = st.lists(st.characters() | st.sampled_from([*"\r\n\x0b\x1b\x85\u2028\udcff", FORGED[1:]])).map(
    "".join
)


def log_each_level(**options):
    with open_log(LogOptions(**options)) as log:
        for write in (log.debug, log.info, log.warn, log.error, log.fatal):
            write("sample", "text")


def levels(text):
    return re.findall(rf"^{CLOCK}\[(.....)\] text$", text, re.MULTILINE)


@pytest.mark.parametrize(
    ("options", "out", "err"),
    [
        ({}, [" INFO"], [" WARN", "ERROR", "FATAL"]),
        ({"log_level": "DEBUG"}, ["DEBUG", " INFO"], [" WARN", "ERROR", "FATAL"]),
        ({"log_level": "ERROR"}, [], ["ERROR", "FATAL"]),
        ({"log_level": "OFF"}, [], []),
        ({"quiet": True}, [], [" WARN", "ERROR", "FATAL"]),
        ({"quiet": True, "log_level": "OFF"}, [], []),
    ],
)
def test_levels_choose_lines_and_streams(capsys, options, out, err):
    log_each_level(**options)
    assert [levels(text) for text in capsys.readouterr()] == [out, err]


def test_the_file_has_its_own_level_and_the_date_of_each_run(capsys):
    log_each_level(log_level="OFF", logfile="load.log", logfile_log_level="ERROR")
    log_each_level(log_level="OFF", logfile="load.log")
    text = Path("load.log").read_text()
    assert levels(text) == ["ERROR", "FATAL", " INFO", " WARN", "ERROR", "FATAL"]
    assert text.count(f" on {date.today()} ") == 2
    assert capsys.readouterr() == ("", "")


def test_details_follow_as_yellowbrick_prints_them():
    entry = {
        "time": datetime(2021, 12, 15, 16, 43, 27, 539999),
        "level": "FATAL",
        "message": "No source field found for the following destination columns:",
        "details": ["   languages", "Source Fields:"],
    }
    assert text_lines(entry) == (
        "16:43:27.539 [FATAL] No source field found for the following destination columns:\n"
        "   languages\n"
        "Source Fields:\n"
    )


@given(ANY_TEXT, st.lists(ANY_TEXT, max_size=3))
@example(f"a.csv{FORGED}", [FORGED, FORGED[1:], "  " + FORGED[1:]])
def test_no_value_starts_a_text_line(message, details):
    text = text_lines({"time": datetime.now(), "level": "INFO", "message": message, "details": details})
    first, *others = text.encode().decode().splitlines()
    assert re.match(CLOCK, first)
    assert len(others) == len(details)
    assert not any(re.match(rf"\s*{CLOCK}\[", line) for line in others)
    assert "\x1b" not in text


@given(ANY_TEXT)
def test_json_is_one_strictly_valid_line(value):
    [line] = json_line({"value": value}).splitlines()
    parsed = orjson.loads(line)["value"]
    assert parsed == value or re.search("[\ud800-\udfff]", value)


def test_a_name_that_is_not_utf8_shows_its_bytes(capsys):
    with open_log(LogOptions()) as log:
        log.info("source", "caf\udce9.csv")
    assert capsys.readouterr().out.endswith(" caf\\xe9.csv\n")


def test_json_events_keep_their_fields(capsys):
    with open_log(LogOptions(log_format="json", logfile="load.log")) as log:
        log.info("totals", "Done", ["more"], rows=3)
    out = capsys.readouterr().out
    assert out == Path("load.log").read_text()
    _, event = map(json.loads, out.splitlines())
    assert datetime.fromisoformat(event.pop("time")).tzinfo
    assert event == {"level": "INFO", "event": "totals", "message": "Done", "rows": 3, "details": ["more"]}


def test_lines_of_many_threads_stay_whole():
    with open_log(LogOptions(logfile="load.log", log_level="OFF")) as log, ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: log.warn("sample", "text"), range(400)))
    assert levels(Path("load.log").read_text()) == [" WARN"] * 400


def test_a_program_that_turns_its_own_logging_off_keeps_the_file():
    logging.disable()
    try:
        log_each_level(logfile="load.log", log_level="OFF")
    finally:
        logging.disable(logging.NOTSET)
    assert levels(Path("load.log").read_text()) == [" INFO", " WARN", "ERROR", "FATAL"]


def test_a_log_that_cannot_be_opened_is_a_failure():
    with pytest.raises(YbloadError, match=r"Cannot write the log to no/load\.log: No such file"):
        log_each_level(logfile="no/load.log")


def test_a_full_disk_is_reported_once_and_stops_nothing(capsys):
    log_each_level(logfile="/dev/full")
    err = capsys.readouterr().err
    assert err.count("Lines are missing from /dev/full") == 1
    assert levels(err) == [" WARN", "ERROR", "FATAL"]


def test_the_manual_lists_the_events_of_the_code():
    code = "".join(path.read_text() for path in (ROOT / "ybload").rglob("*.py"))
    logged = re.findall(r'(?:log\.(?:debug|info|warn|error|fatal)\)?\(|\blog\(|"event":)\s*"(\w+)",', code)
    listed = re.findall(r"^\| `(\w+)` \| [A-Z]+ \|", (ROOT / "docs/logs.md").read_text(), re.MULTILINE)
    assert set(logged) == {*listed, "detached"}, "update the table in docs/logs.md"
