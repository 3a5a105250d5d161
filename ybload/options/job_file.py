"""Reading a job file: TOML with the options that all tables share, and a `[[table]]` for each."""

import glob
import os
import re
import tomllib
from collections import Counter
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from ybload.errors import UsageError
from ybload.options.declare import refuse_first
from ybload.options.settings import Settings
from ybload.options.shared import ConnectionOptions, LogOptions
from ybload.sql import shown_table

MAX_BYTES = 16 << 20
_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_DATABASE = {member.name for member, _ in ConnectionOptions.declared()} - {"lock_timeout"}
_WHOLE_JOB = {
    *_DATABASE,
    *(member.name for member, _ in LogOptions.declared()),
    "lock_timeout",
    "dryrun",
    "verify",
}
# --verify drops these options from the file, so that one job file can both load and verify the tables.
_ONLY_FOR_WRITING = {
    *("create_table", "create_partitions", "on_new_field", "truncate_before_insert", "allow_empty"),
    *(
        "before_sql",
        "after_sql",
        "history",
        "label",
        "skip_loaded",
        "allow_removed_files",
        "allow_equal_files",
        "allow_changed_where",
    ),
}


class JobEntry(NamedTuple):
    sources: list[str]
    settings: Settings


def read_job(
    path: str, given: Mapping[str, Any], defaults: Mapping[str, Any], *, connected: bool = False
) -> list[JobEntry]:
    """Return the job's tables. The `given` options win over the file's, and those over the `defaults`.

    If the caller is `connected` already, the database that the file names is ignored.
    """
    given = {name: value for name, value in given.items() if value is not None}
    if "table" in given:
        raise UsageError("A job takes its tables from the job file, so it cannot be given one")
    Settings.check_names(given)
    top = _parsed(path)
    tables = top.pop("table", None)
    top = {name: value for name, value in top.items() if not (connected and name in _DATABASE)}
    if not tables or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        likely = "".join(f". It has {key} in its place" for key in get_close_matches("table", top, 1))
        raise UsageError(f"{path} needs a [[table]] section for each table{likely}")
    folder, where = os.path.dirname(path), path
    try:
        shared, entries = _values(top, folder, given), []
        for number, table in enumerate(tables, 1):
            where = f"{path}, [[table]] number {number}"
            if misplaced := sorted(_WHOLE_JOB & table.keys()):
                raise UsageError(f"{misplaced[0]} is for the whole job, so it goes above the first [[table]]")
            entries.append(_entry({**defaults, **shared, **_values(table, folder, given)}, given))
        where = path
        _refuse_sharing(entries)
    except UsageError as error:
        raise UsageError(f"{where}: {error.message}", error.details) from None
    return entries


def _parsed(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UsageError(f"{path} is not a job file: it must be TOML of at most 16 MB")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read the job file {path}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"The job file {path} is not UTF-8 text") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"The job file {path} is not valid TOML: {error}") from None


def _values(section: Mapping[str, Any], folder: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return a section's options, with variables replaced and paths that no longer depend on the folder."""
    Settings.check_names(section, also=["source"])
    values: dict[str, Any] = {}
    for name in section.keys() - given.keys():
        value = _expanded(name, section[name])
        if name == "source":
            names = value if isinstance(value, list) else [value]
            if not all(isinstance(source, str) and source for source in names):
                raise UsageError("source takes a path or URI, or a list of them")
            value = [_source(folder, source) for source in names]
        elif isinstance(value, str):
            declaration = Settings.declared()[name]
            if declaration.is_path and value:
                value = os.path.join(folder, value)
            elif declaration.kind is not str and value != section[name]:
                value = _typed(value)
        values[name] = value
    return values


def _source(folder: str, source: str) -> str:
    if source == "-" or _URI.match(source):
        return source
    # A path that does not exist is read as a glob, in which the folder's name must match only itself.
    path = os.path.join(folder, source)
    return path if os.path.lexists(path) else os.path.join(glob.escape(folder), source)


def _expanded(name: str, value: Any) -> Any:
    def replacement(found: re.Match[str]) -> str:
        if found[1]:
            return found[0][1:]
        if found[2] not in os.environ:
            raise UsageError(f"{name} uses the environment variable {found[2]}, which is not set")
        return os.environ[found[2]]

    if isinstance(value, list):
        return [_expanded(name, item) for item in value]
    if isinstance(value, dict):
        return {key: _expanded(name, item) for key, item in value.items()}
    return _VARIABLE.sub(replacement, value) if isinstance(value, str) else value


def _typed(text: str) -> Any:
    """Read a number or a flag that came from the environment. Other text is left for the option to refuse."""
    try:
        return tomllib.loads(f"value = {text.lower()}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _entry(values: dict[str, Any], given: Mapping[str, Any]) -> JobEntry:
    if (values | dict(given)).get("verify") is True:
        values = {name: value for name, value in values.items() if name not in _ONLY_FOR_WRITING}
    sources = values.pop("source", None)
    settings = Settings.of(values | dict(given))
    refuse_first(
        {
            'Name the table, as in: table = "orders"': not settings.write.table,
            'Name its sources, as in: source = "lake/orders"': not sources,
            "A job is one transaction, so it cannot commit in steps": settings.write.stepwise,
        }
    )
    return JobEntry(sources, settings)


def _refuse_sharing(entries: list[JobEntry]) -> None:
    tables = Counter(shown_table(settings.write.table or "") for _, settings in entries)
    paths = (settings.bad_rows.bad_row_file for _, settings in entries)
    files = Counter(
        os.path.realpath(path) for path in paths if path and not re.match("/dev/(null|std|fd/)", path)
    )
    twice = {
        **{
            f"Table {name} comes twice. List all its sources in one [[table]]": count
            for name, count in tables.items()
        },
        **{
            f"Several tables have the bad_row_file {path}. Give each its own": count
            for path, count in files.items()
        },
        "Only one table can read standard input": sum("-" in sources for sources, _ in entries),
    }
    refuse_first({message: count > 1 for message, count in twice.items()})
