import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.programs import run
from ybload.cli.pages import MANUALS
from ybload.cli.parser import parse
from ybload.cli.ybload import MANUAL
from ybload.errors import UsageError
from ybload.version import __version__


def parsed(line):
    return parse(MANUAL, shlex.split(line))


@pytest.mark.parametrize(
    ("line", "sources", "values"),
    [
        ("a -t t b --format=csv", ["a", "b"], {"table": "t", "format": "csv"}),
        ("-h db -p5433 -Ubob", [], {"host": "db", "port": 5433, "username": "bob"}),
        ("-W -U a -W -U b", [], {"prompt": True, "username": "b"}),
        ("--format CSV --format csv", [], {"format": "csv"}),
        ("-qW", [], {"prompt": True, "quiet": True}),
        ("--trim-white TRUE a", ["a"], {"trim_white": True}),
        ("--parse-header-line false a", ["a"], {"parse_header_line": False}),
        ("--dryrun --dry-run=false", [], {"dryrun": False}),
        ("--dryrun false --dryrun", [], {"dryrun": True}),
        ("-t true false", ["false"], {"table": "true"}),
        ("-q -", ["-"], {"quiet": True}),
        ("-q -- - true -W @a", ["-", "true", "-W", "@a"], {"quiet": True}),
        ("--max-bad-rows -1 --max-bad-ratio .5", [], {"max_bad_rows": -1, "max_bad_ratio": 0.5}),
        ("--nullmarker @N --delimiter @", [], {"nullmarker": ("@N",), "delimiter": "@"}),
        ("--nullmarker '' --emptymarker=-q", [], {"nullmarker": ("",), "emptymarker": "-q"}),
        ("--nullmarker -- -q", [], {"nullmarker": ("--",), "quiet": True}),
        ("--set a=1 --set=b=2", [], {"set": ("a=1", "b=2")}),
    ],
)
def test_habits(line, sources, values):
    assert parsed(line) == (sources, values)


def test_files_of_arguments():
    Path("inner").write_text("\ufeff-q\r\ntrue\r\n")
    Path("outer").write_text(
        "# it's a comment\n--delimiter \\t --nullmarker #N/A\n"
        "-t '\"Sales\".\"Q 1\"' @inner\n--emptymarker ''\n-U a"
    )
    values = {"delimiter": "\\t", "nullmarker": ("#N/A",), "table": '"Sales"."Q 1"', "emptymarker": ""}
    assert parsed("@outer a.csv -U b") == (["a.csv"], values | {"quiet": True, "username": "b"})


@pytest.mark.parametrize("line", ["@args -t b", "-t b @args"])
def test_the_command_line_wins_over_a_file(line):
    Path("args").write_text("-t a")
    assert parsed(line) == ([], {"table": "b"})


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"@args @args", "name itself"), (b"-t 'a", "never closed"), (b"PAR1\0", "not a file of arguments")],
)
def test_bad_files_of_arguments(content, message):
    Path("args").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        parsed("@args")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("@absent", "Cannot read arguments from absent"),
        ("@/dev/zero", "at most 16 MB"),
        ("--logfile --dryrun -t t a", "--logfile needs a value"),
        ("a -t", "-t needs a value"),
        ("--dryrun=maybe", "true, false"),
        ("-ta a.csv --table b b.csv", "--table takes one value, but is given both 'a' and 'b'"),
        ("--date-style DMY --date-style=MDY", "takes one value"),
        ("--dry", "No such option"),
        ("--connections 1.5", "whole number"),
    ],
)
def test_refusals(line, message):
    with pytest.raises(UsageError, match=message):
        parsed(line)


FLAGS = [flag for entry in MANUAL.options() for flag in entry.declaration.flags]


@given(
    st.lists(st.sampled_from([*FLAGS, "--", "-", "", "true", "1", "=", "-=", "@", "-qt", "--=x"]), max_size=6)
)
def test_any_arguments_parse_or_are_refused(arguments):
    try:
        sources, values = parse(MANUAL, arguments)
    except UsageError as error:
        assert error.message
    else:
        assert set(sources) <= set(arguments)
        assert set(values) <= {entry.name for entry in MANUAL.options()}


@pytest.mark.parametrize("manual", MANUALS, ids=lambda manual: manual.name)
def test_help_has_every_option_and_its_examples_parse(manual, capsys):
    assert parse(manual, ["--help"]) is None
    text = capsys.readouterr().out
    assert all(entry.flags in text for entry in manual.options())
    assert all(f"\n{heading}:\n" in text for heading in manual.sections())
    for command in manual.examples.values():
        assert command in text
        [ours] = [part for part in command.split(" | ") if part.startswith(manual.name)]
        assert parse(manual, shlex.split(ours)[1:])


@pytest.mark.parametrize("manual", MANUALS, ids=lambda manual: manual.name)
def test_version_needs_no_heavy_library(manual):
    outcome = run(manual.name, "--version", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert (outcome.code, outcome.out) == (0, f"{manual.name} {__version__}\n")
    imported = {line.rpartition("|")[2].strip() for line in outcome.err.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "pyarrow", "psycopg", "rich", "structlog", "yaml", "importlib.metadata"}


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("ybload --trunc", "plain,--truncate-before-insert"),
        ("ybload --format P", "plain,parquet"),
        ("ybload --logfile lo", "file,lo"),
        ("ybload -t t ma", "file,ma"),
        ("ybjobs ca", "plain,cancel"),
    ],
)
def test_completion(line, offered):
    command, *words = line.split()
    env = {f"_{command.upper()}_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(len(words))}
    outcome = run(command, env=env)
    assert (outcome.code, outcome.out.strip()) == (0, offered)


def test_help_leads_with_the_common_options(capsys):
    parse(MANUAL, ["--help"])
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line.startswith("  -")]
    assert listed[:3] == ["-d,", "-t,", "--sync"]
    assert listed.count("--sync") == 1
