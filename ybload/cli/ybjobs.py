"""The ybjobs command."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NoReturn

from ybload.cli import process
from ybload.cli.manual import Manual
from ybload.cli.password import PromptOptions, with_typed_password
from ybload.cli.signals import Signals
from ybload.errors import UsageError
from ybload.options.declare import Group, option
from ybload.options.shared import ConnectionOptions
from ybload.report.lines import json_line
from ybload.report.table import table_lines

LoadRow = Mapping[str, Any]

_LISTED = ("id", "state", "progress", "table_name", "label", "rows_loaded", "rows_bad", "started_at")


@dataclass(frozen=True)
class ListOptions(Group):
    """Listing"""

    table: str | None = option(
        None, "-t --table [SCHEMA.]TABLE", "Only the loads of this table, quoted as in SQL."
    )
    label: str | None = option(None, "--label TEXT", "Only the loads with this label.")
    state: tuple[str, ...] = option(
        (),
        "--state running|succeeded|failed|killed|partial|unknown|cancelled",
        "Only the loads in this state. failed also finds those that are killed, partial or unknown.",
    )
    limit: int = option(20, "--limit N", "Only the newest N.", minimum=1, maximum=10**9)


@dataclass(frozen=True)
class OutputOptions(Group):
    """Output"""

    json: bool = option(False, "--json", "Print one JSON value: an array for list, else an object.")


MANUAL = Manual(
    name="ybjobs",
    summary="list, show and cancel the loads that ybload recorded",
    usage=("[OPTIONS] list", "[OPTIONS] show ID", "[OPTIONS] cancel ID", "[OPTIONS] upgrade"),
    description=(
        "Look at the loads that were run with --history, --label, --sync, --skip-loaded or --detach, which "
        "are recorded in the database's ybload schema.",
        "list prints the newest loads, show prints all that is known of one, with its files, and cancel "
        "stops one that is running, on whichever machine. upgrade brings the ybload schema of an earlier "
        "release up to date, which only its owner can do.",
    ),
    groups=(ConnectionOptions, PromptOptions, ListOptions, OutputOptions),
    examples={
        "See the latest loads of a table": "ybjobs -d premdb list -t match",
        "See what has gone wrong": "ybjobs -d premdb list --state failed",
        "Ask for the state of a background load": "ybjobs -d premdb show 42 --json | jq -r .state",
        "Stop it": "ybjobs -d premdb cancel 42",
    },
    exit_codes={
        "0": "Done, whatever the state of the loads shown.",
        "1": "Failed: no such load, nothing to cancel, or no connection.",
        "2": "Wrong usage.",
        "128+N": "Ended by signal N.",
    },
    actions=("list", "show", "cancel", "upgrade"),
)


def main() -> NoReturn:
    process.run(MANUAL, _run)


def _run(words: list[str], values: dict[str, Any], _signals: Signals) -> int:
    action, job_id = _action_and_id(words)
    listing = ListOptions.pick(values)
    if action != "list" and listing != ListOptions():
        raise UsageError("--table, --label, --state and --limit are options of list")
    connection = ConnectionOptions.pick(values)
    if values.get("prompt"):
        connection = with_typed_password(connection)
    with process.quick_imports():
        from ybload.history.queries import cancel_load, list_loads, show_load, upgrade_history

    answer: Any
    if action == "list":
        answer = list_loads(
            connection, table=listing.table, label=listing.label, states=listing.state, limit=listing.limit
        )
    elif action == "upgrade":
        answer = upgrade_history(connection)
    else:
        answer = (show_load if action == "show" else cancel_load)(connection, job_id)
    if values.get("json"):
        process.print_lines([json_line(answer).rstrip("\n")])
    else:
        process.print_lines(_table(_LISTED, answer) if action == "list" else _load_lines(answer))
    return 0


def _action_and_id(words: Sequence[str]) -> tuple[str, int]:
    match [word.lower() for word in words]:
        case ["list" | "upgrade" as action]:
            return action, 0
        case ["show" | "cancel" as action, number] if number.isdecimal() and len(number) < 19:
            return action, int(number)
    raise UsageError("Give one of: list, show ID, cancel ID, upgrade. An ID is a number from the list")


def _load_lines(load: LoadRow) -> list[str]:
    rows = []
    for key, value in load.items():
        if key != "files":
            # An error's further lines are indented, so that none can pass for another key.
            first, *further = _cell(key, value).split("\n") if key == "error" else [_cell(key, value)]
            rows += [[key, first], *(["", line] for line in further)]
    lines = table_lines(rows)
    return [*lines, "", *_table(("source", "size", "rows"), load["files"])] if load.get("files") else lines


def _table(keys: Sequence[str], rows: Sequence[LoadRow]) -> list[str]:
    return table_lines(
        [[key.upper() for key in keys], *([_cell(key, row[key]) for key in keys] for row in rows)]
    )


def _cell(key: str, value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    return f"{value:.0%}" if key == "progress" else str(value)
