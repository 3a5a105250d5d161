"""The options that a `.bad` file records, the command that loads it again, and the check of that command."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ybload.badrows.syntax import VERSION
from ybload.options.load import ValueOptions
from ybload.options.settings import Settings
from ybload.options.shared import ConnectionOptions
from ybload.redact import conninfo_without_secrets
from ybload.sql import parse_names, shown

_REPEATED = (
    "write_op",
    "key_field_names",
    "duplicate_handler",
    "delete_when",
    "version_field",
    "set",
    "where",
    "update_condition",
)
"""These decide what is done to the table, or hold SQL, so the user must give them again."""
_VALUES = tuple(option.name for option, _ in ValueOptions.declared())
_ADOPTED = (*_VALUES, "serialize_nested_as_json", "snake_case", "update_columns", "only_set_columns")
_FIRST_LOAD_ONLY = (
    "field_defs",
    "columns",
    "flatten",
    "truncate_before_insert",
    "format",
    "source_compression",
    "calendar",
)
"""Like the dialect, these applied to the first load's sources, and a `.bad` file takes none of them."""
_LINE_REPAIRS = {"on_extra_field": "remove_extra", "on_missing_field": "supply_missing", "footer": "footer"}
_GROUPS = {
    option.name: (name, group, option.default)
    for name, group in Settings.groups().items()
    for option, _ in group.declared()
}


def recorded_options(settings: Settings, keys: Sequence[str], zone: str) -> dict[str, Any]:
    """The write operation, the keys and the zone, and whichever others are not the default."""
    recorded = {
        "version": VERSION,
        "write_op": settings.write.write_op,
        "keys": list(keys),
        "time_zone": zone,
    }
    given = _given(settings, (*_REPEATED, *_ADOPTED, "dryrun"))
    if not keys:
        # They served only --create-table.
        given.pop("key_field_names", None)
    if settings.write.keyed and keys and settings.columns.field_defs:
        # They may have been marked in --field-defs, which a reload does not take.
        given.setdefault("key_field_names", ",".join(map(shown, keys)))
    return {**recorded, **given, "time_zone": zone}


def checked_options(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Options as read from a file, as `Settings` would hold them. Raises UsageError or TypeError."""
    names = (*_REPEATED, *_ADOPTED, "dryrun")
    settings = Settings.of({name: recorded.get(name) for name in names})
    return {**_given(settings, names), "keys": [str(key) for key in recorded["keys"]]}


def conflicts(settings: Settings, recorded: Mapping[str, Any]) -> list[str]:
    """Why a file with these `checked_options` may not be loaded with these settings."""
    unusable = [
        name
        for name, (group, *_) in _GROUPS.items()
        if (group in ("dialect", "lines") or name in _FIRST_LOAD_ONLY) and name not in _LINE_REPAIRS
    ]
    found = [f"{_flag(name)} does not apply to a .bad file" for name in _given(settings, unusable)]
    if settings.lines.footer == "skip":
        found.append("--footer skip does not apply to a .bad file: delete the line instead")
    given = _given(settings, (*_REPEATED, *_ADOPTED))
    keys = given.get("key_field_names")
    if keys and parse_names(keys, ",", "--key-field-names") == recorded["keys"]:
        given["key_field_names"] = recorded.get("key_field_names")
    for name in (*_REPEATED, "time_zone", "date_style", "update_columns"):
        now, then = given.get(name), recorded.get(name)
        if now != then and (name in _REPEATED or (now and then)):
            before = f"with {shlex.join(_words(name, then))}" if then else f"without {_flag(name)}"
            found.append(f"Its rows were loaded {before}")
    return found


def with_recorded(settings: Settings, recorded: Mapping[str, Any]) -> Settings:
    groups: dict[str, Any] = {}
    for name in _ADOPTED:
        if name in recorded:
            group = _GROUPS[name][0]
            groups[group] = replace(groups.get(group, getattr(settings, group)), **{name: recorded[name]})
    return replace(settings, **groups)


def line_repairs(settings: Settings) -> dict[str, bool]:
    """What to change in the layout that malformed lines were first split by."""
    given = _given(settings, list(_LINE_REPAIRS))
    return {_LINE_REPAIRS[name]: value != "load" for name, value in given.items()}


def reload_command(settings: Settings, table: str, recorded: Mapping[str, Any], paths: Sequence[str]) -> str:
    options = _connection(settings.connection)
    options |= {name: recorded[name] for name in _REPEATED if recorded.get(name) not in (None, "insert")}
    if recorded["keys"] and ("write_op" in options or options.get("duplicate_handler", "none") != "none"):
        options["key_field_names"] = ",".join(map(shown, recorded["keys"]))
    if settings.write.create_partitions:
        options["create_partitions"] = settings.write.create_partitions
    if settings.cron.recorded:
        options |= {"label": settings.cron.label} if settings.cron.label is not None else {"history": True}
    table = settings.write.table or table
    if "update_condition" in options:  # It has no flag.
        arguments = "".join(f", {name}={value!r}" for name, value in options.items())
        return shlex.join(
            ["python3", "-c", f"import ybload; ybload.load({list(paths)!r}, {table!r}{arguments})"]
        )
    words = [word for name, value in options.items() for word in _words(name, value)]
    prompt = ["-W"] if settings.connection.password is not None else []
    return shlex.join(["ybload", *words, *prompt, "-t", table, *paths])


def _given(settings: Settings, names: Sequence[str]) -> dict[str, Any]:
    values = {name: getattr(getattr(settings, _GROUPS[name][0]), name) for name in names}
    return {name: value for name, value in values.items() if value != _GROUPS[name][2]}


def _flag(name: str) -> str:
    return _GROUPS[name][1].flag(name)


def _words(name: str, value: Any) -> list[str]:
    if value is True:
        return [_flag(name)]
    values = value if isinstance(value, tuple) else [value]
    return [word for item in values for word in (_flag(name), str(item))]


def _connection(connection: ConnectionOptions) -> dict[str, Any]:
    names = ("host", "port", "username", "dbname", "secured", "cacert", "disable_trust", "embedded")
    options = {name: getattr(connection, name) for name in names}
    options |= {name: os.path.abspath(options[name]) for name in ("cacert", "embedded") if options[name]}
    if connection.dbname and ("://" in connection.dbname or "=" in connection.dbname):
        options["dbname"] = conninfo_without_secrets(connection.dbname)
    return {name: value for name, value in options.items() if value}
